//! A session that connects to the buckets and catalogs that its statements name.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use clap::Parser;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference, plan_datafusion_err};
use datafusion::logical_expr::{CreateExternalTable, DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion_cli::object_storage::is_stdin_location;
use datafusion_fastscan::FooterCache;
use datafusion_fastscan_common::file_names::literal_url;
use datafusion_fastscan_iceberg::{CatalogConnection, IcebergCatalog, IcebergTable};
use tokio::sync::{Mutex, RwLock};

use crate::args::Args;
use crate::buckets::Buckets;
use crate::{catalog, json_operators, piped_table, session};

/// The shell's session, which threads can share.
pub struct Engine {
    context: SessionContext,
    buckets: Mutex<Buckets>,
    /// By name. The session hides their type behind its wrapper for `FROM 'path'`.
    catalogs: Mutex<HashMap<String, IcebergCatalog>>,
    /// Held for writing while a table is replaced, since its name is free meanwhile.
    names: RwLock<()>,
    fetch_credentials: bool,
}

impl Engine {
    /// The session that the shell has without flags, or with only `--fetch-credentials`.
    pub async fn open(fetch_credentials: bool) -> Result<Self> {
        let args =
            Args::try_parse_from(["fastscan"]).map_err(|error| plan_datafusion_err!("{error}"))?;
        Ok(Self::new(session::build(&args.shell, true, &Arc::default()).await?, fetch_credentials))
    }

    pub(crate) fn new(context: SessionContext, fetch_credentials: bool) -> Self {
        Self {
            context,
            buckets: Mutex::new(Buckets::new(fetch_credentials)),
            catalogs: Mutex::default(),
            names: RwLock::default(),
            fetch_credentials,
        }
    }

    /// The session.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Registers the Iceberg catalog at `uri` as `alias`. `name` picks one in a SQLite file.
    pub async fn attach(
        &self,
        alias: &str,
        uri: &str,
        name: Option<&str>,
        properties: HashMap<String, String>,
    ) -> Result<()> {
        let connection = CatalogConnection::open(
            uri,
            name,
            properties,
            catalog::local_and_s3(self.fetch_credentials),
        )
        .await?;
        self.register_catalog(alias, connection).await;
        Ok(())
    }

    pub(crate) async fn register_catalog(&self, name: &str, connection: CatalogConnection) {
        let catalog = IcebergCatalog::from(connection);
        self.context.register_catalog(name, Arc::new(catalog.clone()));
        self.catalogs.lock().await.insert(name.to_owned(), catalog);
    }

    /// Waits until all that was meant for the cache's folder is there.
    pub async fn flush(&self) {
        if let Some(cache) = self.context.copied_config().get_extension::<FooterCache>() {
            cache.flush().await;
        }
    }

    /// The statements in `sql`.
    pub fn parse(&self, sql: &str) -> Result<Vec<Statement>> {
        let name = self.context.state_ref().read().config_options().sql_parser.dialect;
        let dialect = dialect_from_str(name)
            .ok_or_else(|| plan_datafusion_err!("{name} is not a SQL dialect"))?;
        let mut statements = Vec::from(DFParser::parse_sql_with_dialect(sql, dialect.as_ref())?);
        statements.iter_mut().for_each(json_operators::bind_tightly);
        Ok(statements)
    }

    /// The logical plan of `statement`.
    pub async fn plan(&self, statement: Statement) -> Result<LogicalPlan> {
        let state = self.context.state();
        let tables = state.resolve_table_references(&statement)?;
        // The name of a table in `FROM 's3://…'` is its URL.
        for table in tables.iter().filter(|table| table.table().contains("://")) {
            let mut buckets = self.buckets.lock().await;
            buckets.connect_if_new(&self.context, table.table(), &HashMap::new()).await?;
        }
        if tables.iter().any(|table| table.schema() == Some("information_schema"))
            && lists_tables(&statement)
        {
            for catalog in self.catalogs.lock().await.values() {
                catalog.refresh().await?;
            }
        }
        let _names = self.names.read().await;
        let plan = state.statement_to_plan(statement).await;
        if let Err(error) = &plan {
            // A folder whose name is a plain word fails silently, since it may not be meant at all.
            let message = error.message();
            for name in tables.iter().map(TableReference::table) {
                if message.contains(&format!(".{name}' not found")) && Path::new(name).is_dir() {
                    state
                        .schema_for_ref(TableReference::bare(name))?
                        .table(&format!("{name}/"))
                        .await?;
                }
            }
        }
        plan
    }

    /// Connects to the buckets that `plan` names, and carries it out if it is DDL.
    pub async fn execute(&self, mut plan: LogicalPlan) -> Result<DataFrame> {
        let Self { context, buckets, .. } = self;
        match &mut plan {
            LogicalPlan::Copy(copy) => {
                if let Some(url) = literal_url(&copy.output_url) {
                    copy.output_url = url;
                }
                buckets.lock().await.connect(context, &copy.output_url, &copy.options).await?;
            }
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create)) => {
                for location in &mut create.locations {
                    if is_stdin_location(location) {
                        *location = piped_table::location(context, &create.file_type).await?;
                    } else {
                        buckets.lock().await.connect(context, location, &create.options).await?;
                    }
                }
            }
            _ => {}
        }
        let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create)) = &plan else {
            return context.execute_logical_plan(plan).await;
        };
        let (_names, name) = (self.names.write().await, &create.name);
        let replaced = match create.or_replace && context.table_exist(name.clone())? {
            true => Some(context.table_provider(name.clone()).await?),
            false => None,
        };
        let created = self.create(&plan, create).await;
        match (&created, replaced) {
            (Ok(_), _) => self.connect_iceberg_data(create).await?,
            // DataFusion drops the old table before it knows that it can make the new one.
            (Err(_), Some(replaced)) if !context.table_exist(name.clone())? => {
                context.register_table(name.clone(), replaced)?;
            }
            (Err(_), _) => {}
        }
        created
    }

    /// Registers `table`, in the place of any other of that name.
    pub async fn replace(&self, name: TableReference, table: Arc<dyn TableProvider>) -> Result<()> {
        let _names = self.names.write().await;
        self.context.deregister_table(name.clone())?;
        self.context.register_table(name, table).map(drop)
    }

    async fn create(&self, plan: &LogicalPlan, create: &CreateExternalTable) -> Result<DataFrame> {
        let Self { context, buckets, .. } = self;
        let error = match context.execute_logical_plan(plan.clone()).await {
            Ok(frame) => return Ok(frame),
            Err(error) => error,
        };
        let mut tries_again = false;
        for location in &create.locations {
            tries_again |= buckets
                .lock()
                .await
                .correct_region(context, location, &create.options, &error)
                .await;
        }
        if tries_again { context.execute_logical_plan(plan.clone()).await } else { Err(error) }
    }

    /// A table on S3 may keep its data in another bucket, which is reached with the same options.
    async fn connect_iceberg_data(&self, create: &CreateExternalTable) -> Result<()> {
        let provider = self.context.table_provider(create.name.clone()).await?;
        let is_on_s3 = create.locations.iter().all(|location| location.starts_with("s3://"));
        let Some(table) = provider.downcast_ref::<IcebergTable>().filter(|_| is_on_s3) else {
            return Ok(());
        };
        let data = table.metadata().properties().get("write.data.path").map(String::as_str);
        for place in data.into_iter().chain([table.metadata().location()]) {
            if let Some(("s3" | "s3a" | "s3n", path)) = place.split_once("://") {
                let (mut buckets, place) = (self.buckets.lock().await, format!("s3://{path}"));
                buckets.connect_if_new(&self.context, &place, &create.options).await?;
            }
        }
        Ok(())
    }
}

/// DataFusion counts all of `information_schema` among the tables of any `SHOW`.
fn lists_tables(statement: &Statement) -> bool {
    use datafusion::sql::sqlparser::ast::Statement::{ShowFunctions, ShowVariable};
    !matches!(statement, Statement::Statement(sql) if matches!(**sql, ShowVariable { .. } | ShowFunctions { .. }))
}
