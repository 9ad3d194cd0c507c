//! The kernels that use AVX2 directly.

use std::arch::x86_64::*;

/// A value and the up to seven bits before it must fit in a 32-bit lane.
const MAX_WIDTH: usize = 25;

/// For each width: the four bytes that hold each of eight values, and the bits to shift out. The
/// last four values count their bytes from the middle of the group.
static LANES: [([u32; 8], [u32; 8]); MAX_WIDTH + 1] = {
    let mut table = [([0; 8], [0; 8]); MAX_WIDTH + 1];
    let mut at = 0;
    while at < table.len() * 8 {
        let (width, lane) = (at / 8, at % 8);
        let bit = (lane * width - lane / 4 * (width / 2 * 8)) as u32;
        table[width].0[lane] = bit / 8 * 0x0101_0101 + 0x0302_0100;
        table[width].1[lane] = bit % 8;
        at += 1;
    }
    table
};

#[inline]
#[target_feature(enable = "avx2")]
fn load(values: &[u32; 8]) -> __m256i {
    // SAFETY: the reference covers the 32 bytes that are read, and no alignment is needed.
    unsafe { _mm256_loadu_si256(values.as_ptr().cast()) }
}

/// Unpacks groups for as long as whole vectors can be read, and returns how many.
#[inline]
#[target_feature(enable = "avx2")]
pub fn unpack(packed: &[u8], width: usize, out: &mut [[u32; 8]]) -> usize {
    let Some((bytes, shifts)) = LANES.get(width) else { return 0 };
    let (bytes, shifts, mask) = (load(bytes), load(shifts), _mm256_set1_epi32((1 << width) - 1));
    for (index, group) in out.iter_mut().enumerate() {
        let Some(input) = packed.get(index * width..index * width + 32) else { return index };
        // SAFETY: `width / 2` is at most 12, so both loads of 16 bytes lie within `input`.
        let halves = unsafe {
            _mm256_loadu2_m128i(input.as_ptr().add(width / 2).cast(), input.as_ptr().cast())
        };
        let values = _mm256_srlv_epi32(_mm256_shuffle_epi8(halves, bytes), shifts);
        // SAFETY: `group` covers the 32 bytes that are written, and no alignment is needed.
        unsafe { _mm256_storeu_si256(group.as_mut_ptr().cast(), _mm256_and_si256(values, mask)) };
    }
    out.len()
}

/// Appends to `mask` a word for each 64 `codes`.
#[inline]
#[target_feature(enable = "avx2")]
pub fn test(codes: &[[u32; 64]], set: &[u32], mask: &mut Vec<u64>) {
    let first_words = load(set.first_chunk().expect("a set has at least eight words"));
    let last_word = _mm256_set1_epi32((set.len() - 1).min(i32::MAX as usize) as i32);
    for codes in codes {
        let mut word = 0;
        for (at, eight) in codes.as_chunks().0.iter().enumerate() {
            let codes = load(eight);
            let indices = _mm256_srli_epi32(codes, 5);
            let words = match set.len() {
                8 => _mm256_permutevar8x32_epi32(first_words, indices),
                // SAFETY: each index is clamped to the last word of `set`.
                _ => unsafe {
                    _mm256_i32gather_epi32(
                        set.as_ptr().cast(),
                        _mm256_min_epu32(indices, last_word),
                        4,
                    )
                },
            };
            // Moves each code's bit into its lane's sign.
            let signs = _mm256_sllv_epi32(words, _mm256_andnot_si256(codes, _mm256_set1_epi32(31)));
            word |= (_mm256_movemask_ps(_mm256_castsi256_ps(signs)) as u64) << (at * 8);
        }
        mask.push(word);
    }
}
