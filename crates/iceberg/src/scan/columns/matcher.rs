//! Pairs the fields inside a column with those of a data file, by their IDs.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, exec_err};
use datafusion_fastscan_common::adapter::{Child, FieldMapping};
use datafusion_fastscan_common::leaves::map_halves;

use super::absent::{AbsentFields, PartitionValues};
use super::field_ids::{FieldIds, Siblings};

pub(crate) struct Matcher<'a> {
    pub ids: &'a FieldIds,
    pub absent: &'a AbsentFields,
    pub partition: &'a PartitionValues,
}

impl Matcher<'_> {
    pub fn mapping(&self, table: &FieldRef, file: &FieldRef) -> Result<FieldMapping> {
        use DataType::{FixedSizeList, LargeList, List, Struct};

        let (wanted, present) = (table.data_type(), file.data_type());
        match (wanted, present, map_halves(wanted).zip(map_halves(present))) {
            (Struct(wanted), Struct(present), _) => {
                let present = Siblings::new(present);
                let child = |field: &FieldRef| {
                    let child = match self.ids.find(field, &present)? {
                        Some((_, found)) => {
                            Child::Stored(found.name().clone(), self.mapping(field, found)?)
                        }
                        None => Child::Absent(self.absent.value(field, self.partition)?),
                    };
                    Ok((field.name().clone(), child))
                };
                wanted.iter().map(child).collect::<Result<_>>().map(FieldMapping::Struct)
            }
            (List(wanted), List(item) | LargeList(item) | FixedSizeList(item, _), _) => {
                Ok(FieldMapping::List(Box::new(self.mapping(wanted, item)?)))
            }
            (.., Some((wanted, present))) => {
                let half = |at: usize| self.mapping(wanted[at], present[at]);
                Ok(FieldMapping::Map(Box::new([half(0)?, half(1)?])))
            }
            _ if wanted.is_nested() || present.is_nested() => {
                exec_err!("column {} is {wanted}, but {present} in a data file", table.name())
            }
            _ => Ok(FieldMapping::Leaf),
        }
    }
}
