//! Keeps the decompressed pages of the chunks that more than one query has read.

use std::sync::Arc;

use datafusion_fastscan_footer::internal::data::{DataCache, DataKey};
use datafusion_fastscan_footer::internal::files::FileId;
use datafusion_fastscan_parquet::decode::{CachedPage, PageCache};

use crate::file::OpenFile;

#[derive(Debug)]
struct FilePages(Arc<DataCache>, Arc<FileId>);

impl PageCache for FilePages {
    fn get(&self, offset: u64) -> Option<CachedPage> {
        self.0.get(Some(&self.1), DataKey::Page(offset)).map(Arc::unwrap_or_clone)
    }

    fn put(&self, offset: u64, page: CachedPage) {
        let bytes = page.memory_size();
        self.0.put(Some(&self.1), DataKey::Page(offset), Arc::new(page), bytes);
    }
}

impl OpenFile {
    /// The cache for the pages of a chunk, unless this is the first query to read it. That query
    /// may be the only one, and should neither pay for keeping pages nor displace others.
    pub fn page_cache(&self, group: usize, leaf: usize) -> Option<Arc<dyn PageCache>> {
        let (cache, file) = (self.footer.data_cache()?, self.footer.id());
        let is_hot = cache.is_scanned_again(
            file,
            self.columns.byte_range(group, leaf).start,
            self.scan.settings.query,
        );
        is_hot.then(|| Arc::new(FilePages(Arc::clone(cache), Arc::clone(file))) as _)
    }
}
