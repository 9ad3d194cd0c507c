//! Statistics for callers, by table and by file.

use std::ops::Range;

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::statistics::StatisticsRequest;
use object_store::ObjectMeta;

use crate::model::column::total;
use crate::model::request::{RequestedStatistics, StatisticKinds};
use crate::model::value::StatisticsValue;
use crate::sources::gather::SelectedStatistics;
use crate::table::definition::Definition;

/// The answers for one file.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct FileStatistics {
    /// The file.
    pub file: ObjectMeta,
    /// The answer to each request, in the order asked.
    pub values: Vec<StatisticsValue>,
}

/// The table's files and what is known about them, or `None` if statistics are off.
pub(crate) struct Answers(Vec<ObjectMeta>, Option<SelectedStatistics>);

impl Answers {
    pub(super) async fn load(
        table: &Definition,
        session: &dyn Session,
        requests: &[StatisticsRequest],
    ) -> Result<Self> {
        let wanted = &RequestedStatistics::new(requests);
        if let Some(unknown) =
            wanted.columns.keys().find(|path| path.find(table.schema.fields()).is_none())
        {
            return plan_err!(
                "Statistics were requested for {unknown}, which the table does not have"
            );
        }
        let files = &table.files(session)?;
        let answer = |snapshot| async move {
            let view = table.view(files, snapshot)?;
            let selected = view.partitions.select(session, &[])?;
            let metas =
                selected.iter().map(|file| view.snapshot.files[*file as usize].meta().clone());
            let gathered = match session.config().collect_statistics() {
                true => Some(view.gather(&selected, wanted, true).await?),
                false => None,
            };
            Ok(Self(metas.collect(), gathered))
        };
        files.with_snapshot(answer).await
    }

    pub fn table(&self, requests: &[StatisticsRequest]) -> Vec<StatisticsValue> {
        self.values(requests, 0..self.0.len())
    }

    pub fn files(&self, requests: &[StatisticsRequest]) -> Vec<FileStatistics> {
        let file = |(at, file): (usize, &ObjectMeta)| FileStatistics {
            file: file.clone(),
            values: self.values(requests, at..at + 1),
        };
        self.0.iter().enumerate().map(file).collect()
    }

    fn values(&self, requests: &[StatisticsRequest], files: Range<usize>) -> Vec<StatisticsValue> {
        let value = |request: &StatisticsRequest| {
            let gathered = self.1.as_ref()?;
            let whole = gathered.files[files.clone()].iter();
            let Some((kind, path)) = StatisticKinds::of(request) else {
                let is_rows = *request == StatisticsRequest::RowCount;
                return Some(
                    total(whole.map(|file| if is_rows { file.rows } else { file.bytes })).into(),
                );
            };
            let column = gathered.columns.get(&path)?.statistics(files.clone());
            Some(match kind {
                StatisticKinds::MIN => column.min_value.into(),
                StatisticKinds::MAX => column.max_value.into(),
                StatisticKinds::NULLS => column.null_count.into(),
                StatisticKinds::DISTINCT => column.distinct_count.into(),
                StatisticKinds::SUM => column.sum_value.into(),
                _ => column.byte_size.into(),
            })
        };
        requests.iter().map(|request| value(request).unwrap_or_default()).collect()
    }
}
