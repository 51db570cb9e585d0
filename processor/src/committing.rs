//! Commits, one at a time, while reading goes on.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use testlake_lake::{Advance, Committer, Lake, LakeError, Metrics, Rows};
use testlake_proto::{Problem, ProblemKind, Timestamp};
use tokio::runtime::Handle;

pub(crate) struct Job {
    pub(crate) rows: Rows,
    pub(crate) advances: Vec<Advance>,
    pub(crate) events: u64,
    pub(crate) oldest_published_ms: Option<i64>,
}

pub(crate) struct Committing {
    jobs: Sender<Job>,
    outcomes: Receiver<Result<(), LakeError>>,
}

fn has_failed<Cause>(_: Cause) -> Problem {
    ProblemKind::Internal.because("a commit failed; the log says where")
}

impl Committing {
    /// On one thread: each thread that has encoded rows keeps the encoders' memory for itself.
    pub(crate) fn start(lake: Lake, metrics: Metrics, runtime: Handle) -> Self {
        let ((jobs, waiting), (done, outcomes)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            let mut committer = Committer::new(lake, metrics.clone());
            for Job { rows, advances, events, oldest_published_ms } in waiting {
                let outcome = runtime.block_on(committer.commit(vec![rows], &advances));
                metrics.settle(events, outcome.is_ok());
                if let Some(published_ms) = oldest_published_ms.filter(|_| outcome.is_ok()) {
                    metrics
                        .freshness
                        .set((Timestamp::now().micros() / 1000).saturating_sub(published_ms).max(0) as f64 / 1000.0);
                }
                done.send(outcome.map(drop)).ok();
            }
        });
        Self { jobs, outcomes }
    }

    pub(crate) fn begin(&self, job: Job) -> Result<(), Problem> {
        self.jobs.send(job).map_err(has_failed)
    }

    /// Of the job that was begun. `None` while it is under way, unless it is waited for.
    pub(crate) fn outcome(&self, waits: bool) -> Option<Result<(), Problem>> {
        let outcome =
            match if waits { self.outcomes.recv().map_err(TryRecvError::from) } else { self.outcomes.try_recv() } {
                Err(TryRecvError::Empty) => return None,
                outcome => outcome.map_err(has_failed),
            };
        Some(outcome.and_then(|outcome| Ok(outcome?)))
    }
}
