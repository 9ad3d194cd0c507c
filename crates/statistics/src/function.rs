//! `SELECT * FROM fastscan_statistics('table', 'column', …)`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanBuilder, RecordBatch, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::catalog::{MemTable, Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, TableReference, plan_datafusion_err};
use datafusion::logical_expr::statistics::StatisticsRequest;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fastscan_common::ColumnPath;

use crate::model::request::StatisticKinds;
use crate::model::value::StatisticsValue;
use crate::open::swap::TakeOver;
use crate::table::FastscanTable;

#[derive(Debug)]
pub(crate) struct StatisticsFunction(pub TakeOver);

impl TableFunctionImpl for StatisticsFunction {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let usage = || {
            plan_datafusion_err!(
                "Call it with strings, as in fastscan_statistics('table', 'column')"
            )
        };
        let texts = args
            .exprs()
            .iter()
            .map(|argument| Some(argument.as_literal()?.try_as_str()??.to_owned()));
        let mut texts = texts.collect::<Option<Vec<_>>>().ok_or_else(usage)?.into_iter();
        let table = TableReference::from(texts.next().ok_or_else(usage)?);
        Ok(Arc::new(Report { tables: self.0.clone(), table, columns: texts.collect() }))
    }
}

/// Finds the data files behind a table format's provider.
#[async_trait]
pub trait FilesOfTable: Send + Sync {
    /// The files of `provider`, or `None` if it is of another kind.
    async fn files(
        &self,
        provider: &dyn TableProvider,
        session: &dyn Session,
    ) -> Result<Option<FastscanTable>>;
}

/// Among a session's extensions, this lets the function report on another kind of table.
pub struct TableFormat(pub Box<dyn FilesOfTable>);

/// Looks its table up when it is scanned, since that needs to wait.
#[derive(Debug)]
struct Report {
    tables: TakeOver,
    table: TableReference,
    columns: Vec<String>,
}

impl Report {
    async fn find_table(&self, session: &dyn Session) -> Result<Arc<FastscanTable>> {
        let defaults = &session.config_options().catalog;
        let name = self.table.clone().resolve(&defaults.default_catalog, &defaults.default_schema);
        let missing = || plan_datafusion_err!("fastscan_statistics: there is no table {name}");
        let catalog = session.catalog_list().catalog(&name.catalog);
        let schema =
            catalog.and_then(|catalog| catalog.schema(&name.schema)).ok_or_else(missing)?;
        let provider = schema.table(&name.table).await?.ok_or_else(missing)?;
        if let Some(format) = session.config().get_extension::<TableFormat>()
            && let Some(files) = format.0.files(provider.as_ref(), session).await?
        {
            return Ok(Arc::new(files));
        }
        let ours = provider.downcast_ref::<FastscanTable>().cloned();
        ours.or_else(|| self.tables.table(provider.downcast_ref()?)).map(Arc::new).ok_or_else(
            || plan_datafusion_err!("fastscan_statistics: {name} is not a plain Parquet table"),
        )
    }

    fn requests(&self, table: &FastscanTable) -> Vec<StatisticsRequest> {
        let mut requests = vec![StatisticsRequest::RowCount, StatisticsRequest::TotalByteSize];
        for text in &self.columns {
            // A top-level column wins over a struct field that is spelt the same.
            let is_top_level = table.schema().fields().find(text).is_some();
            let nested = if is_top_level { None } else { ColumnPath::parse(text) };
            requests.extend(
                StatisticKinds::ALL.requests(&nested.unwrap_or_else(|| ColumnPath::new(text))),
            );
        }
        requests
    }
}

fn statistic_name(request: &StatisticsRequest) -> &'static str {
    match request {
        StatisticsRequest::Min(_) => "min",
        StatisticsRequest::Max(_) => "max",
        StatisticsRequest::NullCount(_) => "null_count",
        StatisticsRequest::DistinctCount(_) => "distinct_count",
        StatisticsRequest::Sum(_) => "sum",
        StatisticsRequest::ByteSize(_) => "byte_size",
        StatisticsRequest::RowCount => "row_count",
        StatisticsRequest::TotalByteSize => "total_byte_size",
    }
}

#[async_trait]
impl TableProvider for Report {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("file", DataType::Utf8, true),
            Field::new("column_name", DataType::Utf8, true),
            Field::new("statistic", DataType::Utf8, false),
            Field::new("value", DataType::Utf8, true),
            Field::new("exact", DataType::Boolean, true),
        ]))
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let table = self.find_table(session).await?;
        let requests = self.requests(&table);
        let answers = table.answers(session, &requests).await?;
        let by_file = answers
            .files(&requests)
            .into_iter()
            .map(|file| (Some(file.file.location), file.values));
        let names: Vec<_> = requests
            .iter()
            .map(|r| StatisticKinds::of(r).map(|(_, path)| path.to_string()))
            .collect();

        let [mut files, mut columns, mut statistics, mut values] =
            [(); 4].map(|()| StringBuilder::new());
        let mut exact = BooleanBuilder::new();
        for (file, answers) in std::iter::once((None, answers.table(&requests))).chain(by_file) {
            for ((request, name), answer) in requests.iter().zip(&names).zip(answers) {
                let answer = StatisticsValue::into_scalar(answer);
                let text = answer
                    .get_value()
                    .map(|value| Ok(array_value_to_string(&value.to_array()?, 0)?));
                files.append_option(file.as_ref());
                columns.append_option(name.as_ref());
                statistics.append_value(statistic_name(request));
                values.append_option(text.map_or(Ok(None), |text: Result<String>| text.map(Some))?);
                exact.append_option(answer.is_exact());
            }
        }
        let texts = [files, columns, statistics, values]
            .map(|mut texts| Arc::new(texts.finish()) as ArrayRef);
        let arrays = texts.into_iter().chain([Arc::new(exact.finish()) as ArrayRef]).collect();
        let batch = RecordBatch::try_new(self.schema(), arrays)?;
        MemTable::try_new(self.schema(), vec![vec![batch]])?
            .scan(session, projection, &[], None)
            .await
    }
}
