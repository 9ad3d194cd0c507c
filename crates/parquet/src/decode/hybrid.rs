//! Parquet's mix of repeated and bit-packed runs, which holds levels, codes and Booleans.

use std::ops::Range;

use bytes::Bytes;

use super::bits::BitWriter;
use super::kernels::{CodeSet, bits_at, unpack_one, vectorised};
use crate::{Malformed, Parsed, varint};

/// A run of values, and where the next run starts.
#[derive(Debug, Clone, Copy, Default)]
struct Run {
    first: usize,
    end: usize,
    /// The one value of a repeated run.
    repeated: Option<u32>,
    /// Where the values of a packed run start.
    packed_at: usize,
    next_at: usize,
}

impl Run {
    #[inline(always)]
    fn next(self, bytes: &[u8], width: usize) -> Parsed<Self> {
        let short = || Malformed::new("a page has fewer values than it claims");
        let mut rest = bytes.get(self.next_at..).ok_or_else(short)?;
        // Some writers pad the last run with zeros.
        let header = varint::read(&mut rest).filter(|header| *header != 0).ok_or_else(short)?;
        let (count, at) = ((header >> 1).min(u32::MAX.into()), bytes.len() - rest.len());
        let (count, repeated, length) = if header & 1 == 0 {
            let length = width.div_ceil(8);
            rest.get(..length).ok_or_else(short)?;
            (count, Some(bits_at(rest, 0, length * 8) as u32), length)
        } else if count * width as u64 <= rest.len() as u64 {
            (count * 8, None, count as usize * width)
        } else {
            // Others cut it short.
            (rest.len() as u64 * 8 / width as u64, None, rest.len())
        };
        let end = self.end.saturating_add(count.try_into().unwrap_or(usize::MAX));
        Ok(Self { first: self.end, end, repeated, packed_at: at, next_at: at + length })
    }
}

/// Values of one width, which are cheapest to read in order.
#[derive(Debug, Clone)]
pub struct Hybrid {
    bytes: Bytes,
    width: usize,
    first_run: Run,
    /// The run that was read last.
    run: Run,
}

impl Hybrid {
    /// `width` is at most 32.
    pub fn new(bytes: Bytes, width: usize) -> Self {
        Self { bytes, width, first_run: Run::default(), run: Run::default() }
    }

    /// One packed run without a header. `width` is not zero.
    pub fn packed(bytes: Bytes, width: usize) -> Self {
        let run = Run { end: bytes.len() * 8 / width, next_at: bytes.len(), ..Run::default() };
        Self { bytes, width, first_run: run, run }
    }

    /// The run from which to look for the value at `index`.
    #[inline(always)]
    fn run_before(&self, index: usize) -> Run {
        if index < self.run.first { self.first_run } else { self.run }
    }

