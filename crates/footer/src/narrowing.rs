//! Which leaves DataFusion's own opener may do without.
//!
//! The opener compares each file's schema with the table's, and casts any struct that differs.
//! So a struct is narrowed only where the table's view of it can be narrowed to the same type,
//! and the expression adapter is given that view.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use datafusion_fastscan_common::pruning::is_widening;
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use parking_lot::Mutex;

use crate::footer::Footer;
use crate::layout::Layout;
use crate::opener_metadata::{ColumnUse, column_uses};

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
    pub fn new(source: &dyn FileSource, scan: &FileScanConfig) -> Self {
        let access = scan.expr_adapter_factory.is_none().then(|| {
            let (mut tree, table) =
                (accesses(source), source.table_schema().file_schema().fields());
            // The opener finds no leaves for a key of a map in a struct, and only gets by where it
            // has to cast the struct. Narrowing must not take that cast away.
            for path in tree.paths() {
                if path.segments().len() > 2 && path.find(table).is_none() {
                    tree.insert(&ColumnPath::new(path.root()));
                }
            }
            let fields = tree.resolve(table).fields;
            (tree, Arc::new(NarrowedTable(by_name(&fields))))
        });
        let uses = source.filter().filter(|_| access.is_some()).map(|filter| column_uses(&filter));
        Self { access, uses: uses.unwrap_or_default(), resolved: Mutex::default() }
    }

    /// The adapter that goes with the narrowed metadata, if structs may be narrowed.
    pub fn adapter(&self) -> Option<Arc<dyn PhysicalExprAdapterFactory>> {
        let (tree, table) = self.access.as_ref()?;
        let nested = |name| table.0.get(name).is_some_and(|field| field.data_type().is_nested());
        tree.roots().any(nested).then(|| Arc::clone(table) as _)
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
            let mut tree = tree.clone();
            for field in &tree.resolve(footer.layout().arrow().fields()).fields {
                if table.0.get(field.name()) != Some(field) {
                    tree.insert(&ColumnPath::new(field.name()));
                }
            }
            let layout = footer.narrow(&tree);
            let leaf = |(name, used): (&String, &ColumnUse)| {
                let leaf = layout.leaf_of(&ColumnPath::new(name))?;
                let declared = table.0.get(name)?.data_type();
                let is_plain = is_widening(layout.leaf_type(leaf), declared);
                Some((leaf, if is_plain { *used } else { ColumnUse::Converted }))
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
struct NarrowedTable(HashMap<String, FieldRef>);

impl PhysicalExprAdapterFactory for NarrowedTable {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let in_file = by_name(file.fields());
        let fields = table.fields().iter().map(|field| match self.0.get(field.name()) {
            Some(narrowed) if in_file.get(field.name()) == Some(narrowed) => Arc::clone(narrowed),
            _ => Arc::clone(field),
        });
        let table = Schema::new_with_metadata(fields.collect::<Fields>(), table.metadata().clone());
        DefaultPhysicalExprAdapterFactory.create(Arc::new(table), file)
    }
}
