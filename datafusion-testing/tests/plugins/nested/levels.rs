//! Leaves that are decoded as flat columns have the NULLs of every struct above them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, StructArray};
use datafusion::arrow::datatypes::Field;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterVersion;
use datafusion_fastscan::NestedExt;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Folder, batch, encode, ints, layout, run};

const ROWS: usize = 600;

/// Long runs first, and then a stretch that the writer must bit-pack.
fn validity(rng: &mut StdRng) -> Vec<bool> {
    let gap = rng.random_range(0..250);
    (0..ROWS)
        .map(|row| if row < 300 { !(gap..gap + 20).contains(&row) } else { rng.random_bool(0.96) })
        .collect()
}

#[tokio::test]
async fn a_leaf_is_null_where_any_ancestor_is() {
    let rng = &mut StdRng::seed_from_u64(4);
    for (case, depth) in [1, 1, 2, 3, 4, 7, 8, 17].into_iter().enumerate() {
        let required = case % 2 == 0;
        let mut present = if required { vec![true; ROWS] } else { validity(rng) };
        let values = (0..).zip(&present).map(|(row, present)| present.then_some(row));
        let mut column: ArrayRef = Arc::new(values.collect::<Int64Array>());
        for level in 0..depth {
            let field = Field::new("f", column.data_type().clone(), level > 0 || !required);
            let valid = validity(rng);
            present.iter_mut().zip(&valid).for_each(|(present, valid)| *present &= valid);
            column =
                Arc::new(StructArray::new(vec![field].into(), vec![column], Some(valid.into())));
        }
        let rows = batch([("row", ints(0..ROWS as i64)), ("s", column)]);
        let shown = |row: usize| if present[row] { row.to_string() } else { "NULL".into() };

        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            let codec = if case < 4 { Compression::SNAPPY } else { Compression::UNCOMPRESSED };
            let properties = layout(400, 93).set_writer_version(version).set_compression(codec);
            let folder = Folder::new();
            folder.put("0.parquet", encode(&rows, properties));
            let context = folder.open(NestedExt::with_fastscan_nested).await;
            run(&context, "SET fastscan.row_filter = always").await;
            for step in [1, 7, 151] {
                let leaf = "['f']".repeat(depth);
                let sql = format!("SELECT s{leaf} FROM t WHERE row % {step} = 0 ORDER BY row");
                let query = run(&context, &sql).await;
                let expected: Vec<_> = (0..ROWS).step_by(step).map(shown).collect();
                assert_eq!(query.rows, expected, "depth {depth}, {version:?}, step {step}");
                assert!(query.metric("chunks_decoded_flat") > 0);
            }
        }
    }
}
