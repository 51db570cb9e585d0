//! Stages that stop when their job is cancelled.
//!
//! Ballista 55 drops the future of such a stage, but the work goes on in a task of its own. So each of the stage's
//! operators fails once that future is gone. One check at the top would not do: a join can work on without yielding.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::{RuntimeStatsReport, ShuffleWritePartition, TaskColumnStats, WindowStateReport};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

pub(super) struct Engine;

/// It stands in for `inner`, also to a downcast.
#[derive(Debug)]
struct Stoppable<Inner: ?Sized> {
    inner: Arc<Inner>,
    stop: CancellationToken,
}

impl ExecutionEngine for Engine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        writer: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let stop = CancellationToken::new();
        let stoppable = |inner| Ok(Transformed::yes(Arc::new(Stoppable { inner, stop: stop.clone() }) as _));
        let writer = writer.map_children(|input| input.transform_up(stoppable))?.data;
        let inner = DefaultExecutionEngine::new()
            .create_query_stage_exec(job, stage, task, partitions, writer, work_dir, config)?;
        Ok(Arc::new(Stoppable { inner, stop }))
    }
}

#[async_trait]
impl QueryStageExecutor for Stoppable<dyn QueryStageExecutor> {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        let _stops_when_dropped = self.stop.drop_guard_ref();
        self.inner.execute_query_stage(task, context).await
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.inner.collect_plan_metrics()
    }

    fn collect_runtime_stats_reports(&self) -> Vec<RuntimeStatsReport> {
        self.inner.collect_runtime_stats_reports()
    }

    fn collect_window_state_reports(&self) -> Result<Vec<WindowStateReport>> {
        self.inner.collect_window_state_reports()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.inner.collect_column_stats()
    }
}

impl fmt::Display for Stoppable<dyn QueryStageExecutor> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, out)
    }
}

impl DisplayAs for Stoppable<dyn ExecutionPlan> {
    fn fmt_as(&self, format: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_as(format, out)
    }
}

impl ExecutionPlan for Stoppable<dyn ExecutionPlan> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.inner)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inner.children()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.inner.metrics()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            inner: replace_children_if_necessary(self.inner.clone(), children)?,
            stop: self.stop.clone(),
        }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let next = async |(mut rows, stop): (SendableRecordBatchStream, CancellationToken)| {
            // Or joins could fill every thread, and leave none to hear of the cancellation.
            tokio::task::yield_now().await;
            let Some(batch) = stop.run_until_cancelled(rows.next()).await else {
                return exec_err!("the job was cancelled");
            };
            Ok(batch.transpose()?.map(|batch| (batch, (rows, stop))))
        };
        let rows = stream::try_unfold((self.inner.execute(partition, context)?, self.stop.clone()), next);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
