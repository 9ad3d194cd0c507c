//! How the parquet crate reads the slots that our decoder does not.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::Result;
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion_fastscan_common::AccessTree;
use datafusion_fastscan_common::leaves::leaf_types;
use datafusion_fastscan_footer::internal::metadata::Layout;
use datafusion_fastscan_footer::internal::schemas::Int96Check;

use crate::adapter::{Extractor, Slot, extractor};
use crate::spec::ScanSpec;

#[derive(Debug)]
pub(crate) struct FallbackColumns {
    pub leaves: Vec<usize>,
    pub levels: FieldLevels,
    pub extractor: Arc<Extractor>,
    pub int96_checks: Vec<(usize, Int96Check)>,
}

impl FallbackColumns {
    /// `fields` are those of `layout`, with the types to decode them as. `None` without `slots`.
    pub fn new(
        slots: &[&Slot],
        layout: &Layout,
        fields: &Fields,
        scan: &ScanSpec,
    ) -> Result<Option<Self>> {
        if slots.is_empty() {
            return Ok(None);
        }
        let resolved =
            slots.iter().map(|slot| slot.path.clone()).collect::<AccessTree>().resolve(fields);
        let mask = ProjectionMask::leaves(layout.parquet(), resolved.leaves.iter().copied());
        let int96_check = |(leaf, decoded): (&usize, &DataType)| {
            let column = &layout.parquet().columns()[*leaf];
            Some((*leaf, Int96Check::of(column, decoded, scan.types, &scan.options)?))
        };
        let int96_checks = resolved.leaves.iter().zip(leaf_types(&resolved.fields));
        Ok(Some(Self {
            int96_checks: int96_checks.filter_map(int96_check).collect(),
            levels: parquet_to_arrow_field_levels(layout.parquet(), mask, Some(fields))?,
            extractor: Arc::new(extractor(slots.iter().copied(), &resolved.fields)),
            leaves: resolved.leaves,
        }))
    }
}
