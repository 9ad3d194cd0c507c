//! Lists and maps cost only the leaves and keys that a query touches.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, RecordBatch, StringArray,
    StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{Field, Int64Type};
use datafusion::common::DFSchema;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::data_type;
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;
use datafusion::prelude::{SessionContext, col};
use datafusion_fastscan::nested::{LeafProjection, row_filter};
use datafusion_fastscan::{ColumnPath, FastscanExt};

use crate::support::{Folder, batch, encode, execute, ints, layout, run, session};

const ROWS: usize = 3000;

fn text(values: impl Iterator<Item = String>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

/// Row `n` has `n % 4` items, except that every ninth row is NULL.
fn shape() -> (OffsetBuffer<i32>, Option<NullBuffer>, std::ops::Range<i64>) {
    let offsets = OffsetBuffer::from_lengths((0..ROWS).map(|n| if n % 9 == 0 { 0 } else { n % 4 }));
    let items = 0..i64::from(offsets[ROWS]);
    (offsets, Some((0..ROWS).map(|n| n % 9 > 0).collect()), items)
}

fn list(items: ArrayRef) -> ArrayRef {
    let (offsets, nulls, _) = shape();
    Arc::new(ListArray::new(
        Field::new_list_field(items.data_type().clone(), true).into(),
        offsets,
        items,
        nulls,
    ))
}

fn map(values: ArrayRef) -> ArrayRef {
    let (offsets, nulls, items) = shape();
    let keys = text(items.map(|n| ["a", "b", "a", "c", "d"][n as usize % 5].to_owned()));
    let pairs = StructArray::from(
        RecordBatch::try_from_iter_with_nullable([("key", keys, false), ("value", values, true)])
            .unwrap(),
    );
    let entries = Field::new("entries", pairs.data_type().clone(), false);
    Arc::new(MapArray::new(entries.into(), offsets, pairs, nulls, false))
}

fn rows() -> RecordBatch {
    let items = || shape().2;
    let codes: Int64Array = items().map(|n| (n % 11 > 0).then_some(n % 50)).collect();
    let event = batch([
        ("name", text(items().map(|n| format!("e{}", n % 7)))),
        ("code", Arc::new(codes)),
        ("rising", ints(items())),
    ]);
    let event: ArrayRef = Arc::new(StructArray::from(event));
    batch([
        ("id", ints(0..ROWS as i64)),
        ("events", list(Arc::clone(&event))),
        ("tags", list(text(items().map(|n| format!("t{:04}", n / 10 * 2))))),
        ("labels", map(text(items().map(|n| format!("v{}", n % 13))))),
        ("spans", map(event)),
    ])
}

/// Three row groups, read by us and from memory.
async fn open(file: &[u8]) -> (Folder, SessionContext, SessionContext) {
    let (folder, memory) = (Folder::new(), session(|builder| builder));
    folder.put("0.parquet", file);
    memory.register_batch("t", rows()).unwrap();
    let context = folder.open(FastscanExt::with_fastscan).await;
    // Pages that come from the cache are not counted as read.
    run(&context, "SET fastscan.data_cache_size = 0").await;
    (folder, context, memory)
}

/// The bytes of the leaves whose paths, without the names of Parquet's own groups, are in `names`.
fn size_of_leaves(file: &[u8], names: &str) -> usize {
    let metadata =
        ArrowReaderMetadata::load(&Bytes::copy_from_slice(file), Default::default()).unwrap();
    let chunks = metadata.metadata().row_groups().iter().flat_map(|group| group.columns());
    let named = chunks.filter(|chunk| {
        let path = chunk.column_path().string().replace(".list.item", "").replace(".entries", "");
        names.split(' ').any(|name| name == path)
    });
    named.map(|chunk| chunk.compressed_size() as usize).sum()
}

#[tokio::test]
async fn only_the_named_leaves_are_read() {
    let file = encode(&rows(), layout(1000, 1000));
    let (_folder, context, memory) = open(&file).await;
    let cases = [
        ("SELECT events[1]['code'] FROM t", "events.code"),
        (
            "SELECT events[-1]['name'], events[2]['code'] FROM t WHERE id % 3 = 0",
            "id events.name events.code",
        ),
        (
            "SELECT events[2]['name'], max(events[1]['code']) FROM t GROUP BY 1",
            "events.name events.code",
        ),
        ("SELECT id FROM t ORDER BY events[id % 3]['rising'], id", "id events.rising"),
        ("SELECT sum(e['code']) FROM (SELECT unnest(events) AS e FROM t)", "events.code"),
        (
            "SELECT e['name'] FROM (SELECT unnest(events) AS e FROM t) WHERE e['code'] = 7",
            "events.name events.code",
        ),
        ("SELECT a.events[1]['code'] FROM t a JOIN range(3000) ON id = value", "id events.code"),
        ("SELECT cardinality(events) FROM t", "events.code"),
        ("SELECT sum(array_length(events)) FROM t", "events.code"),
        ("SELECT count(*) FROM t WHERE events IS NULL", "events.code"),
        ("SELECT map_keys(spans) FROM t", "spans.key"),
        ("SELECT cardinality(labels), count(*) FROM t GROUP BY 1", "labels.key"),
        ("SELECT count(*) FILTER (WHERE spans IS NOT NULL) FROM t", "spans.key"),
        ("SELECT labels['a'], count(*) FROM t GROUP BY 1", "labels.key labels.value"),
        ("SELECT id FROM t WHERE spans['b']['code'] > 20", "id spans.key spans.value.code"),
    ];
    for (sql, leaves) in cases {
        let query = run(&context, sql).await;
        assert_eq!(query.sorted(), run(&memory, sql).await.sorted(), "{sql}");
        assert_eq!(
            query.metric("bytes_scanned"),
            size_of_leaves(&file, leaves),
            "{sql}\n{}",
            query.explain()
        );
        assert!(
            query.metric("chunks_decoded_repeated") > 0
                && query.metric("chunks_left_to_parquet_crate") == 0,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn a_narrower_declared_schema_and_a_data_frame_read_less_too() {
    let file = encode(&rows(), layout(1000, 1000));
    let (folder, context, memory) = open(&file).await;
    let columns = "(events ARRAY<STRUCT<code INT, absent INT>>) STORED";
    run(&context, &folder.create_statement().replace("t STORED", &format!("narrow {columns}")))
        .await;
    let query = run(&context, "SELECT events FROM narrow").await;
    assert!(query.rows.contains(&"[{code: 1, absent: NULL}, {code: 2, absent: NULL}]".to_owned()));
    assert_eq!(query.metric("bytes_scanned"), size_of_leaves(&file, "events.code"));
    let query =
        run(&context, "SELECT count(events[1]['absent']), sum(events[2]['code']) FROM narrow")
            .await;
    assert_eq!(query.rows, run(&memory, "SELECT 0, sum(events[2]['code']) FROM t").await.rows);

    let names = async |context: &SessionContext| {
        let frame = context.table("t").await.unwrap().unnest_columns(&["events"]).unwrap();
        let plan =
            frame.select([col("events").field("name")]).unwrap().create_physical_plan().await;
        execute(context, plan.unwrap()).await.unwrap()
    };
    let query = names(&context).await;
    assert_eq!(query.sorted(), names(&memory).await.sorted());
    assert_eq!(query.metric("bytes_scanned"), size_of_leaves(&file, "events.name"));
}

#[tokio::test]
async fn items_are_tested_by_code_and_prune_where_that_is_sound() {
    let properties = layout(1000, 100)
        .set_bloom_filter_enabled(true)
        .set_bloom_filter_fpp(1e-6)
        .set_bloom_filter_max_ndv(2000);
    let (_folder, context, memory) = open(&encode(&rows(), properties)).await;
    // Each predicate, with the row groups that bounds and then bloom filters rule out.
    let cases = [
        ("array_has(tags, 't0010')", [2, 0]),
        ("array_has(tags, 't0011')", [2, 1]),
        ("array_has_any(tags, ['t0010', 't0790'])", [1, 0]),
        ("array_has(tags, 't0010') OR id = 2999", [1, 0]),
        ("NOT array_has(tags, 't0010')", [0, 0]),
        ("array_has(tags, 't0010') IS NULL", [0, 0]),
        ("events[2]['rising'] > 3900", [2, 0]),
        ("events[2]['rising'] IS NULL", [0, 0]),
        ("events[3]['rising'] IS DISTINCT FROM 5", [0, 0]),
        ("spans['a']['rising'] BETWEEN 10 AND 90", [2, 0]),
        ("labels['c'] = 'v13'", [0, 3]),
        ("labels['c'] = 'v3' OR labels['c'] IS NULL", [0, 0]),
    ];
    for (predicate, pruned) in cases {
        let sql = format!("SELECT id, events, labels FROM t WHERE {predicate}");
        let query = run(&context, &sql).await;
        assert_eq!(query.sorted(), run(&memory, &sql).await.sorted(), "{sql}");
        let found = ["row_groups_pruned_statistics", "row_groups_pruned_bloom_filter"]
            .map(|it| query.metric(it));
        assert_eq!(
            (found, query.metric("rows_tested_by_code") > 0 || predicate.contains("rising")),
            (pruned, pruned[0] + pruned[1] < 3),
            "{sql}"
        );
    }
    let sql = "SELECT e['name'] FROM (SELECT unnest(events) AS e FROM t) WHERE e['rising'] = 7";
    let query = run(&context, sql).await;
    assert_eq!(
        (query.metric("row_groups_pruned_statistics"), query.metric("rows_decoded"), query.rows),
        (2, 1, vec!["e0".into()])
    );
}

#[tokio::test]
async fn a_row_group_is_skipped_if_its_dictionary_lacks_the_key_or_the_value() {
    let count = 60_000;
    let (keys, values) = (
        (0..count).map(|n| format!("k{}", n * 7 % 100)),
        text((0..count).map(|n| format!("v{}", n * (n % 997) % 997 * 2))),
    );
    let (keys, offsets) = (keys.collect::<Vec<_>>(), Vec::from_iter((0..=count as u32).step_by(3)));
    let labels =
        MapArray::new_from_strings(keys.iter().map(String::as_str), &values, &offsets).unwrap();
    let folder = Folder::new();
    let file = folder.write("0.parquet", &batch([("labels", Arc::new(labels))]));
    let context = folder.open(FastscanExt::with_fastscan).await;
    for (predicate, rows) in [
        ("labels['k5x'] > 'v'", "0"),
        ("labels['k5'] = 'v11'", "0"),
        ("labels['k5x'] IS NULL", "20000"),
    ] {
        let query = run(&context, &format!("SELECT count(*) FROM t WHERE {predicate}")).await;
        let is_skipped =
            query.metric("bytes_scanned") * 8 < file.metadata().unwrap().len() as usize;
        assert_eq!(
            (query.metric("row_groups_pruned_dictionary") == 1, is_skipped, &*query.rows[0]),
            (rows == "0", rows == "0", rows),
            "{predicate}"
        );
    }
}

#[tokio::test]
async fn the_old_two_level_layouts_give_the_same_rows() {
    let schema = "message m {
        optional group pairs (LIST) { repeated group element { required int64 a; optional int64 b; } }
        repeated int64 bare;
        optional group old (MAP_KEY_VALUE) { repeated group map { required int64 key; optional int64 value; } }
    }";
    // Each leaf's values and definition levels. The rows have two items, none, and one.
    let leaves: [(&[i64], [i16; 4]); 5] = [
        (&[1, 2, 3], [2, 2, 1, 2]),
        (&[10, 30], [3, 2, 1, 3]),
        (&[4, 5, 6], [1, 1, 0, 1]),
        (&[7, 8, 7], [2, 2, 0, 2]),
        (&[70, 80], [3, 3, 0, 2]),
    ];
    let mut file = SerializedFileWriter::new(
        Vec::new(),
        parse_message_type(schema).unwrap().into(),
        Default::default(),
    )
    .unwrap();
    let mut group = file.next_row_group().unwrap();
    for (values, definitions) in leaves {
        let mut leaf = group.next_column().unwrap().unwrap();
        leaf.typed::<data_type::Int64Type>()
            .write_batch(values, Some(&definitions), Some(&[0, 1, 0, 0]))
            .unwrap();
        leaf.close().unwrap();
    }
    group.close().unwrap();
    let (_folder, context, _) = open(&file.into_inner().unwrap()).await;
    for decoder in [true, false] {
        run(&context, &format!("SET fastscan.decoder = {decoder}")).await;
        let query = run(
            &context,
            "SELECT pairs[-1]['a'], bare[2], old[7], cardinality(bare), old IS NULL FROM t",
        )
        .await;
        assert_eq!(query.rows, ["2 5 70 2 false", "NULL NULL NULL 0 true", "3 NULL NULL 1 false"]);
        assert_eq!(query.metric("chunks_decoded_repeated") > 0, decoder);
        let query = run(&context, "SELECT p['b'] FROM (SELECT unnest(pairs) AS p FROM t)").await;
        assert_eq!(query.rows, ["10", "NULL", "30"]);
    }
}

#[test]
fn the_direct_interface_reaches_into_lists_and_maps() {
    let file = Bytes::from(encode(&rows(), layout(1000, 100)));
    let metadata = ArrowReaderMetadata::load(&file, Default::default()).unwrap();
    let (context, schema) = (SessionContext::new(), DFSchema::try_from(rows().schema()).unwrap());
    let predicate = context
        .parse_sql_expr("events[1]['rising'] = 3 AND spans['c']['code'] = 3", &schema)
        .unwrap();
    let filter =
        row_filter(&context.create_physical_expr(predicate, &schema).unwrap(), &metadata).unwrap();
    let projection = LeafProjection::new(
        &[ColumnPath::new("events").field("code")].into_iter().collect(),
        &metadata,
    );
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
    let read = builder
        .with_projection(projection.mask)
        .with_row_filter(filter)
        .build()
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(read.schema().fields(), projection.schema.fields());
    let items = read.column(0).as_list::<i32>().values().as_struct();
    assert_eq!(
        (items.num_columns(), &items.column(0).as_primitive::<Int64Type>().values()[..]),
        (1, &[3, 4, 5][..])
    );
}
