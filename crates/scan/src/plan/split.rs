//! Divides a scan's files so that all of its partitions stay busy to the end.
//!
//! DataFusion cuts files into one byte range for each partition, and gives each row group to the
//! range in which it starts. One partition then idles if a filter prunes its range, or if a file
//! has a single row group. Here large ranges are cut again, for idle partitions to take, and a file
//! is marked if its rows may be shared out within a row group.

use std::collections::HashMap;

use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::{FileRange, PartitionedFile};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};

use crate::spec::SharedByRows;

const PIECES_PER_PARTITION: u64 = 8;
const MIN_PIECE_BYTES: u64 = 16 << 20;

pub(super) fn balance(scan: &mut FileScanConfig, config: &ConfigOptions) {
    let partitions = scan.file_groups.len();
    if partitions < 2 || !config.optimizer.repartition_file_scans {
        return;
    }
    let is_stolen = !scan.preserve_order
        && scan.output_partitioning.is_none()
        && config.execution.enable_file_stream_work_stealing;
    let total: u64 = files(scan).map(PartitionedFile::effective_size).sum();
    let piece = if is_stolen {
        (total / (partitions as u64 * PIECES_PER_PARTITION)).max(MIN_PIECE_BYTES)
    } else {
        u64::MAX
    };
    if files(scan).any(|file| file.effective_size() / 2 >= piece) {
        for group in &mut scan.file_groups {
            let whole = std::mem::take(group).into_inner().into_iter();
            *group = whole.flat_map(|file| pieces(file, piece)).collect();
        }
    }
    let is_part = |file: &PartitionedFile| file.range() != (0, file.object_meta.size);
    let mut ranges = HashMap::<_, Vec<_>>::new();
    for file in files(scan).filter(|file| is_part(file)) {
        ranges.entry(file.path().clone()).or_default().push(file.range());
    }
    if ranges.is_empty() {
        return;
    }
    ranges.values_mut().for_each(|ranges| ranges.sort_unstable());
    for group in &mut scan.file_groups {
        let mut marked = std::mem::take(group).into_inner();
        for file in marked.iter_mut().filter(|file| is_part(file)) {
            if ranges.get(file.path()).is_some_and(|ranges| tiles(ranges, file.object_meta.size)) {
                file.extensions.insert(SharedByRows { partitions });
            }
        }
        *group = FileGroup::new(marked);
    }
}

fn files(scan: &FileScanConfig) -> impl Iterator<Item = &PartitionedFile> {
    scan.file_groups.iter().flat_map(FileGroup::iter)
}

/// `file`, in ranges of at least `piece` bytes.
fn pieces(file: PartitionedFile, piece: u64) -> Vec<PartitionedFile> {
    let ((start, end), count) = (file.range(), file.effective_size() / piece);
    if count < 2 {
        return vec![file];
    }
    let edge =
        |at: u64| (if at == count { end } else { start + (end - start) / count * at }) as i64;
    let range = |at: u64| Some(FileRange { start: edge(at), end: edge(at + 1) });
    (0..count).map(|at| PartitionedFile { range: range(at), ..file.clone() }).collect()
}

/// Whether the sorted `ranges` cover each of `size` bytes exactly once.
fn tiles(ranges: &[(u64, u64)], size: u64) -> bool {
    ranges.iter().try_fold(0, |covered, (start, end)| (*start == covered).then_some(*end))
        == Some(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_their_file_once() {
        let ranges: Vec<_> =
            pieces(PartitionedFile::new("a", 100), 30).iter().map(PartitionedFile::range).collect();
        assert_eq!(ranges, [(0, 33), (33, 66), (66, 100)]);
        assert!(
            tiles(&ranges, 100) && !tiles(&ranges[1..], 100) && !tiles(&[(0, 100), (0, 100)], 100)
        );
    }
}
