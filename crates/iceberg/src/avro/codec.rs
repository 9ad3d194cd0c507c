//! Block decompression. One state serves a whole file, as PyIceberg writes a block per entry.

use std::io::Read;

use flate2::{Decompress, FlushDecompress, Status};
use zstd::zstd_safe::DCtx;

use super::error::{Decoded, Malformed, malformed};

const MAX_BLOCK_BYTES: usize = 256 << 20;
/// Snappy's densest element turns 3 bytes into 64.
const MAX_SNAPPY_RATIO: usize = 22;

pub(super) enum Codec {
    Null,
    Deflate(Decompress),
    Snappy,
    Zstandard(DCtx<'static>),
}

impl Codec {
    pub fn named(name: &[u8]) -> Decoded<Self> {
        match name {
            b"null" => Ok(Self::Null),
            b"deflate" => Ok(Self::Deflate(Decompress::new(false))),
            b"snappy" => Ok(Self::Snappy),
            b"zstandard" => DCtx::try_create()
                .map(Self::Zstandard)
                .ok_or_else(|| Malformed("there is no memory for a zstd decoder".into())),
            _ => malformed(format!(
                "its codec \"{}\" is not one of null, deflate, snappy and zstandard",
                name[..name.len().min(64)].escape_ascii()
            )),
        }
    }

    pub fn decompress<'a>(
        &mut self,
        block: &'a [u8],
        buffer: &'a mut Vec<u8>,
    ) -> Decoded<&'a [u8]> {
        buffer.clear();
        match self {
            Self::Null => return Ok(block),
            Self::Deflate(state) => inflate(state, block, buffer)?,
            Self::Snappy => unsnap(block, buffer)?,
            Self::Zstandard(context) => {
                zstd::stream::read::Decoder::with_context(block, context)
                    .take(MAX_BLOCK_BYTES as u64 + 1)
                    .read_to_end(buffer)
                    .map_err(corrupt)?;
            }
        }
        check_size(buffer.len())?;
        Ok(buffer)
    }
}

fn inflate(state: &mut Decompress, block: &[u8], buffer: &mut Vec<u8>) -> Decoded<()> {
    state.reset(false);
    loop {
        check_size(buffer.len())?;
        buffer.reserve(4096);
        let before = (state.total_in(), state.total_out());
        let input = block.get(before.0 as usize..).unwrap_or_default();
        let status = state.decompress_vec(input, buffer, FlushDecompress::None).map_err(corrupt)?;
        // Python writers leave part of a zlib checksum after the end.
        if status == Status::StreamEnd {
            return Ok(());
        }
        if before == (state.total_in(), state.total_out()) {
            return Err(corrupt("it ends early"));
        }
    }
}

fn unsnap(block: &[u8], buffer: &mut Vec<u8>) -> Decoded<()> {
    let Some((compressed, checksum)) = block.split_last_chunk() else {
        return Err(corrupt("it has no checksum"));
    };
    let length = snap::raw::decompress_len(compressed).map_err(corrupt)?;
    check_size(length)?;
    if length > compressed.len().saturating_mul(MAX_SNAPPY_RATIO) {
        return Err(corrupt("it claims more bytes than it can hold"));
    }
    buffer.resize(length, 0);
    snap::raw::Decoder::new().decompress(compressed, buffer).map_err(corrupt)?;
    if crc32fast::hash(buffer) != u32::from_be_bytes(*checksum) {
        return Err(corrupt("its checksum does not match"));
    }
    Ok(())
}

fn check_size(length: usize) -> Decoded<()> {
    if length > MAX_BLOCK_BYTES {
        return malformed("a block expands past the limit of 256 MiB");
    }
    Ok(())
}

fn corrupt(cause: impl std::fmt::Display) -> Malformed {
    Malformed(format!("a compressed block is corrupt: {cause}"))
}
