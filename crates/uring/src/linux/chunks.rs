//! The payload of a `get`: a range of a file, read as it is polled.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, try_unfold};
use object_store::Result;

use super::fetch::Sources;
use super::file::OpenFile;
use crate::counters::Counters;

/// A range up to this size is one chunk, which `GetResult::bytes` returns without a copy.
const SINGLE_CHUNK_BYTES: u64 = 16 << 20;
/// The chunks of a longer range.
const CHUNK_BYTES: u64 = 1 << 20;

pub(super) fn stream(
    sources: &Arc<Sources>,
    file: Arc<OpenFile>,
    range: Range<u64>,
    counters: &Arc<Counters>,
) -> BoxStream<'static, Result<Bytes>> {
    let chunk_bytes = match range.end - range.start {
        ..=SINGLE_CHUNK_BYTES => SINGLE_CHUNK_BYTES,
        _ => CHUNK_BYTES,
    };
    let shared = Arc::new((Arc::clone(sources), file, Arc::clone(counters)));
    // One at a time. The kernel reads ahead of a sequential reader, and chunks that are asked for
    // out of turn stop that, which more than doubles the time.
    let next = move |start: u64| {
        let (shared, end) = (Arc::clone(&shared), range.end.min(start + chunk_bytes));
        async move {
            if start == end {
                return Ok(None);
            }
            let (sources, file, counters) = shared.as_ref();
            let mut chunks =
                sources.read(file, std::slice::from_ref(&(start..end)), counters).await?;
            Ok(chunks.pop().map(|chunk| (chunk, end)))
        }
    };
    try_unfold(range.start, next).boxed()
}
