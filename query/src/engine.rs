//! Answering on the lake's latest version, for some projects, apart from the threads that serve requests.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider};
use datafusion::dataframe::DataFrame;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use futures::TryStreamExt;
use testlake_lake::{Kind, Lake, Snapshot};
use testlake_proto::{Filter, Problem, ProblemKind, Projects, given};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, OnceCell, RwLock};
use tokio_util::task::AbortOnDropHandle;

use crate::analyses::Books;
use crate::page::Item;
use crate::scan::Footers;
use crate::search::{Indexes, Indexing};
use crate::sql::{Columns, local_rules};
use crate::unresolved::{Findings, Unresolved};
use crate::{cells, views};

/// Past it, sorts and groupings spill to temporary files.
const MEMORY_BYTES: usize = 4 << 30;
const INDEX_BYTES: usize = 640 << 20;
const SPILL_BYTES: u64 = 16 << 30;
/// Each set of projects that is asked about has a ledger and indexes of its own. These are let go once it is idle.
const MAX_SCOPES: usize = 256;
const SCOPE_IDLE: Duration = Duration::from_secs(3600);
/// A long chain of operators is a deep tree.
const STACK_BYTES: usize = 256 << 20;

/// A query keeps its threads busy, and the gateway and the health checks must still answer.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .thread_name("query")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
        .expect("threads can be started")
});

/// Questions about some projects. Clones share their caches.
#[derive(Clone)]
pub struct Queries {
    scope: Scope,
    /// With when each was last asked about.
    scopes: Arc<std::sync::Mutex<HashMap<Projects, (Instant, Scope)>>>,
}

#[derive(Clone)]
struct Scope {
    shared: Arc<Shared>,
    latest: Arc<Mutex<Option<Session>>>,
}

/// What outlasts a version of the lake. Nothing in it was read from another project's rows.
pub(crate) struct Shared {
    pub(crate) lake: Lake,
    pub(crate) projects: Projects,
    environment: Arc<RuntimeEnv>,
    pub(crate) columns: Columns,
    pub(crate) books: RwLock<Books>,
    pub(crate) footers: Footers,
    pub(crate) findings: Findings,
    pub(crate) indexes: Indexes,
    /// Indexes pay only from the second question on.
    pub(crate) indexing: Option<Indexing>,
}

/// The lake at one version.
pub(crate) struct Version {
    pub(crate) queries: Arc<Shared>,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) has_open_attempts: bool,
    pub(crate) unresolved: OnceCell<Arc<Unresolved>>,
    /// With the minute that they are of.
    pub(crate) interrupted: Mutex<(i64, Vec<RecordBatch>)>,
    pub(crate) runs: OnceCell<RecordBatch>,
    context: OnceLock<SessionContext>,
}

#[derive(Clone)]
pub(crate) struct Session(pub(crate) Arc<Version>);

impl std::ops::Deref for Session {
    type Target = Version;

    fn deref(&self) -> &Version {
        &self.0
    }
}

impl Scope {
    fn new(
        lake: Lake,
        projects: Projects,
        environment: Arc<RuntimeEnv>,
        columns: Columns,
        indexing: Option<Indexing>,
    ) -> Self {
        let (books, footers, findings, indexes) = Default::default();
        Self {
            shared: Shared { lake, projects, environment, columns, books, footers, findings, indexes, indexing }.into(),
            latest: Arc::default(),
        }
    }
}

impl Queries {
    pub fn new(lake: Lake) -> Result<Self, Problem> {
        Self::with(
            lake,
            Projects::All,
            MEMORY_BYTES,
            Columns::default(),
            Some(Indexing { max_bytes: INDEX_BYTES, serves_search: true }),
        )
    }

    /// It reads no more than this filter's question needs.
    pub fn for_one_question(lake: Lake, filter: &Filter) -> Result<Self, Problem> {
        Self::with(
            lake,
            given(&filter.project).map_or(Projects::All, Projects::one),
            MEMORY_BYTES,
            Columns::default(),
            None,
        )
    }

    /// For a process that may take this much memory in all.
    pub(crate) fn for_sql(lake: Lake, memory_bytes: usize, has_caches: bool) -> Result<Self, Problem> {
        let indexing = has_caches.then_some(Indexing { max_bytes: memory_bytes / 32, serves_search: false });
        let columns = if has_caches { Columns::of_size(memory_bytes / 2) } else { Columns::default() };
        Self::with(lake, Projects::All, memory_bytes / 2, columns, indexing)
    }

    fn with(
        lake: Lake,
        projects: Projects,
        memory_bytes: usize,
        columns: Columns,
        indexing: Option<Indexing>,
    ) -> Result<Self, Problem> {
        let environment =
            RuntimeEnvBuilder::new().with_memory_limit(memory_bytes, 1.0).with_max_temp_directory_size(SPILL_BYTES);
        let scope = Scope::new(lake, projects, environment.build_arc().map_err(problem)?, columns, indexing);
        Ok(Self { scope, scopes: Arc::default() })
    }

    /// As if the lake held only these projects.
    pub(crate) fn within(&self, projects: &Projects) -> Self {
        let Shared { lake, projects: own, environment, columns, indexing, .. } = &*self.scope.shared;
        let mut scopes = self.scopes.lock().unwrap_or_else(PoisonError::into_inner);
        scopes.retain(|_, (asked_at, _)| asked_at.elapsed() < SCOPE_IDLE);
        if projects == own {
            return self.clone();
        }
        let (_, scope) = scopes.remove(projects).unwrap_or_else(|| {
            (
                Instant::now(),
                Scope::new(lake.clone(), projects.clone(), environment.clone(), columns.clone(), *indexing),
            )
        });
        let oldest = scopes.values().map(|(asked_at, _)| *asked_at).min().filter(|_| scopes.len() >= MAX_SCOPES);
        scopes.retain(|_, (asked_at, _)| Some(*asked_at) != oldest);
        scopes.insert(projects.clone(), (Instant::now(), scope.clone()));
        Self { scope, scopes: self.scopes.clone() }
    }

