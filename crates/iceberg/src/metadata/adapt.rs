//! Rewrites table metadata that engines write and the `iceberg` crate refuses.
//!
//! That crate checks what only a writer must, and lacks some of format version 3. Here the parts
//! that it would refuse or drop are moved into table properties, from which a scan takes them back.
//! The result is never stored: our catalogs cannot commit.

use std::collections::HashSet;

use iceberg::spec::{Literal, Transform, Type};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use crate::avro::{Decoded, malformed};

/// The property with the branches and tags of a table of format version 1, as JSON.
pub(crate) const REFS: &str = "fastscan.refs";
const LATEST_VERSION: u64 = 3;
const FIRST_TYPES: [&str; 12] = [
    "boolean",
    "int",
    "long",
    "float",
    "double",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "string",
    "uuid",
    "binary",
];

/// The property with the real type of a field for which another stands in.
pub(crate) fn type_property(schema_id: i64, field_id: i64) -> String {
    format!("fastscan.type.{schema_id}.{field_id}")
}

/// The property with a field's `initial-default`, as JSON.
pub(crate) fn default_property(field_id: i64) -> String {
    format!("fastscan.initial-default.{field_id}")
}

/// Adapts `metadata`, and returns whether that changed it.
pub(crate) fn adapt(metadata: &mut Json) -> Decoded<bool> {
    let Some(table) = metadata.as_object_mut() else { return Ok(false) };
    let version = table.get("format-version").and_then(Json::as_u64).unwrap_or(1);
    if version > LATEST_VERSION {
        // It may refer to files, or remove rows, in ways that would go unnoticed here.
        return malformed(format!(
            "it has format version {version}, and only 1 to 3 are supported"
        ));
    }
    let mut adapter = Adapter { version, ..Adapter::default() };
    let current = table.get("current-schema-id").and_then(Json::as_i64);
    let mut current_fields = HashSet::new();
    for key in ["schema", "schemas"] {
        for schema in each(table.get_mut(key)) {
            adapter.schema_id = schema["schema-id"].as_i64().unwrap_or(0);
            adapter.nested(schema);
            let fields = std::mem::take(&mut adapter.fields);
            if current.is_none_or(|current| current == adapter.schema_id) {
                current_fields = fields;
            }
        }
    }
    for key in ["partition-specs", "sort-orders"] {
        for fields in each(table.get_mut(key)).iter_mut().map(|spec| spec.get_mut("fields")) {
            each(fields).iter_mut().for_each(|field| adapter.transform(field));
        }
    }
    adapter.default_spec(table, &current_fields);
    if let (1, Some(Json::Object(refs))) = (version, table.get("refs"))
        && refs.keys().any(|name| name != "main")
    {
        adapter.properties.insert(REFS.into(), json!(refs).to_string().into());
    }
    let has_changed = adapter.has_changed || !adapter.properties.is_empty();
    match table.get_mut("properties") {
        Some(Json::Object(properties)) => properties.append(&mut adapter.properties),
        _ => drop(table.insert("properties".into(), adapter.properties.into())),
    }
    Ok(has_changed)
}

/// The items of an array, or a single object.
fn each(value: Option<&mut Json>) -> &mut [Json] {
    match value {
        Some(Json::Array(items)) => items,
        Some(object @ Json::Object(_)) => std::slice::from_mut(object),
        _ => &mut [],
    }
}

#[derive(Default)]
struct Adapter {
    version: u64,
    schema_id: i64,
    /// The IDs of that schema's fields that keep their type.
    fields: HashSet<i64>,
    properties: Map<String, Json>,
    has_changed: bool,
}

impl Adapter {
    /// The JSON parser's limit on nesting bounds this recursion.
    fn nested(&mut self, kind: &mut Json) {
        for field in each(kind.get_mut("fields")) {
            self.field(field, "id", "type");
            self.defaults(field);
        }
        for (id, part) in [("element-id", "element"), ("key-id", "key"), ("value-id", "value")] {
            self.field(kind, id, part);
        }
    }

    fn field(&mut self, holder: &mut Json, id: &str, kind: &str) {
        let (Some(id), Some(kind)) = (holder[id].as_i64(), holder.get_mut(kind)) else { return };
        let stand_in = match kind.as_str() {
            None => return self.nested(kind),
            Some("timestamp_ns" | "timestamptz_ns") if self.version >= 3 => None,
            Some("timestamp_ns") => Some("timestamp"),
            Some("timestamptz_ns") => Some("timestamptz"),
            Some(name)
                if FIRST_TYPES.contains(&name)
                    || name.starts_with("decimal")
                    || name.starts_with("fixed") =>
            {
                None
            }
            Some(_) => Some("binary"),
        };
        match stand_in {
            Some(name) => {
                drop(self.properties.insert(
                    type_property(self.schema_id, id),
                    std::mem::replace(kind, name.into()),
                ))
            }
            None => drop(self.fields.insert(id)),
        }
    }

