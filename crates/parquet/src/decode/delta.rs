//! Rewrites the delta and byte-stream encodings as plain values.

use super::kernels::{bits_at, vectorised};
use crate::{Malformed, Parsed, varint};

/// A few bytes of deltas can stand for any number of values, so their plain size has a limit.
const MAX_PLAIN_BYTES: usize = 1 << 30;

fn corrupt() -> Malformed {
    Malformed::new("the deltas in a page are corrupt")
}

fn too_large() -> Malformed {
    Malformed::new(format_args!("the values of a page exceed {MAX_PLAIN_BYTES} bytes"))
}

/// Takes `count` `DELTA_BINARY_PACKED` integers from the front of `bytes`, and gives the low `N`
/// bytes of each.
pub fn integers<const N: usize>(bytes: &mut &[u8], count: usize) -> Parsed<Vec<[u8; N]>> {
    let mut size = || varint::read(bytes).and_then(|n| usize::try_from(n).ok()).ok_or_else(corrupt);
    let (block, miniblocks, total) = (size()?, size()?, size()?);
    let mut value = varint::read_signed(bytes).ok_or_else(corrupt)?;
    let length = block.checked_div(miniblocks).filter(|length| *length > 0 && length % 8 == 0);
    let length = length.filter(|_| total == count).ok_or_else(corrupt)?;
    if count > MAX_PLAIN_BYTES / N {
        return Err(too_large());
    }
    let low = |value: i64| std::array::from_fn(|at| value.to_le_bytes()[at]);
    let (mut out, mut room) = (Vec::with_capacity(count.min(1 << 20)), [[0; 8]; 32]);
    out.extend((count > 0).then(|| low(value)));
    while out.len() < count {
        let least = varint::read_signed(bytes).ok_or_else(corrupt)?;
        let widths = bytes.split_off(..miniblocks).ok_or_else(corrupt)?;
        for width in widths.iter().map(|width| usize::from(*width)) {
            let wanted = length.min(count - out.len());
            if wanted == 0 {
                break;
            }
            if width > 64 || bytes.len() < (wanted * width).div_ceil(8) {
                return Err(corrupt());
            }
            let mut next = |delta: u64| {
                value = value.wrapping_add(least).wrapping_add(delta as i64);
                low(value)
            };
            if width <= 32 && wanted <= 256 {
                let groups = &mut room[..wanted.div_ceil(8)];
                vectorised(
                    #[inline(always)]
                    |simd| simd.unpack(bytes, width, groups),
                );
                out.extend(
                    groups.as_flattened()[..wanted].iter().map(|delta| next((*delta).into())),
                );
            } else {
                out.extend((0..wanted).map(|at| next(bits_at(bytes, at * width, width))));
            }
            *bytes = bytes.get((length / 8).saturating_mul(width)..).unwrap_or_default();
        }
    }
    Ok(out)
}

/// `count` values in `DELTA_LENGTH_BYTE_ARRAY` or, if they `share_prefixes`, `DELTA_BYTE_ARRAY`.
/// Each follows its length, unless all have the `fixed` one.
pub fn byte_arrays(
    mut bytes: &[u8],
    count: usize,
    share_prefixes: bool,
    fixed: Option<usize>,
) -> Parsed<Vec<u8>> {
    let prefixes = if share_prefixes { integers::<4>(&mut bytes, count)? } else { Vec::new() };
    let suffixes = integers::<4>(&mut bytes, count)?;
    let number = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) as usize;
    let lengths = || {
        suffixes
            .iter()
            .enumerate()
            .map(|(at, suffix)| (prefixes.get(at).map_or(0, number), number(suffix)))
    };

    // Every length is checked before any memory is taken for it.
    let (mut previous, mut stored, mut total) = (0, 0usize, 0usize);
    for (prefix, suffix) in lengths() {
        stored = stored.saturating_add(suffix);
        if prefix > previous || stored > bytes.len() || fixed.is_some_and(|n| n != prefix + suffix)
        {
            return Err(corrupt());
        }
        previous = prefix + suffix;
        total = total.saturating_add(previous + 4);
    }
    if total > MAX_PLAIN_BYTES.max(bytes.len() + 4 * count) {
        return Err(too_large());
    }
    let (mut out, mut previous) = (Vec::with_capacity(total), 0);
    for (prefix, suffix) in lengths() {
        if fixed.is_none() {
            out.extend_from_slice(&((prefix + suffix) as u32).to_le_bytes());
        }
        let start = std::mem::replace(&mut previous, out.len());
        out.extend_from_within(start..start + prefix);
        out.extend_from_slice(&bytes[..suffix]);
        bytes = &bytes[suffix..];
    }
    Ok(out)
}

/// Values of `width` bytes that are stored as all their first bytes, then all their second bytes.
pub fn join_streams(bytes: &[u8], width: usize) -> Vec<u8> {
    fn join<const N: usize>(bytes: &[u8]) -> Vec<u8> {
        let count = bytes.len() / N;
        let streams: [&[u8]; N] = std::array::from_fn(|at| &bytes[at * count..][..count]);
        let values = (0..count).map(|at| streams.map(|stream| stream[at]));
        values.collect::<Vec<_>>().into_flattened()
    }
    let count = bytes.len() / width;
    match width {
        4 => join::<4>(bytes),
        8 => join::<8>(bytes),
        _ => (0..count * width).map(|at| bytes[at % width * count + at / width]).collect(),
    }
}
