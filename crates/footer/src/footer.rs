//! An open footer: the way to everything that is known about one version of a file.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DataFusionError, Result};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::KeyValue;
use datafusion_fastscan_common::AccessTree;
use datafusion_fastscan_parquet::format::skim::{self, MAX_FOOTER_BYTES, Skim};
use datafusion_fastscan_parquet::ranges::{SparseBytes, merge};
use datafusion_fastscan_parquet::{Malformed, Parsed, guarded};
use parking_lot::Mutex;

use crate::cache::{FooterCache, Key, Weighed};
use crate::data::DataCache;
use crate::identity::{FileId, FooterChecksum, HASHER};
use crate::layout::{Hint, Layout, LayoutKey};
use crate::store::{FileStore, TRAILER};
use crate::trust::WriterFaults;

/// Chunk metadata up to this size stays with the index, since reading it again costs more.
const SMALL_CHUNK_BYTES: usize = 8 << 10;
/// Chunk metadata that lies at most this far apart is read as one range.
const MERGE_GAP: u64 = 4 << 10;

/// Some of a footer's bytes, and the position in the footer at which they start.
#[derive(Debug, Clone)]
pub(crate) struct Span(usize, Bytes);

impl Span {
    fn get(&self, range: &Range<usize>) -> Option<Bytes> {
        let inside = range.start.checked_sub(self.0)?..range.end - self.0;
        (inside.end <= self.1.len()).then(|| self.1.slice(inside))
    }
}

impl Weighed for Span {
    fn weight(&self) -> usize {
        self.1.len()
    }
}

/// Where the parts of a file's footer lie.
#[derive(Debug)]
pub(crate) struct Index {
    pub skim: Skim,
    layout: Arc<Layout>,
    /// The footer's position in the file.
    start: u64,
    key_values_hash: u64,
    /// Set for a local file.
    checksum: Option<FooterChecksum>,
    small_chunks: Option<Span>,
}

/// `None` for an encrypted file, whose metadata is tied to column positions.
impl Weighed for Option<Arc<Index>> {
    fn weight(&self) -> usize {
        self.as_ref().map_or(0, |index| {
            let chunks = index.small_chunks.as_ref().map_or(0, Span::weight);
            size_of::<Index>() + index.skim.heap_size() + chunks
        })
    }
}

impl Weighed for Layout {
    fn weight(&self) -> usize {
        self.memory_size()
    }
}

impl Weighed for Hint {
    fn weight(&self) -> usize {
        self.fields.size()
    }
}

/// One version of a Parquet file, with its footer skimmed.
#[derive(Debug, Clone)]
pub struct Footer {
    pub(crate) cache: Arc<FooterCache>,
    store: Arc<FileStore>,
    id: Arc<FileId>,
    pub(crate) index: Arc<Index>,
    /// The whole footer, if opening it has just read it.
    fresh: Option<Span>,
    missed: Arc<AtomicBool>,
}

impl Footer {
    /// Opens the footer of `id`, or returns `None` if the file is encrypted.
    pub async fn open(
        cache: &Arc<FooterCache>,
        store: &Arc<FileStore>,
        id: &Arc<FileId>,
    ) -> Result<Option<Self>> {
        let mut fresh = None;
        let load = || {
            let fresh = Arc::clone(fresh.insert(Arc::new(Mutex::new(None))));
            let (cache, store, id) = (Arc::clone(cache), Arc::clone(store), Arc::clone(id));
            async move {
                let on_disk = cache.data.footer_on_disk(&store, &id).await;
                let bytes = if on_disk.is_some() {
                    on_disk.clone()
                } else {
                    read_footer(&store, &id).await?
                };
                let Some(bytes) = bytes else { return Ok(None) };
                let index = Index::new(&cache, &store, &id, &bytes)
                    .map_err(|cause| corrupt(&store, &id, cause))?;
                if index.is_some() && on_disk.is_none() {
                    cache.data.keep_footer(&store, &id, &bytes).await;
                }
                *fresh.lock() = Some(Span(0, bytes));
                Ok(index)
            }
        };
        let (index, hit) = cache.get_or_load(Key::Index(Arc::clone(id)), load).await?;
        if let Some(checksum) = Option::as_ref(&index).and_then(|index| index.checksum) {
            id.set_footer_checksum(checksum);
        }
        Ok(Option::clone(&index).map(|index| Self {
            cache: Arc::clone(cache),
            store: Arc::clone(store),
            id: Arc::clone(id),
            index,
            fresh: fresh.and_then(|fresh| fresh.lock().take()),
            missed: Arc::new(AtomicBool::new(!hit)),
        }))
    }

    /// Lets go of the footer's bytes, if opening it had to read them.
    #[must_use]
    pub fn without_read_buffer(self) -> Self {
        Self { fresh: None, ..self }
    }

