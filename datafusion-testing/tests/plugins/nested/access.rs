use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{AsArray, RecordBatch, StructArray};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::DFSchema;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::prelude::SessionContext;
use datafusion_fastscan::nested::{LeafProjection, row_filter};
use datafusion_fastscan::{AccessTree, ColumnPath};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::schemas::{Sample, deep_path};
use crate::support::{batch, encode, ints, layout, wide};

fn load(rows: &RecordBatch) -> (Bytes, ArrowReaderMetadata) {
    let file = Bytes::from(encode(rows, layout(10, 4)));
    let metadata = ArrowReaderMetadata::load(&file, Default::default()).unwrap();
    (file, metadata)
}

#[test]
fn mask_and_schema_agree_with_the_reader() {
    let mut whole_structs = 0;
    for seed in 0..300 {
        let sample = Sample::new(seed);
        let (file, metadata) = load(&sample.rows);
        let projection = LeafProjection::new(&sample.paths.iter().cloned().collect(), &metadata);
        for (leaf, column) in metadata.parquet_schema().columns().iter().enumerate() {
            assert_eq!(
                projection.mask.leaf_included(leaf),
                sample.selects(column.path().parts()),
                "seed {seed}"
            );
        }

        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata.clone());
        let read =
            builder.with_projection(projection.mask).build().unwrap().next().unwrap().unwrap();
        assert_eq!(read.schema().fields(), projection.schema.fields(), "seed {seed}");

        for path in &sample.paths {
            let whole = path.find(metadata.schema().fields()).unwrap();
            assert_eq!(path.find(projection.schema.fields()), Some(whole), "seed {seed}");
            whole_structs += usize::from(whole.data_type().is_nested());
        }
    }
    assert!(whole_structs > 100);
}

#[test]
fn paths_through_lists_and_maps_select_their_leaves_and_keys() {
    let mut narrowed = 0;
    for seed in 0..600 {
        let (file, metadata) = load(&Sample::new(seed).rows);
        let (random, fields) = (&mut SmallRng::seed_from_u64(seed), metadata.schema().fields());
        let (paths, stored): (Vec<_>, Vec<_>) = (0..3).map(|_| deep_path(random, fields)).unzip();
        let projection = LeafProjection::new(&paths.into_iter().collect(), &metadata);
        for (leaf, column) in metadata.parquet_schema().columns().iter().enumerate() {
            let is_wanted =
                stored.iter().flatten().any(|start| column.path().parts().starts_with(start));
            assert_eq!(projection.mask.leaf_included(leaf), is_wanted, "seed {seed}");
            let is_in_read_column =
                stored.iter().flatten().any(|start| start[0] == column.path().parts()[0]);
            narrowed += usize::from(!is_wanted && is_in_read_column && column.max_rep_level() > 0);
        }
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata.clone());
        let read =
            builder.with_projection(projection.mask).build().unwrap().next().unwrap().unwrap();
        assert_eq!(read.schema().fields(), projection.schema.fields(), "seed {seed}");
    }
    assert!(narrowed > 100);
}

#[test]
fn paths_survive_text_and_requests() {
    for path in (0..100).flat_map(|seed| Sample::new(seed).paths) {
        assert_eq!(ColumnPath::parse(&path.to_string()).as_ref(), Some(&path));
        assert_eq!(ColumnPath::from_column(&path.to_column()), path);
    }
    let expected = ColumnPath::new("s").field("it's").field("a.\"b");
    assert_eq!(ColumnPath::parse(r#"s['it''s']."a.""b""#), Some(expected));
    for malformed in ["", "a.", "a['b'", "a[b]", "\"a", "\"a\"b"] {
        assert_eq!(ColumnPath::parse(malformed), None, "{malformed}");
    }
}

/// `s` holds the structs `p` and `q`, each with the leaves `c0`, `c1` and `c2`.
fn two_levels() -> RecordBatch {
    let inner = || Arc::new(StructArray::from(wide(3, 0..30)));
    batch([
        ("id", ints(0..30)),
        ("s", Arc::new(StructArray::from(batch([("p", inner()), ("q", inner())])))),
    ])
}

fn physical(sql: &str) -> Arc<dyn PhysicalExpr> {
    let (context, schema) =
        (SessionContext::new(), DFSchema::try_from(two_levels().schema()).unwrap());
    context.create_physical_expr(context.parse_sql_expr(sql, &schema).unwrap(), &schema).unwrap()
}

#[test]
fn expressions_select_only_what_they_need() {
    let cases: [(&[&str], &[usize]); 7] = [
        (&["s['p']['c0']", "s['p']['c2']"], &[1, 3]),
        (&["s.q.c1 + CAST(s.p.c1 AS INT)", "id"], &[0, 2, 5]),
        (&["s['q']"], &[4, 5, 6]),
        (&["s['q']['c1']", "s"], &[1, 2, 3, 4, 5, 6]),
        (&["s", "s['q']['c1']"], &[1, 2, 3, 4, 5, 6]),
        (&["s['q'] IS NULL"], &[4]),
        (&["CAST(s['q'] AS STRUCT<c2 INT>)"], &[6]),
    ];
    for (expressions, leaves) in cases {
        let mut tree = AccessTree::default();
        expressions.iter().for_each(|sql| tree.insert_expr(&physical(sql)));
        assert_eq!(tree.resolve(two_levels().schema().fields()).leaves, leaves, "{expressions:?}");
    }
}

#[test]
fn the_row_filter_works_with_the_parquet_crate() {
    let (file, metadata) = load(&two_levels());
    let filter =
        row_filter(&physical("s.p.c1 >= 1020 AND (s.q.c2 < 2022 OR id = 29)"), &metadata).unwrap();
    let ids = LeafProjection::new(&AccessTree::from_iter([ColumnPath::new("id")]), &metadata);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata.clone());
    let read = builder
        .with_projection(ids.mask)
        .with_row_filter(filter)
        .build()
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(read.column(0).as_primitive::<Int64Type>().values(), &[20, 21, 29]);

    let absent: Arc<dyn PhysicalExpr> = Arc::new(Column::new("absent", 0));
    assert!(
        row_filter(&absent, &metadata)
            .unwrap_err()
            .to_string()
            .contains("absent is not in the file")
    );
    assert!(
        row_filter(&physical("id + 1"), &metadata)
            .unwrap_err()
            .to_string()
            .contains("not a condition")
    );
}
