//! Tells what a failed task left behind from another Spark job's files, which have the same names.
//!
//! Leaving out another job's file would lose its rows, so any sign of one is an error.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use futures::future;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::{Log, Record, folder_and_name};
use crate::identity::FileId;

impl Log<'_> {
    /// Fails if one of `leftovers` may be another job's. The other files listed are `kept`.
    pub(super) async fn check_leftovers(
        &self,
        leftovers: &[Arc<FileId>],
        kept: &[Arc<FileId>],
    ) -> Result<()> {
        // Each folder's oldest leftover, and how many logged files it was seen to hold.
        let mut folders = BTreeMap::new();
        for file in leftovers {
            let (oldest, _) = folders.entry(folder_and_name(file).0).or_insert((file, 0));
            *oldest = std::cmp::min_by_key(*oldest, file, |file| written(file));
        }
        for (folder, name) in kept.iter().map(|file| folder_and_name(file)) {
            if let Some((_, seen)) = folders.get_mut(folder) {
                *seen += usize::from(self.has(name));
            }
        }
        let checks = folders.into_values().map(|(oldest, seen)| self.check_folder(oldest, seen));
        future::try_join_all(checks).await.map(drop)
    }

    async fn check_folder(&self, oldest: &FileId, seen: usize) -> Result<()> {
        let location = &oldest.meta().location;
        let below = self.table.below(location).unwrap_or_default();
        let partition = below.rsplit_once('/').map_or("", |(partition, _)| partition);
        let start = |batch: &Arc<Record>| batch.changes.oldest.unwrap_or(written(&batch.file));
        let sign = if self.batches.iter().all(|batch| written(oldest) < start(batch)) {
            "The log holds nothing as old, so it may come from an earlier job"
        } else if self.has_success_marker(partition).await? {
            "It may come from the batch job that left a _SUCCESS file in or above its folder"
        } else if self.lacks_logged_files(location, partition, seen).await? {
            "Some of the log's files in that folder are gone, so it may come from a job that merged them"
        } else {
            return Ok(());
        };
        exec_err!(
            "{} is not in the log of the Spark stream that writes there, {}. {sign}. If so, move \
             that job's files to a folder of their own. If a failed task left it, delete it",
            self.store.show(location),
            self.store.show(&self.folder)
        )
    }

    async fn has_success_marker(&self, partition: &str) -> Result<bool> {
        let root = self.folder.parent().unwrap_or_default();
        let ends = partition.match_indices('/').map(|(slash, _)| slash);
        for end in [0].into_iter().chain(ends).chain(Some(partition.len()).filter(|end| *end > 0)) {
            let folder = Path::parse(&partition[..end])?;
            let marker: Path = root.parts().chain(folder.parts()).collect();
            match self.store.inner().head(&marker.join("_SUCCESS")).await {
                Err(object_store::Error::NotFound { .. }) => {}
                found => return Ok(found.map(|_| true)?),
            }
        }
        Ok(false)
    }

    /// Whether the folder of `file` has fewer of the log's files than it should.
    async fn lacks_logged_files(&self, file: &Path, partition: &str, seen: usize) -> Result<bool> {
        let ending = format!("/{partition}");
        let counts = self.batches.iter().flat_map(|batch| &batch.changes.added_to);
        let here = counts.filter(|(folder, _)| partition.is_empty() || folder.ends_with(&ending));
        let logged: usize = here.map(|(_, count)| count).sum();
        if seen >= logged {
            return Ok(false);
        }
        // A glob may have hidden some, or the last batch may be newer than the listing.
        let objects = self.store.inner().list_with_delimiter(file.parent().as_ref()).await?.objects;
        let names = objects.iter().filter_map(|object| object.location.filename());
        Ok(names.filter(|name| self.has(name)).count() < logged)
    }
}

/// In milliseconds since 1970, as in the log.
fn written(file: &FileId) -> i64 {
    file.meta().last_modified.timestamp_millis()
}
