//! How many requests the gateway works on at once. This bounds its memory while a store or a broker is slow.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::OptionFuture;
use testlake_proto::{Problem, ProblemKind};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const BUDGET_MIB: usize = 256;
/// So at most 64 at once.
const SMALLEST_MIB: usize = 4;

pub(crate) struct Admission {
    room: Arc<Semaphore>,
    /// For each token or person with a request under way. Half of the room, so that one who stalls leaves some.
    shares: Mutex<HashMap<String, Arc<Semaphore>>>,
    patience: Duration,
}

pub(crate) type Turn = (Option<OwnedSemaphorePermit>, OwnedSemaphorePermit);

impl Admission {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { room: Arc::new(Semaphore::new(BUDGET_MIB)), shares: Mutex::default(), patience }
    }

    /// The request waits unread, and is refused if no room comes.
    pub(crate) async fn admit(&self, bytes_held: usize, holder: Option<&str>) -> Result<Turn, Problem> {
        let most = if holder.is_some() { BUDGET_MIB / 2 } else { BUDGET_MIB };
        let wanted = (bytes_held >> 20).clamp(SMALLEST_MIB, most) as u32;
        let share = holder.map(|holder| {
            let mut shares = self.shares.lock().unwrap_or_else(PoisonError::into_inner);
            shares.retain(|_, share| Arc::strong_count(share) > 1);
            shares.entry(holder.into()).or_insert_with(|| Semaphore::new(most).into()).clone()
        });
        let turn = async {
            let own = OptionFuture::from(share.map(|share| share.acquire_many_owned(wanted))).await.transpose().ok()?;
            Some((own, self.room.clone().acquire_many_owned(wanted).await.ok()?))
        };
        tokio::time::timeout(self.patience, turn).await.ok().flatten().ok_or_else(|| {
            ProblemKind::Unavailable
                .because("the gateway is busy, or its store is slow; nothing of this request was stored")
        })
    }
}
