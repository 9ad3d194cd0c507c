//! `CREATE EXTERNAL TABLE … STORED AS PARQUET`, without statistics that nobody asked for.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::Result;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::CreateExternalTable;
use datafusion_datasource::file_scan_config::wrap_partition_type_in_dict;
use datafusion_fastscan_footer::internal::{infer_schema, plain_parquet_options};

use crate::cache::Caches;
use crate::index::TableIndex;
use crate::listing::{Files, Location};
use crate::{FastscanOptions, FastscanTable};

const FILE_TYPE: &str = "PARQUET";
/// Partition columns are read off this many files, as in stock.
const PARTITION_SAMPLE: usize = 10;

/// What the files at some locations say about their table.
pub(crate) struct Survey {
    /// `None` if there are no files, or if it was not asked for.
    pub schema: Option<SchemaRef>,
    /// The partition columns of the first files.
    partition_names: HashSet<Vec<String>>,
}

impl Survey {
    /// `None` if the format is not plain Parquet.
    pub async fn take(
        session: &dyn Session,
        caches: &Caches,
        urls: &[ListingTableUrl],
        listing: &ListingOptions,
        with_schema: bool,
    ) -> Result<Option<Self>> {
        let Some(options) = plain_parquet_options(listing.format.as_ref()) else {
            return Ok(None);
        };
        let location =
            Location::Listed { urls: urls.to_vec(), extension: listing.file_extension.clone() };
        let files = &Files::new(session, caches, &location, None)?;
        let survey = |snapshot: Arc<crate::snapshot::Snapshot>| async move {
            let names = snapshot.files.iter().take(PARTITION_SAMPLE).map(|file| {
                let below = urls.iter().find_map(|url| url.strip_prefix(&file.meta().location));
                let mut folders: Vec<_> = below.into_iter().flatten().collect();
                folders.pop();
                folders
                    .iter()
                    .filter_map(|folder| Some(folder.split_once('=')?.0.to_owned()))
                    .collect()
            });
            let mut survey = Self { schema: None, partition_names: names.collect() };
            if with_schema && !snapshot.files.is_empty() {
                survey.schema = Some(match TableIndex::open(files, &snapshot) {
                    Some(index) => index.infer_schema(files, &options.global).await?,
                    None => {
                        let (cache, ids) = (&files.caches.footers, snapshot.files.clone());
                        infer_schema(session, cache, &files.store, ids, &options.global).await?
                    }
                });
            }
            Ok(Some(survey))
        };
        files.with_snapshot(survey).await
    }

