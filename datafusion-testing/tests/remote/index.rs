//! What the index saves a new session, and how it follows its table.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use datafusion::prelude::SessionContext;
use datafusion_fastscan::FastscanExt;
use object_store::ObjectStoreExt;

use crate::bucket::{Bucket, file, path};
use crate::support::{Folder, run, session, wide};

pub const POINT: &str = "SELECT c1 FROM t WHERE c0 = 512";

pub fn setting(index: &Path) -> String {
    format!("SET fastscan.index_dir = '{}'", index.display())
}

pub fn parts(index: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(index).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Runs `sql` in a new session. Gives its rows, and the files that it and creating `t` read.
pub async fn anew(bucket: &Arc<Bucket>, index: &Path, sql: &str) -> (Vec<String>, Vec<String>) {
    bucket.take_gets();
    let context = bucket.open(&[&setting(index)]).await;
    (run(&context, sql).await.sorted(), bucket.take_files_read())
}

async fn open_local(table: &Folder, index: &Path) -> SessionContext {
    let context = session(FastscanExt::with_fastscan);
    run(&context, &setting(index)).await;
    run(&context, &table.create_statement()).await;
    context
}

#[tokio::test]
async fn a_new_session_reads_only_the_file_that_matches() {
    let (bucket, index) = (Bucket::with_files(10, 50).await, Folder::new());
    assert_eq!(anew(&bucket, index.path(), POINT).await.1.len(), 10);
    let filled = parts(index.path());
    // Schemas, files and the one column that was asked about.
    assert_eq!(filled.len(), 3);

    let context = bucket.open(&[&setting(index.path())]).await;
    assert_eq!(run(&context, "SELECT count(*), max(c0) FROM t").await.rows, ["1000 999"]);
    assert_eq!(bucket.take_gets(), []);
    assert_eq!(run(&context, POINT).await.rows, ["1512"]);
    let gets = bucket.take_gets();
    assert_eq!(gets.len(), 2, "a footer and the data: {gets:?}");
    let footer = &file(50, 500..600)[gets[0].1.start as usize..];
    assert_eq!(footer.last_chunk::<8>().unwrap()[..4], (footer.len() as u32 - 8).to_le_bytes());
    assert_eq!(parts(index.path()), filled);
}

#[tokio::test]
async fn it_grows_by_column_and_loads_only_those_asked_for() {
    let (bucket, index) = (Bucket::with_files(10, 3).await, Folder::new());
    anew(&bucket, index.path(), POINT).await;
    let (before, other) = (parts(index.path()), "SELECT c0 FROM t WHERE c2 = 2512");
    assert_eq!(anew(&bucket, index.path(), other).await.1.len(), 10);
    assert_eq!(anew(&bucket, index.path(), other).await.1, ["t/05.parquet"]);

    let mut added = parts(index.path());
    added.retain(|path, _| !before.contains_key(path));
    assert_eq!(added.len(), 1);
    added.keys().for_each(|path| fs::write(path, "damaged").unwrap());
    assert_eq!(anew(&bucket, index.path(), POINT).await.1, ["t/05.parquet"]);
}

#[tokio::test]
async fn it_follows_replaced_added_and_deleted_objects() {
    let (bucket, index) = (Bucket::with_files(10, 2).await, Folder::new());
    anew(&bucket, index.path(), POINT).await;
    bucket.store(2, file(2, 500..600)).await;
    bucket.store(10, file(3, 5000..5100)).await;
    bucket.delete(&path(5)).await.unwrap();

    let (rows, read) = anew(&bucket, index.path(), "SELECT * FROM t WHERE c0 = 512").await;
    assert_eq!(rows, ["512 1512 NULL"]);
    assert_eq!(read, ["t/02.parquet", "t/10.parquet"]);
    assert_eq!(anew(&bucket, index.path(), POINT).await.1, ["t/02.parquet"]);

    bucket.delete(&path(10)).await.unwrap();
    assert_eq!(anew(&bucket, index.path(), "SELECT * FROM t WHERE c0 = 0").await.0, ["0 1000"]);
}

#[tokio::test]
async fn queries_on_one_partition_leave_no_stale_rows() {
    let (bucket, index) = (Bucket::with_files(0, 2).await, Folder::new());
    let (mut sizes, sql) = (Vec::new(), "SELECT c1 FROM t WHERE day = '1' AND c0 = 512");
    for _rewrite in 0..3 {
        for n in 0..10 {
            let path = format!("t/day=1/{n}.parquet").into();
            bucket.put(&path, file(2, 100 * n..100 * (n + 1)).into()).await.unwrap();
        }
        assert_eq!(anew(&bucket, index.path(), sql).await.0, ["1512"]);
        sizes.push(parts(index.path()).values().map(Vec::len).sum::<usize>());
    }
    assert_eq!(sizes, [sizes[0]; 3]);
    assert_eq!(anew(&bucket, index.path(), sql).await.1, ["t/day=1/5.parquet"]);
}

#[tokio::test]
async fn it_notices_a_local_file_that_kept_its_size_and_time() {
    let (table, index) = (Folder::new(), Folder::new());
    table.write("a.parquet", &wide(2, 0..100));
    table.write("b.parquet", &wide(2, 100..200));
    for loaded in [2, 0] {
        let query = run(&open_local(&table, index.path()).await, POINT).await;
        assert_eq!((query.metric("statistics_files_loaded"), query.rows), (loaded, vec![]));
    }
    table.rewrite_in_disguise("b.parquet", &wide(2, 500..600));
    let query = run(&open_local(&table, index.path()).await, POINT).await;
    assert_eq!((query.metric("statistics_files_loaded"), query.rows), (1, vec!["1512".into()]));
}

#[tokio::test]
async fn a_table_that_declares_another_type_gets_its_own_bounds() {
    let (bucket, index) = (Bucket::with_files(10, 2).await, Folder::new());
    anew(&bucket, index.path(), POINT).await;
    let context = bucket.open(&[&setting(index.path())]).await;
    let create = "CREATE EXTERNAL TABLE u (c0 VARCHAR) STORED AS PARQUET";
    run(&context, &format!("{create} LOCATION 'mock://bucket/t/'")).await;
    assert_eq!(run(&context, "SELECT count(*) FROM u WHERE c0 >= '9'").await.rows, ["111"]);
    assert_eq!(anew(&bucket, index.path(), POINT).await.0, ["1512"]);
}

#[tokio::test]
async fn objects_without_an_etag_are_not_indexed() {
    let (bucket, index) = (Bucket::with_files(10, 2).await, Folder::new());
    bucket.hides_etags.store(true, SeqCst);
    assert_eq!(anew(&bucket, index.path(), POINT).await.0, ["1512"]);
    assert_eq!(parts(index.path()).len(), 0);
}

#[tokio::test]
async fn nothing_of_an_encrypted_file_is_stored() {
    let key = "'30313233343536373839303132333435'";
    for encrypts_footer in [true, false] {
        let (table, index) = (Folder::new(), Folder::new());
        let context = session(FastscanExt::with_fastscan);
        run(&context, &setting(index.path())).await;
        let (url, crypto) = (table.url(), "format.crypto.file_encryption");
        let copy = format!(
            "COPY (SELECT 1 AS x, 42 AS secret) TO '{url}' STORED AS PARQUET OPTIONS (
                '{crypto}.encrypt_footer' '{encrypts_footer}', '{crypto}.footer_key_as_hex' {key})"
        );
        run(&context, &copy).await;
        let keys = format!(" OPTIONS ('format.crypto.file_decryption.footer_key_as_hex' {key})");
        run(&context, &(table.create_statement() + &keys)).await;
        assert_eq!(run(&context, "SELECT x FROM t WHERE secret = 42").await.rows, ["1"]);
        if !encrypts_footer {
            let keyless = open_local(&table, index.path()).await;
            run(&keyless, "EXPLAIN SELECT x FROM t WHERE secret = 42").await;
        }
        assert_eq!(parts(index.path()).len(), 0);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn it_is_private() {
    use std::os::unix::fs::MetadataExt;
    let (bucket, folder) = (Bucket::with_files(10, 2).await, Folder::new());
    let index = folder.path().join("new/index");
    anew(&bucket, &index, POINT).await;
    let mode = |path: &PathBuf| fs::metadata(path).unwrap().mode() & 0o777;
    assert_eq!(mode(&index), 0o700);
    assert_eq!(parts(&index).keys().map(mode).collect::<Vec<_>>(), [0o600; 3]);
}

#[tokio::test]
async fn it_stays_within_its_size_and_spares_other_files() {
    let (bucket, index) = (Bucket::with_files(10, 30).await, Folder::new());
    let own = index.put("notes.fastscan", vec![0; 50_000]);
    let context = bucket.open(&[&setting(index.path()), "SET fastscan.index_size = '20K'"]).await;
    for column in 0..30 {
        let sql = format!("SELECT c0 FROM t WHERE c{column} = {}", 1000 * column + 512);
        assert_eq!(run(&context, &sql).await.rows, ["512"]);
    }
    let mut parts = parts(index.path());
    assert!(parts.remove(&own).is_some());
    let size: usize = parts.values().map(Vec::len).sum();
    assert!((10 << 10..=20 << 10).contains(&size), "{size}");
}

/// `index_v1` was written by the first release, and must stay as it is.
#[tokio::test]
async fn version_1_is_still_read() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/remote/index_v1");
    let (bucket, index) = (Arc::new(Bucket::default()), Folder::new());
    for n in 0..3 {
        bucket.store(n, fs::read(fixture.join(path(n).as_ref())).unwrap()).await;
    }
    for (path, bytes) in parts(&fixture.join("index")) {
        let copy = index.put(path.file_name().unwrap().to_str().unwrap(), bytes);
        assert!(fs::read(copy).unwrap().starts_with(b"FSCANIDX\x01\0\0\0"));
    }
    let cases = [
        ("SELECT count(*), min(id), max(id), count(name) FROM t", "9 0 8 6", None),
        ("SELECT name FROM t WHERE id = 4", "name-4", Some("t/01.parquet")),
        ("SELECT id FROM t WHERE name = 'name-1'", "1", Some("t/00.parquet")),
        ("SELECT id FROM t WHERE point['x'] = 70", "7", Some("t/02.parquet")),
    ];
    for (sql, row, file) in cases {
        let (rows, read) = anew(&bucket, index.path(), sql).await;
        assert_eq!(rows, [row]);
        assert_eq!(read, file.as_slice(), "{sql}");
    }
}
