//! The bytes of one file of the index.
//!
//! ```text
//! "FSCANIDX"  version  checksum │ rules  key  (length, Arrow IPC stream)…
//!     8          4        4     │   4    16      8
//! ```
//!
//! The checksum covers all that follows it. The first stream holds the rows, and each later
//! one a schema that rows refer to by position.

use std::panic::{AssertUnwindSafe, catch_unwind};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::StreamWriter;

use crate::listing::fingerprint::Fingerprint;

const MAGIC: &[u8; 8] = b"FSCANIDX";
const VERSION: u32 = 1;
/// Raise this when a release stops trusting statistics that it trusted, or infers another
/// schema from the same footer. Segments from other rules are then filled again.
const RULES: u32 = 1;
/// The magic and the version, which every version of the format begins with.
pub(super) const PREAMBLE: usize = 12;
const CHECKED_FROM: usize = PREAMBLE + 4;

pub(super) struct Segment {
    pub rows: RecordBatch,
    pub schemas: Vec<SchemaRef>,
}

/// Why a segment cannot be used.
pub(super) enum Fault {
    /// It is sound, but was filled under other rules or for another type.
    Unsuitable,
    Newer(u32),
    Damaged(String),
}

impl Fault {
    pub fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}

/// The version of the segment that begins with `bytes`, if this release is too old for it.
pub(super) fn newer_version(bytes: &[u8]) -> Option<u32> {
    let version = u32::from_le_bytes(*bytes.strip_prefix(MAGIC)?.first_chunk()?);
    (version > VERSION).then_some(version)
}

impl Segment {
    pub fn encode(&self, key: Fingerprint) -> Result<Vec<u8>, ArrowError> {
        let (version, rules) = (VERSION.to_le_bytes(), RULES.to_le_bytes());
        let mut bytes = [&MAGIC[..], &version, &[0; 4], &rules, &key.to_bytes()].concat();
        push_stream(&mut bytes, self.rows.schema_ref(), Some(&self.rows))?;
        self.schemas.iter().try_for_each(|schema| push_stream(&mut bytes, schema, None))?;
        let checksum = crc32fast::hash(&bytes[CHECKED_FROM..]);
        bytes[PREAMBLE..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
        Ok(bytes)
    }

    pub fn decode(bytes: &[u8], key: Fingerprint) -> Result<Self, Fault> {
        if let Some(version) = newer_version(bytes) {
            return Err(Fault::Newer(version));
        }
        let mut rest = bytes;
        if take(&mut rest)? != *MAGIC || take(&mut rest)? != VERSION.to_le_bytes() {
            return Err(Fault::damaged("it does not begin as an index file does"));
        }
        if u32::from_le_bytes(take(&mut rest)?) != crc32fast::hash(rest) {
            return Err(Fault::damaged("its checksum does not match"));
        }
        if take(&mut rest)? != RULES.to_le_bytes() {
            return Err(Fault::Unsuitable);
        }
        if take(&mut rest)? != key.to_bytes() {
            return Err(Fault::damaged("it was written under another name"));
        }
        let rows = take_stream(&mut rest)?.1.ok_or_else(|| Fault::damaged("it has no rows"))?;
        let mut schemas = Vec::new();
        while !rest.is_empty() {
            schemas.push(take_stream(&mut rest)?.0);
        }
        Ok(Self { rows, schemas })
    }
}

fn push_stream(
    bytes: &mut Vec<u8>,
    schema: &Schema,
    rows: Option<&RecordBatch>,
) -> Result<(), ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
    rows.map_or(Ok(()), |rows| writer.write(rows))?;
    let stream = writer.into_inner()?;
    bytes.extend((stream.len() as u64).to_le_bytes());
    bytes.extend(stream);
    Ok(())
}

fn truncated() -> Fault {
    Fault::damaged("it is truncated")
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Fault> {
    let (taken, rest) = bytes.split_first_chunk().ok_or_else(truncated)?;
    *bytes = rest;
    Ok(*taken)
}

fn take_stream(bytes: &mut &[u8]) -> Result<(SchemaRef, Option<RecordBatch>), Fault> {
    let length = usize::try_from(u64::from_le_bytes(take(bytes)?)).map_err(|_| truncated())?;
    let mut stream = Buffer::from(bytes.split_off(..length).ok_or_else(truncated)?);
    // Unlike `StreamReader`, the decoder allocates only for bytes that are there.
    let mut decoder = StreamDecoder::new();
    // Arrow panics on some malformed schemas.
    let rows = catch_unwind(AssertUnwindSafe(|| decoder.decode(&mut stream)))
        .map_err(|_| Fault::damaged("its Arrow data is malformed"))?
        .map_err(Fault::damaged)?;
    Ok((decoder.schema().ok_or_else(truncated)?, rows))
}
