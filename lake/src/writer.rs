//! One committer shared by the callers in a process. What waits while a commit is under way joins the next.

use testlake_proto::{Problem, ProblemKind};
use tokio::sync::{mpsc, oneshot};

use crate::{Committer, Lake, Metrics, Rows, Tally};

/// The callers that one commit can serve.
const MAX_PARTS: usize = 64;

type Request = (Rows, u64, oneshot::Sender<Result<Tally, Problem>>);

#[derive(Clone)]
pub struct Writer {
    requests: mpsc::Sender<Request>,
    metrics: Metrics,
}

impl Writer {
    pub fn spawn(lake: Lake, metrics: Metrics) -> Self {
        let (requests, waiting) = mpsc::channel(MAX_PARTS);
        tokio::spawn(serve(Committer::new(lake, metrics.clone()), waiting, metrics.clone()));
        Self { requests, metrics }
    }

    /// Returns when `rows`, which hold this many `events`, are durable.
    pub async fn write(&self, rows: Rows, events: u64) -> Result<Tally, Problem> {
        let stopped = || ProblemKind::Internal.because("the lake's writer has stopped");
        let (answer, answered) = oneshot::channel();
        let place = self.requests.reserve().await.map_err(|_| stopped())?;
        self.metrics.consume(events);
        place.send((rows, events, answer));
        answered.await.map_err(|_| stopped())?
    }
}

async fn serve(mut committer: Committer, mut waiting: mpsc::Receiver<Request>, metrics: Metrics) {
    let mut requests = Vec::new();
    while waiting.recv_many(&mut requests, MAX_PARTS).await > 0 {
        let parts = requests.iter_mut().map(|(rows, ..)| std::mem::take(rows)).collect();
        let outcome = committer.commit(parts, &[]).await.map_err(Problem::from);
        for (part, (_, events, answer)) in requests.drain(..).enumerate() {
            metrics.settle(events, outcome.is_ok());
            // The caller may have hung up.
            answer.send(outcome.as_ref().map(|tallies| tallies[part]).map_err(Problem::clone)).ok();
        }
    }
}
