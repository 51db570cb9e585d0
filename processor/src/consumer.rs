//! A member of the consumer group that reads nothing until it is told where to start.

use std::sync::{Mutex, PoisonError};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use crate::Settings;

const DEFAULTS: [(&str, &str); 5] = [
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    // These bound the memory of messages that wait, and resume fetching soon after they are taken.
    ("queued.max.messages.kbytes", "32768"),
    ("fetch.max.bytes", "4194304"),
    ("fetch.queue.backoff.ms", "20"),
];

pub(crate) type Member = BaseConsumer<Membership>;

/// Holds the partitions of the latest rebalance until they are taken.
#[derive(Default)]
pub(crate) struct Membership(Mutex<Option<Vec<i32>>>);

impl Membership {
    pub(crate) fn take_change(&self) -> Option<Vec<i32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl ClientContext for Membership {
    fn error(&self, error: KafkaError, reason: &str) {
        tracing::warn!(%error, reason, "Kafka");
    }

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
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
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(partitions);
    }
}

pub(crate) fn join(settings: &Settings) -> KafkaResult<Member> {
    let mut config = settings.kafka.clone();
    let left_open = DEFAULTS.into_iter().filter(|(key, _)| settings.kafka.get(key).is_none());
    config.extend(left_open.map(|(key, value)| (key.into(), value.into())));
    config.set("group.id", &settings.group).set("partition.assignment.strategy", "roundrobin");
    config.set("enable.auto.commit", "false").set("auto.offset.reset", "error");
    let member: Member = config.create_with_context(Membership::default())?;
    member.subscribe(&[&settings.topic])?;
    Ok(member)
}
