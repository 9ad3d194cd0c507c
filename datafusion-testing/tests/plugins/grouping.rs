//! Grouping by dictionary codes gives the groups that DataFusion does.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray, StructArray};
use datafusion_fastscan::FastscanExt;

use crate::support::{Folder, batch, encode, ints, layout, run, session};

const ROWS: usize = 40_000;

fn text(value: impl Fn(usize) -> Option<String>) -> ArrayRef {
    Arc::new(StringArray::from_iter((0..ROWS).map(value)))
}

#[tokio::test]
async fn few_keys_are_grouped_by_code_and_many_are_handed_over() {
    let short = text(|n| (n % 7 != 0).then(|| "ab"[..n % 3].to_owned()));
    let rows = batch([
        ("n", ints(0..ROWS as i64)),
        ("short", Arc::clone(&short)),
        // Each row group has other strings at the same places in its dictionary.
        ("long", text(|n| Some(format!("a string of some length {}", n % 5 + n / 5000)))),
        ("late", text(|n| Some((if n % 20_000 < 10_000 { n % 2 } else { n }).to_string()))),
        ("s", Arc::new(StructArray::from(batch([("short", short)])))),
    ]);
    let (folder, memory) = (Folder::new(), session(|builder| builder));
    for file in 0..2 {
        folder.put(
            &format!("{file}.parquet"),
            encode(&rows.slice(file * ROWS / 2, ROWS / 2), layout(5000, 1000)),
        );
    }
    memory.register_batch("t", rows).unwrap();
    let context = folder.open(FastscanExt::with_fastscan).await;
    for (keys, all) in [
        ("short", true),
        ("long", true),
        ("long, short", true),
        ("s['short']", true),
        ("late", false),
        ("short, late", false),
    ] {
        let sql = format!("SELECT {keys}, count(*), sum(n), min(n), avg(n) FROM t GROUP BY {keys}");
        let query = run(&context, &sql).await;
        assert_eq!(query.sorted(), run(&memory, &sql).await.sorted(), "{sql}");
        let grouped = query.metric("rows_grouped_by_code");
        assert!(grouped > 0 && (grouped == ROWS) == all, "{sql}: {grouped}");
    }
}
