//! How many requests the gateway works on at once. This bounds its memory while a store or a broker is slow.

use std::sync::Arc;
use std::time::Duration;

use testlake_proto::{Problem, ProblemKind};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const BUDGET_MIB: usize = 256;
/// So at most 64 at once.
const SMALLEST_MIB: usize = 4;

pub(crate) struct Admission {
    room: Arc<Semaphore>,
    patience: Duration,
}

impl Admission {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { room: Arc::new(Semaphore::new(BUDGET_MIB)), patience }
    }

    /// The request waits unread, and is refused if no room comes.
    pub(crate) async fn admit(&self, bytes_held: usize) -> Result<OwnedSemaphorePermit, Problem> {
        let wanted = self.room.clone().acquire_many_owned((bytes_held >> 20).clamp(SMALLEST_MIB, BUDGET_MIB) as u32);
        let permit = tokio::time::timeout(self.patience, wanted).await.ok().and_then(Result::ok);
        permit.ok_or_else(|| {
            ProblemKind::Unavailable
                .because("the gateway is busy, or its store is slow; nothing of this request was stored")
        })
    }
}
