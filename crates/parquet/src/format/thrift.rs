//! As much of Thrift's compact protocol as skimming needs. Every read is bounds-checked.

use crate::{Malformed, Parsed, varint};

pub const TRUE: u8 = 1;
pub const FALSE: u8 = 2;
pub const BYTE: u8 = 3;
pub const I16: u8 = 4;
pub const I32: u8 = 5;
pub const I64: u8 = 6;
pub const DOUBLE: u8 = 7;
pub const BINARY: u8 = 8;
pub const LIST: u8 = 9;
pub const SET: u8 = 10;
pub const MAP: u8 = 11;
pub const STRUCT: u8 = 12;
pub const UUID: u8 = 13;

/// Parquet's own structures nest about eight deep.
const MAX_DEPTH: u8 = 32;

#[derive(Clone)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    len: usize,
}

#[cold]
fn truncated() -> Malformed {
    Malformed::new("it ends in the middle of a value")
}

#[cold]
fn bad_number() -> Malformed {
    Malformed::new("it ends in the middle of a number, or has one of more than ten bytes")
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, len: bytes.len() }
    }

    pub fn position(&self) -> usize {
        self.len - self.rest.len()
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Parsed<u8> {
        let (byte, rest) = self.rest.split_first().ok_or_else(truncated)?;
        self.rest = rest;
        Ok(*byte)
    }

    #[inline(always)]
    pub fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(count).ok_or_else(truncated)?;
        self.rest = rest;
        Ok(taken)
    }

    #[inline(always)]
    fn varint(&mut self) -> Parsed<u64> {
        varint::read(&mut self.rest).ok_or_else(bad_number)
    }

    #[inline(always)]
    pub fn int(&mut self) -> Parsed<i64> {
        varint::read_signed(&mut self.rest).ok_or_else(bad_number)
    }

    /// A number that the format does not let be negative.
    pub fn count(&mut self, what: &str) -> Parsed<u64> {
        u64::try_from(self.int()?).map_err(|_| Malformed::new(format_args!("{what} is negative")))
    }

    #[inline(always)]
    pub fn binary(&mut self) -> Parsed<&'a [u8]> {
        let len = self.varint()?;
        self.take(usize::try_from(len).map_err(|_| truncated())?)
    }

    /// The length and element type of a list. The length is at most the bytes that remain.
    #[inline(always)]
    pub fn list(&mut self) -> Parsed<(usize, u8)> {
        let header = self.byte()?;
        let len = match header >> 4 {
            15 => self.varint()?,
            short => u64::from(short),
        };
        match usize::try_from(len) {
            Ok(len) if len <= self.rest.len() => Ok((len, header & 15)),
            _ => Err(Malformed::new("a list is longer than the bytes that hold it")),
        }
    }

    /// Reads a list of `kind` with `element`. Memory grows with the elements really read.
    pub fn list_of<T>(
        &mut self,
        kind: u8,
        mut element: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let (len, found) = self.list()?;
        if len > 0 && found != kind && !(kind == TRUE && found == FALSE) {
            return Err(Malformed::new("a list holds elements of the wrong type"));
        }
        let mut elements = Vec::with_capacity(len.min(64));
        for _ in 0..len {
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    /// Calls `field` with the id and type of each field of a struct. It returns whether it
    /// read the value; the others are skipped.
    pub fn fields(
        &mut self,
        mut field: impl FnMut(&mut Self, i16, u8) -> Parsed<bool>,
    ) -> Parsed<()> {
        let mut id = 0i16;
        loop {
            let header = self.byte()?;
            let kind = header & 15;
            if kind == 0 {
                return Ok(());
            }
            id = match header >> 4 {
                0 => self.int()? as i16,
                delta => id.wrapping_add(delta.into()),
            };
            if !field(self, id, kind)? {
                self.skip(kind, MAX_DEPTH)?;
            }
        }
    }

    pub fn skip_value(&mut self, kind: u8) -> Parsed<()> {
        self.skip(kind, MAX_DEPTH)
    }

    pub fn skip_struct(&mut self) -> Parsed<()> {
        self.skip_fields(MAX_DEPTH)
    }

    /// The hot loop of skimming: a wide footer holds hundreds of thousands of fields.
    fn skip_fields(&mut self, depth: u8) -> Parsed<()> {
        let depth = depth.checked_sub(1).ok_or_else(too_deep)?;
        // A local copy stays in registers.
        let mut cursor = self.clone();
        loop {
            let header = cursor.byte()?;
            let kind = header & 15;
            if header < 16 {
                if kind == 0 {
                    *self = cursor;
                    return Ok(());
                }
                cursor.skip_varint()?;
            }
            if (I16..=I64).contains(&kind) {
                cursor.skip_varint()?;
            } else if kind == BINARY {
                cursor.binary()?;
            } else if !(TRUE..=FALSE).contains(&kind) {
                *self = cursor;
                self.skip(kind, depth)?;
                cursor = self.clone();
            }
        }
    }

    #[inline(always)]
    fn skip_varint(&mut self) -> Parsed<()> {
        while self.byte()? >= 0x80 {}
        Ok(())
    }

    #[inline(always)]
    fn skip(&mut self, kind: u8, depth: u8) -> Parsed<()> {
        match kind {
            STRUCT => self.skip_fields(depth),
            LIST | SET => self.skip_list(depth),
            _ => self.skip_other(kind, depth),
        }
    }

    fn skip_list(&mut self, depth: u8) -> Parsed<()> {
        let (len, kind) = self.list()?;
        match kind {
            I16..=I64 => (0..len).try_for_each(|_| self.skip_varint()),
            BINARY => (0..len).try_for_each(|_| self.binary().map(drop)),
            STRUCT => (0..len).try_for_each(|_| self.skip_fields(depth)),
            _ => (0..len).try_for_each(|_| self.skip_element(kind, depth)),
        }
    }

    fn skip_element(&mut self, kind: u8, depth: u8) -> Parsed<()> {
        match kind {
            TRUE | FALSE => self.byte().map(drop),
            _ => self.skip(kind, depth.checked_sub(1).ok_or_else(too_deep)?),
        }
    }

    fn skip_other(&mut self, kind: u8, depth: u8) -> Parsed<()> {
        match kind {
            TRUE | FALSE => Ok(()),
            BYTE => self.byte().map(drop),
            I16..=I64 => self.skip_varint(),
            DOUBLE => self.take(8).map(drop),
            UUID => self.take(16).map(drop),
            BINARY => self.binary().map(drop),
            MAP => {
                let len = self.varint()?;
                let kinds = if len > 0 { self.byte()? } else { 0 };
                (0..len).try_for_each(|_| {
                    self.skip_element(kinds >> 4, depth)?;
                    self.skip_element(kinds & 15, depth)
                })
            }
            _ => Err(Malformed::new(format_args!("{kind} is not a Thrift type"))),
        }
    }
}

#[cold]
fn too_deep() -> Malformed {
    Malformed::new(format_args!("its structures nest more than {MAX_DEPTH} deep"))
}

/// Writes the few structures that frame spliced bytes.
#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    /// Starts field `id`. The long form needs no memory of the previous id.
    pub fn field(&mut self, id: i16, kind: u8) -> &mut Self {
        self.0.push(kind);
        self.int(id.into())
    }

    pub fn int(&mut self, value: i64) -> &mut Self {
        self.varint(((value << 1) ^ (value >> 63)) as u64)
    }

    pub fn list(&mut self, len: usize, kind: u8) -> &mut Self {
        self.0.push(0xf0 | kind);
        self.varint(len as u64)
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn stop(&mut self) -> &mut Self {
        self.raw(&[0])
    }

    fn varint(&mut self, value: u64) -> &mut Self {
        varint::write(&mut self.0, value);
        self
    }
}