    /// The values in `range`, somewhere in `room`.
    pub fn unpack<'a>(&mut self, range: Range<usize>, room: &'a mut Vec<u32>) -> Parsed<&'a [u32]> {
        // Runs are written in whole groups of eight, which may reach before and after `range`.
        if room.len() < range.len() + 16 {
            room.resize(range.len() + 16, 0);
        }
        let (bytes, width, mut run) = (&self.bytes[..], self.width, self.run_before(range.start));
        self.run = vectorised(
            #[inline(always)]
            |simd| {
                let mut index = range.start;
                while index < range.end {
                    while run.end <= index {
                        run = run.next(bytes, width)?;
                    }
                    let early = if run.repeated.is_some() { 0 } else { (index - run.first) % 8 };
                    let end = run.end.min(range.end);
                    let out = &mut room[8 + index - range.start - early..];
                    let out = &mut out.as_chunks_mut().0[..(early + end - index).div_ceil(8)];
                    match run.repeated {
                        Some(value) => out.iter_mut().for_each(|group| *group = [value; 8]),
                        None => {
                            let at = run.packed_at + (index - run.first) / 8 * width;
                            simd.unpack(&bytes[at..], width, out);
                        }
                    }
                    index = end;
                }
                Ok(run)
            },
        )?;
        Ok(&room[8..8 + range.len()])
    }

    /// Sets `out` to the values at the ascending `indices`, without unpacking those between.
    pub fn pick(&mut self, indices: &[u32], out: &mut Vec<u32>) -> Parsed<()> {
        out.clear();
        let mut run = self.run_before(indices.first().map_or(0, |first| *first as usize));
        for index in indices.iter().map(|index| *index as usize) {
            while run.end <= index {
                run = run.next(&self.bytes, self.width)?;
            }
            let packed = || unpack_one(&self.bytes[run.packed_at..], self.width, index - run.first);
            out.push(run.repeated.unwrap_or_else(packed));
        }
        self.run = run;
        Ok(())
    }

    /// Whether the first run repeats `value` at least `count` times.
    pub fn starts_with(&self, value: u32, count: usize) -> bool {
        let run = self.first_run.next(&self.bytes, self.width);
        run.is_ok_and(|run| run.first == 0 && run.repeated == Some(value) && run.end >= count)
    }

    /// A bitmap that says, for each of the first `count` values, whether it is among `members`.
    /// The values are levels, and so below 256.
    pub fn matches(&mut self, members: Range<u32>, count: usize) -> Parsed<Vec<u64>> {
        let mut bits = BitWriter::default();
        if self.width == 1 && members.contains(&0) != members.contains(&1) {
            // The packed runs are the bitmap already.
            let (mut run, flip) = (self.first_run, if members.start == 0 { u64::MAX } else { 0 });
            loop {
                let length = run.end.min(count) - run.first;
                match run.repeated {
                    Some(value) => bits.push_same(value == members.start, length),
                    None => (0..length).step_by(56).for_each(|at| {
                        let length = (length - at).min(56);
                        let word = bits_at(&self.bytes, run.packed_at * 8 + at, 56) ^ flip;
                        bits.push(word & super::bits::low_bits(length), length);
                    }),
                }
                if run.end >= count {
                    return Ok(bits.into_words());
                }
                run = run.next(&self.bytes, 1)?;
            }
        }
        let set = CodeSet::new(256, members.map(|level| level as usize));
        let (room, mask) = (&mut Vec::new(), &mut Vec::new());
        for start in (0..count).step_by(2048) {
            let levels = self.unpack(start..count.min(start + 2048), room)?;
            vectorised(
                #[inline(always)]
                |simd| simd.test(levels, &set, mask),
            );
            bits.extend(mask, 0..levels.len());
        }
        Ok(bits.into_words())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five sixes, then 0 to 7 packed in three bits each, then two ones.
    fn runs() -> Hybrid {
        Hybrid::new(Bytes::from_static(&[10, 6, 3, 0x88, 0xc6, 0xfa, 4, 1]), 3)
    }

    #[test]
    fn any_range_can_be_read_in_any_order() {
        let (mut runs, all) = (runs(), [6, 6, 6, 6, 6, 0, 1, 2, 3, 4, 5, 6, 7, 1, 1]);
        for (start, end) in (0..15).flat_map(|start| (start..=15).map(move |end| (start, end))) {
            assert_eq!(runs.unpack(start..end, &mut Vec::new()).unwrap(), &all[start..end]);
        }
        let mut picked = Vec::new();
        runs.pick(&[4, 5, 12, 14], &mut picked).unwrap();
        assert_eq!(picked, [6, 0, 7, 1]);
        assert_eq!(runs.matches(6..8, 15).unwrap(), [0b001_1000_0001_1111]);
    }

    #[test]
    fn a_value_past_the_last_run_is_an_error() {
        assert!(runs().unpack(10..16, &mut Vec::new()).is_err());
        assert!(runs().pick(&[15], &mut Vec::new()).is_err());
    }
}
