//! Heavy SQL on Apache DataFusion Ballista.
//!
//! The plan is made here, for one version of the lake and one caller's projects. Its scans name their row groups and those
//! projects, so an executor shows the same rows as this process would, and fails if a file is gone.

mod codec;
mod nodes;
mod stoppable;

use std::sync::Arc;

use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::dataframe::DataFrame;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use testlake_proto::{Problem, ProblemKind, with_causes};

use super::scan::{ForCluster, Scan};
use super::{Offload, common_rules};
use crate::engine::{external, problem};
use codec::Codec;
pub use nodes::{Executor, run_scheduler};

const PARTITIONS: usize = 16;

fn failed(cause: impl std::fmt::Display) -> Problem {
    ProblemKind::Unavailable.because(format!("the cluster failed: {cause}"))
}

/// Ballista hands back an executor's error as text.
fn blamed(error: DataFusionError) -> Problem {
    let (message, words) = (error.message(), error.message().to_lowercase().replace(' ', ""));
    let is_the_querys =
        ["casterror", "dividebyzero", "parseerror", "parsererror", "overflow"].iter().any(|kind| words.contains(kind));
    if is_the_querys { ProblemKind::BadInput.because(message) } else { failed(message) }
}

/// `None` for a query that is better run here.
pub(super) async fn if_heavy(
    query: &DataFrame,
    offload: &Offload,
) -> Result<Option<SendableRecordBatchStream>, Problem> {
    let is_about_a_plan = matches!(query.logical_plan(), LogicalPlan::Explain(_) | LogicalPlan::Analyze(_));
    let Some(scheduler) = offload.cluster.clone().filter(|_| !is_about_a_plan) else { return Ok(None) };
    let (state, query) = query.clone().into_parts();
    let config = SessionConfig::new_with_ballista().with_target_partitions(PARTITIONS);
    let state = SessionStateBuilder::new_from_existing(state)
        .with_config(config.clone().with_create_default_catalog_and_schema(false).with_extension(Arc::new(ForCluster)));
    let state = state.with_physical_optimizer_rules(common_rules()).build();
    let (plan, mut rows, codec) = (state.create_physical_plan(&query).await.map_err(problem)?, 0, Codec::default());
    let count = |node: &Arc<dyn ExecutionPlan>| {
        rows += node.downcast_ref::<Scan>().map_or(0, |scan| scan.subject.rows);
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(count).map_err(problem)?;
    // Some operators, such as a recursive query, cannot be sent.
    if rows < offload.cluster_from.max(1) || PhysicalPlanNode::try_from_physical_plan(plan.clone(), &codec).is_err() {
        return Ok(None);
    }
    tracing::info!(rows, "a query runs on the cluster");
    let job = uuid::Uuid::now_v7().to_string();
    // The scheduler cancels the job if this is dropped, or this process ends, before the job does.
    let lease = async {
        reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?
            .put(format!("{}/leases/{job}", scheduler.trim_end_matches('/')))
            .send()
            .await
    };
    let _lease = lease.await.map_err(|cause| failed(with_causes(&cause)))?;
    let (schema, ballista, config) = (plan.schema(), config.ballista_config(), config.with_ballista_job_name(&job));
    let answer = execute_physical_plan::<PhysicalPlanNode>(scheduler, &ballista, plan, &codec, job, config).await;
    let answer = answer.map_err(blamed)?.map_err(|error| external(blamed(error)));
    Ok(Some(Box::pin(RecordBatchStreamAdapter::new(schema, answer))))
}
