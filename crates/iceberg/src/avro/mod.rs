//! As much of Avro as manifests need.
//!
//! A general reader parses the schema of each file, and builds a value for every field of every
//! record. A table has thousands of manifests with one schema, and few of their fields matter. So
//! each distinct schema is resolved once into a list of steps that skip or read a field.
//!
//! ```text
//! header ── schema text ──► cache ──► Projection (skip, skip, read, skip, read …)
//! blocks ── decompress ─────────────► one slot per wanted field, borrowed from the block
//! ```

mod codec;
mod container;
mod cursor;
mod error;
mod projection;
mod schema;

pub(crate) use container::Container;
pub(crate) use cursor::Cursor;
pub use error::Malformed;
pub(crate) use error::{Decoded, malformed};
pub(crate) use projection::{ProjectionCache, Shape, Value, Wanted};
pub(crate) use schema::{Field, Node};
