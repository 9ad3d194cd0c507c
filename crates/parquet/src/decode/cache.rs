//! Lets a caller keep decompressed pages for later decoders of the same chunk.

use std::fmt::Debug;
use std::sync::Arc;

use super::page::DataPage;
use super::values::Values;
use crate::format::page_header::PageHeader;

/// The pages of one version of one file, by their places in it.
pub trait PageCache: Debug + Send + Sync {
    /// The page at byte `offset`, if it is kept.
    fn get(&self, offset: u64) -> Option<CachedPage>;

    /// Offers the page at byte `offset` to be kept.
    fn put(&self, offset: u64, page: CachedPage);
}

/// A decompressed page. It shares no buffer with any other.
#[derive(Debug, Clone)]
pub struct CachedPage {
    pub(super) header: PageHeader,
    pub(super) content: Decoded,
}

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "nearly all pages are data pages")]
pub(super) enum Decoded {
    Dictionary(Arc<Values>),
    Data(DataPage),
}

impl CachedPage {
    /// The most bytes that it holds, counting what is worked out from it on first use.
    pub fn memory_size(&self) -> usize {
        match &self.content {
            Decoded::Dictionary(values) if matches!(**values, Values::Variable(_)) => {
                self.header.uncompressed_size + values.len() * 20
            }
            Decoded::Dictionary(_) => self.header.uncompressed_size,
            Decoded::Data(page) => {
                page.memory_size.max(self.header.uncompressed_size) + self.header.values / 3
            }
        }
    }
}
