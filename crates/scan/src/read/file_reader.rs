//! Streams one file, run by run.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion_fastscan_common::morsel::Batches;
use futures::{StreamExt, stream};

use super::group::GroupReader;
use super::output::Output;
use super::run::Run;
use crate::file::OpenFile;
use crate::prune::row_groups::RowGroups;

/// Row groups join a run until it holds this many rows or decompressed bytes.
const RUN_ROWS: usize = 32 << 10;
const RUN_BYTES: u64 = 8 << 20;
/// A batch of this many values is worth its overhead, so joining more to it would only copy them.
const RUN_VALUES: usize = 256 << 10;
/// The most rows in a window, where more can be fetched cheaply and where they cannot.
const WINDOW_ROWS: usize = 128 << 10;
const MAX_WINDOW_ROWS: usize = 16 << 20;

pub(crate) struct FileReader {
    file: Arc<OpenFile>,
    groups: RowGroups,
    /// A row group that has more windows to come, or that did not fit the last run.
    pending: Option<GroupReader>,
    output: Option<Output>,
    /// The rows that are still wanted, if no filter will drop any.
    limit: Option<usize>,
    /// The most rows in the next run. Under a limit it starts small and doubles.
    pace: usize,
    file_number: Option<u32>,
    memory: Option<MemoryReservation>,
}

impl FileReader {
    pub fn new(
        file: OpenFile,
        groups: RowGroups,
        file_number: Option<u32>,
        memory: Option<MemoryReservation>,
    ) -> Self {
        let limit = file.scan.limit.filter(|_| file.plan.filter.is_empty());
        let pace = file.scan.limit.map_or(usize::MAX, |limit| limit.max(1));
        Self {
            file: Arc::new(file),
            groups,
            pending: None,
            output: None,
            limit,
            pace,
            file_number,
            memory,
        }
    }

    pub fn into_stream(self) -> Batches {
        let step = |mut reader: Box<Self>| async move {
            let batch = reader.next().await.map_err(|error| reader.file.name_if_to_blame(error))?;
            Ok(batch.map(|batch| (batch, reader)))
        };
        stream::try_unfold(Box::new(self), step).boxed()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(output) = &mut self.output
                && let Some(batch) = output.next(self.file_number)?
            {
                self.memory.iter().for_each(|memory| memory.resize(output.memory_size()));
                return Ok(Some(batch));
            }
            if let Some(last) = self.output.take().and_then(|mut output| output.run.groups.pop())
                && !last.rest().is_empty()
            {
                self.file.metrics.cuts.add(1);
                self.pending = Some(last);
            }
            let mut run = self.next_run().await?;
            if run.groups.is_empty() {
                return Ok(None);
            }
            run.filter().await?;
            let output = self.output.insert(Output::open(run).await?);
            // A scan cannot spill, so it reports what it holds and leaves others to make room.
            self.memory.iter().for_each(|memory| memory.resize(output.memory_size()));
            // A filter may reject run after run of cached reads without ever suspending.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// How many rows a run should have before it stops taking row groups.
    fn run_rows(&self) -> usize {
        let plan = &self.file.plan;
        // A top-k filter tightens with each row group, and each has a dictionary of its own.
        if self.file.scan.order.is_some() || plan.yields_dictionaries {
            return 1;
        }
        // A long run also saves requests, and gathers the few rows that a filter leaves.
        let only_copies = self.file.is_local() && plan.filter.is_empty() && plan.reads_in_windows();
        let columns = if only_copies { plan.output_slots.max(1) } else { 1 };
        RUN_VALUES.div_ceil(columns).min(RUN_ROWS).min(self.pace)
    }

    /// The next windows to read. There are none at the file's end.
    async fn next_run(&mut self) -> Result<Run> {
        let max_rows = self.run_rows();
        let (mut groups, mut rows, mut bytes) = (Vec::new(), 0, 0u64);
        while rows < max_rows
            && bytes < RUN_BYTES
            && let Some(mut group) = self.next_group().await?
        {
            let window = self.window_rows(&group);
            if !groups.is_empty() && group.rest().len() > window {
                self.pending = Some(group);
                break;
            }
            group.advance(window);
            rows += group.selection.window().len();
            bytes = bytes.saturating_add(self.file.uncompressed_size(group.candidate.group));
            let is_cut = !group.rest().is_empty();
            groups.push(group);
            if is_cut {
                break;
            }
        }
        self.pace = self.pace.max(rows).saturating_mul(2);
        Ok(Run::new(Arc::clone(&self.file), groups))
    }

    async fn next_group(&mut self) -> Result<Option<GroupReader>> {
        if self.pending.is_some() || self.limit == Some(0) {
            return Ok(self.pending.take());
        }
        let Some(mut candidate) = self.groups.next(&self.file).await? else { return Ok(None) };
        if let Some(limit) = &mut self.limit {
            candidate.rows = candidate.rows.first(*limit);
            *limit -= candidate.rows.count();
        }
        Ok(Some(GroupReader::new(Arc::clone(&self.file), candidate)))
    }

    /// How many rows of `group` to filter and decode at a time.
    fn window_rows(&self, group: &GroupReader) -> usize {
        if !self.file.is_local() || !self.file.plan.reads_in_windows() {
            return MAX_WINDOW_ROWS;
        }
        let bytes_per_row =
            self.file.uncompressed_size(group.candidate.group) / group.rows() as u64;
        let by_size = (RUN_BYTES / bytes_per_row.max(1)) as usize;
        let batch_size = self.file.scan.batch_size.max(1024);
        (by_size.min(self.pace).min(WINDOW_ROWS) / batch_size).max(1) * batch_size
    }
}
