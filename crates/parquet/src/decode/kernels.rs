//! The inner loops of the decoder, and all of its `unsafe` code.
//!
//! [`vectorised`] compiles a closure twice, for AVX2 and for any processor, and chooses at run
//! time. Most loops are safe code that the compiler vectorises. Unpacking and testing codes use
//! AVX2 directly, and are tested against their portable forms.
//!
//! There are two reasons for `unsafe`, and each is argued where it is used. AVX2 code may only run
//! on a processor that has it, which a [`Simd`] value proves. And [`strings`] builds arrays without
//! Arrow's checks, having made those checks on whole pages.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
mod portable;
pub mod strings;

use std::sync::LazyLock;

use arrow::buffer::BooleanBuffer;

pub use self::portable::bits_at;
use super::bits::{low_bits, word_at, words_in};

/// The instructions that a kernel may use. Only this module makes one.
#[derive(Debug, Clone, Copy)]
pub struct Simd {
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    has_avx2: bool,
}

/// Runs `work` with the best instructions that the processor has. Mark it `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce(Simd) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,popcnt")]
        fn with_avx2<R>(work: impl FnOnce(Simd) -> R) -> R {
            work(Simd { has_avx2: true })
        }
        use std::arch::is_x86_feature_detected as has;
        if has!("avx2") && has!("bmi1") && has!("popcnt") {
            // SAFETY: the processor has just reported these features.
            return unsafe { with_avx2(work) };
        }
    }
    work(Simd { has_avx2: false })
}

/// A set of dictionary codes.
#[derive(Debug, Clone)]
pub struct CodeSet(Vec<u32>);

impl CodeSet {
    /// The set of `members`, which are all below `codes`.
    pub fn new(codes: usize, members: impl IntoIterator<Item = usize>) -> Self {
        let mut words = vec![0; codes.div_ceil(32).max(8)];
        members.into_iter().for_each(|code| words[code / 32] |= 1 << (code % 32));
        Self(words)
    }

    /// The set of the positions in `mask` that are set.
    pub fn from_mask(mask: &BooleanBuffer) -> Self {
        let mut set = Self::new(mask.len(), []);
        let halves =
            mask.bit_chunks().iter_padded().flat_map(|word| [word as u32, (word >> 32) as u32]);
        set.0.iter_mut().zip(halves).for_each(|(word, half)| *word |= half);
        set
    }
}

impl Simd {
    /// Unpacks a group of eight values of `width` bits, at most 32, for each of `out`. Bits past
    /// the end of `packed` read as zero.
    #[inline(always)]
    pub fn unpack(self, packed: &[u8], width: usize, out: &mut [[u32; 8]]) {
        let done = match () {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `has_avx2` is only set once the processor has reported the feature.
            () if self.has_avx2 => unsafe { avx2::unpack(packed, width, out) },
            () => 0,
        };
        if done < out.len() {
            portable::unpack(&packed[done * width..], width, &mut out[done..]);
        }
    }

    /// Sets `mask` to one bit for each of `codes`, which says whether it is in `set`. The bit of a
    /// code that `set` has no room for means nothing.
    #[inline(always)]
    pub fn test(self, codes: &[u32], set: &CodeSet, mask: &mut Vec<u64>) {
        mask.clear();
        let (whole, rest) = codes.as_chunks::<64>();
        match () {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `has_avx2` is only set once the processor has reported the feature.
            () if self.has_avx2 => unsafe { avx2::test(whole, &set.0, mask) },
            () => mask.extend(whole.iter().map(|codes| portable::test(codes, &set.0))),
        }
        mask.push(portable::test(rest, &set.0));
    }
}

/// The one value of `width` bits at position `index` of `packed`.
#[inline(always)]
pub fn unpack_one(packed: &[u8], width: usize, index: usize) -> u32 {
    portable::bits_at(packed, index * width, width) as u32
}

/// For each byte, the places of its set bits.
static SET_BITS: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut byte = 0;
    while byte < 256 {
        let (mut bits, mut at) = (byte as u8, 0);
        while bits != 0 {
            table[byte][at] = bits.trailing_zeros();
            (bits, at) = (bits & (bits - 1), at + 1);
        }
        byte += 1;
    }
    table
};

/// Appends to `out` the place of each set bit in `range` of `words`, where `range.start` counts as
/// `first`.
pub fn set_positions(words: &[u64], range: std::ops::Range<usize>, first: u32, out: &mut Vec<u32>) {
    vectorised(
        #[inline(always)]
        |_| {
            let (mut base, mut dense) = (first, [0; 72]);
            for (mut word, _) in words_in(words, range) {
                if word.count_ones() <= 6 {
                    while word != 0 {
                        out.push(base + word.trailing_zeros());
                        word &= word - 1;
                    }
                } else {
                    // Each byte writes eight places, and the next overwrites those that are unused.
                    let mut filled = 0;
                    for (byte, start) in word.to_le_bytes().into_iter().zip((0u32..).step_by(8)) {
                        let places = SET_BITS[usize::from(byte)]
                            .map(|at| at.wrapping_add(base).wrapping_add(start));
                        dense[filled..filled + 8].copy_from_slice(&places);
                        filled += byte.count_ones() as usize;
                    }
                    out.extend_from_slice(&dense[..filled]);
                }
                base = base.wrapping_add(64);
            }
        },
    );
}

