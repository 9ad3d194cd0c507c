//! Resolves the wanted fields against a writer's schema, once per distinct schema.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::cursor::Cursor;
use super::error::{Decoded, malformed};
use super::schema::{self, Field, Node};

/// A table has about one manifest schema per partition spec and writer.
const MAX_CACHED_SCHEMAS: usize = 256;
const DATA_FILE: (i64, &str) = (2, "data_file");

/// A field to decode, from the top-level record or from its `data_file`.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub id: i64,
    pub name: &'static str,
    pub shape: Shape,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Shape {
    Integer,
    Bytes,
    /// Pairs of a column's ID and an integer, left encoded.
    IntegerByColumn,
    /// Pairs of a column's ID and bytes, left encoded.
    BytesByColumn,
    /// A record, left encoded.
    Record,
    /// An array, left encoded.
    Array,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Value<'a> {
    /// Null, or not in the writer's schema.
    Absent,
    Integer(i64),
    Bytes(&'a [u8]),
    /// The fields of a record, and its encoding.
    Record(&'a [Field], &'a [u8]),
    /// The type of an array's items, and its encoding.
    Array(&'a Node, &'a [u8]),
}

#[derive(Debug)]
struct Step {
    node: Node,
    slot: Option<usize>,
}

/// Decodes one record into `N` slots, in the order that the fields were asked for.
#[derive(Debug)]
pub(crate) struct Projection<const N: usize> {
    steps: Vec<Step>,
}

impl<const N: usize> Projection<N> {
    fn resolve(schema: &Node, wanted: &[Wanted; N]) -> Decoded<Self> {
        let Node::Record(fields) = schema else {
            return malformed("its Avro schema is not a record with fields");
        };
        let mut projection = Self { steps: Vec::new() };
        projection.add_steps(fields, wanted)?;
        Ok(projection)
    }

    fn add_steps(&mut self, fields: &[Field], wanted: &[Wanted; N]) -> Decoded<()> {
        for field in fields {
            if let Node::Record(children) = &field.node
                && is_field(field, DATA_FILE)
            {
                self.add_steps(children, wanted)?;
                continue;
            }
            let slot = wanted.iter().position(|w| is_field(field, (w.id, w.name)));
            if let Some(slot) = slot {
                let Wanted { name, shape, .. } = wanted[slot];
                if !has_shape(&field.node, shape) {
                    return malformed(format!("its field {name} has an unexpected type"));
                }
                if self.steps.iter().any(|step| step.slot == Some(slot)) {
                    return malformed(format!("its field {name} appears twice"));
                }
            }
            let node = field.node.clone();
            self.steps.push(Step { node, slot });
        }
        Ok(())
    }

    pub fn decode<'a>(&'a self, cursor: &mut Cursor<'a>) -> Decoded<[Value<'a>; N]> {
        let mut values = [Value::Absent; N];
        for Step { node, slot } in &self.steps {
            let Some(slot) = *slot else {
                cursor.skip(node)?;
                continue;
            };
            let node = match node {
                Node::Union(branches) => cursor.branch(branches)?,
                plain => plain,
            };
            values[slot] = match node {
                Node::Null => Value::Absent,
                Node::Integer => Value::Integer(cursor.long()?),
                Node::Bytes => Value::Bytes(cursor.bytes()?),
                Node::Record(fields) => Value::Record(fields, cursor.encoded(node)?),
                Node::Array(item) => Value::Array(item, cursor.encoded(node)?),
                other => Value::Bytes(cursor.encoded(other)?),
            };
        }
        Ok(values)
    }
}

fn is_field(field: &Field, (id, name): (i64, &str)) -> bool {
    field.id.map_or(field.name == name, |own| own == id)
}

fn has_shape(node: &Node, shape: Shape) -> bool {
    let fits = |node: &Node| match (node, shape) {
        (Node::Null, _) | (Node::Integer, Shape::Integer) | (Node::Bytes, Shape::Bytes) => true,
        (Node::Record(_), Shape::Record) | (Node::Array(_), Shape::Array) => true,
        (Node::Array(pair), Shape::IntegerByColumn) => {
            matches!(pair_value(pair), Some(Node::Integer))
        }
        (Node::Array(pair), Shape::BytesByColumn) => matches!(pair_value(pair), Some(Node::Bytes)),
        _ => false,
    };
    match node {
        Node::Union(branches) => branches.iter().all(fits),
        plain => fits(plain),
    }
}

fn pair_value(pair: &Node) -> Option<&Node> {
    let Node::Record(fields) = pair else {
        return None;
    };
    match &fields[..] {
        [key, value] if key.name == "key" && matches!(key.node, Node::Integer) => Some(&value.node),
        _ => None,
    }
}

/// The projections for one list of wanted fields, by the text of the writer's schema.
#[derive(Debug)]
pub(crate) struct ProjectionCache<const N: usize> {
    wanted: [Wanted; N],
    by_schema: Mutex<HashMap<Box<[u8]>, Arc<Projection<N>>>>,
}

impl<const N: usize> ProjectionCache<N> {
    pub fn new(wanted: [Wanted; N]) -> Self {
        Self { wanted, by_schema: Mutex::default() }
    }

    pub fn get(&self, schema_text: &[u8]) -> Decoded<Arc<Projection<N>>> {
        // Held while parsing, so that concurrent readers of one schema parse it once.
        let mut by_schema = self.by_schema.lock();
        if let Some(projection) = by_schema.get(schema_text) {
            return Ok(Arc::clone(projection));
        }
        let schema = schema::parse(schema_text)?;
        let projection = Arc::new(Projection::resolve(&schema, &self.wanted)?);
        if by_schema.len() < MAX_CACHED_SCHEMAS {
            by_schema.insert(schema_text.into(), Arc::clone(&projection));
        }
        Ok(projection)
    }

    pub fn schemas(&self) -> usize {
        self.by_schema.lock().len()
    }
}
