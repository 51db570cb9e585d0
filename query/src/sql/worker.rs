//! A process of the sandbox. It reads one job a line, and answers each with a frame: a byte of flags, then the content.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use testlake_lake::Lake;
use testlake_proto::{Problem, Projects};
use thread_priority::ThreadPriority;
use tokio_util::codec::LengthDelimitedCodec;

use super::{Form, Offload};
use crate::engine::{Queries, internal};

/// The exit code.
pub(super) const OUT_OF_MEMORY: i32 = 99;
/// Without this flag, the content is a problem.
pub(super) const ANSWER: u8 = 1;
/// The process is not to be asked again.
const LAST: u8 = 2;
const WATCH_EVERY: Duration = Duration::from_millis(10);

#[derive(Deserialize, Serialize)]
pub(super) struct Job {
    pub(super) query: String,
    pub(super) form: Form,
    pub(super) projects: Projects,
    pub(super) memory_bytes: usize,
    pub(super) result_bytes: usize,
    pub(super) offload: Offload,
    /// It is the only job of its process, which keeps no caches.
    pub(super) is_alone: bool,
}

pub(super) fn frames() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().length_field_type::<u64>().max_frame_length(usize::MAX).new_codec()
}

pub(super) fn was_last(frame: &[u8]) -> bool {
    frame[0] & LAST != 0
}

fn memory_bytes() -> usize {
    memory_stats::memory_stats().map_or(0, |memory| memory.physical_mem)
}

/// Until the server ends.
pub async fn work_for_sandbox(lake: Result<Lake, Problem>) -> Result<(), Problem> {
    // The threads that it starts inherit this, so ingest and the other questions go first.
    ThreadPriority::Min.set_for_current().ok();
    let (received, mut jobs) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| received.send(line)).ok();
        // Also in the middle of a query.
        std::process::exit(0)
    });
    let mut queries = None;
    while let Some(line) = jobs.recv().await {
        let Job { query, form, projects, memory_bytes: limit, result_bytes, offload, is_alone } =
            serde_json::from_str(&line).map_err(internal)?;
        let (working, work) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            while work.recv_timeout(WATCH_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                if memory_bytes() > limit {
                    std::process::exit(OUT_OF_MEMORY);
                }
            }
        });
        let outcome = match queries.get_or_insert_with(|| Queries::for_sql(lake.clone()?, limit, !is_alone)) {
            Ok(queries) => queries.within(&projects).sql_as(query, form, result_bytes, offload).await,
            Err(problem) => Err(problem.clone()),
        };
        drop(working);
        let last = if lake.is_err() || is_alone || memory_bytes() > limit / 8 * 7 { LAST } else { 0 };
        let (flags, content) = match outcome {
            Ok(answer) => (ANSWER | last, answer),
            Err(problem) => (last, serde_json::to_vec(&problem).map_err(internal)?),
        };
        let (head, mut out) = ([&(content.len() as u64 + 1).to_be_bytes()[..], &[flags]].concat(), io::stdout().lock());
        [head, content].iter().try_for_each(|part| out.write_all(part)).and_then(|()| out.flush()).map_err(internal)?;
    }
    Ok(())
}