    /// The file's whole schema.
    pub fn layout(&self) -> &Arc<Layout> {
        &self.index.layout
    }

    /// The schema of the leaves that `access` selects.
    pub fn narrow(&self, access: &AccessTree) -> Arc<Layout> {
        let layout = self.layout();
        let (leaves, fields) = layout.select(access);
        if leaves.len() == layout.parquet().num_columns() {
            return Arc::clone(layout);
        }
        let key = Key::Narrowed(layout.id(), leaves.as_slice().into());
        let narrow = || Ok::<_, std::convert::Infallible>(layout.narrow(&leaves, &fields));
        let Ok(narrowed) = self.cache.get_or_build(&key, narrow);
        narrowed
    }

    /// The number of rows in each row group.
    pub fn group_rows(&self) -> impl ExactSizeIterator<Item = u64> + '_ {
        self.index.skim.groups.iter().map(|group| group.rows)
    }

    /// The size of all row groups once decompressed.
    pub fn uncompressed_size(&self) -> u64 {
        let sizes = self.index.skim.groups.iter().map(|group| group.total_byte_size.max(0) as u64);
        sizes.fold(0, u64::saturating_add)
    }

    /// Whether everything asked of this footer so far came from the cache.
    pub fn all_cached(&self) -> bool {
        !self.missed.load(Ordering::Relaxed)
    }

    /// Reads `ranges` of the file.
    pub async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.cache.data.read(&self.store, &self.id, ranges).await
    }

    /// The data cache, if it keeps anything about this file.
    pub fn data_cache(&self) -> Option<&Arc<DataCache>> {
        self.cache.data.serves(&self.id).then_some(&self.cache.data)
    }

    /// The file's store.
    pub fn store(&self) -> &Arc<FileStore> {
        &self.store
    }

    /// The file.
    pub fn id(&self) -> &Arc<FileId> {
        &self.id
    }

    /// An error that names the file. `cause` continues the sentence.
    pub fn error(&self, cause: impl std::fmt::Display) -> DataFusionError {
        self.store.error(&self.id.meta().location, cause)
    }

    /// `error`, which arose while reading this file, with the file's name in it.
    pub fn name_file_in(&self, error: DataFusionError) -> DataFusionError {
        self.store.name_file_in(&self.id.meta().location, error)
    }

    /// A hash of the file's key-value metadata.
    pub fn key_values_hash(&self) -> u64 {
        self.index.key_values_hash
    }

    /// The Arrow schema with its schema-level metadata, which is read on demand.
    pub async fn schema_with_metadata(&self) -> Result<Schema> {
        let pairs = self.key_values().await?;
        let schema = guarded(|| parquet_to_arrow_schema(self.layout().parquet(), pairs.as_ref()));
        schema.map_err(|cause| self.corrupt(cause))
    }

    pub(crate) async fn key_values(&self) -> Result<Option<Vec<KeyValue>>> {
        let Some(range) = self.index.skim.key_values.clone() else {
            return Ok(None);
        };
        let bytes = self.footer_bytes(&[range]).await?;
        let pairs = Some(skim::key_values(&bytes[0]).map_err(|cause| self.corrupt(cause))?);
        Ok(if self.layout().is_hint_mended {
            self.layout().narrow_key_values(pairs)
        } else {
            pairs
        })
    }

    /// The metadata bytes of the sorted `leaves` in each row group in turn.
    pub(crate) async fn chunk_bytes(&self, leaves: &[usize]) -> Result<Vec<Bytes>> {
        let skim = &self.index.skim;
        let chunks = |group| leaves.iter().map(move |leaf| skim.chunk(group, *leaf));
        let ranges: Vec<_> = (0..skim.groups.len()).flat_map(chunks).collect();
        self.footer_bytes(&ranges).await
    }

    /// The ascending `ranges` of the footer, from memory if possible.
    async fn footer_bytes(&self, ranges: &[Range<usize>]) -> Result<Vec<Bytes>> {
        let cut = |span: &Span| ranges.iter().map(|range| span.get(range)).collect::<Option<_>>();
        let kept = || self.cache.get::<Span>(&Key::ChunkBytes(Arc::clone(&self.id)));
        let at_hand = self.fresh.iter().chain(&self.index.small_chunks).find_map(cut);
        if let Some(parts) = at_hand.or_else(|| cut(kept()?.as_ref())) {
            return Ok(parts);
        }
        let start = self.index.start;
        let in_file =
            || ranges.iter().map(|range| start + range.start as u64..start + range.end as u64);
        let merged = merge(in_file(), |last, next| next.start <= last.end + MERGE_GAP);
        let read = SparseBytes::new(&merged, self.read(&merged).await?);
        Ok(in_file().map(|range| read.get(&range).unwrap_or_default()).collect())
    }

    /// The cache's entry at `key`, which `load` makes from this footer on a miss.
    pub(crate) async fn cached<T: Weighed, F>(
        &self,
        key: Key,
        load: impl FnOnce(Self) -> F,
    ) -> Result<Arc<T>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (value, hit) = self.cache.get_or_load(key, || load(self.clone())).await?;
        self.missed.fetch_or(!hit, Ordering::Relaxed);
        Ok(value)
    }

    pub(crate) fn corrupt(&self, cause: Malformed) -> DataFusionError {
        corrupt(&self.store, &self.id, cause)
    }
}

