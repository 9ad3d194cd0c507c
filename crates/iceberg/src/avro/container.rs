//! The object container file: a header, then blocks of records.

use super::codec::Codec;
use super::cursor::Cursor;
use super::error::{Decoded, Malformed, malformed};
use super::projection::{ProjectionCache, Value};

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;
const MAX_RECORDS: usize = 5_000_000;
const MAX_EXPANDED_BYTES: usize = 1 << 30;

pub(crate) struct Container<'a> {
    /// The Iceberg format version, which early writers did not record.
    pub format_version: Option<&'a [u8]>,
    schema: &'a [u8],
    codec: Codec,
    sync: &'a [u8],
    blocks: Cursor<'a>,
}

impl<'a> Container<'a> {
    pub fn open(bytes: &'a [u8]) -> Decoded<Self> {
        let Some(header) = bytes.strip_prefix(MAGIC) else {
            return malformed("it is not an Avro file");
        };
        let mut cursor = Cursor::new(header);
        let (mut schema, mut codec, mut format_version) = (None, None, None);
        cursor.items(|cursor| {
            let (key, value) = (cursor.bytes()?, cursor.bytes()?);
            match key {
                b"avro.schema" => schema = Some(value),
                b"avro.codec" => codec = Some(value),
                b"format-version" => format_version = Some(value),
                _ => {}
            }
            Ok(())
        })?;
        Ok(Self {
            format_version,
            schema: schema.ok_or_else(|| Malformed("its header has no Avro schema".into()))?,
            codec: Codec::named(codec.unwrap_or(b"null"))?,
            sync: cursor.take(SYNC_BYTES)?,
            blocks: cursor,
        })
    }

    /// Converts every record, or none: nothing from a damaged file can be trusted.
    pub fn records<const N: usize, T>(
        mut self,
        projections: &ProjectionCache<N>,
        convert: impl Fn([Value<'_>; N]) -> Decoded<T>,
    ) -> Decoded<Vec<T>> {
        let projection = projections.get(self.schema)?;
        let (mut records, mut buffer, mut expanded) = (Vec::new(), Vec::new(), 0);
        while !self.blocks.is_empty() {
            let Ok(count) = usize::try_from(self.blocks.long()?) else {
                return malformed("a block has a negative number of records");
            };
            if count > MAX_RECORDS - records.len() {
                return malformed(format!("it has more than the limit of {MAX_RECORDS} entries"));
            }
            let block = self.blocks.bytes()?;
            if self.blocks.take(SYNC_BYTES)? != self.sync {
                return malformed("a block does not end with the file's sync marker");
            }
            let block = self.codec.decompress(block, &mut buffer)?;
            expanded += block.len();
            if expanded > MAX_EXPANDED_BYTES {
                return malformed("it expands past the limit of 1 GiB");
            }
            let mut cursor = Cursor::new(block);
            for _ in 0..count {
                records.push(convert(projection.decode(&mut cursor)?)?);
            }
            if !cursor.is_empty() {
                return malformed("a block has bytes left over after its records");
            }
        }
        Ok(records)
    }
}
