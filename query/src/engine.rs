//! Running SQL on the lake's latest version, apart from the threads that serve requests.

use std::sync::{Arc, LazyLock, OnceLock};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider};
use datafusion::error::DataFusionError;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use futures::TryStreamExt;
use testlake_lake::{Kind, Lake, Snapshot};
use testlake_proto::{Filter, Page, Paging, Problem, ProblemKind, given};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, RwLock};
use tokio_util::task::AbortOnDropHandle;

use crate::analyses::Books;
use crate::files::STORE_URL;
use crate::page::{self, Item, MAX_ANSWER_BYTES, Window};
use crate::scan::Footers;
use crate::search::Index;
use crate::views;

/// Past it, sorts and groupings spill to temporary files.
const MEMORY_BYTES: usize = 4 << 30;
const MAX_TOKENS: usize = 20_000;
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

/// Clones share their caches.
#[derive(Clone)]
pub struct Queries {
    shared: Arc<Shared>,
    latest: Arc<Mutex<Option<Session>>>,
}

/// What outlasts a version of the lake.
pub(crate) struct Shared {
    pub(crate) lake: Lake,
    /// The only one that will be asked about.
    pub(crate) project: Option<String>,
    environment: Arc<RuntimeEnv>,
    pub(crate) books: Mutex<Books>,
    pub(crate) footers: Footers,
    /// It pays only from the second search on.
    pub(crate) index: Option<RwLock<Index>>,
}

/// The lake at one version.
pub(crate) struct Version {
    pub(crate) queries: Arc<Shared>,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) has_open_attempts: bool,
    /// With the minute that they are of.
    pub(crate) interrupted: Mutex<(i64, Vec<RecordBatch>)>,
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

impl Queries {
    pub fn new(lake: Lake) -> Result<Self, Problem> {
        Self::with(lake, None, Some(RwLock::default()))
    }

    /// It reads no more than this filter's question needs.
    pub fn for_one_question(lake: Lake, filter: &Filter) -> Result<Self, Problem> {
        Self::with(lake, given(&filter.project).map(String::from), None)
    }

    fn with(lake: Lake, project: Option<String>, index: Option<RwLock<Index>>) -> Result<Self, Problem> {
        let environment = RuntimeEnvBuilder::new().with_memory_limit(MEMORY_BYTES, 1.0).build_arc().map_err(problem)?;
        environment.register_object_store(
            ObjectStoreUrl::parse(STORE_URL).map_err(problem)?.as_ref(),
            lake.store().objects().clone(),
        );
        let shared = Shared { lake, project, environment, books: Mutex::default(), footers: Footers::default(), index };
        Ok(Self { shared: shared.into(), latest: Arc::default() })
    }

    /// Read-only SQL. Without a limit, every row.
    pub async fn sql(&self, query: String, paging: &Paging) -> Result<Page, Problem> {
        let window = Window::of(paging, 0)?;
        self.answer(move |session| async move { window.cut(session.users_query(&query).await?).await }).await
    }

    /// As [`Queries::sql`], in Arrow's IPC stream format.
    pub(crate) async fn sql_as_arrow(&self, query: String) -> Result<Vec<u8>, Problem> {
        self.answer(move |session| async move {
            let mut rows = session.users_query(&query).await?;
            let mut ipc = arrow::ipc::writer::StreamWriter::try_new(Vec::new(), &rows.schema()).map_err(internal)?;
            while let Some(batch) = rows.try_next().await.map_err(problem)? {
                ipc.write(&batch).map_err(internal)?;
                if ipc.get_ref().len() > MAX_ANSWER_BYTES {
                    return Err(page::too_large());
                }
            }
            ipc.into_inner().map_err(internal)
        })
        .await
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
        let snapshot = self.shared.lake.snapshot().await?;
        let mut latest = self.latest.lock().await;
        latest.take_if(|session| session.snapshot.commits() < snapshot.commits());
        Ok(latest.get_or_insert_with(|| Session::at(&self.shared, snapshot)).clone())
    }
}

impl Session {
    pub(crate) fn at(queries: &Arc<Shared>, snapshot: Arc<Snapshot>) -> Self {
        queries.footers.keep_only(&snapshot);
        let (queries, has_open_attempts) =
            (queries.clone(), snapshot.files().any(|file| file.kind == Kind::OpenAttempt));
        Self(
            Version { queries, snapshot, has_open_attempts, interrupted: Mutex::default(), context: OnceLock::new() }
                .into(),
        )
    }

    pub(crate) fn context(&self) -> &SessionContext {
        self.0.context.get_or_init(|| {
            let config = SessionConfig::new()
                .with_information_schema(true)
                .with_default_catalog_and_schema(views::CATALOG, views::SCHEMAS[0]);
            // DataFusion 55 moves a filter through a join by its columns' names, and so gives wrong rows where both sides
            // share one (apache/datafusion#25296). Scans get their filters from the logical plan instead.
            let mut rules = PhysicalOptimizer::new().rules;
            rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
            let state = SessionStateBuilder::new_with_default_features()
                .with_config(config)
                .with_runtime_env(self.queries.environment.clone());
            let context = SessionContext::new_with_state(state.with_physical_optimizer_rules(rules).build());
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
            latest.documents() != self.snapshot.documents()
                || !self.snapshot.files().all(|file| latest.holds(&file.path))
        })
    }

    pub(crate) async fn stream(&self, sql: &str) -> Result<SendableRecordBatchStream, Problem> {
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        self.context().sql_with_options(sql, read_only).await.map_err(problem)?.execute_stream().await.map_err(problem)
    }

    pub(crate) async fn items(&self, sql: &str) -> Result<Vec<Item>, Problem> {
        let batches: Vec<RecordBatch> = self.stream(sql).await?.try_collect().await.map_err(problem)?;
        page::items(&batches)
    }

    async fn users_query(&self, sql: &str) -> Result<SendableRecordBatchStream, Problem> {
        let tokens =
            Tokenizer::new(&GenericDialect, sql).tokenize().map_err(|cause| ProblemKind::BadInput.because(cause))?;
        if tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).count() > MAX_TOKENS {
            return Err(ProblemKind::TooLarge.because(format!("the query has over {MAX_TOKENS} words and signs")));
        }
        self.stream(sql).await
    }
}

pub(crate) fn internal(cause: impl ToString) -> Problem {
    ProblemKind::Internal.because(cause)
}

pub(crate) fn problem(error: DataFusionError) -> Problem {
    let cause = error.find_root();
    let message = cause.message();
    match cause {
        DataFusionError::External(error) if let Some(problem) = error.downcast_ref::<Problem>() => problem.clone(),
        DataFusionError::ObjectStore(_) | DataFusionError::IoError(_) => {
            ProblemKind::Unavailable.because(format!("cannot read the lake: {message}"))
        }
        DataFusionError::ParquetError(_) => internal(format!("cannot read the lake: {message}")),
        DataFusionError::ArrowError(error, _) if matches!(**error, ArrowError::ParquetError(_)) => {
            internal(format!("cannot read the lake: {message}"))
        }
        DataFusionError::ResourcesExhausted(_) => {
            ProblemKind::TooLarge.because(format!("the query needs over {} GiB of memory", MEMORY_BYTES >> 30))
        }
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
