//! `SELECT * FROM fastscan_cache()`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::catalog::{MemTable, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, plan_err};

use crate::cache::FooterCache;

#[derive(Debug)]
pub(crate) struct CacheFunction(pub Arc<FooterCache>);

impl TableFunctionImpl for CacheFunction {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        if !args.exprs().is_empty() {
            return plan_err!("fastscan_cache() takes no arguments");
        }
        self.0.follow(args.session().config_options());
        let mut entries = self.0.entries();
        entries
            .sort_unstable_by(|a, b| (&a.store, &a.path, a.kind).cmp(&(&b.store, &b.path, b.kind)));
        let entries = entries.iter();
        let kinds = StringArray::from_iter_values(entries.clone().map(|entry| entry.kind));
        let stores = StringArray::from_iter(entries.clone().map(|entry| entry.store.as_ref()));
        let paths = StringArray::from_iter(entries.clone().map(|entry| entry.path.as_ref()));
        let bytes = UInt64Array::from_iter_values(entries.map(|entry| entry.bytes as u64));
        let batch = RecordBatch::try_from_iter_with_nullable([
            ("kind", Arc::new(kinds) as ArrayRef, false),
            ("store", Arc::new(stores), true),
            ("path", Arc::new(paths), true),
            ("bytes", Arc::new(bytes), false),
        ])?;
        Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
    }
}
