//! Clients that are too fast, and too slow.

use std::hash::Hash;
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use futures::{StreamExt, stream};
use governor::{DefaultKeyedRateLimiter, Quota};
use testlake_proto::{Problem, ProblemKind};

const SLOWEST_KIB_PER_SECOND: u32 = 64;
const CHECKS_BETWEEN_CLEAN_UPS: u32 = 10_000;

/// So many a second for each key, and twice that at once.
pub(crate) struct Rate<Key: Hash + Eq + Clone> {
    limiter: DefaultKeyedRateLimiter<Key>,
    refusal: Problem,
    checks: AtomicU32,
}

impl<Key: Hash + Eq + Clone> Rate<Key> {
    pub(crate) fn new(per_second: NonZeroU32, of_what: &str) -> Self {
        let quota = Quota::per_second(per_second).allow_burst(per_second.saturating_add(per_second.get()));
        let refusal = ProblemKind::TooFrequent.because(format!("the limit is {per_second} {of_what} a second"));
        Self { limiter: DefaultKeyedRateLimiter::keyed(quota), refusal, checks: AtomicU32::default() }
    }

    pub(crate) fn check(&self, key: &Key) -> Result<(), Problem> {
        if self.checks.fetch_add(1, Ordering::Relaxed).is_multiple_of(CHECKS_BETWEEN_CLEAN_UPS) {
            self.limiter.retain_recent();
        }
        self.limiter.check_key(key).map_err(|_| self.refusal.clone())
    }
}

/// A body that trickles in would keep its place from others. Only the time spent waiting for it counts.
pub(crate) async fn unless_slow(request: Request, patience: Duration, next: Next) -> Result<Response, Problem> {
    let is_slow = Arc::new(AtomicBool::new(false));
    let noted = is_slow.clone();
    let read = move |(mut body, left): (BodyDataStream, Duration)| {
        let noted = noted.clone();
        async move {
            let asked_at = Instant::now();
            let Ok(piece) = tokio::time::timeout(left, body.next()).await else {
                noted.store(true, Ordering::Relaxed);
                return Err(axum::Error::new(io::Error::from(io::ErrorKind::TimedOut)));
            };
            Ok(piece.transpose()?.map(|piece| {
                let earned = Duration::from_secs_f64(piece.len() as f64 / f64::from(SLOWEST_KIB_PER_SECOND << 10));
                (piece, (body, (left.saturating_sub(asked_at.elapsed()) + earned).min(patience)))
            }))
        }
    };
    let paced = |body: Body| Body::from_stream(stream::try_unfold((body.into_data_stream(), patience), read).fuse());
    let response = next.run(request.map(paced)).await;
    if is_slow.load(Ordering::Relaxed) {
        return Err(ProblemKind::TooSlow
            .because(format!("the body fell {patience:?} behind a pace of {SLOWEST_KIB_PER_SECOND} KiB a second")));
    }
    Ok(response)
}
