//! Reads a remote file through the cache, in aligned blocks.
//!
//! Any later range within those blocks is then served without a request. A reader claims the blocks
//! that it will fetch, in ascending order, and waits for those that another reader has claimed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion_fastscan_common::tasks::{Allowance, detached};
use datafusion_fastscan_parquet::ranges::{SparseBytes, merge};
use futures::{StreamExt, stream};
use object_store::ObjectStoreExt;

use super::{DataCache, DataKey};
use crate::identity::FileId;
use crate::store::FileStore;

/// Rounding a request out to this size costs far less than its round trip.
const BLOCK: u64 = 64 << 10;
const PARALLEL_DISK_READS: usize = 8;
const PIECE: u64 = 4 << 20;
const PARALLEL_PIECES: usize = 4;
/// The name on disk of a file's footer, beside the numbers of its blocks.
const FOOTER: u64 = u64::MAX;

fn numbers(range: &Range<u64>) -> Range<u64> {
    if range.is_empty() { 0..0 } else { range.start / BLOCK..range.end.div_ceil(BLOCK) }
}

fn place(number: u64, file: &FileId) -> Range<u64> {
    number * BLOCK..file.meta().size.min((number + 1) * BLOCK)
}

impl DataCache {
    /// Reads `ranges` from exactly the version `file`, which is not encrypted.
    pub(crate) async fn read(
        self: &Arc<Self>,
        store: &Arc<FileStore>,
        file: &Arc<FileId>,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>> {
        if store.is_local()
            || !self.serves(file)
            || ranges.iter().any(|it| it.start > it.end || it.end > file.meta().size)
        {
            return store.read(file, ranges).await;
        }
        let stretches = merge(ranges.iter().cloned(), |last, next| next.start - last.end < BLOCK);
        let size: u64 = stretches.iter().map(|it| it.end - it.start).sum();
        if self.disk().is_none() || size <= PIECE * PARALLEL_PIECES as u64 {
            return self.read_blocks(store, file, ranges).await;
        }
        // All of it goes to disk, a few pieces at a time, so that it is not held twice.
        let mut parts = Vec::new();
        for &Range { start, end } in &stretches {
            let pieces = (start..end).step_by(PIECE as usize).map(|at| async move {
                self.read_blocks(store, file, std::slice::from_ref(&(at..end.min(at + PIECE))))
                    .await
            });
            let mut pieces = stream::iter(Vec::from_iter(pieces)).buffered(PARALLEL_PIECES);
            let mut whole = Vec::with_capacity((end - start) as usize);
            while let Some(piece) = pieces.next().await {
                piece?.iter().for_each(|bytes| whole.extend_from_slice(bytes));
            }
            parts.push(whole.into());
        }
        let all = SparseBytes::new(&stretches, parts);
        Ok(ranges.iter().map(|range| all.get(range).unwrap_or_default()).collect())
    }

    async fn read_blocks(
        self: &Arc<Self>,
        store: &Arc<FileStore>,
        file: &Arc<FileId>,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>> {
        let wanted: BTreeSet<_> = ranges.iter().flat_map(numbers).collect();
        let known = |number: &u64| {
            Some((*number, Bytes::clone(&*self.get(Some(file), DataKey::Block(*number))?)))
        };
        let mut blocks: BTreeMap<_, _> = wanted.iter().filter_map(known).collect();
        let missing: Vec<_> =
            wanted.into_iter().filter(|number| !blocks.contains_key(number)).collect();
        let size = missing.len() as u64 * BLOCK;
        // So much would displace most of the cache, and be held twice meanwhile.
        if size > self.capacity() as u64 / 4 && self.disk().is_none() {
            return store.read(file, ranges).await;
        }
        if !missing.is_empty() {
            Allowance::spend(size).await;
            let (cache, store, file) = (Arc::clone(self), Arc::clone(store), Arc::clone(file));
            blocks.extend(detached(async move { cache.load(&store, &file, missing).await }).await?);
        }
        let assembled = ranges.iter().map(|range| {
            let parts = blocks.range(numbers(range)).map(|(number, block)| {
                let inside =
                    |at: u64| at.saturating_sub(number * BLOCK).min(block.len() as u64) as usize;
                block.slice(inside(range.start)..inside(range.end))
            });
            let mut parts: Vec<_> = parts.collect();
            if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() }
        });
        Ok(assembled.collect())
    }

    async fn load(
        &self,
        store: &FileStore,
        file: &Arc<FileId>,
        numbers: Vec<u64>,
    ) -> Result<Vec<(u64, Bytes)>> {
        let (mut blocks, mut claims) = (Vec::with_capacity(numbers.len()), Vec::new());
        let keys: Vec<_> = numbers
            .iter()
            .map(|number| (Some(Arc::clone(file)), DataKey::Block(*number)))
            .collect();
        let lost =
            || internal_datafusion_err!("a cached block of {} is lost", file.meta().location);
        for (number, key) in numbers.into_iter().zip(&keys) {
            match self.entries.get_value_or_guard_async(key).await {
                Ok((block, _)) => {
                    blocks.push((number, block.downcast_ref::<Bytes>().ok_or_else(lost)?.clone()))
                }
                Err(claim) => claims.push((number, claim)),
            }
        }
        self.hits.fetch_add(blocks.len() as u64, Ordering::Relaxed);
        self.misses.fetch_add(claims.len() as u64, Ordering::Relaxed);

        let claimed: Vec<_> = claims.iter().map(|(number, _)| *number).collect();
        let on_disk = self.on_disk(store, file, &claimed).await;
        let absent = claimed.iter().zip(&on_disk).filter(|(_, block)| block.is_none());
        let stretches = merge(absent.map(|(number, _)| place(*number, file)), |last, next| {
            last.end == next.start
        });
        let fetched = SparseBytes::new(&stretches, store.read(file, &stretches).await?);
        let mut fresh = Vec::new();
        for ((number, claim), block) in claims.into_iter().zip(on_disk) {
            let block = match block {
                Some(block) => block,
                // A slice would keep its whole request in memory.
                None => fresh
                    .push_mut((
                        number,
                        Bytes::copy_from_slice(
                            &fetched.get(&place(number, file)).ok_or_else(lost)?,
                        ),
                    ))
                    .1
                    .clone(),
            };
            // It fails only if the cache was cleared meanwhile.
            let _ = claim.insert((Arc::new(block.clone()), block.len()));
            blocks.push((number, block));
        }
        drop(fetched);
        self.write_to_disk(store, file, fresh).await;
        Ok(blocks)
    }

    /// The footer of a remote file, if it is on disk.
    pub(crate) async fn footer_on_disk(
        &self,
        store: &FileStore,
        file: &Arc<FileId>,
    ) -> Option<Bytes> {
        if store.is_local() || !self.serves(file) {
            return None;
        }
        self.on_disk(store, file, &[FOOTER]).await.pop()?
    }

    /// Keeps the footer of a remote file that has turned out not to be encrypted.
    pub(crate) async fn keep_footer(&self, store: &FileStore, file: &Arc<FileId>, footer: &Bytes) {
        if !store.is_local() && self.serves(file) {
            self.write_to_disk(store, file, vec![(FOOTER, footer.clone())]).await;
        }
    }

    /// Another session, with other credentials, may have written what is on disk. So it is only
    /// used once this store has shown that it may read the file.
    async fn on_disk(
        &self,
        store: &FileStore,
        file: &Arc<FileId>,
        numbers: &[u64],
    ) -> Vec<Option<Bytes>> {
        let Some(disk) = self.disk() else { return vec![None; numbers.len()] };
        let reads: Vec<_> =
            numbers.iter().map(|number| disk.get(name_on_disk(store, file, *number))).collect();
        let found: Vec<_> = stream::iter(reads).buffered(PARALLEL_DISK_READS).collect().await;
        if found.iter().any(Option::is_some)
            && self.get::<()>(Some(file), DataKey::Readable).is_none()
        {
            let (planned, now) = (file.meta(), store.inner().head(&file.meta().location).await);
            let tag = |meta: &object_store::ObjectMeta| {
                meta.e_tag.as_ref().map(|tag| tag.trim_matches('"').to_owned())
            };
            if !now.is_ok_and(|now| {
                now.size == planned.size && tag(planned).is_none_or(|it| tag(&now) == Some(it))
            }) {
                return vec![None; numbers.len()];
            }
            self.put(Some(file), DataKey::Readable, Arc::new(()), 0);
        }
        found
    }

    async fn write_to_disk(
        &self,
        store: &FileStore,
        file: &Arc<FileId>,
        blocks: Vec<(u64, Bytes)>,
    ) {
        let Some(disk) = self.disk() else { return };
        for (number, block) in blocks {
            self.put(Some(file), DataKey::Readable, Arc::new(()), 0);
            disk.put(name_on_disk(store, file, number), block).await;
        }
    }
}

fn name_on_disk(store: &FileStore, file: &FileId, number: u64) -> String {
    let object_store::ObjectMeta { location, last_modified, size, e_tag, version } = file.meta();
    let time = (last_modified.timestamp(), last_modified.timestamp_subsec_nanos());
    format!(
        "{:?}",
        (store.lasting_name(), location.as_ref(), size, time, e_tag, version, BLOCK, number)
    )
}
