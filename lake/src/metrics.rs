//! The metrics of the write path.
//!
//! Each consumed event is in flight until it is counted as committed, duplicate, rejected or dropped.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// An event is an attempt with a result, a step, a capture or an unreadable message. Clones count together.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    consumed: Counter,
    in_flight: Gauge,
    pub(crate) committed: Counter,
    pub(crate) duplicate: Counter,
    pub(crate) rejected: Counter,
    dropped: Counter,
    pub(crate) last_commit: Gauge,
    pub lag: Gauge,
    pub freshness: Gauge<f64, AtomicU64>,
    pub upkeep_failures: Counter,
}

impl Metrics {
    pub fn consume(&self, events: u64) {
        self.consumed.inc_by(events);
        self.in_flight.inc_by(events as i64);
    }

    /// The committer has counted those of a commit that landed.
    pub fn settle(&self, events: u64, have_landed: bool) {
        self.dropped.inc_by(if have_landed { 0 } else { events });
        self.in_flight.dec_by(events as i64);
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("testlake");
        let counters = [
            ("events_consumed", "Events read from Kafka or, without Kafka, from clients", &self.consumed),
            ("events_committed", "Events stored", &self.committed),
            ("events_duplicate", "Events that the lake already held", &self.duplicate),
            ("events_rejected", "Unreadable messages and gaps, stored as rejects", &self.rejected),
            ("events_dropped", "Events let go after a rebalance or a failed commit, to be read again", &self.dropped),
            ("upkeep_failures", "Rounds of maintenance that failed", &self.upkeep_failures),
        ];
        for (name, help, counter) in counters {
            registry.register(name, help, counter.clone());
        }
        let gauges = [
            ("events_in_flight", "Events that wait for their commit", &self.in_flight),
            ("kafka_lag_messages", "Messages in the topic past the lake's offsets", &self.lag),
            ("last_commit_timestamp_seconds", "When this process last committed", &self.last_commit),
        ];
        for (name, help, gauge) in gauges {
            registry.register(name, help, gauge.clone());
        }
        let help = "From the publishing of the last commit's oldest message to that commit";
        registry.register("freshness_seconds", help, self.freshness.clone());
    }
}
