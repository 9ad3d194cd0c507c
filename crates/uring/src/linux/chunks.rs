//! The payload of a `get`: a range of a file, read as it is polled.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, try_unfold};
use object_store::Result;

use super::fetch::{Fetch, Sources};
use super::file::OpenFile;
use crate::counters::Counters;

/// A range up to this size is one chunk, which `GetResult::bytes` returns without a copy.
const SINGLE_CHUNK_BYTES: u64 = 16 << 20;
/// The chunks of a longer range.
const CHUNK_BYTES: u64 = 1 << 20;
/// Chunks under way while the file is uncached, so that the device works while the caller does.
const READ_AHEAD_CHUNKS: usize = 4;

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
    let chunks = Chunks {
        started: VecDeque::new(),
        unstarted: range,
        chunk_bytes,
        file,
        sources: Arc::clone(sources),
        counters: Arc::clone(counters),
    };
    try_unfold(
        chunks,
        |mut chunks| async move { Ok(chunks.next().await?.map(|chunk| (chunk, chunks))) },
    )
    .boxed()
}

struct Chunks {
    started: VecDeque<Fetch>,
    unstarted: Range<u64>,
    chunk_bytes: u64,
    file: Arc<OpenFile>,
    sources: Arc<Sources>,
    counters: Arc<Counters>,
}

impl Chunks {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        while !self.unstarted.is_empty() && self.wants_another() {
            let start = self.unstarted.start;
            let chunk = start..self.unstarted.end.min(start + self.chunk_bytes);
            self.unstarted.start = chunk.end;
            let ranges = std::slice::from_ref(&chunk);
            self.started.push_back(self.sources.start(&self.file, ranges, &self.counters).await?);
        }
        match self.started.pop_front() {
            Some(fetch) => Ok(fetch.finish(&self.file, &self.counters).await?.pop()),
            None => Ok(None),
        }
    }

    fn wants_another(&self) -> bool {
        self.started.is_empty()
            || (self.started.len() < READ_AHEAD_CHUNKS
                && self.started.iter().any(Fetch::is_on_ring))
    }
}
