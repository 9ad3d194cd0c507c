//! The groups that one partition has met, and the state of each aggregate for them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::numbering::{Numbers, Strings};

type Expr = Arc<dyn PhysicalExpr>;

/// The numbers of so many strings fit in one key of [`Numbers`].
pub(super) const MAX_KEYS: usize = 4;

pub(super) struct Groups {
    schema: SchemaRef,
    keys: Vec<(Expr, Strings)>,
    aggregates: Vec<(Vec<Expr>, Box<dyn GroupsAccumulator>)>,
    /// The number of each group by the numbers of its strings, if there are several keys.
    combinations: Numbers,
    /// For each group, the numbers of its strings, 32 bits each.
    members: Vec<u128>,
    /// The groups that the accumulators know of. A batch that is refused may have numbered more.
    count: usize,
    of_rows: Vec<usize>,
    combined: Vec<u128>,
}

impl Groups {
    pub fn new(aggregate: &AggregateExec) -> Result<Self> {
        let aggregates = aggregate
            .aggr_expr()
            .iter()
            .map(|call| Ok((call.expressions(), call.create_groups_accumulator()?)));
        Ok(Self {
            schema: aggregate.schema(),
            keys: aggregate
                .group_expr()
                .input_exprs()
                .into_iter()
                .map(|key| (key, Strings::default()))
                .collect(),
            aggregates: aggregates.collect::<Result<_>>()?,
            combinations: Numbers::default(),
            members: Vec::new(),
            count: 0,
            of_rows: Vec::new(),
            combined: Vec::new(),
        })
    }

    /// Adds all rows of `batch`, or none if their keys do not suit this.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<bool> {
        let evaluate = |expr: &Expr| expr.evaluate(batch)?.into_array_of_size(batch.num_rows());
        let has_several_keys = self.keys.len() > 1;
        self.combined.clear();
        self.combined.resize(if has_several_keys { batch.num_rows() } else { 0 }, 0);
        for (key, strings) in self.keys.iter_mut().rev() {
            if strings.number(evaluate(key)?.as_string_view(), &mut self.of_rows).is_none() {
                return Ok(false);
            }
            self.combined
                .iter_mut()
                .zip(&self.of_rows)
                .for_each(|(all, number)| *all = *all << 32 | *number as u128);
        }
        if has_several_keys {
            let next = |key, _| {
                self.members.push(key);
                Some(self.members.len() - 1)
            };
            if self.combinations.look_up(&self.combined, &mut self.of_rows, next).is_none() {
                return Ok(false);
            }
        } else {
            self.members.extend(self.members.len() as u128..self.keys[0].1.len() as u128);
        }
        self.count = self.members.len();
        for (arguments, accumulator) in &mut self.aggregates {
            let values = arguments.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
            accumulator.update_batch(&values, &self.of_rows, None, self.count)?;
        }
        Ok(true)
    }

    /// A row for each group, with its keys and its states.
    pub fn finish(mut self) -> Result<Option<RecordBatch>> {
        if self.count == 0 {
            return Ok(None);
        }
        let keys = self.keys.iter().enumerate().map(|(at, (_, strings))| {
            strings.values(
                self.members[..self.count].iter().map(|all| (all >> (32 * at)) as u32 as usize),
            )
        });
        let mut columns: Vec<ArrayRef> = keys.collect();
        for (_, accumulator) in &mut self.aggregates {
            columns.append(&mut accumulator.state(EmitTo::All)?);
        }
        Ok(Some(RecordBatch::try_new(self.schema, columns)?))
    }
}