/// The number of set bits in `range` of `words`.
pub fn count_set(words: &[u64], range: std::ops::Range<usize>) -> usize {
    vectorised(
        #[inline(always)]
        |_| {
            let mut count = 0;
            for (word, _) in words_in(words, range) {
                count += word.count_ones() as usize;
            }
            count
        },
    )
}

/// `len` values: each of `dense` at its place in `positions`, and `filler` elsewhere.
pub fn spread<T: Copy>(dense: &[T], positions: &[u32], len: usize, filler: T) -> Vec<T> {
    let mut out = vec![filler; len];
    for (value, at) in dense.iter().zip(positions) {
        out[*at as usize] = *value;
    }
    out
}

/// For each byte of places and each byte of bits, the lowest of those bits moved to the places.
static SPREAD_BITS: LazyLock<Box<[u8; 1 << 16]>> = LazyLock::new(|| {
    let mut table = Box::new([0; 1 << 16]);
    for (index, spread) in table.iter_mut().enumerate() {
        let places = (0..8).filter(|place| index >> 8 >> place & 1 == 1);
        *spread = places.enumerate().map(|(nth, place)| (index as u8 >> nth & 1) << place).sum();
    }
    table
});

/// A bitmap that has the bits of `dense`, in order, where `places` has set bits, and `filler`
/// elsewhere.
pub fn spread_bits(dense: &[u64], places: &[u64], filler: bool) -> Vec<u64> {
    let (table, mut out) = (&**SPREAD_BITS, vec![0; places.len()]);
    vectorised(
        #[inline(always)]
        |_| {
            let mut taken = 0;
            for (out, &places) in out.iter_mut().zip(places) {
                let count = places.count_ones() as usize;
                let mut bits = word_at(dense, taken) & low_bits(count);
                taken += count;
                if bits != 0 && count < 64 {
                    bits = u64::from_le_bytes(places.to_le_bytes().map(
                        #[inline(always)]
                        |places| {
                            let spread = table[usize::from(places) << 8 | usize::from(bits as u8)];
                            bits >>= places.count_ones();
                            spread
                        },
                    ));
                }
                *out = if filler { bits | !places } else { bits };
            }
        },
    );
    out
}

/// The last bytes of a page, filled up with zeros.
#[cold]
#[inline(never)]
pub fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const PORTABLE: Simd = Simd { has_avx2: false };

    #[test]
    fn both_forms_unpack_every_width_bit_by_bit() {
        let rng = &mut StdRng::seed_from_u64(1);
        for width in 0..=32 {
            let packed: Vec<u8> = (0..40 * width).map(|_| rng.random()).collect();
            let bit = |at: usize| u32::from(packed[at / 8] >> (at % 8) & 1);
            let value = |index| (0..width).map(|at| bit(index * width + at) << at).sum();
            let expected: Vec<u32> = (0..320).map(value).collect();
            let unpacked = |simd: Simd| {
                let mut out = [[1; 8]; 40];
                simd.unpack(&packed, width, &mut out);
                out.concat()
            };
            assert_eq!(unpacked(PORTABLE), expected, "width {width}");
            assert_eq!(vectorised(unpacked), expected, "width {width}");
            assert_eq!(unpack_one(&packed, width, 319), expected[319]);
        }
    }

    #[test]
    fn both_forms_test_codes_of_small_and_large_dictionaries() {
        let rng = &mut StdRng::seed_from_u64(2);
        for entries in [1, 33, 256, 257, 70_000] {
            let passes: Vec<bool> = (0..entries).map(|_| rng.random()).collect();
            let set = CodeSet::new(entries, (0..entries).filter(|code| passes[*code]));
            let codes: Vec<u32> = (0..333).map(|_| rng.random_range(0..entries as u32)).collect();
            let tested = |simd: Simd| {
                let mut mask = Vec::new();
                simd.test(&codes, &set, &mut mask);
                (0..333).map(|at| mask[at / 64] >> (at % 64) & 1 == 1).collect::<Vec<_>>()
            };
            let expected: Vec<_> = codes.iter().map(|code| passes[*code as usize]).collect();
            assert_eq!((tested(PORTABLE), vectorised(tested)), (expected.clone(), expected));
        }
    }

    #[test]
    fn bits_are_spread_to_their_places() {
        let places = [0b1011_0000_0110, u64::MAX, 1 << 63];
        assert_eq!(
            spread_bits(&[0b11_0101, 1 << 5], &places, false),
            [0b1001_0000_0010, 1, 1 << 63]
        );
        assert_eq!(spread_bits(&[0b01], &[0b101], true), [!0b100]);
    }

    #[test]
    fn positions_of_sparse_and_dense_words() {
        let words = [0b1010, u64::MAX, 0xf0f0_f0f0_f0f0_f0f0];
        let is_set = |at: &usize| words[at / 64] >> (at % 64) & 1 == 1;
        let expected: Vec<_> = (2..180).filter(is_set).map(|at| at as u32 + 8).collect();
        let mut positions = Vec::new();
        set_positions(&words, 2..180, 10, &mut positions);
        assert_eq!((count_set(&words, 2..180), positions), (expected.len(), expected));
    }
}
