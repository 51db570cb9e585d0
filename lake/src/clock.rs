//! Time, which a simulation replaces.

use std::fmt::Debug;
use std::time::Duration;

use crate::log;

#[async_trait::async_trait]
pub(crate) trait Clock: Debug + Send + Sync {
    /// From 1970. It goes on while the machine sleeps, which a monotonic clock does not.
    fn now_ms(&self) -> i64;
    /// A short wait of random length: rivals that retry in step would meet again.
    async fn stagger(&self);
}

#[derive(Debug)]
pub(crate) struct WallClock;

#[async_trait::async_trait]
impl Clock for WallClock {
    fn now_ms(&self) -> i64 {
        log::now_ms()
    }

    async fn stagger(&self) {
        tokio::time::sleep(Duration::from_micros(fastrand::u64(..5000))).await;
    }
}

pub(crate) const MINUTE_MS: i64 = 60_000;
pub(crate) const DAY_MS: i64 = 24 * 60 * MINUTE_MS;

pub(crate) fn millis(span: Duration) -> i64 {
    span.as_millis().min(1 << 60) as i64
}

/// Runs long work without holding up the thread's other tasks. A runtime with one thread keeps its order of events.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match tokio::runtime::Handle::current().runtime_flavor() {
        tokio::runtime::RuntimeFlavor::CurrentThread => work(),
        _ => tokio::task::block_in_place(work),
    }
}