fn corrupt(store: &FileStore, id: &FileId, cause: Malformed) -> DataFusionError {
    store.error(&id.meta().location, format_args!("has a footer that cannot be read: {cause}"))
}

/// The bytes of the footer, or `None` if it is encrypted.
async fn read_footer(store: &FileStore, id: &FileId) -> Result<Option<Bytes>> {
    let (size, location) = (id.meta().size, &id.meta().location);
    if size < TRAILER + 4 {
        let cause = format_args!("is truncated or is not Parquet: it has only {size} bytes");
        return Err(store.error(location, cause));
    }
    let tail_start = size.saturating_sub(store.tail_guess(id).max(TRAILER));
    let tail = store.read(id, std::slice::from_ref(&(tail_start..size))).await?.remove(0);
    let length = match tail.last_chunk::<8>() {
        Some([length @ .., b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes(*length)),
        Some([.., b'P', b'A', b'R', b'E']) => return Ok(None),
        _ => {
            let cause = "is truncated, still being written or not Parquet: it does not end in PAR1";
            return Err(store.error(location, cause));
        }
    };
    if length > size - TRAILER {
        let cause = format_args!("is corrupt: its footer claims {length} of its {size} bytes");
        return Err(store.error(location, cause));
    }
    if length > MAX_FOOTER_BYTES {
        let cause = format_args!("has a footer of {length} bytes; the limit is {MAX_FOOTER_BYTES}");
        return Err(store.error(location, cause));
    }
    store.learn_tail(id, length + TRAILER);
    let start = size - TRAILER - length;
    let tail = tail.slice(..tail.len() - TRAILER as usize);
    if start >= tail_start {
        return Ok(Some(tail.slice((start - tail_start) as usize..)));
    }
    let head = store.read(id, std::slice::from_ref(&(start..tail_start))).await?.remove(0);
    Ok(Some([head, tail].concat().into()))
}

impl Index {
    fn new(
        cache: &FooterCache,
        store: &FileStore,
        id: &Arc<FileId>,
        footer: &[u8],
    ) -> Parsed<Option<Arc<Self>>> {
        let skim = Skim::new(footer)?;
        if skim.encrypted {
            return Ok(None);
        }
        let layout = shared_layout(cache, &skim, footer)?;
        let leaves = layout.parquet().num_columns();
        if !skim.groups.is_empty() && skim.leaves != leaves {
            let found = skim.leaves;
            let cause = format_args!("its schema has {leaves} columns and its row groups {found}");
            return Err(Malformed::new(cause));
        }
        // Copied, so that the cache does not keep the whole read alive.
        let chunks = skim.chunks();
        let copy = || Span(chunks.start, Bytes::copy_from_slice(&footer[chunks.clone()]));
        let small_chunks = (chunks.len() <= SMALL_CHUNK_BYTES).then(copy);
        if small_chunks.is_none() && !store.is_local() {
            cache.insert(Key::ChunkBytes(Arc::clone(id)), &Arc::new(copy()));
        }
        let key_values = skim.key_values.clone().map(|range| &footer[range]);
        Ok(Some(Arc::new(Self {
            start: id.meta().size - TRAILER - footer.len() as u64,
            key_values_hash: std::hash::BuildHasher::hash_one(&*HASHER, key_values),
            checksum: store.is_local().then(|| FooterChecksum::of(footer)),
            skim,
            layout,
            small_chunks,
        })))
    }
}

/// The decoded schema of `footer`, which is decoded only if no other file had it.
fn shared_layout(cache: &FooterCache, skim: &Skim, footer: &[u8]) -> Parsed<Arc<Layout>> {
    let hint = skim.arrow_hint.clone().map(|range| {
        let encoded = &footer[range];
        cache.get_or_build(&Key::Hint(encoded.into()), || Hint::decode(encoded))
    });
    let key = Arc::new(LayoutKey {
        schema: footer[skim.schema.clone()].to_vec(),
        column_orders: skim.column_orders.clone().map(|range| footer[range].to_vec()),
        writer: WriterFaults::of(skim.created_by.as_deref()),
        hint: hint.transpose()?.map(|hint| Hint::clone(&hint)),
    });
    cache.get_or_build(&Key::Layout(Arc::clone(&key)), || Layout::decode(&key))
}