    /// Whether the files lie in folders that begin with the partition columns `names`.
    pub fn fits(&self, names: &[String]) -> bool {
        self.partition_names.iter().all(|found| found.starts_with(names))
    }
}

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
        let replaceable =
            ["DefaultTableFactory ", "ListingTableFactory", "ParquetTableFactory { stock: Default"];
        let known = factories.get(FILE_TYPE).map(|factory| format!("{factory:?}"));
        if known.is_none_or(|known| replaceable.iter().any(|name| known.starts_with(name))) {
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
        let format = session.get_file_format_factory(&statement.file_type).filter(|_| !streams);
        let infers = statement.schema.fields().is_empty();
        let (Some(format), Some((urls, extension))) = (format, locations(statement, infers)?)
        else {
            return Ok(None);
        };
        let listing = ListingOptions::new(format.create(session, &statement.options)?)
            .with_file_extension(extension)
            .with_file_sort_order(statement.order_exprs.clone());

        let mut partition_names = statement.table_partition_cols.clone();
        let infers_partitions = infers
            && partition_names.is_empty()
            && session.config_options().execution.listing_table_factory_infer_partitions;
        let mut inferred: Option<SchemaRef> = None;
        // A declared, unpartitioned table needs nothing from its files yet.
        for url in urls
            .iter()
            .filter(|_| infers || !statement.table_partition_cols.is_empty())
            .collect::<Vec<_>>()
        {
            let url = std::slice::from_ref(url);
            let Some(survey) = Survey::take(session, &self.caches, url, &listing, infers).await?
            else {
                return Ok(None);
            };
            if infers_partitions && inferred.is_none() {
                partition_names = survey
                    .partition_names
                    .iter()
                    .max_by_key(|names| names.len())
                    .cloned()
                    .unwrap_or_default();
            }
            let partitions_fit = survey.fits(&partition_names)
                && (url[0].is_collection() || partition_names.is_empty());
            let schemas_agree = inferred.is_none() || inferred == survey.schema;
            if !partitions_fit || !schemas_agree || (infers && survey.schema.is_none()) {
                return Ok(None);
            }
            inferred = survey.schema;
        }

        let Some((schema, partitions)) = split_schema(statement, inferred, partition_names) else {
            return Ok(None);
        };
        let config = ListingTableConfig::new_with_multi_paths(urls)
            .with_listing_options(listing.with_table_partition_cols(partitions))
            .with_schema(schema);
        let stock = ListingTable::try_new(config)?
            .with_cache(session.runtime_env().cache_manager.get_file_statistic_cache())
            .with_definition(statement.definition.clone())
            .with_constraints(statement.constraints.clone())
            .with_column_defaults(statement.column_defaults.clone());
        Ok(FastscanTable::from_plain_listing(stock)
            .ok()
            .map(|table| table.with_default_caches(&self.caches).with_inferred_schema(infers)))
    }
}

/// The statement's locations and the ending of its files, if they are distinct and in one store.
fn locations(
    statement: &CreateExternalTable,
    infers: bool,
) -> Result<Option<(Vec<ListingTableUrl>, String)>> {
    let parse = |location| {
        let url = ListingTableUrl::parse(location)?.with_table_ref(statement.name.clone());
        // As in stock, a local folder whose schema is inferred stands for its Parquet files.
        if infers && url.is_folder() && url.get_glob().is_none() {
            url.with_glob("*.parquet")
        } else {
            Ok(url)
        }
    };
    let urls: Vec<_> = statement.locations.iter().map(parse).collect::<Result<_>>()?;
    let stores: HashSet<_> = urls.iter().map(ListingTableUrl::object_store).collect();
    let extension = match urls.as_slice() {
        [only] if !only.is_collection() => {
            std::path::Path::new(&statement.locations[0]).extension()
        }
        _ => None,
    };
    let extension =
        extension.map(|ending| format!(".{}", ending.to_string_lossy())).unwrap_or_default();
    let well_formed = stores.len() == 1 && urls.iter().collect::<HashSet<_>>().len() == urls.len();
    Ok(well_formed.then_some((urls, extension)))
}

/// The columns in the files and those in their paths, if every column named exists.
fn split_schema(
    statement: &CreateExternalTable,
    inferred: Option<SchemaRef>,
    partition_names: Vec<String>,
) -> Option<(SchemaRef, Vec<(String, DataType)>)> {
    if let Some(schema) = inferred {
        let mut sort_columns =
            statement.order_exprs.iter().flatten().flat_map(|key| key.expr.column_refs());
        let known = sort_columns.all(|column| {
            column.relation.is_none() && schema.fields().find(&column.name).is_some()
        });
        let text = |name| (name, wrap_partition_type_in_dict(DataType::Utf8));
        return known
            .then(|| (Arc::clone(&schema), partition_names.into_iter().map(text).collect()));
    }
    let declared = statement.schema.as_arrow();
    let in_files = declared.fields().iter().filter(|field| !partition_names.contains(field.name()));
    let schema = Schema::new_with_metadata(
        in_files.cloned().collect::<Fields>(),
        declared.metadata().clone(),
    );
    let typed = |name: String| {
        declared.fields().find(&name).map(|(_, field)| (name, field.data_type().clone()))
    };
    Some((Arc::new(schema), partition_names.into_iter().map(typed).collect::<Option<_>>()?))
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
