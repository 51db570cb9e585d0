//! Heavy SQL on Apache DataFusion Ballista.
//!
//! The plan is made here, for one version of the lake and one caller's projects. Its scans name their row groups and those
//! projects, so an executor shows the same rows as this process would, and fails if a file is gone.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::dataframe::DataFrame;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use futures::TryStreamExt;
use prost::Message;
use testlake_lake::Lake;
use testlake_proto::{Problem, ProblemKind};
use url::Url;

use super::scan::{Scan, Source};
use super::{Columns, Offload, sound_rules};
use crate::engine::{external, internal, problem};

/// No message of Ballista's own begins so: its first byte would name field 0.
const OURS: &[u8] = b"\0testlake";
const PARTITIONS: usize = 16;
/// Ballista's defaults take three minutes to miss an executor, which is longer than a query may run.
const HEARTBEAT_SECONDS: u64 = 3;
const SILENT_SECONDS: u64 = 15;

#[derive(Message)]
struct EncodedScan {
    /// As JSON.
    #[prost(string, tag = "1")]
    subject: String,
    #[prost(message, repeated, tag = "2")]
    filters: Vec<PhysicalExprNode>,
}

#[derive(Debug, Default)]
struct Codec {
    lake: Option<Lake>,
    ballista: BallistaPhysicalExtensionCodec,
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(scan) = node.downcast_ref::<Scan>() else { return self.ballista.try_encode(node, bytes, converter) };
        let filters = scan
            .filters
            .iter()
            .map(|filter| serialize_physical_expr(&filter.expression, self))
            .collect::<Result<_>>()?;
        bytes.extend(OURS);
        bytes.extend(EncodedScan { subject: serde_json::json!(scan.subject).to_string(), filters }.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (Some(own), [list]) = (bytes.strip_prefix(OURS), inputs) else {
            return self.ballista.try_decode(bytes, inputs, context, converter);
        };
        let EncodedScan { subject, filters } = EncodedScan::decode(own).map_err(|cause| external(internal(cause)))?;
        let subject: super::scan::Subject =
            serde_json::from_str(&subject).map_err(|cause| external(internal(cause)))?;
        let table = subject.table()?;
        let filters =
            filters.iter().map(|filter| parse_physical_expr(filter, context, &table, self)).collect::<Result<_>>()?;
        Scan::of(
            subject,
            filters,
            Source { lake: self.lake.clone(), opened: Default::default(), columns: Columns::default() },
            list.clone(),
        )
    }
}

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
        .with_config(config.clone().with_create_default_catalog_and_schema(false));
    let state = state.with_physical_optimizer_rules(sound_rules()).build();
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
    let (schema, ballista, session) = (plan.schema(), config.ballista_config(), state.session_id().to_owned());
    let answer = execute_physical_plan::<PhysicalPlanNode>(scheduler, &ballista, plan, &codec, session, config).await;
    let answer = answer.map_err(blamed)?.map_err(|error| external(blamed(error)));
    Ok(Some(Box::pin(RecordBatchStreamAdapter::new(schema, answer))))
}

pub async fn run_scheduler(address: SocketAddr, advertise: Option<String>) -> Result<(), Problem> {
    let config = SchedulerConfig {
        external_host: advertise.unwrap_or(address.ip().to_string()),
        bind_host: address.ip().to_string(),
        bind_port: address.port(),
        executor_timeout_seconds: SILENT_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        no_executors_grace_period_seconds: SILENT_SECONDS,
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..SchedulerConfig::default()
    };
    let cluster = BallistaCluster::new_from_config(&config).await.map_err(failed)?;
    start_server(cluster, address, config.into()).await.map_err(failed)
}

pub struct Executor {
    pub scheduler: Url,
    pub address: SocketAddr,
    pub control_port: u16,
    pub advertise: Option<String>,
    pub work_dir: Option<PathBuf>,
}

impl Executor {
    /// Until it is told to stop.
    pub async fn run(self, lake: Lake) -> Result<(), Problem> {
        let host = self.address.ip().to_string();
        let unusable = |cause| ProblemKind::BadInput.because(format!("cannot use --work-dir: {cause}"));
        self.work_dir.iter().try_for_each(std::fs::create_dir_all).map_err(unusable)?;
        let config = ExecutorProcessConfig {
            external_host: self.advertise.or(Some(host.clone())),
            bind_host: host,
            port: self.address.port(),
            grpc_port: self.control_port,
            scheduler_host: self.scheduler.host_str().unwrap_or_default().into(),
            scheduler_port: self.scheduler.port_or_known_default().unwrap_or_default(),
            scheduler_connect_timeout_seconds: 60,
            work_dir: self.work_dir.map(|folder| folder.to_string_lossy().into()),
            executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
            // Partial results are rows of the lake, and must not long outlast a purge.
            job_data_ttl_seconds: 3600,
            job_data_clean_up_interval_seconds: 600,
            override_physical_codec: Some(Arc::new(Codec { lake: Some(lake), ..Codec::default() })),
            ..ExecutorProcessConfig::default()
        };
        start_executor_process(config.into()).await.map_err(failed)
    }
}
