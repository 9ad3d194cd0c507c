//! Opens each file of a scan, or hands it to DataFusion's opener.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion_datasource::morsel::{MorselPlanner, Morselizer};
use datafusion_fastscan_common::morsel::{after, nothing, streaming};
use datafusion_fastscan_footer::FooterCache;
use datafusion_fastscan_footer::internal::files::{FileId, FileStore};
use datafusion_fastscan_footer::internal::metadata::Footer;
use parking_lot::Mutex;

use crate::file::OpenFile;
use crate::metrics::Metrics;
use crate::prune::files::FilePruning;
use crate::prune::row_groups::RowGroups;
use crate::read::file_reader::FileReader;
use crate::read_plan::ReadPlan;
use crate::remember::nan::TableKnowledge;
use crate::spec::{FileNumber, ScanSpec};

/// A table whose files all differ must not keep a plan for each.
const MAX_PLANS: usize = 256;

/// A layout, its key-value metadata if an adapter sees it, and the partition values in use.
type PlanKey = (u64, u64, Vec<ScalarValue>);

/// What the partitions of a scan build once between them.
#[derive(Debug)]
pub(crate) struct SharedScan {
    spec: Arc<ScanSpec>,
    files: FilePruning,
    plans: Mutex<HashMap<PlanKey, Arc<ReadPlan>>>,
}

impl SharedScan {
    pub fn new(spec: ScanSpec) -> Self {
        Self { files: FilePruning::new(&spec), spec: Arc::new(spec), plans: Mutex::default() }
    }

    async fn plan_for(&self, footer: &Footer, file: &PartitionedFile) -> Result<Arc<ReadPlan>> {
        let partitions = self.spec.table.table_partition_cols().iter().zip(&file.partition_values);
        let constants = partitions.filter(|(field, _)| self.spec.access.touches(field.name()));
        let key_values =
            if self.spec.user_adapter.is_some() { footer.key_values_hash() } else { 0 };
        let key =
            (footer.layout().id(), key_values, constants.clone().map(|(_, v)| v.clone()).collect());
        if let Some(plan) = self.plans.lock().get(&key) {
            return Ok(Arc::clone(plan));
        }
        let constants = constants.map(|(field, value)| (field.name().as_str(), value)).collect();
        let plan = ReadPlan::new(&self.spec, footer, &constants).await;
        let plan = Arc::new(plan.map_err(|error| footer.name_file_in(error))?);
        let mut plans = self.plans.lock();
        if plans.len() >= MAX_PLANS {
            plans.clear();
        }
        Ok(Arc::clone(plans.entry(key).or_insert(plan)))
    }
}

/// The opener of one partition.
#[derive(Debug, Clone)]
pub(crate) struct Opener {
    pub scan: Arc<SharedScan>,
    pub metrics: Arc<Metrics>,
    pub store: Arc<FileStore>,
    pub cache: Arc<FooterCache>,
    pub fallback: Arc<dyn Morselizer>,
    pub memory: Option<Arc<MemoryReservation>>,
}

impl Morselizer for Opener {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let has_access_plan = file.extension::<ParquetAccessPlan>().is_some();
        let id = file.extensions.get_arc::<FileId>();
        let Some(id) = id.filter(|_| !has_access_plan && file.arrow_schema.is_none()) else {
            self.metrics.count_fallback(if has_access_plan {
                "access_plan"
            } else {
                "supplied_schema"
            });
            return self.fallback.plan_file(file);
        };
        let (may_match, files) = (
            self.scan.files.may_match(&self.scan.spec, &file),
            &self.metrics.parquet.files_ranges_pruned_statistics,
        );
        if may_match == Some(false) {
            files.add_pruned(1);
            return Ok(nothing());
        }
        files.add_matched(1);
        Ok(after(self.clone().open(file, id, may_match.is_some())))
    }
}

impl Opener {
    async fn open(
        self,
        listed: PartitionedFile,
        id: Arc<FileId>,
        pruned_as_file: bool,
    ) -> Result<Box<dyn MorselPlanner>> {
        let timer = self.metrics.parquet.metadata_load_time.timer();
        let Some(footer) = Footer::open(&self.cache, &self.store, &id).await? else {
            return self.fallback.plan_file(listed);
        };
        let plan = self.scan.plan_for(&footer, &listed).await?;
        let columns = footer.columns(&plan.layout).await?;
        self.metrics.footers.record(&footer, &plan.layout);
        timer.done();
        let (scan, footer) = (Arc::clone(&self.scan.spec), footer.without_read_buffer());
        let table = TableKnowledge::of(&listed, &plan.floats);
        let file = OpenFile { scan, metrics: self.metrics, footer, columns, plan, table };
        let groups = RowGroups::choose(&file, &listed, pruned_as_file).await?;
        if groups.is_empty() {
            return Ok(nothing());
        }
        let number =
            file.scan.locator.as_ref().and(listed.extension()).map(|FileNumber(number)| *number);
        let memory = self.memory.map(|memory| memory.new_empty());
        Ok(streaming(FileReader::new(file, groups, number, memory).into_stream()))
    }
}
