//! One decompressed data page: which of its rows have a value, and where those values are.

use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use parquet::basic::Type as Physical;
use parquet::schema::types::ColumnDescriptor;

use super::bits::BitWriter;
use super::cache::{CachedPage, Decoded};
use super::codec::{Codec, decompress};
use super::hybrid::Hybrid;
use super::kernels::vectorised;
use super::ranked::RankedBits;
use super::selection::Rows;
use super::values::{Values, unknown_encoding};
use crate::format::page_header::{PageHeader, PageKind, encoding};
use crate::{Malformed, Parsed};

/// Below one wanted code in this many, picking them costs less than unpacking all.
const SPARSE_CODES: usize = 12;

/// A page as the file stores it.
#[derive(Debug, Clone)]
pub struct StoredPage {
    pub header: PageHeader,
    pub body: Bytes,
    /// Where it is in the file.
    pub offset: u64,
    /// Set in place of `body` if it came from a cache.
    pub recalled: Option<Decoded>,
}

impl StoredPage {
    pub fn recalled(offset: u64, CachedPage { header, content }: CachedPage) -> Self {
        Self { header, body: Bytes::new(), offset, recalled: Some(content) }
    }

    /// The bytes that it takes in the file.
    pub fn size(&self) -> usize {
        self.header.length + self.header.compressed_size
    }

    pub fn decode(&self, leaf: &ColumnDescriptor, codec: Codec) -> Parsed<Decoded> {
        match self.header.kind {
            PageKind::Dictionary => {
                Ok(Decoded::Dictionary(Arc::new(self.decode_dictionary(leaf, codec)?)))
            }
            _ => self.decode_data(leaf, codec).map(Decoded::Data),
        }
    }

    fn verified(&self) -> Parsed<Bytes> {
        match self.header.is_damaged(&self.body) {
            false => Ok(self.body.clone()),
            true => Err(Malformed::new(format_args!(
                "the page at byte {} does not match its checksum. Restore the file, or write it again",
                self.offset
            ))),
        }
    }

    fn decode_dictionary(&self, leaf: &ColumnDescriptor, codec: Codec) -> Parsed<Values> {
        if ![encoding::PLAIN, encoding::PLAIN_DICTIONARY].contains(&self.header.encoding) {
            return Err(unknown_encoding(self.header.encoding));
        }
        let bytes = decompress(codec, self.verified()?, self.header.uncompressed_size)?;
        Values::parse(leaf, encoding::PLAIN, bytes, self.header.values)
    }

    /// The repetition and definition levels, if the leaf has them, and then the values.
    fn split(&self, leaf: &ColumnDescriptor, codec: Codec) -> Parsed<([Option<Hybrid>; 2], Bytes)> {
        let (header, mut body) = (&self.header, self.verified()?);
        let highest = [leaf.max_rep_level(), leaf.max_def_level()];
        let widths = highest.map(|level| (i16::BITS - level.leading_zeros()) as usize);
        let mut levels = [None, None];
        match header.kind {
            PageKind::DataV2 { level_bytes, is_compressed } => {
                for at in 0..2 {
                    let bytes = codec.pass(take(&mut body, level_bytes[at])?);
                    levels[at] = (widths[at] > 0).then(|| Hybrid::new(bytes, widths[at]));
                }
                if is_compressed {
                    let size =
                        header.uncompressed_size.checked_sub(level_bytes[0] + level_bytes[1]);
                    body = decompress(codec, body, size.ok_or_else(overrun)?)?;
                } else {
                    body = codec.pass(body);
                }
            }
            PageKind::DataV1 { level_encodings } => {
                body = decompress(codec, body, header.uncompressed_size)?;
                for at in (0..2).filter(|at| widths[*at] > 0) {
                    levels[at] = Some(match level_encodings[at] {
                        encoding::RLE => Hybrid::new(take_counted(&mut body)?, widths[at]),
                        encoding::BIT_PACKED => {
                            let length = header.values.saturating_mul(widths[at]).div_ceil(8);
                            Hybrid::packed(take(&mut body, length)?, widths[at])
                        }
                        other => return Err(unknown_encoding(other)),
                    });
                }
            }
            _ => return Err(Malformed::new("its page index names a page that holds no rows")),
        }
        Ok((levels, body))
    }

    fn decode_data(&self, leaf: &ColumnDescriptor, codec: Codec) -> Parsed<DataPage> {
        let ([repetitions, mut definitions], mut body) = self.split(leaf, codec)?;
        let (rows, highest) = (self.header.values, leaf.max_def_level() as u32);
        let validity = match &mut definitions {
            Some(levels) if !levels.starts_with(highest, rows) => {
                Some(RankedBits::new(levels.matches(highest..highest + 1, rows)?))
            }
            _ => None,
        };
        let count = validity.as_ref().map_or(rows, |validity| validity.set_before(rows));
        let memory_size = body.len();
        let content = match (leaf.physical_type(), self.header.encoding) {
            (Physical::BOOLEAN, encoding::PLAIN) => Content::Codes(Hybrid::packed(body, 1)),
            (Physical::BOOLEAN, encoding::RLE) if count == 0 => {
                Content::Codes(Hybrid::new(body, 1))
            }
            (Physical::BOOLEAN, encoding::RLE) => {
                Content::Codes(Hybrid::new(take_counted(&mut body)?, 1))
            }
            (Physical::BOOLEAN, other) => return Err(unknown_encoding(other)),
            _ if self.header.has_codes() => match body.try_get_u8().unwrap_or(0) {
                width @ ..=32 => Content::Codes(Hybrid::new(body, width.into())),
                _ => return Err(Malformed::new("a page has codes of more than 32 bits")),
            },
            (_, encoding) => Content::Plain(Arc::new(Values::parse(leaf, encoding, body, count)?)),
        };
        let memory_size = match &content {
            Content::Plain(values) => values.memory_size(),
            Content::Codes(_) => memory_size,
        };
        let validity = if count < rows { validity.map(Arc::new) } else { None };
        let levels = Levels {
            count: rows,
            repetitions,
            definitions,
            row_starts: Arc::default(),
            defined: Vec::new(),
        };
        Ok(DataPage { validity, levels, content, memory_size })
    }
}

