//! A chunk's dictionary is read only if a wanted page refers to it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, RecordBatch, StringArray, StructArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterVersion;
use datafusion_fastscan::NestedExt;

use crate::support::{Folder, Run, batch, encode, ints, layout, run, session};

const VERSIONS: [WriterVersion; 2] = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];

/// Every column but `few` outgrows its dictionary within the first half of a row group.
fn rows() -> RecordBatch {
    let ids = || 0..2000;
    let names = ids().map(|id| (id % 7 > 0).then(|| format!("name {id:04}")));
    let names: ArrayRef = Arc::new(names.collect::<StringArray>());
    let keyed = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    let lists = ids().map(|id| Some([Some(id), None, Some(-id)]));
    batch([
        ("id", ints(ids())),
        ("few", ints(ids().map(|id| id % 3))),
        ("keyed", cast(&names, &keyed).unwrap()),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
        ("s", Arc::new(StructArray::from(batch([("name", names)])))),
    ])
}

/// Two row groups of ten pages. The first two pages of `id` are dictionary-encoded.
fn file(rows: &RecordBatch, version: WriterVersion) -> Vec<u8> {
    let properties = layout(1000, 100).set_dictionary_page_size_limit(1500);
    encode(rows, properties.set_writer_version(version).set_compression(Compression::SNAPPY))
}

async fn checked_query(file: &[u8], sql: &str) -> Run {
    let (folder, memory) = (Folder::new(), session(|builder| builder));
    folder.put("0.parquet", file);
    memory.register_batch("t", rows()).unwrap();
    let query = run(&folder.open(NestedExt::with_fastscan_nested).await, sql).await;
    assert_eq!(query.sorted(), run(&memory, sql).await.sorted(), "{sql}");
    query
}

#[tokio::test]
async fn pages_after_the_writer_gave_up_are_read_without_the_dictionary() {
    let cases = [
        ("SELECT id FROM t WHERE id = 199", 0),
        ("SELECT id FROM t WHERE id = 200", 1),
        ("SELECT id FROM t WHERE id IN (199, 900)", 0),
        ("SELECT id FROM t WHERE id IN (900, 1005)", 1),
        ("SELECT * FROM t WHERE id = 50", 0),
        ("SELECT * FROM t WHERE id BETWEEN 690 AND 710", 4),
        ("SELECT * FROM t WHERE id IN (700, 1999)", 8),
        ("SELECT s.name, few FROM t WHERE id = 1800", 2),
    ];
    for version in VERSIONS {
        let file = file(&rows(), version);
        for (sql, skipped) in cases {
            let query = checked_query(&file, sql).await;
            assert_eq!(query.metric("dictionaries_skipped"), skipped, "{version:?}: {sql}");
            assert_eq!(query.metric("fallback_dictionary_needed"), 0, "{version:?}: {sql}");
        }
        let bytes = async |sql| checked_query(&file, sql).await.metric("bytes_scanned");
        assert!(bytes(cases[1].0).await < bytes(cases[0].0).await, "{version:?}");
    }
}

#[tokio::test]
async fn a_footer_that_miscounts_the_encoded_pages_costs_only_a_read() {
    for version in VERSIONS {
        let mut file = file(&rows().project(&[0]).unwrap(), version);
        // A footer's count of two data pages in RLE_DICTIONARY, in Thrift's compact form.
        let page_type = if version == WriterVersion::PARQUET_1_0 { 0 } else { 6 };
        let count = [0x15, page_type, 0x15, 16, 0x15, 4, 0];
        let start = file.windows(count.len()).rposition(|bytes| bytes == count).unwrap();
        file[start + 5] = 2;

        let query = checked_query(&file, "SELECT id FROM t WHERE id IN (1150, 1900)").await;
        assert_eq!(query.metric("fallback_dictionary_needed"), 1, "{version:?}");
        assert_eq!(query.metric("dictionaries_skipped"), 0, "{version:?}");
    }
}
