//! `CREATE EXTERNAL TABLE … STORED AS PARQUET`, without statistics that nobody asked for.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::config::ParquetOptions;
use datafusion::datasource::listing::{ListingOptions, ListingTableUrl};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::CreateExternalTable;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::file_names::literal_if_present;
use datafusion_fastscan_common::upstream::debug_text::is_stock_table_factory;
use datafusion_fastscan_footer::internal::listing::Listed;
use datafusion_fastscan_footer::internal::schemas::plain_parquet_options;

use crate::listing::cache::Caches;
use crate::open::survey::{Survey, listing_table, partition_column};
use crate::table::FastscanTable;

const FILE_TYPE: &str = "PARQUET";

/// Handles well-formed statements. Anything else goes to DataFusion's factory, which then
/// gives its usual error.
#[derive(Debug)]
pub(crate) struct ParquetTableFactory {
    stock: DefaultTableFactory,
    caches: Caches,
}

impl ParquetTableFactory {
    /// Registers the factory, unless the user has one of their own for Parquet.
    pub fn install(builder: &mut SessionStateBuilder, caches: &Caches) {
        let factories = builder.table_factories().get_or_insert_default();
        if factories.get(FILE_TYPE).is_none_or(|known| is_stock_table_factory(known.as_ref())) {
            let factory = Self { stock: DefaultTableFactory::new(), caches: caches.clone() };
            factories.insert(FILE_TYPE.to_owned(), Arc::new(factory));
        }
    }

    async fn try_create(
        &self,
        session: &SessionState,
        statement: &CreateExternalTable,
    ) -> Result<Option<FastscanTable>> {
        let streams = statement.unbounded
            || statement.options.keys().any(|key| key.eq_ignore_ascii_case("unbounded"));
        let Some(format) = session.get_file_format_factory(&statement.file_type) else {
            return leave(statement, "the session has no Parquet format");
        };
        if streams {
            return leave(statement, "it is unbounded");
        }
        let Some(listed) = locations(statement)? else {
            return leave(statement, "its locations repeat, or are not in one store");
        };
        let options = ListingOptions::new(format.create(session, &statement.options)?)
            .with_file_extension(&listed.extension)
            .with_file_sort_order(statement.order_exprs.clone());
        let Some(parquet) = plain_parquet_options(options.format.as_ref()) else {
            return leave(statement, "it is encrypted, or has a format of its own");
        };
        let declared = statement.schema.as_arrow();
        let Some(mut declared_keys) = declared_keys(statement) else {
            return leave(statement, "a partition column is not among its columns");
        };
        // `PARTITIONED BY (day DATE)` declares that column, and says nothing of the others.
        let infers = declared.fields().len() == declared_keys.len();
        let finds_keys = session.config_options().execution.listing_table_factory_infer_partitions;
        if finds_keys && !infers && declared_keys.is_empty() {
            declared_keys = self.implied_keys(session, &listed, declared, &parquet.global).await?;
        }
        let mut keys = match declared.fields().is_empty() {
            true => statement.table_partition_cols.clone(),
            false => declared_keys.iter().map(|(name, _)| name.clone()).collect(),
        };
        if !keys.is_empty() && !listed.urls.iter().all(ListingTableUrl::is_collection) {
            return leave(statement, "it is partitioned, but its location is not a folder");
        }
        let infers_keys = infers && keys.is_empty() && finds_keys;

        let mut inferred: Option<SchemaRef> = None;
        let surveyed = if infers || !keys.is_empty() { listed.urls.as_slice() } else { &[] };
        for url in surveyed {
            let one = Listed { urls: vec![url.clone()], ..listed.clone() };
            let inference = infers.then_some(&parquet.global);
            let survey = Survey::take(session, &self.caches, &one, inference).await?;
            if infers_keys && inferred.is_none() {
                keys = survey.partition_keys()?;
            }
            if let Err(misplaced) = survey.check_partitions(&keys) {
                return Err(with_stock_diagnosis(misplaced, session, &options, url, &keys).await);
            }
            if infers && survey.schema.is_none() {
                if declared_keys.is_empty() {
                    return leave(statement, "there are no files to infer its columns from");
                }
                return plan_err!(
                    "There are no Parquet files at {url} to infer the table's other columns from. \
                     Add a file, or declare the columns"
                );
            }
            if inferred.is_some() && inferred != survey.schema {
                return leave(statement, "its locations have different schemas");
            }
            inferred = survey.schema;
        }

        let schema = inferred.as_deref().unwrap_or(declared);
        if infers && !has_sort_columns(statement, schema) {
            return leave(statement, "a column of its order is not in its files");
        }
        let partitions = match declared_keys.is_empty() {
            true => keys.into_iter().map(|key| partition_column(key, schema)).collect(),
            false => declared_keys,
        };
        let stock = listing_table(&listed, options.with_table_partition_cols(partitions), schema)?
            .with_cache(session.runtime_env().cache_manager.get_file_statistic_cache())
            .with_definition(statement.definition.clone())
            .with_constraints(statement.constraints.clone())
            .with_column_defaults(statement.column_defaults.clone());
        let table = FastscanTable::new(stock, listed)?;
        Ok(Some(table.with_default_caches(&self.caches).with_inferred_schema(infers)))
    }

