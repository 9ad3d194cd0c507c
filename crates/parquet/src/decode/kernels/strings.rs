//! Strings and binary values: their places in a page, and Arrow arrays of them.
//!
//! Arrow's own checks cost more than decoding does, so arrays are built without them. That is
//! sound because the fields here are private, and:
//!
//! - [`ByteArrays::parse`] proves that each value lies within its page, and views and offsets are
//!   only ever made from those places.
//! - A builder of text takes no value before [`ByteArrays::check_text`] has passed it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::OnceLock;

use arrow::array::{
    ArrayRef, BinaryViewArray, GenericBinaryArray, GenericStringArray, OffsetSizeTrait,
    StringViewArray,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use bytes::Bytes;
use memchr::memmem::Finder;

use super::{padded, spread};
use crate::decode::selection::{Picks, Rows};
use crate::{Malformed, Parsed};

/// The longest value that a view holds itself.
const INLINE: usize = 12;

/// For each length up to [`INLINE`], the bits of a view that are in use.
static INLINE_BITS: [u128; INLINE + 1] = {
    let (mut table, mut length) = ([0; INLINE + 1], 0);
    while length <= INLINE {
        table[length] = u128::MAX >> (8 * (INLINE - length));
        length += 1;
    }
    table
};

/// Values in Parquet's plain layout, where each follows its length in four bytes.
#[derive(Debug)]
pub struct ByteArrays {
    bytes: Buffer,
    /// Where each value's length is, and then where the last value ends.
    starts: Vec<u32>,
    longest: usize,
    is_text: OnceLock<bool>,
    /// The view of each value, with these bytes as the first buffer.
    views: OnceLock<Vec<u128>>,
}

impl ByteArrays {
    pub fn parse(bytes: Bytes, count: usize) -> Parsed<Self> {
        let short = || Malformed::new("a page ends in the middle of its strings");
        if count > bytes.len() / 4 || bytes.len() > i32::MAX as usize {
            return Err(short());
        }
        let (mut starts, mut at, mut longest) = (vec![0; count + 1], 0usize, 0);
        for end in &mut starts[1..] {
            let length = bytes.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(short)?;
            let length = u32::from_le_bytes(*length) as usize;
            at = (at + 4).checked_add(length).ok_or_else(short)?;
            (*end, longest) = (at as u32, longest.max(length));
        }
        if at > bytes.len() {
            return Err(short());
        }
        let (is_text, views) = Default::default();
        Ok(Self { bytes: bytes.into(), starts, longest, is_text, views })
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn memory_size(&self) -> usize {
        self.bytes.len() + self.starts.len() * 4 + self.views.get().map_or(0, |it| it.len() * 16)
    }

    #[inline(always)]
    fn place(&self, index: usize) -> Range<usize> {
        self.starts[index] as usize + 4..self.starts[index + 1] as usize
    }

    #[inline(always)]
    pub fn value(&self, index: usize) -> &[u8] {
        &self.bytes[self.place(index)]
    }

    /// Calls `found` with each of `among` that may hold `needle`, by searching them all at once.
    pub fn search(&self, among: Range<usize>, needle: &Finder<'_>, mut found: impl FnMut(usize)) {
        let (mut index, end) = (among.start, self.starts[among.end] as usize);
        while index < among.end
            && let Some(hit) = needle.find(&self.bytes[self.starts[index] as usize..end])
        {
            let hit = self.starts[index] + hit as u32;
            index += self.starts[index + 1..among.end].iter().take_while(|at| **at <= hit).count();
            found(index);
            index += 1;
        }
    }

    /// Fails unless the picked values are UTF-8.
    fn check_text(&self, picks: &Picks<'_>) -> Parsed<()> {
        let is_text = |index: usize| {
            let value = self.value(index);
            value.is_ascii() || simdutf8::basic::from_utf8(value).is_ok()
        };
        let all_are_text = || {
            // Lengths below 128 are ASCII, so no character can reach from one value into the next.
            let all = &self.bytes[..self.starts[self.len()] as usize];
            match self.longest < 128 {
                true => simdutf8::basic::from_utf8(all).is_ok(),
                false => (0..self.len()).all(is_text),
            }
        };
        let mut valid = true;
        match picks.are_few && self.is_text.get().is_none() {
            true => picks.at.for_each(|index| valid &= is_text(index)),
            false => valid = *self.is_text.get_or_init(all_are_text),
        }
        if valid { Ok(()) } else { Err(Malformed::new("a string is not valid UTF-8")) }
    }
}

/// The view of the value at `place` in `bytes`, if that value is at `offset` of buffer `buffer`.
#[inline(always)]
fn view(bytes: &[u8], place: Range<usize>, buffer: u32, offset: usize) -> u128 {
    // A length and the twelve bytes after it are an inline view already, but for its padding.
    let rest = &bytes[place.start - 4..];
    let head = u128::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(|| padded(rest)));
    match INLINE_BITS.get(place.end - place.start) {
        Some(used) => head & used,
        None => u128::from(head as u64) | u128::from(buffer) << 64 | (offset as u128) << 96,
    }
}

/// Builds views into pages, and copies values of which there are too few to keep their page for.
pub struct ViewBuilder {
    is_text: bool,
    views: Vec<u128>,
    buffers: Vec<Buffer>,
    /// Copied values. They become the next of `buffers`.
    copies: Vec<u8>,
}

impl ViewBuilder {
    pub fn new(is_text: bool, capacity: usize) -> Self {
        Self { is_text, views: Vec::with_capacity(capacity), buffers: vec![], copies: vec![] }
    }

    pub fn append(&mut self, values: &ByteArrays, picks: &Picks<'_>) -> Parsed<()> {
        if self.is_text {
            values.check_text(picks)?;
        }
        let bytes = values.bytes.as_slice();
        if picks.are_few && values.longest > INLINE {
            picks.at.for_each(|index| {
                let place = values.place(index);
                if self.copies.len() + place.len() > i32::MAX as usize {
                    self.seal_copies();
                }
                let (buffer, offset) = (self.buffers.len() as u32, self.copies.len());
                self.views.push(view(bytes, place.clone(), buffer, offset));
                if place.len() > INLINE {
                    self.copies.extend_from_slice(&bytes[place]);
                }
            });
            return Ok(());
        }
        let buffer = if values.longest > INLINE { self.share(&values.bytes) } else { 0 };
        let shared = |place: Range<usize>| view(bytes, place.clone(), buffer, place.start);
        let place = |pair: &[u32]| pair[0] as usize + 4..pair[1] as usize;
        match picks.at {
            Rows::At(codes) if picks.repeat && !picks.are_few && buffer == 0 => {
                let all = || values.starts.windows(2).map(place).map(shared).collect();
                let all = values.views.get_or_init(all).as_slice();
                self.views.extend(codes.iter().map(|code| all[*code as usize]));
            }
            Rows::At(at) => {
                self.views.extend(at.iter().map(|at| shared(values.place(*at as usize))))
            }
            Rows::Range(ref range) => {
                let starts = &values.starts[range.start..=range.end];
                self.views.extend(starts.windows(2).map(place).map(shared));
            }
        }
        Ok(())
    }

    /// The number of the buffer that is `page`.
    fn share(&mut self, page: &Buffer) -> u32 {
        self.seal_copies();
        if !self.buffers.last().is_some_and(|last| last.ptr_eq(page)) {
            self.buffers.push(page.clone());
        }
        self.buffers.len() as u32 - 1
    }

    fn seal_copies(&mut self) {
        if !self.copies.is_empty() {
            self.copies.shrink_to_fit();
            self.buffers.push(Buffer::from_vec(std::mem::take(&mut self.copies)));
        }
    }

    /// `nulls` come with the position of each value that was appended.
    pub fn finish(mut self, nulls: Option<(NullBuffer, &[u32])>) -> ArrayRef {
        self.seal_copies();
        let (views, nulls) = match nulls {
            Some((nulls, at)) => (spread(&self.views, at, nulls.len(), 0), Some(nulls)),
            None => (self.views, None),
        };
        let (views, buffers) = (views.into(), self.buffers);
        // SAFETY: as the module says. A view of zero is an empty value, and there is a view for
        // each bit of `nulls`.
        unsafe {
            match self.is_text {
                true => Arc::new(StringViewArray::new_unchecked(views, buffers, nulls)),
                false => Arc::new(BinaryViewArray::new_unchecked(views, buffers, nulls)),
            }
        }
    }
}

/// Builds arrays whose values lie end to end.
pub struct OffsetBuilder<O> {
    is_text: bool,
    offsets: Vec<O>,
    bytes: Vec<u8>,
}

impl<O: OffsetSizeTrait> OffsetBuilder<O> {
    pub fn new(is_text: bool, capacity: usize) -> Self {
        let mut offsets = Vec::with_capacity(capacity + 1);
        offsets.push(O::zero());
        Self { is_text, offsets, bytes: Vec::new() }
    }

    pub fn append(&mut self, values: &ByteArrays, picks: &Picks<'_>) -> Parsed<()> {
        if self.is_text {
            values.check_text(picks)?;
        }
        let (start, first) = (self.bytes.len(), self.offsets.len());
        let mut end = start;
        let mut next_end = |index: usize| {
            end = end.saturating_add(values.place(index).len());
            O::usize_as(end)
        };
        match &picks.at {
            Rows::At(at) => self.offsets.extend(at.iter().map(|at| next_end(*at as usize))),
            Rows::Range(range) => self.offsets.extend(range.clone().map(next_end)),
        }
        if O::from_usize(end).is_none() || self.bytes.try_reserve(end - start + 32).is_err() {
            self.offsets.truncate(first);
            return Err(Malformed::new(
                "a batch of its strings exceeds 2 GiB. Lower datafusion.execution.batch_size",
            ));
        }
        // Copying a fixed length is faster, and the next value overwrites the excess.
        self.bytes.resize(end + 32, 0);
        let (input, output, mut at) = (values.bytes.as_slice(), self.bytes.as_mut_slice(), start);
        picks.at.for_each(|index| {
            let place = values.place(index);
            let length = place.len();
            match input[place.start..].first_chunk::<32>() {
                Some(head) if length <= 32 => output[at..at + 32].copy_from_slice(head),
                _ => output[at..at + length].copy_from_slice(&input[place]),
            }
            at += length;
        });
        self.bytes.truncate(end);
        Ok(())
    }

    /// `nulls` come with the position of each value that was appended.
    pub fn finish(self, nulls: Option<(NullBuffer, &[u32])>) -> ArrayRef {
        let (offsets, nulls) = match nulls {
            Some((nulls, at)) => {
                let mut offsets = vec![O::zero(); nulls.len() + 1];
                at.iter()
                    .zip(&self.offsets[1..])
                    .for_each(|(at, end)| offsets[*at as usize + 1] = *end);
                // A NULL ends where the value before it does.
                let mut end = O::zero();
                for offset in &mut offsets {
                    end = end.max(*offset);
                    *offset = end;
                }
                (offsets, Some(nulls))
            }
            None => (self.offsets, None),
        };
        let bytes = Buffer::from_vec(self.bytes);
        // SAFETY: as the module says. The offsets never fall, each is the end of a whole value in
        // `bytes`, and there is one more of them than `nulls` has bits.
        unsafe {
            let offsets = OffsetBuffer::new_unchecked(offsets.into());
            match self.is_text {
                true => Arc::new(GenericStringArray::new_unchecked(offsets, bytes, nulls)),
                false => Arc::new(GenericBinaryArray::new_unchecked(offsets, bytes, nulls)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(values: &[&[u8]]) -> ByteArrays {
        let with_length = |value: &&[u8]| [&(value.len() as u32).to_le_bytes(), *value].concat();
        ByteArrays::parse(values.iter().flat_map(with_length).collect(), values.len()).unwrap()
    }

    #[test]
    fn a_character_cannot_borrow_from_the_next_length() {
        // 0xC3 0xA9 is é, and the next value's length starts with 0xA9.
        let values = plain(&[b"caf\xC3", &[b'x'; 0xA9]]);
        for are_few in [false, true] {
            let picks = Picks { at: Rows::Range(0..2), are_few, repeat: false };
            assert!(ViewBuilder::new(true, 2).append(&values, &picks).is_err());
            assert!(ViewBuilder::new(false, 2).append(&values, &picks).is_ok());
        }
    }

    #[test]
    fn a_search_finds_each_value_once() {
        let values = plain(&[b"ab ab", b"", b"xx", b"b", b"cab", b"ab"]);
        let mut found = Vec::new();
        values.search(0..5, &Finder::new("ab"), |index| found.push(index));
        assert_eq!(found, [0, 4]);
    }
}
