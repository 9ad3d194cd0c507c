//! Bitmaps as 64-bit words, with the first bit in the lowest place.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer};

/// A word with its lowest `count` bits set.
#[inline(always)]
pub fn low_bits(count: usize) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

/// The 64 bits from `bit` on. Those past the end are zero.
#[inline(always)]
pub fn word_at(words: &[u64], bit: usize) -> u64 {
    let word = |at: usize| u128::from(words.get(at).copied().unwrap_or(0));
    ((word(bit / 64) | word(bit / 64 + 1) << 64) >> (bit % 64)) as u64
}

/// The bits of `range`, 64 at a time, each word with its number of bits.
#[inline(always)]
pub fn words_in(words: &[u64], range: Range<usize>) -> impl Iterator<Item = (u64, usize)> {
    let end = range.end;
    range.step_by(64).map(move |at| (word_at(words, at) & low_bits(end - at), (end - at).min(64)))
}

/// A bitmap that grows at its end.
#[derive(Debug, Default)]
pub struct BitWriter {
    full: Vec<u64>,
    last: u64,
    len: usize,
}

impl BitWriter {
    /// Appends the lowest `count` of `bits`, whose other bits must be zero.
    #[inline(always)]
    pub fn push(&mut self, bits: u64, count: usize) {
        let used = self.len % 64;
        self.last |= bits << used;
        if used + count >= 64 {
            self.full.push(self.last);
            self.last = bits >> 1 >> (63 - used);
        }
        self.len += count;
    }

    #[inline(always)]
    pub fn push_same(&mut self, bit: bool, mut count: usize) {
        let word = if bit { u64::MAX } else { 0 };
        while count > 64 {
            self.push(word, 64);
            count -= 64;
        }
        self.push(word & low_bits(count), count);
    }

    #[inline(always)]
    pub fn extend(&mut self, words: &[u64], range: Range<usize>) {
        words_in(words, range).for_each(|(word, count)| self.push(word, count));
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn into_words(mut self) -> Vec<u64> {
        self.full.push(self.last);
        self.full
    }
}

pub fn to_arrow(mut words: Vec<u64>, len: usize) -> BooleanBuffer {
    words.iter_mut().for_each(|word| *word = word.to_le());
    BooleanBuffer::new(Buffer::from_vec(words), 0, len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_keep_their_order_across_words() {
        let mut writer = BitWriter::default();
        writer.push(0b101, 3);
        writer.push_same(true, 130);
        writer.push_same(false, 59);
        writer.extend(&[0, 0b110], 64..67);
        let len = writer.len();
        let set: Vec<_> = to_arrow(writer.into_words(), len).set_slices().collect();
        assert_eq!((len, set), (195, vec![(0, 1), (2, 133), (193, 195)]));
    }
}