    /// The declared columns that only the names of folders hold, and that would otherwise be NULL.
    async fn implied_keys(
        &self,
        session: &SessionState,
        listed: &Listed,
        declared: &Schema,
        options: &ParquetOptions,
    ) -> Result<Vec<(String, DataType)>> {
        if !listed.urls.iter().all(ListingTableUrl::is_collection) {
            return Ok(Vec::new());
        }
        // A declared table may be made before its files are in order. Its queries check them.
        let survey =
            async |options| Survey::take(session, &self.caches, listed, options).await.ok();
        let mut keys =
            survey(None).await.and_then(|it| it.partition_keys().ok()).unwrap_or_default();
        let is_declared = |key: &String| declared.fields().find(key).is_some();
        keys.truncate(keys.iter().rposition(is_declared).map_or(0, |last| last + 1));
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let stored = survey(Some(options)).await.and_then(|survey| survey.schema);
        let is_stored =
            |key: &String| stored.as_ref().is_some_and(|it| it.fields().find(key).is_some());
        if keys.iter().all(|key| is_stored(key) || !is_declared(key)) {
            return Ok(Vec::new());
        }
        let last = &declared.fields()[declared.fields().len().saturating_sub(keys.len())..];
        if !last.iter().map(|field| field.name()).eq(&keys) {
            return plan_err!(
                "The files at {} are in partition folders. Declare their keys too, and add \
                 PARTITIONED BY ({})",
                listed.urls[0],
                keys.join(", ")
            );
        }
        Ok(last.iter().map(|field| (field.name().clone(), field.data_type().clone())).collect())
    }
}

fn leave(statement: &CreateExternalTable, reason: &str) -> Result<Option<FastscanTable>> {
    log::debug!("Table {} is left to DataFusion: {reason}", statement.name);
    Ok(None)
}

/// The statement's locations, if they are distinct and in one store.
fn locations(statement: &CreateExternalTable) -> Result<Option<Listed>> {
    let parse = |it: &String| {
        Ok(ListingTableUrl::parse(literal_if_present(it))?.with_table_ref(statement.name.clone()))
    };
    let urls: Vec<_> = statement.locations.iter().map(parse).collect::<Result<_>>()?;
    let mut listed = Listed::new(&urls, "")?;
    listed.implies_glob = statement.schema.fields().is_empty();
    if let [only] = listed.urls.as_slice()
        && !only.is_collection()
        && let Some(extension) = std::path::Path::new(&statement.locations[0]).extension()
    {
        listed.extension = format!(".{}", extension.to_string_lossy());
    }
    let stores: HashSet<_> = urls.iter().map(ListingTableUrl::object_store).collect();
    let well_formed = stores.len() == 1 && urls.iter().collect::<HashSet<_>>().len() == urls.len();
    Ok(well_formed.then_some(listed))
}

/// The partition columns that have a declared type. `None` if one is missing from a column list.
fn declared_keys(statement: &CreateExternalTable) -> Option<Vec<(String, DataType)>> {
    let fields = statement.schema.as_arrow().fields();
    if fields.is_empty() {
        return Some(Vec::new());
    }
    // The parser keeps a key's quotes and letter case, but normalises its column's name.
    let typed = |key: &String| {
        let spellings = [key.as_str(), key.trim_matches(['"', '`']), &key.to_lowercase()];
        let (_, field) = spellings.iter().find_map(|name| fields.find(name))?;
        Some((field.name().clone(), field.data_type().clone()))
    };
    statement.table_partition_cols.iter().map(typed).collect()
}

fn has_sort_columns(statement: &CreateExternalTable, schema: &Schema) -> bool {
    let mut columns = statement.order_exprs.iter().flatten().flat_map(|key| key.expr.column_refs());
    columns.all(|column| column.relation.is_none() && schema.fields().find(&column.name).is_some())
}

/// `error`, after what DataFusion says about the same folders, which programs may match on.
async fn with_stock_diagnosis(
    error: DataFusionError,
    session: &dyn Session,
    options: &ListingOptions,
    url: &ListingTableUrl,
    keys: &[String],
) -> DataFusionError {
    let columns = keys.iter().map(|key| (key.clone(), DataType::Null)).collect();
    let options = options.clone().with_table_partition_cols(columns);
    match options.validate_partitions(session, url).await {
        Err(DataFusionError::Plan(stock)) => plan_datafusion_err!("{stock}. {}", error.message()),
        _ => error,
    }
}

#[async_trait]
impl TableProviderFactory for ParquetTableFactory {
    async fn create(
        &self,
        session: &dyn Session,
        statement: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        if FastscanOptions::of(session.config_options()).enabled
            && let Some(state) = session.as_any().downcast_ref::<SessionState>()
            && let Some(table) = self.try_create(state, statement).await?
        {
            return Ok(Arc::new(table));
        }
        self.stock.create(session, statement).await
    }
}
