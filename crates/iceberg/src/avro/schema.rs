//! A writer's schema, reduced to how its values are laid out.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use super::error::{Decoded, Malformed, malformed};

const MAX_SCHEMA_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 32;
/// Counted with named types expanded, since a short text can describe a huge tree.
const MAX_NODES: usize = 100_000;

/// Every node but `Null` takes at least one byte, and only unions and maps hold `Null`.
/// Skipping therefore takes time in proportion to the input.
#[derive(Debug, Clone)]
pub(crate) enum Node {
    /// Anything that takes no bytes.
    Null,
    Integer,
    Fixed(usize),
    Bytes,
    Array(Arc<Node>),
    Map(Arc<Node>),
    Union(Arc<[Node]>),
    Record(Arc<[Field]>),
}

#[derive(Debug)]
pub(crate) struct Field {
    pub name: String,
    pub id: Option<i64>,
    pub node: Node,
}

pub(crate) fn parse(text: &[u8]) -> Decoded<Node> {
    if text.len() > MAX_SCHEMA_BYTES {
        return malformed("its Avro schema is larger than the limit of 4 MiB");
    }
    let json = serde_json::from_slice(text)
        .map_err(|error| Malformed(format!("its Avro schema is not JSON: {error}")))?;
    Parser::default().node(&json, "", 0)
}

#[derive(Default)]
struct Parser<'a> {
    /// Definitions by namespace and name.
    named: HashMap<(&'a str, &'a str), &'a Json>,
    nodes: usize,
}

impl<'a> Parser<'a> {
    fn node(&mut self, json: &'a Json, namespace: &'a str, depth: usize) -> Decoded<Node> {
        self.nodes += 1;
        if depth > MAX_DEPTH {
            return malformed(format!(
                "its Avro schema nests deeper than the limit of {MAX_DEPTH} levels"
            ));
        }
        if self.nodes > MAX_NODES {
            return malformed(format!(
                "its Avro schema has more than the limit of {MAX_NODES} types"
            ));
        }
        match json {
            Json::String(name) => self.by_name(name, namespace, depth),
            Json::Array(branches) => branches
                .iter()
                .map(|branch| self.node(branch, namespace, depth + 1))
                .collect::<Decoded<_>>()
                .map(Node::Union),
            Json::Object(object) => self.complex(json, object, namespace, depth),
            _ => malformed("its Avro schema holds something that is not a type"),
        }
    }

    fn by_name(&mut self, name: &'a str, namespace: &'a str, depth: usize) -> Decoded<Node> {
        Ok(match name {
            "null" => Node::Null,
            "boolean" => Node::Fixed(1),
            "int" | "long" => Node::Integer,
            "float" => Node::Fixed(4),
            "double" => Node::Fixed(8),
            "bytes" | "string" => Node::Bytes,
            _ => {
                let full_name = name.rsplit_once('.').unwrap_or((namespace, name));
                let Some(&definition) = self.named.get(&full_name) else {
                    return malformed(format!("its Avro schema has the unknown type {name:?}"));
                };
                self.node(definition, full_name.0, depth + 1)?
            }
        })
    }

    fn complex(
        &mut self,
        json: &'a Json,
        object: &'a Map<String, Json>,
        mut namespace: &'a str,
        depth: usize,
    ) -> Decoded<Node> {
        let kind = member(object, "type")?;
        if let (Some("record" | "enum" | "fixed"), Some(Json::String(name))) =
            (kind.as_str(), object.get("name"))
        {
            let declared = object.get("namespace").and_then(Json::as_str);
            let full_name = name.rsplit_once('.').unwrap_or((declared.unwrap_or(namespace), name));
            namespace = full_name.0;
            self.named.entry(full_name).or_insert(json);
        }
        match kind.as_str() {
            Some("record") => self.record(member(object, "fields")?, namespace, depth),
            Some("enum") => Ok(Node::Integer),
            Some("fixed") => match member(object, "size")?.as_u64().map(usize::try_from) {
                Some(Ok(0)) => Ok(Node::Null),
                Some(Ok(size)) => Ok(Node::Fixed(size)),
                _ => malformed("its Avro schema has a fixed type with an invalid size"),
            },
            Some("array") => match self.node(member(object, "items")?, namespace, depth + 1)? {
                Node::Null => malformed("its Avro schema has an array of empty items"),
                item => Ok(Node::Array(Arc::new(item))),
            },
            Some("map") => {
                let value = self.node(member(object, "values")?, namespace, depth + 1)?;
                Ok(Node::Map(Arc::new(value)))
            }
            _ => self.node(kind, namespace, depth + 1),
        }
    }

    fn record(&mut self, fields: &'a Json, namespace: &'a str, depth: usize) -> Decoded<Node> {
        let Some(fields) = fields.as_array() else {
            return malformed("its Avro schema has a record without a list of fields");
        };
        let mut kept = Vec::new();
        for field in fields {
            let (Some(name), Some(kind)) = (field["name"].as_str(), field.get("type")) else {
                return malformed("its Avro schema has a field without a name or a type");
            };
            let node = self.node(kind, namespace, depth + 1)?;
            if !matches!(node, Node::Null) {
                kept.push(Field {
                    // Only short names are ever looked up, and expansion copies this one.
                    name: name.chars().take(64).collect(),
                    id: field["field-id"].as_i64(),
                    node,
                });
            }
        }
        Ok(if kept.is_empty() { Node::Null } else { Node::Record(kept.into()) })
    }
}

fn member<'a>(object: &'a Map<String, Json>, key: &str) -> Decoded<&'a Json> {
    object.get(key).ok_or_else(|| Malformed(format!("its Avro schema has a type without {key:?}")))
}