    /// The work starts again if a purge takes a file from under it, and stops when the future is dropped.
    pub(crate) fn answer<
        T: Send + 'static,
        Work: Future<Output = Result<T, Problem>> + Send,
        Start: FnOnce(Session) -> Work + Clone + Send + 'static,
    >(
        &self,
        start: Start,
    ) -> impl Future<Output = Result<T, Problem>> + use<T, Work, Start> {
        let queries = self.clone();
        let task = AbortOnDropHandle::new(RUNTIME.spawn(async move {
            loop {
                let session = queries.session().await?;
                let outcome = start.clone()(session.clone()).await;
                if outcome.is_ok() || !session.has_lost_files().await {
                    return outcome;
                }
            }
        }));
        async { task.await.map_err(|cause| ProblemKind::Internal.because(cause))? }
    }

    async fn session(&self) -> Result<Session, Problem> {
        let snapshot = self.scope.shared.lake.snapshot().await?;
        let mut latest = self.scope.latest.lock().await;
        latest.take_if(|session| session.snapshot.commits() < snapshot.commits());
        Ok(latest.get_or_insert_with(|| Session::at(&self.scope.shared, snapshot)).clone())
    }
}

impl Session {
    pub(crate) fn at(queries: &Arc<Shared>, snapshot: Arc<Snapshot>) -> Self {
        let snapshot = snapshot.within(&queries.projects);
        queries.footers.keep_only(&snapshot);
        let (queries, has_open_attempts) = (queries.clone(), snapshot.files_of(Kind::OpenAttempt).next().is_some());
        Self(
            Version {
                queries,
                snapshot,
                has_open_attempts,
                unresolved: OnceCell::new(),
                interrupted: Mutex::default(),
                runs: OnceCell::new(),
                context: OnceLock::new(),
            }
            .into(),
        )
    }

    pub(crate) fn context(&self) -> &SessionContext {
        self.0.context.get_or_init(|| {
            let config = SessionConfig::new()
                .with_information_schema(true)
                .with_default_catalog_and_schema(views::CATALOG, views::SCHEMAS[0]);
            let state = SessionStateBuilder::new_with_default_features()
                .with_config(config)
                .with_runtime_env(self.queries.environment.clone());
            let context = SessionContext::new_with_state(state.with_physical_optimizer_rules(local_rules()).build());
            let catalog = MemoryCatalogProvider::new();
            for name in views::SCHEMAS {
                let schema = views::Schema { name, version: Arc::downgrade(&self.0), planned: Default::default() };
                catalog.register_schema(name, Arc::new(schema)).expect("a catalogue in memory takes any schema");
            }
            context.register_catalog(views::CATALOG, Arc::new(catalog));
            context
        })
    }

    pub(crate) async fn has_lost_files(&self) -> bool {
        self.queries.lake.snapshot().await.is_ok_and(|latest| {
            let latest = latest.within(&self.queries.projects);
            latest.documents() != self.snapshot.documents()
                || !self.snapshot.files().all(|file| latest.holds(&file.path))
        })
    }

    pub(crate) async fn plan(&self, sql: &str) -> Result<DataFrame, Problem> {
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        self.context().sql_with_options(sql, read_only).await.map_err(problem)
    }

    pub(crate) async fn stream(&self, sql: &str) -> Result<SendableRecordBatchStream, Problem> {
        self.plan(sql).await?.execute_stream().await.map_err(problem)
    }

    pub(crate) async fn items(&self, sql: &str) -> Result<Vec<Item>, Problem> {
        let batches: Vec<RecordBatch> = self.stream(sql).await?.try_collect().await.map_err(problem)?;
        Ok(cells::items(&batches))
    }
}

pub(crate) fn external(problem: Problem) -> DataFusionError {
    DataFusionError::External(problem.into())
}

pub(crate) fn internal(cause: impl ToString) -> Problem {
    ProblemKind::Internal.because(cause)
}

pub(crate) fn problem(error: DataFusionError) -> Problem {
    let cause = error.find_root();
    let message = cause.message();
    match cause {
        DataFusionError::External(error) if let Some(problem) = error.downcast_ref::<Problem>() => problem.clone(),
        DataFusionError::IoError(_) => {
            ProblemKind::Unavailable.because(format!("cannot use a temporary file: {message}"))
        }
        DataFusionError::ResourcesExhausted(_) => ProblemKind::TooLarge
            .because("the query needs more memory than it may have (on a server, --sql-memory); narrow it"),
        DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_) => internal(message),
        _ if ["DDL not", "DML not", "Statement not"].iter().any(|refusal| message.starts_with(refusal)) => {
            ProblemKind::BadInput.because("SQL is read-only here: only queries are allowed")
        }
        _ if message.contains("single SQL statement") => ProblemKind::BadInput.because("give one query at a time"),
        _ if message.starts_with("table '") => ProblemKind::BadInput
            .because(format!("{message}; the views are {}", views::names(views::SCHEMAS[0]).join(", "))),
        DataFusionError::SQL(cause, _) => ProblemKind::BadInput.because(cause),
        _ => ProblemKind::BadInput.because(message),
    }
}
