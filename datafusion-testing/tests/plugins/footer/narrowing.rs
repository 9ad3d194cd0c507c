use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::basic::Type as Physical;
use datafusion::parquet::file::metadata::{KeyValue, SortingColumn};
use datafusion_fastscan::footer::CachingReaderFactory;
use datafusion_fastscan::{AccessTree, ColumnPath};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::schemas::{ROWS, Sample};
use crate::support::{batch, encode, ints, layout, wide};

async fn stored(file: &Bytes, columns: AccessTree) -> (CachingReaderFactory, ObjectMeta) {
    let (store, path) = (Arc::new(InMemory::new()), Path::from("file.parquet"));
    store.put(&path, file.clone().into()).await.unwrap();
    let meta = store.head(&path).await.unwrap();
    (CachingReaderFactory::new(store, Arc::default()).with_columns(columns), meta)
}

#[tokio::test]
async fn narrowed_metadata_equals_the_same_subset_of_a_full_decode() {
    let mut narrowed_files = 0;
    for seed in 0..200 {
        let sample = Sample::new(seed);
        let pairs = vec![KeyValue::new("origin".into(), "test".to_owned())];
        let properties = layout(10, 4)
            .set_bloom_filter_enabled(seed % 2 == 0)
            .set_key_value_metadata(Some(pairs));
        let file = Bytes::from(encode(&sample.rows, properties));
        let (factory, meta) = stored(&file, sample.paths.iter().cloned().collect()).await;
        let narrowed = factory.arrow_reader_metadata(&meta, None).await.unwrap();
        let full = ArrowReaderMetadata::load(&file, Default::default()).unwrap();

        let all = full.parquet_schema().columns();
        let leaves: Vec<_> =
            (0..all.len()).filter(|leaf| sample.selects(all[*leaf].path().parts())).collect();
        narrowed_files += usize::from(leaves.len() < all.len());
        let (ours, theirs) = (narrowed.metadata(), full.metadata());
        assert_eq!(ours.file_metadata().num_rows(), ROWS as i64);
        assert_eq!(ours.file_metadata().created_by(), theirs.file_metadata().created_by());
        assert_eq!(narrowed.schema().metadata()["origin"], "test");
        assert_eq!(ours.num_row_groups(), theirs.num_row_groups());
        for (group, whole) in ours.row_groups().iter().zip(theirs.row_groups()) {
            assert_eq!((group.num_rows(), group.ordinal()), (whole.num_rows(), whole.ordinal()));
            assert_eq!(group.num_columns(), leaves.len(), "seed {seed}");
            for (position, &leaf) in leaves.iter().enumerate() {
                assert_eq!(
                    ours.file_metadata().column_order(position),
                    theirs.file_metadata().column_order(leaf)
                );
                let mut expected = whole.column(leaf).clone();
                // What would mislead pruning is withheld: floats may hide NaN, and lists count items.
                let is_float = expected.column_type() == Physical::DOUBLE;
                if is_float {
                    expected = expected
                        .into_builder()
                        .set_bloom_filter_offset(None)
                        .set_bloom_filter_length(None)
                        .build()
                        .unwrap();
                }
                let all_null = expected.statistics().unwrap().null_count_opt()
                    == Some(whole.num_rows() as u64);
                if (is_float && !all_null) || all[leaf].max_rep_level() > 0 {
                    let withheld = expected.into_builder().clear_statistics();
                    expected = withheld
                        .set_column_index_offset(None)
                        .set_column_index_length(None)
                        .build()
                        .unwrap();
                }
                assert_eq!(*group.column(position), expected, "seed {seed}");
            }
        }

        let read = |metadata, mask| {
            let builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata);
            builder.with_projection(mask).build().unwrap().collect::<Result<Vec<_>, _>>().unwrap()
        };
        let mask = ProjectionMask::leaves(full.parquet_schema(), leaves);
        assert_eq!(read(narrowed, ProjectionMask::all()), read(full, mask), "seed {seed}");
    }
    assert!(narrowed_files > 100);
}

#[tokio::test]
async fn sort_keys_end_at_the_first_column_that_is_left_out() {
    let key = |column_idx| SortingColumn { column_idx, descending: false, nulls_first: false };
    let file =
        encode(&wide(3, 0..4), layout(4, 4).set_sorting_columns(Some(vec![key(1), key(2)]))).into();
    for (columns, expected) in [
        (["c1", "c2"], Some(vec![key(0), key(1)])),
        (["c0", "c1"], Some(vec![key(1)])),
        (["c0", "c2"], None),
    ] {
        let (factory, meta) =
            stored(&file, columns.map(ColumnPath::new).into_iter().collect()).await;
        let metadata = factory.arrow_reader_metadata(&meta, None).await.unwrap();
        assert_eq!(metadata.metadata().row_group(0).sorting_columns(), expected.as_ref());
    }
}

#[tokio::test]
async fn built_metadata_is_shared_for_each_supplied_schema() {
    let words = datafusion::arrow::compute::cast(&ints(0..4), &DataType::Utf8).unwrap();
    let file = encode(&batch([("n", ints(0..4)), ("word", words)]), layout(4, 4)).into();
    let (factory, meta) = stored(&file, AccessTree::from_iter([ColumnPath::new("word")])).await;
    let views = Arc::new(Schema::new(vec![Field::new("word", DataType::Utf8View, true)]));
    for (supplied, expected) in [(None, DataType::Utf8), (Some(&views), DataType::Utf8View)] {
        let first = factory.arrow_reader_metadata(&meta, supplied).await.unwrap();
        let second = factory.arrow_reader_metadata(&meta, supplied).await.unwrap();
        assert_eq!(*first.schema().field(0).data_type(), expected);
        assert!(
            Arc::ptr_eq(first.metadata(), second.metadata())
                && Arc::ptr_eq(first.schema(), second.schema())
        );
    }
    let wrong = Arc::new(Schema::new(vec![Field::new("word", DataType::Int8, true)]));
    let error = factory.arrow_reader_metadata(&meta, Some(&wrong)).await.unwrap_err();
    assert!(error.to_string().contains("file.parquet"), "{error}");
}
