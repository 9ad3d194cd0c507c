//! Purges `db.events` from the SQLite catalog `local` and prints the seconds taken, for
//! `benchmarks/iceberg_purge.py`.
//!
//! ```text
//! timed_purge fastscan|iceberg CATALOG_FILE
//! ```

use std::collections::HashMap;
use std::time::Instant;

use datafusion_fastscan_iceberg::{Purge, Stores};
use iceberg::io::LocalFsStorageFactory;
use iceberg::{Catalog, CatalogBuilder, TableIdent, drop_table_data};
use iceberg_catalog_sql::{SqlBindStyle, SqlCatalogBuilder};

const USAGE: &str = "usage: timed_purge fastscan|iceberg CATALOG_FILE";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [library, catalog_file] = &args[..] else {
        return Err(USAGE.into());
    };
    let catalog = SqlCatalogBuilder::default()
        .uri(format!("sqlite://{catalog_file}"))
        .sql_bind_style(SqlBindStyle::QMark)
        .with_storage_factory(std::sync::Arc::new(LocalFsStorageFactory))
        .load("local", HashMap::new())
        .await?;
    let name = TableIdent::from_strs(["db", "events"])?;

    let elapsed = match library.as_str() {
        // Everything: loading, the safety checks, deleting and dropping.
        "fastscan" => {
            let started = Instant::now();
            let report = Purge::new(&catalog, name, Stores::local()).run().await?;
            if let Some(failure) = report.failed.into_iter().next() {
                return Err(failure.into());
            }
            started.elapsed()
        }
        // Only the deleting.
        "iceberg" => {
            let table = catalog.load_table(&name).await?;
            catalog.drop_table(&name).await?;
            let started = Instant::now();
            drop_table_data(&table).await?;
            started.elapsed()
        }
        _ => return Err(USAGE.into()),
    };
    println!("{}", elapsed.as_secs_f64());
    Ok(())
}
