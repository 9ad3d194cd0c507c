//! Which leaves DataFusion's own opener may do without.
//!
//! The opener compares each file's schema with the table's, and casts any struct that differs.
//! So a struct is narrowed only where the table's view of it can be narrowed to the same type,
//! and the expression adapter is given that view.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::datasource::physical_plan::FileSource;
use datafusion_fastscan_common::adapter::differs_only_in_case;
use datafusion_fastscan_common::leaves::all_nullable;
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use parking_lot::Mutex;

use crate::column_use::{ColumnUse, column_uses};
use crate::footer::Footer;
use crate::layout::Layout;

/// A table whose files all differ must not keep a narrowed schema for each.
const MAX_REMEMBERED: usize = 256;

type Uses = Arc<[(usize, ColumnUse)]>;

/// What the projection and filter of `source` touch.
pub fn accesses(source: &dyn FileSource) -> AccessTree {
    let Some(projection) = source.projection() else {
        return AccessTree::everything();
    };
    let mut tree = AccessTree::default();
    projection.expr_iter().chain(source.filter()).for_each(|expr| tree.insert_expr(&expr));
    tree
}

/// The needs of one scan, resolved once for each schema that its files have.
pub(crate) struct Narrowing {
    /// `None` under a user's adapter, which may read columns that the query never names.
    access: Option<(AccessTree, Arc<NarrowedTable>)>,
    uses: HashMap<String, ColumnUse>,
    resolved: Mutex<HashMap<u64, (Arc<Layout>, Uses)>>,
}

impl Narrowing {
    pub fn new(source: &dyn FileSource, has_adapter: bool) -> Self {
        let access = (!has_adapter).then(|| {
            let (tree, table) = (accesses(source), source.table_schema().file_schema().fields());
            let fields = tree.resolve(table).fields;
            (tree, Arc::new(NarrowedTable(by_name(&fields))))
        });
        let uses = source.filter().filter(|_| access.is_some()).map(|filter| column_uses(&filter));
        Self { access, uses: uses.unwrap_or_default(), resolved: Mutex::default() }
    }

    /// The table's view of the narrowed metadata, if structs may be narrowed.
    pub fn table(&self) -> Option<Arc<NarrowedTable>> {
        let (tree, table) = self.access.as_ref()?;
        let nested = |name| table.0.get(name).is_some_and(|field| field.data_type().is_nested());
        tree.roots().any(nested).then(|| Arc::clone(table))
    }

    /// The leaves of `footer` to decode, and how the filter uses them.
    pub fn for_file(&self, footer: &Footer, whole: bool) -> (Arc<Layout>, Uses) {
        let Some((tree, table)) = self.access.as_ref().filter(|_| !whole) else {
            return (Arc::clone(footer.layout()), Arc::default());
        };
        let mut resolved = self.resolved.lock();
        if resolved.len() >= MAX_REMEMBERED {
            resolved.clear();
        }
        let resolve = || {
            let (mut tree, file) = (tree.clone(), footer.layout().arrow().fields());
            let found = tree.resolve(file).fields;
            for field in found.iter().filter(|field| table.matching(field).is_none()) {
                tree.insert(&ColumnPath::new(field.name()));
            }
            // The adapter must see a column that the file spells in another letter case.
            if found.len() < table.0.len() {
                for missing in table.0.keys().filter(|name| found.find(name).is_none()) {
                    let twins =
                        file.iter().filter(|field| differs_only_in_case(field.name(), missing));
                    twins.for_each(|twin| tree.insert(&ColumnPath::new(twin.name())));
                }
            }
            let layout = footer.narrow(&tree);
            let leaf = |(name, used): (&String, &ColumnUse)| {
                Some((layout.leaf_of(&ColumnPath::new(name))?, *used))
            };
            let mut uses: Vec<_> = self.uses.iter().filter_map(leaf).collect();
            uses.sort_unstable();
            (layout, uses.into())
        };
        resolved.entry(footer.layout().id()).or_insert_with(resolve).clone()
    }
}

fn by_name(fields: &Fields) -> HashMap<String, FieldRef> {
    fields.iter().map(|field| (field.name().clone(), Arc::clone(field))).collect()
}

/// The table's columns, narrowed to what the scan touches.
#[derive(Debug)]
pub(crate) struct NarrowedTable(HashMap<String, FieldRef>);

impl NarrowedTable {
    /// The narrowed column that has the shape of a file's `field`.
    fn matching(&self, field: &FieldRef) -> Option<&FieldRef> {
        let narrowed = self.0.get(field.name())?;
        (narrowed == field || *narrowed == all_nullable(field)).then_some(narrowed)
    }

    /// `table`, with each struct that is narrowed in `file` narrowed alike.
    pub fn as_seen_in(&self, table: &Schema, file: &Schema) -> SchemaRef {
        let narrowed: Fields =
            file.fields().iter().filter_map(|f| self.matching(f)).cloned().collect();
        let narrowed = by_name(&narrowed);
        let fields = table.fields().iter().map(|field| narrowed.get(field.name()).unwrap_or(field));
        let fields: Fields = fields.cloned().collect();
        Arc::new(Schema::new_with_metadata(fields, table.metadata().clone()))
    }
}
