//! Ballista's scheduler and executors, as processes of ours.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::routing::{get, put};
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion::execution::SessionStateBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::stream;
use testlake_lake::Lake;
use testlake_proto::{Problem, ProblemKind};
use url::Url;

use super::codec::Codec;
use super::failed;

/// Ballista's defaults take three minutes to miss an executor, which is longer than a query may run.
const HEARTBEAT_SECONDS: u64 = 3;
const SILENT_SECONDS: u64 = 15;
const CHECK_LEASES_EVERY: Duration = Duration::from_millis(500);

type Scheduler = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;
/// By a job's name. A lease is a request whose answer never ends, so it lasts as long as the process that asks.
type Leases = Arc<Mutex<HashMap<String, Weak<()>>>>;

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
    let max_bytes = config.grpc_server_max_decoding_message_size as usize;
    let cluster = BallistaCluster::new_from_config(&config).await.map_err(failed)?;
    let (scheduler, leases): (Scheduler, _) =
        (create_scheduler(cluster, config.into()).await.map_err(failed)?, Leases::default());
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/leases/{job}", put(lease))
        .fallback_service(SchedulerGrpcServer::new(scheduler.clone()).max_decoding_message_size(max_bytes))
        .with_state(leases.clone());
    tokio::spawn(cancel_abandoned_jobs(scheduler, leases));
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener =
        listener.map_err(|cause| ProblemKind::BadInput.because(format!("cannot listen on {address}: {cause}")))?;
    axum::serve(axum::serve::ListenerExt::tap_io(listener, |connection| drop(connection.set_nodelay(true))), routes)
        .await
        .map_err(failed)
}

async fn lease(State(leases): State<Leases>, Path(job): Path<String>) -> Body {
    let held = Arc::new(());
    leases.lock().unwrap_or_else(PoisonError::into_inner).insert(job, Arc::downgrade(&held));
    Body::from_stream(stream::unfold(held, async |held| {
        // Only a write shows that a machine is gone.
        tokio::time::sleep(CHECK_LEASES_EVERY).await;
        Some((Ok::<_, Problem>("."), held))
    }))
}

/// Ballista would finish a job whose client has left.
async fn cancel_abandoned_jobs(scheduler: Scheduler, leases: Leases) {
    loop {
        tokio::time::sleep(CHECK_LEASES_EVERY).await;
        let running = scheduler.state.task_manager.get_running_job_cache();
        leases.lock().unwrap_or_else(PoisonError::into_inner).retain(|_, held| held.strong_count() > 0);
        for (id, job) in &*running {
            let graph = job.execution_graph.read().await;
            if leases.lock().unwrap_or_else(PoisonError::into_inner).contains_key(graph.job_name()) {
                continue;
            }
            drop(graph);
            tracing::info!("a job whose client has left is cancelled");
            scheduler
                .cancel_job(id.clone())
                .await
                .unwrap_or_else(|error| tracing::warn!(%error, "cannot cancel a job"));
        }
    }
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
            override_physical_codec: Some(Arc::new(Codec::reading(lake))),
            override_execution_engine: Some(Arc::new(super::stoppable::Engine)),
            // Its own list lacks the functions on arrays.
            override_function_registry: Some(Arc::new(
                (&SessionStateBuilder::new_with_default_features().build()).into(),
            )),
            ..ExecutorProcessConfig::default()
        };
        start_executor_process(config.into()).await.map_err(failed)
    }
}
