//! As much of Avro as manifests need.
//!
//! ```text
//! header ── schema text ──► cache ──► Projection (skip, skip, read, skip, read …)
//! blocks ── decompress ─────────────► one slot per wanted field, borrowed from the block
//! ```

mod codec;
mod container;
mod cursor;
mod projection;
mod schema;

pub(crate) use container::Container;
pub(crate) use cursor::Cursor;
pub(crate) use projection::{ProjectionCache, Shape, Value, Wanted};
pub(crate) use schema::Node;

/// Why some bytes cannot be decoded. The caller knows which file they came from.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub(crate) String);

pub(crate) type Decoded<T> = Result<T, Malformed>;

#[cold]
pub(crate) fn malformed<T>(reason: impl Into<String>) -> Decoded<T> {
    Err(Malformed(reason.into()))
}
