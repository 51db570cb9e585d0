//! The counters of the write path. Consumed events equal committed, duplicate and dropped ones plus those in flight.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// An event is an attempt with a result, a step or a capture. Clones count together.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    pub consumed: Counter,
    pub committed: Counter,
    pub duplicate: Counter,
    pub dropped: Counter,
    pub rejected: Counter,
    pub last_commit: Gauge,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let counters = [
            ("testlake_events_consumed", "Events read from Kafka or, without Kafka, from clients", &self.consumed),
            ("testlake_events_committed", "Events stored", &self.committed),
            ("testlake_events_duplicate", "Events that the lake already held", &self.duplicate),
            (
                "testlake_events_dropped",
                "Events let go after a rebalance or a failed commit, to be read again",
                &self.dropped,
            ),
            ("testlake_messages_rejected", "Kafka messages stored as rejects", &self.rejected),
        ];
        for (name, help, counter) in counters {
            registry.register(name, help, counter.clone());
        }
        registry.register(
            "testlake_last_commit_timestamp_seconds",
            "When this process last committed",
            self.last_commit.clone(),
        );
    }
}