    fn defaults(&mut self, field: &mut Json) {
        for key in ["initial-default", "write-default"] {
            let Some(value) = field.get(key).filter(|value| !value.is_null()) else { continue };
            // The crate ignores the defaults of a struct's own fields.
            let is_understood = self.version >= 3
                && field["type"].is_string()
                && Type::deserialize(&field["type"])
                    .is_ok_and(|kind| Literal::try_from_json(value.clone(), &kind).is_ok());
            if !is_understood {
                if let ("initial-default", Some(id)) = (key, field["id"].as_i64()) {
                    self.properties.insert(default_property(id), value.to_string().into());
                }
                (field[key], self.has_changed) = (Json::Null, true);
            }
        }
    }

    /// A reader ignores a transform that it does not know, or that has several sources.
    fn transform(&mut self, field: &mut Json) {
        let Some(name) = field["transform"].as_str() else { return };
        let sources = field["source-ids"].as_array().cloned().unwrap_or_default();
        if name.parse::<Transform>().is_err() || sources.len() > 1 {
            (field["transform"], self.has_changed) = ("unknown".into(), true);
        }
        if let (Json::Null, Some(source)) = (&field["source-id"], sources.first()) {
            (field["source-id"], self.has_changed) = (source.clone(), true);
        }
    }

    /// Only writers use the default spec, whose sources the crate requires to be in the schema.
    fn default_spec(&mut self, table: &mut Map<String, Json>, fields: &HashSet<i64>) {
        let default = table.get("default-spec-id").and_then(Json::as_i64);
        let Some(Json::Array(specs)) = table.get_mut("partition-specs") else { return };
        let of_default = specs.iter().filter(|spec| spec["spec-id"].as_i64() == default);
        let mut sources = of_default.filter_map(|spec| spec["fields"].as_array()).flatten();
        if sources.any(|field| field["source-id"].as_i64().is_some_and(|id| !fields.contains(&id)))
        {
            let last = specs.iter().filter_map(|spec| spec["spec-id"].as_i64()).max();
            let id = last.unwrap_or(0).saturating_add(1);
            specs.push(json!({"spec-id": id, "fields": []}));
            table.insert("default-spec-id".into(), id.into());
            self.has_changed = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use iceberg::spec::TableMetadata;

    use super::*;

    fn table(field: Json, source: i64, transform: &str) -> Json {
        json!({
            "format-version": 2, "table-uuid": uuid::Uuid::nil().to_string(), "location": "/t",
            "last-sequence-number": 0, "last-updated-ms": 0, "last-column-id": 9,
            "current-schema-id": 0, "schemas": [{"type": "struct", "schema-id": 0, "fields": [field]}],
            "default-spec-id": 0, "last-partition-id": 1000,
            "partition-specs": [{"spec-id": 0, "fields": [
                {"source-id": source, "field-id": 1000, "name": "p", "transform": transform}
            ]}],
            "default-sort-order-id": 0, "sort-orders": [{"order-id": 0, "fields": []}],
        })
    }

    #[test]
    fn what_the_iceberg_crate_refuses_loads() {
        let field = |kind: &str, default: Json| json!({"id": 1, "name": "a", "required": false, "type": kind, "initial-default": default});
        for (mut metadata, property) in [
            (table(field("int", 7.into()), 1, "identity"), Some((default_property(1), "7"))),
            (
                table(field("geometry(srid:4326)", Json::Null), 1, "void"),
                Some((type_property(0, 1), "geometry(srid:4326)")),
            ),
            (table(field("int", Json::Null), 2, "void"), None),
            (table(field("int", Json::Null), 1, "zorder"), None),
        ] {
            assert!(TableMetadata::deserialize(&metadata).is_err(), "{metadata}");
            assert!(adapt(&mut metadata).unwrap());
            let loaded = TableMetadata::deserialize(&metadata).unwrap();
            assert_eq!(
                loaded.properties().iter().map(|(key, value)| (key.clone(), value.as_str())).next(),
                property
            );
        }
        assert!(!adapt(&mut table(field("int", Json::Null), 1, "bucket[4]")).unwrap());
        assert!(adapt(&mut json!({"format-version": 4})).is_err());
    }
}
