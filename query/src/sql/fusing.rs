//! The rule that hands a scan the grouping or the limited sort above it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};

use super::grouping::Grouping;
use super::scan::Scan;
use super::top;

#[derive(Debug)]
pub(super) struct IntoScan;

fn fused(plan: &Arc<dyn ExecutionPlan>) -> Option<Arc<dyn ExecutionPlan>> {
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let grouping = Grouping::of(aggregate)?;
        let Some(union) = aggregate.input().downcast_ref::<UnionExec>() else {
            return aggregate.input().downcast_ref::<Scan>()?.grouped(grouping);
        };
        // As `attempts` is, with the interrupted ones. Each part can be grouped alone.
        let part = |input: &Arc<dyn ExecutionPlan>| {
            let part = plan
                .clone()
                .replace_children(vec![input.clone()], ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
                .ok()?;
            Some(fused(&part).unwrap_or(part))
        };
        return UnionExec::try_new(union.inputs().iter().map(part).collect::<Option<_>>()?).ok();
    }
    let sort = plan.downcast_ref::<SortExec>()?;
    let fused = SortExec::new(sort.expr().clone(), top::below(sort)?);
    Some(Arc::new(fused.with_preserve_partitioning(sort.preserve_partitioning()).with_fetch(sort.fetch())))
}

impl PhysicalOptimizerRule for IntoScan {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|plan| Ok(fused(&plan).map_or(Transformed::no(plan), Transformed::yes))).data()
    }

    fn name(&self) -> &str {
        "IntoScan"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
