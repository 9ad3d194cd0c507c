//! Decompresses pages into buffers that each thread reuses.
//!
//! A page's header states its size, and may lie. A buffer of that size is only allocated if the
//! compressed bytes could plausibly fill it. Otherwise it grows with what really comes out.

use std::cell::RefCell;
use std::io::{self, Read};

use bytes::Bytes;
use parquet::basic::Compression;

use crate::{Malformed, Parsed};

/// A claim up to this size is believed.
const SMALL_PAGE: usize = 16 << 20;
/// Snappy cannot expand its input more than this, and LZ4 no more than the second.
const SNAPPY_RATIO: usize = 32;
const LZ4_RATIO: usize = 256;
/// The most buffers that a thread keeps, and the largest.
const SPARE_BUFFERS: usize = 8;
const MAX_SPARE_BYTES: usize = 2 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
    static ZSTD: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
}

/// A buffer that becomes a spare when the last array that views it is dropped.
struct Recycled(Vec<u8>);

impl Recycled {
    /// A buffer of `size` bytes, which may hold anything.
    fn new(size: usize) -> Self {
        let fits = |spare: &Vec<u8>| (size..=size + size / 2).contains(&spare.capacity());
        let spare =
            SPARE.with_borrow_mut(|all| all.iter().rposition(fits).map(|at| all.remove(at)));
        let mut buffer = spare.unwrap_or_else(|| vec![0; size + size / 16]);
        buffer.resize(size, 0);
        Self(buffer)
    }
}

impl AsRef<[u8]> for Recycled {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Recycled {
    fn drop(&mut self) {
        if self.0.capacity() <= MAX_SPARE_BYTES {
            // This fails only while the thread ends, and the buffer is then freed.
            let _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() == SPARE_BUFFERS {
                    spare.remove(0);
                }
                spare.push(std::mem::take(&mut self.0));
            });
        }
    }
}

/// How a chunk's pages are decompressed.
#[derive(Debug, Clone, Copy)]
pub struct Codec {
    pub compression: Compression,
    /// Whether they may be kept for long, and so need buffers of their own, of just their size.
    pub is_for_keeping: bool,
}

impl Codec {
    /// `bytes`, which were not compressed.
    pub fn pass(self, bytes: Bytes) -> Bytes {
        if self.is_for_keeping { Bytes::copy_from_slice(&bytes) } else { bytes }
    }
}

/// The `size` bytes that `input` holds.
pub fn decompress(codec: Codec, input: Bytes, size: usize) -> Parsed<Bytes> {
    let into_buffer = |ratio: usize, fill: &dyn Fn(&mut [u8]) -> io::Result<usize>| {
        if size > SMALL_PAGE.max(input.len().saturating_mul(ratio)) {
            return Err(wrong_size());
        }
        let filled =
            |buffer: &mut [u8]| if fill(buffer)? == size { Ok(()) } else { Err(wrong_size()) };
        if codec.is_for_keeping {
            let mut buffer = vec![0; size];
            return filled(&mut buffer).map(|()| buffer.into());
        }
        let mut buffer = Recycled::new(size);
        filled(&mut buffer.0).map(|()| Bytes::from_owner(buffer))
    };
    let raw_lz4 = || into_buffer(LZ4_RATIO, &|out| lz4_block(&input, out));
    let output = match codec.compression {
        Compression::UNCOMPRESSED => return Ok(codec.pass(input)),
        _ if size == 0 => return Ok(Bytes::new()),
        Compression::SNAPPY => {
            into_buffer(SNAPPY_RATIO, &|out| Ok(snap::raw::Decoder::new().decompress(&input, out)?))
        }
        Compression::ZSTD(_) if size <= SMALL_PAGE => into_buffer(0, &|out| {
            let written = ZSTD.with_borrow_mut(|context| context.decompress(out, &input));
            written.map_err(|code| io::Error::other(zstd::zstd_safe::get_error_name(code)))
        }),
        Compression::ZSTD(_) => {
            zstd::Decoder::with_buffer(&input[..]).and_then(|it| read(it, size))
        }
        Compression::GZIP(_) => read(flate2::bufread::MultiGzDecoder::new(&input[..]), size),
        Compression::BROTLI(_) => read(brotli::Decompressor::new(&input[..], 4096), size),
        Compression::LZ4_RAW => raw_lz4(),
        // Writers have used this name for three framings.
        Compression::LZ4 => into_buffer(LZ4_RATIO, &|out| hadoop_lz4(&input, out))
            .or_else(|_| read(lz4_flex::frame::FrameDecoder::new(&input[..]), size))
            .or_else(|_| raw_lz4()),
        Compression::LZO => Err(io::Error::other("LZO is not supported")),
    };
    output.map_err(|cause| Malformed::new(format_args!("a page cannot be decompressed: {cause}")))
}

fn wrong_size() -> io::Error {
    io::Error::other("it does not have the size that its header claims")
}

fn read(stream: impl Read, size: usize) -> io::Result<Bytes> {
    let mut output = Vec::with_capacity(size.min(SMALL_PAGE) + 1);
    stream.take(size as u64 + 1).read_to_end(&mut output)?;
    if output.len() == size { Ok(output.into()) } else { Err(wrong_size()) }
}

fn lz4_block(input: &[u8], out: &mut [u8]) -> io::Result<usize> {
    lz4_flex::block::decompress_into(input, out).map_err(io::Error::other)
}

/// Blocks that each follow their two sizes, in big-endian order.
fn hadoop_lz4(mut input: &[u8], out: &mut [u8]) -> io::Result<usize> {
    let mut written = 0;
    while let Some((sizes, rest)) = input.split_first_chunk::<8>() {
        let (sizes, block) = (u64::from_be_bytes(*sizes), rest);
        let (block, rest) = block.split_at_checked(sizes as u32 as usize).ok_or_else(wrong_size)?;
        if lz4_block(block, &mut out[written..])? as u64 != sizes >> 32 {
            return Err(wrong_size());
        }
        (written, input) = (written + (sizes >> 32) as usize, rest);
    }
    if input.is_empty() { Ok(written) } else { Err(wrong_size()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_false_size_is_refused() {
        let text = b"0123456789".repeat(50);
        let pages = [
            (Compression::SNAPPY, snap::raw::Encoder::new().compress_vec(&text).unwrap()),
            (Compression::ZSTD(Default::default()), zstd::bulk::compress(&text, 1).unwrap()),
            (Compression::LZ4_RAW, lz4_flex::block::compress(&text)),
            (Compression::LZ4, lz4_flex::block::compress(&text)),
        ];
        for (codec, page) in pages.map(|(codec, page)| (codec, Bytes::from(page))) {
            let codec = Codec { compression: codec, is_for_keeping: false };
            assert_eq!(decompress(codec, page.clone(), 500).unwrap(), text);
            for size in [499, 501, i32::MAX as usize] {
                assert!(decompress(codec, page.clone(), size).is_err(), "{codec:?}, {size}");
            }
        }
    }
}