fn overrun() -> Malformed {
    Malformed::new("the levels of a page are longer than the page")
}

fn take(bytes: &mut Bytes, length: usize) -> Parsed<Bytes> {
    if length <= bytes.len() { Ok(bytes.split_to(length)) } else { Err(overrun()) }
}

/// Takes bytes that follow their length.
fn take_counted(bytes: &mut Bytes) -> Parsed<Bytes> {
    let length = bytes.try_get_u32_le().map_err(|_| overrun())?;
    take(bytes, length as usize)
}

/// The levels of a page, which give the shape of the lists and structs around its values.
#[derive(Debug, Clone)]
pub struct Levels {
    count: usize,
    repetitions: Option<Hybrid>,
    definitions: Option<Hybrid>,
    row_starts: Arc<OnceLock<Vec<u64>>>,
    /// The bitmaps that were asked for, each with its level.
    defined: Vec<(u32, Vec<u64>)>,
}

impl Levels {
    /// Which entries are the first of their row.
    pub fn row_starts(&mut self) -> Parsed<&[u64]> {
        if let Some(known) = self.row_starts.get() {
            return Ok(known);
        }
        let starts = self.repetitions.as_mut().ok_or_else(overrun)?.matches(0..1, self.count)?;
        Ok(self.row_starts.get_or_init(|| starts))
    }

    /// Which entries have a definition level of at least `level`.
    pub fn defined(&mut self, level: u32) -> Parsed<&[u64]> {
        let at = self
            .defined
            .iter()
            .position(|(known, _)| *known == level)
            .unwrap_or(self.defined.len());
        if at == self.defined.len() {
            let levels = self.definitions.as_mut().ok_or_else(overrun)?;
            self.defined.push((level, levels.matches(level..256, self.count)?));
        }
        Ok(&self.defined[at].1)
    }
}

#[derive(Debug, Clone)]
pub enum Content {
    Codes(Hybrid),
    Plain(Arc<Values>),
}

#[derive(Debug, Clone)]
pub struct DataPage {
    /// `None` if no row is NULL.
    pub validity: Option<Arc<RankedBits>>,
    pub levels: Levels,
    pub content: Content,
    pub memory_size: usize,
}

impl DataPage {
    /// The positions of the values of `rows`, given that the page starts at row `first`. Whether
    /// each row has one is appended to `valid`.
    pub fn locate<'a>(
        &self,
        rows: &Rows<'_>,
        first: usize,
        valid: &mut BitWriter,
        room: &'a mut Vec<u32>,
    ) -> Rows<'a> {
        match (rows, &self.validity) {
            (Rows::Range(rows), None) => {
                valid.push_same(true, rows.len());
                Rows::Range(rows.start - first..rows.end - first)
            }
            (Rows::Range(rows), Some(validity)) => {
                let (start, end) = (rows.start - first, rows.end - first);
                valid.extend(&validity.words, start..end);
                Rows::Range(validity.set_before(start)..validity.set_before(end))
            }
            (Rows::At(rows), None) => {
                valid.push_same(true, rows.len());
                room.clear();
                room.extend(rows.iter().map(|row| row - first as u32));
                Rows::At(room)
            }
            (Rows::At(rows), Some(validity)) => {
                room.resize(rows.len(), 0);
                let count = vectorised(
                    #[inline(always)]
                    |_| {
                        let mut count = 0;
                        for rows in rows.chunks(64) {
                            let mut bits = 0;
                            for (at, row) in rows.iter().enumerate() {
                                let row = *row as usize - first;
                                let bit = validity.words[row / 64] >> (row % 64) & 1;
                                room[count] = validity.set_before(row) as u32;
                                (bits, count) = (bits | bit << at, count + bit as usize);
                            }
                            valid.push(bits, rows.len());
                        }
                        count
                    },
                );
                Rows::At(&room[..count])
            }
        }
    }
}

/// The codes at `positions`, each of which is checked to be below `entries`.
pub fn read_codes<'a>(
    codes: &mut Hybrid,
    positions: &Rows<'_>,
    entries: usize,
    [unpacked, picked]: &'a mut [Vec<u32>; 2],
) -> Parsed<&'a [u32]> {
    let span = positions.span();
    let found = match positions {
        Rows::Range(_) => codes.unpack(span, unpacked)?,
        Rows::At(at) if at.len() * SPARSE_CODES < span.len() || at.len() < 4 => {
            codes.pick(at, picked)?;
            picked
        }
        Rows::At(at) => {
            let all = codes.unpack(span.clone(), unpacked)?;
            picked.clear();
            picked.extend(at.iter().map(|at| all[*at as usize - span.start]));
            picked
        }
    };
    let highest = vectorised(
        #[inline(always)]
        |_| found.iter().fold(0, |highest, code| highest.max(*code)),
    );
    if highest as usize >= entries && !found.is_empty() {
        let cause =
            format_args!("a page has code {highest}, but its dictionary has {entries} entries");
        return Err(Malformed::new(cause));
    }
    Ok(found)
}
