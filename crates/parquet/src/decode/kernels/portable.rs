//! The kernels for any processor.

/// The `width` bits, at most 64, from bit `start` of `packed`. Those past its end are zero.
#[inline(always)]
pub fn bits_at(packed: &[u8], start: usize, width: usize) -> u64 {
    let rest = packed.get(start / 8..).unwrap_or_default();
    let bits = match rest.first_chunk() {
        Some(bytes) if width <= 56 => u64::from_le_bytes(*bytes) >> (start % 8),
        _ => bits_from_few_bytes(rest, start % 8),
    };
    bits & crate::decode::bits::low_bits(width)
}

fn bits_from_few_bytes(bytes: &[u8], shift: usize) -> u64 {
    let (mut padded, length) = ([0; 16], bytes.len().min(9));
    padded[..length].copy_from_slice(&bytes[..length]);
    (u128::from_le_bytes(padded) >> shift) as u64
}

pub fn unpack(packed: &[u8], width: usize, out: &mut [[u32; 8]]) {
    for (index, value) in out.as_flattened_mut().iter_mut().enumerate() {
        *value = bits_at(packed, index * width, width) as u32;
    }
}

/// One bit for each of at most 64 `codes`.
#[inline(always)]
pub fn test(codes: &[u32], set: &[u32]) -> u64 {
    let bit = |code: u32| set.get(code as usize / 32).map_or(0, |word| word >> (code % 32) & 1);
    codes.iter().enumerate().fold(0, |mask, (at, code)| mask | u64::from(bit(*code)) << at)
}
