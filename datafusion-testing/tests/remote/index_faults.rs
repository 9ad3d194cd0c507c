//! An index that cannot be used costs footer reads, never rows.

use std::fs::{self, File};
use std::time::SystemTime;

use crate::bucket::Bucket;
use crate::index::{POINT, anew, parts};
use crate::support::Folder;

#[tokio::test]
async fn a_damaged_part_is_filled_again() {
    let (bucket, index) = (Bucket::with_files(10, 2).await, Folder::new());
    anew(&bucket, index.path(), POINT).await;
    let filled = parts(index.path());
    for (path, bytes) in &filled {
        let flipped = |at: usize| [&bytes[..at], &[!bytes[at]], &bytes[at + 1..]].concat();
        // Bytes 8 to 11 are the version.
        let flips = [0, 12, 16, 20, 40, bytes.len() / 2, bytes.len() - 1].map(flipped);
        let cuts = [0, 5, 14, 40, bytes.len() - 1].map(|length| bytes[..length].to_vec());
        let another = filled.values().find(|other| *other != bytes).cloned();
        for damaged in flips.into_iter().chain(cuts).chain(another) {
            fs::write(path, damaged).unwrap();
            for files_read in [10, 1] {
                let (rows, read) = anew(&bucket, index.path(), POINT).await;
                assert_eq!((rows, read.len()), (vec!["1512".into()], files_read));
            }
        }
    }
}

#[tokio::test]
async fn a_newer_index_is_neither_used_nor_replaced() {
    let (bucket, index) = (Bucket::with_files(10, 2).await, Folder::new());
    anew(&bucket, index.path(), POINT).await;
    let mut newer = parts(index.path());
    for (path, bytes) in &mut newer {
        bytes[8] += 1;
        fs::write(path, bytes).unwrap();
    }
    let (rows, read) = anew(&bucket, index.path(), POINT).await;
    assert_eq!((rows, read.len()), (vec!["1512".into()], 10));
    assert_eq!(parts(index.path()), newer);
}

#[tokio::test]
async fn an_unwritable_index_gives_the_rows() {
    let (bucket, folder) = (Bucket::with_files(10, 2).await, Folder::new());
    let below_a_file = folder.put("file", "").join("index");
    assert_eq!(anew(&bucket, &below_a_file, POINT).await.0, ["1512"]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_part_that_anyone_can_write_is_not_trusted() {
    use std::os::unix::fs::PermissionsExt;
    let (bucket, index) = (Bucket::with_files(10, 2).await, Folder::new());
    anew(&bucket, index.path(), POINT).await;
    for path in parts(index.path()).keys() {
        fs::set_permissions(path, fs::Permissions::from_mode(0o666)).unwrap();
    }
    assert_eq!(anew(&bucket, index.path(), POINT).await.1.len(), 10);
}

#[tokio::test]
async fn drafts_are_deleted_once_they_are_old() {
    let (bucket, index) = (Bucket::with_files(10, 2).await, Folder::new());
    let draft = |name| index.put(&format!("{:032}.{name}.fastscan-draft", 0), "FSCAN");
    let (old, recent) = (draft("old"), draft("recent"));
    File::options().write(true).open(&old).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    anew(&bucket, index.path(), POINT).await;
    assert_eq!((old.exists(), recent.exists()), (false, true));
}
