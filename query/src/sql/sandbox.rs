//! The processes that run users' SQL for a server.
//!
//! A query can take memory that DataFusion does not count, as `repeat` does, or work without ever yielding. Only a
//! process can be stopped for certain, and its end costs the server nothing.

use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::Bytes;
use bytesize::ByteSize;
use futures::StreamExt;
use testlake_proto::{Problem, ProblemKind, Projects};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;
use tokio_util::codec::FramedRead;

use super::worker::{self, ANSWER, Job, OUT_OF_MEMORY};
use super::{Form, MAX_QUERY_BYTES, Offload};
use crate::engine::internal;

const WAIT_FOR_A_TURN: Duration = Duration::from_secs(5);
/// Each keeps its caches. More than these end after their query.
const IDLE_WORKERS: usize = 2;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Users' SQL")]
pub struct SqlLimits {
    /// The longest that a query may run
    #[arg(long, env = "TESTLAKE_SQL_TIMEOUT", default_value = "60s", value_parser = humantime::parse_duration, value_name = "TIME")]
    sql_timeout: Duration,
    /// The most memory that one query's process may take
    #[arg(long, env = "TESTLAKE_SQL_MEMORY", default_value = "2GiB", value_name = "SIZE")]
    sql_memory: ByteSize,
    /// The largest answer
    #[arg(long, env = "TESTLAKE_SQL_RESULT", default_value = "256MiB", value_name = "SIZE")]
    sql_result: ByteSize,
    /// How many queries run at once
    #[arg(long, env = "TESTLAKE_SQL_CONCURRENCY", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..), value_name = "N")]
    sql_concurrency: u16,
    #[command(flatten)]
    offload: Offload,
}

pub struct Sandbox {
    limits: SqlLimits,
    /// They make this program call [`work_for_sandbox`](super::work_for_sandbox).
    arguments: Vec<String>,
    turns: Semaphore,
    idle: Mutex<Vec<Worker>>,
}

/// Dropping it kills the process.
struct Worker {
    process: Child,
    jobs: ChildStdin,
    answers: FramedRead<ChildStdout, tokio_util::codec::LengthDelimitedCodec>,
}

impl Sandbox {
    pub fn new(limits: SqlLimits, arguments: Vec<String>) -> Arc<Self> {
        Self { turns: Semaphore::new(limits.sql_concurrency.into()), limits, arguments, idle: Mutex::default() }.into()
    }

    /// Dropping the future ends the query.
    pub(super) async fn run(&self, query: String, form: Form, projects: &Projects) -> Result<Bytes, Problem> {
        let SqlLimits { sql_timeout, sql_memory, sql_result, sql_concurrency, offload } = self.limits.clone();
        if query.len() > MAX_QUERY_BYTES {
            return Err(ProblemKind::TooLarge.because(format!("the query is over {} MiB", MAX_QUERY_BYTES >> 20)));
        }
        let busy = |_| {
            ProblemKind::TooFrequent
                .because(format!("the limit is {sql_concurrency} SQL queries at once (--sql-concurrency)"))
        };
        let _turn = tokio::time::timeout(WAIT_FOR_A_TURN, self.turns.acquire()).await.map_err(busy)?;
        let (memory_bytes, result_bytes) = (sql_memory.as_u64() as usize, sql_result.as_u64() as usize);
        let mut job =
            Job { query, form, projects: projects.clone(), memory_bytes, result_bytes, offload, is_alone: false };
        let asking = async {
            match self.ask(&job).await? {
                Some(answer) => return Ok(Some(answer)),
                // No query is refused for the memory that caches or earlier queries took.
                None => job.is_alone = true,
            }
            self.ask(&job).await
        };
        let late = |_| {
            ProblemKind::TooSlow
                .because(format!("the query was stopped after {sql_timeout:?} (--sql-timeout); narrow it"))
        };
        let answer = tokio::time::timeout(sql_timeout, asking).await.map_err(late)??.ok_or_else(|| {
            ProblemKind::TooLarge.because(format!("the query needs over {sql_memory} of memory (--sql-memory)"))
        })?;
        if answer[0] & ANSWER != 0 {
            Ok(answer.slice(1..))
        } else {
            Err(serde_json::from_slice(&answer[1..]).map_err(internal)?)
        }
    }

    /// `None` if the process ran out of memory.
    async fn ask(&self, job: &Job) -> Result<Option<Bytes>, Problem> {
        let mut worker = self.worker(job)?;
        let Some(answer) = worker.ask(job).await else {
            // One that was refused memory or stack ends by a signal.
            return match worker.process.wait().await.map_err(internal)?.code() {
                Some(OUT_OF_MEMORY) | None => Ok(None),
                Some(_) => {
                    Err(ProblemKind::Unavailable.because("the process for SQL ended; the server's log says why"))
                }
            };
        };
        let mut idle = self.idle();
        if idle.len() < IDLE_WORKERS && !worker::was_last(&answer) {
            idle.push(worker);
        }
        Ok(Some(answer))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Worker>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn worker(&self, job: &Job) -> Result<Worker, Problem> {
        while !job.is_alone
            && let Some(mut worker) = self.idle().pop()
        {
            if matches!(worker.process.try_wait(), Ok(None)) {
                return Ok(worker);
            }
        }
        // Linux still finds this program after an upgrade has replaced its file.
        let program = if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() };
        let mut command = Command::new(program.map_err(internal)?);
        command.args(&self.arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command
            .spawn()
            .map_err(|cause| ProblemKind::Unavailable.because(format!("cannot start a process for SQL: {cause}")))?;
        let (jobs, answers) = process.stdin.take().zip(process.stdout.take()).expect("both are pipes");
        Ok(Worker { process, jobs, answers: FramedRead::new(answers, worker::frames()) })
    }
}

impl Worker {
    /// `None` if the process has ended.
    async fn ask(&mut self, job: &Job) -> Option<Bytes> {
        self.jobs.write_all(format!("{}\n", serde_json::json!(job)).as_bytes()).await.ok()?;
        Some(self.answers.next().await?.ok()?.freeze())
    }
}
