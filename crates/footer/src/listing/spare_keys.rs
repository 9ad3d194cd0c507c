//! A `key=value` folder may have the value of a column that the table looks for in the file.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion_fastscan_common::tasks::for_each_file;

use super::Listing;
use super::partitions::Partitions;
use crate::cache::FooterCache;
use crate::footer::Footer;
use crate::store::FileStore;

/// A key of folders that is not a partition column, but has the name of another column.
pub struct SpareKey {
    key: String,
    /// That column.
    pub column: FieldRef,
    /// The files in such folders, as positions in the listing.
    pub files: Vec<u32>,
}

impl SpareKey {
    /// The keys that are named like one of `columns`, among the `selected` files.
    pub fn all(partitions: &Partitions, selected: &[u32], columns: &Fields) -> Vec<Self> {
        let spare = partitions.spare_keys().iter().filter_map(|(key, named)| {
            let column = columns.iter().find(|column| column.name().eq_ignore_ascii_case(key));
            let column = Arc::clone(column.filter(|it| !it.data_type().is_nested())?);
            let files = named.iter().copied().filter(|file| selected.binary_search(file).is_ok());
            Some(Self { key: key.clone(), column, files: files.collect() })
        });
        spare.collect()
    }

    /// Fails if one of the files lacks the column, and so would read it as NULL.
    pub async fn check(
        self,
        session: &dyn Session,
        cache: &Arc<FooterCache>,
        store: &Arc<FileStore>,
        listing: &Arc<Listing>,
    ) -> Result<()> {
        let count = self.files.len();
        let shared = Arc::new((self, Arc::clone(cache), Arc::clone(store), Arc::clone(listing)));
        let checks = for_each_file(session, count, move |position| {
            let shared = Arc::clone(&shared);
            async move {
                let (Self { key, column, files }, cache, store, listing) = shared.as_ref();
                let (id, name) = (&listing.files[files[position] as usize], column.name());
                let footer = Footer::open(cache, store, id).await?;
                if footer.is_none_or(|it| it.layout().arrow().fields().find(name).is_some()) {
                    return Ok(());
                }
                let cause = format_args!(
                    "has no column {name}, but lies in a folder {key}=…, which the table does not \
                     read. Create the table at a folder above that one, with \
                     PARTITIONED BY (\"{key}\") and the column in that spelling"
                );
                Err(store.error(&id.meta().location, cause))
            }
        });
        checks.await.map(drop)
    }
}
