//! A member of the consumer group that reads nothing until it is told where to start.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::Settings;

const DEFAULTS: [(&str, &str); 5] = [
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    // These bound the memory of messages that wait, and resume fetching soon after they are taken.
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.queue.backoff.ms", "20"),
];

const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

pub(crate) type Member = BaseConsumer<Membership>;

/// Holds the partitions of the latest rebalance until they are taken.
#[derive(Default)]
pub(crate) struct Membership {
    given: Mutex<Option<Vec<i32>>>,
    has_new_topic: AtomicBool,
}

impl Membership {
    pub(crate) fn take_change(&self) -> Option<Vec<i32>> {
        self.given.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub(crate) fn take_new_topic(&self) -> bool {
        self.has_new_topic.load(Ordering::Relaxed) && self.has_new_topic.swap(false, Ordering::Relaxed)
    }
}

impl ClientContext for Membership {
    fn error(&self, error: KafkaError, reason: &str) {
        tracing::warn!(%error, reason, "Kafka");
    }

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        // librdkafka reads on at the old offsets in a topic that was made anew, and tells of it nowhere else.
        if message.split_once(" changed id from ").is_some_and(|(_, ids)| !ids.starts_with(NO_TOPIC_ID)) {
            self.has_new_topic.store(true, Ordering::Relaxed);
        }
        tracing::debug!(facility, message, "librdkafka");
    }
}

impl ConsumerContext for Membership {
    /// The lake may be slow to tell the offsets, and the group must not wait for it.
    fn rebalance(&self, member: &Member, event: RDKafkaRespErr, given: &mut TopicPartitionList) {
        let (answer, partitions) = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            (
                member.assign(&TopicPartitionList::new()),
                given.elements().iter().map(|given| given.partition()).collect(),
            )
        } else {
            (member.unassign(), Vec::new())
        };
        if let Err(error) = answer {
            tracing::warn!(%error, "cannot answer a rebalance");
        }
        *self.given.lock().unwrap_or_else(PoisonError::into_inner) = Some(partitions);
    }
}

fn config(settings: &Settings) -> ClientConfig {
    let mut config = settings.kafka.clone();
    let left_open = DEFAULTS.into_iter().filter(|(key, _)| settings.kafka.get(key).is_none());
    config.extend(left_open.map(|(key, value)| (key.into(), value.into())));
    config.set("group.id", &settings.group).set("partition.assignment.strategy", "roundrobin");
    config.set("enable.auto.commit", "false").set("auto.offset.reset", "error");
    config
}

pub(crate) fn join(settings: &Settings) -> KafkaResult<Member> {
    let mut config = config(settings);
    let contexts = Vec::from_iter(["topic"].into_iter().chain(settings.kafka.get("debug"))).join(",");
    config.set("debug", contexts).set_log_level(RDKafkaLogLevel::Debug);
    let member: Member = config.create_with_context(Membership::default())?;
    member.subscribe(&[&settings.topic])?;
    Ok(member)
}

/// For each partition, the first offset from this one on that can be decompressed. The error names no partition, so
/// each is tried alone.
pub(crate) fn first_readable(settings: &Settings, starts: Vec<(i32, i64)>) -> KafkaResult<Vec<(i32, i64)>> {
    let mut config = config(settings);
    config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").set("fetch.error.backoff.ms", "10");
    let probe: Member = config.create_with_context(Membership::default())?;
    let first = |(partition, mut offset): (i32, i64)| loop {
        let mut start = TopicPartitionList::new();
        start.add_partition_offset(&settings.topic, partition, Offset::Offset(offset))?;
        probe.assign(&start)?;
        match probe.poll(settings.timeout) {
            Some(Err(error)) if is_undecompressable(&error) => offset += 1,
            _ => return Ok((partition, offset)),
        }
    };
    starts.into_iter().map(first).collect()
}

/// A batch that is damaged, or that would be over 100 MB.
pub(crate) fn is_undecompressable(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(RDKafkaErrorCode::BadCompression)
}
