//! From Kafka to the lake: decode, redact, batch, and commit rows and offsets together.
//!
//! The lake's offsets are the only record of progress, so a crash at any point loses and doubles nothing. Kafka's own
//! committed offsets are kept up for lag monitors alone.

mod committing;
mod consumer;
mod decode;
mod lag;
mod process;
mod slow_lane;

use std::time::Duration;

pub use process::Processor;

#[derive(Clone)]
pub struct Settings {
    /// The brokers, and how to sign in.
    pub kafka: rdkafka::ClientConfig,
    pub cluster_id: String,
    pub topic: String,
    pub group: String,
    pub flush_age: Duration,
    pub flush_bytes: usize,
    pub timeout: Duration,
    /// Go on where the topic no longer holds the lake's next offset.
    pub accept_gaps: bool,
    /// A batch of another project is rejected.
    pub projects: testlake_proto::Projects,
}

impl Settings {
    /// What the lake calls a partition. The cluster's id keeps apart two clusters that feed one lake.
    fn lake_name(&self, partition: i32) -> String {
        format!("testlake/{}/{}/{partition}", self.cluster_id, self.topic)
    }
}
