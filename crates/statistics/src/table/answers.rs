//! Statistics for callers, by table and by file.

use std::ops::Range;

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use object_store::ObjectMeta;

use crate::model::column::total;
use crate::model::wanted::{Kinds, Wanted};
use crate::sources::gather::{Gathered, View};
use crate::{FastscanTable, StatisticsRequest, StatisticsValue};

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
pub(crate) struct Answers(Vec<ObjectMeta>, Option<Gathered>);

impl Answers {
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
            let Some((kind, path)) = Kinds::of(request) else {
                let is_rows = *request == StatisticsRequest::RowCount;
                return Some(
                    total(whole.map(|file| if is_rows { file.rows } else { file.bytes })).into(),
                );
            };
            let column = gathered.columns.get(&path)?.statistics(files.clone());
            Some(match kind {
                Kinds::MIN => column.min_value.into(),
                Kinds::MAX => column.max_value.into(),
                Kinds::NULLS => column.null_count.into(),
                Kinds::DISTINCT => column.distinct_count.into(),
                Kinds::SUM => column.sum_value.into(),
                _ => column.byte_size.into(),
            })
        };
        requests.iter().map(|request| value(request).unwrap_or_default()).collect()
    }
}

impl FastscanTable {
    /// The answer to each of `requests` for the whole table. No data is scanned.
    ///
    /// [`crate::ColumnPath::to_column`] names a struct field in a request.
    pub async fn table_statistics(
        &self,
        session: &dyn Session,
        requests: &[StatisticsRequest],
    ) -> Result<Vec<StatisticsValue>> {
        Ok(self.answers(session, requests).await?.table(requests))
    }

    /// The answers to `requests` for each file, in order of path. No data is scanned.
    pub async fn file_statistics(
        &self,
        session: &dyn Session,
        requests: &[StatisticsRequest],
    ) -> Result<Vec<FileStatistics>> {
        Ok(self.answers(session, requests).await?.files(requests))
    }

    pub(crate) async fn answers(
        &self,
        session: &dyn Session,
        requests: &[StatisticsRequest],
    ) -> Result<Answers> {
        let wanted = &Wanted::new(requests);
        if let Some(unknown) =
            wanted.columns.keys().find(|path| path.find(self.schema.fields()).is_none())
        {
            return plan_err!(
                "Statistics were requested for {unknown}, which the table does not have"
            );
        }
        let files = &self.files(session)?;
        let answer = |snapshot| async move {
            let view = View::new(self, files, snapshot)?;
            let selected = view.partitions.select(session, &[])?;
            let metas =
                selected.iter().map(|file| view.snapshot.files[*file as usize].meta().clone());
            let gathered = match session.config().collect_statistics() {
                true => Some(view.gather(&selected, wanted, true).await?),
                false => None,
            };
            Ok(Answers(metas.collect(), gathered))
        };
        files.with_snapshot(answer).await
    }
}
