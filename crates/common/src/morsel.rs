//! Short ways to build the steps in which DataFusion opens a file.

use std::collections::VecDeque;
use std::fmt;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion_datasource::morsel::{Morsel, MorselPlan, MorselPlanner};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

/// The rows of one file.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A planner whose one step is `plan`.
fn planned(plan: Option<MorselPlan>) -> Box<dyn MorselPlanner> {
    struct Planned(Option<MorselPlan>);
    impl fmt::Debug for Planned {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("Planned")
        }
    }
    impl MorselPlanner for Planned {
        fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
            Ok(self.0)
        }
    }
    Box::new(Planned(plan))
}

/// A planner that waits for `next`, and goes on as the planner that it yields.
pub fn after(
    next: impl Future<Output = Result<Box<dyn MorselPlanner>>> + Send + 'static,
) -> Box<dyn MorselPlanner> {
    planned(Some(MorselPlan::new().with_pending_planner(next)))
}

/// A planner for a file without rows.
pub fn nothing() -> Box<dyn MorselPlanner> {
    planned(None)
}

/// A planner for a file that is open already.
pub fn streaming(batches: Batches) -> Box<dyn MorselPlanner> {
    struct Opened(Batches);
    impl fmt::Debug for Opened {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("Opened")
        }
    }
    impl Morsel for Opened {
        fn into_stream(self: Box<Self>) -> Batches {
            self.0
        }
    }
    planned(Some(MorselPlan::new().with_morsels(vec![Box::new(Opened(batches))])))
}

/// Runs `planner`, and those that it leads to, in the order in which DataFusion would.
pub async fn open(planner: Box<dyn MorselPlanner>) -> Result<Batches> {
    let (mut planners, mut morsels) = (VecDeque::from([planner]), Vec::new());
    while let Some(planner) = planners.pop_front() {
        let Some(mut plan) = planner.plan()? else { continue };
        morsels.extend(plan.take_morsels());
        planners.extend(plan.take_ready_planners());
        if let Some(pending) = plan.take_pending_planner() {
            planners.push_back(pending.await?);
        }
    }
    Ok(stream::iter(morsels).flat_map(Morsel::into_stream).boxed())
}
