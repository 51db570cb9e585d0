//! A member of the consumer group that reads nothing until it is told where to start.

use std::sync::{Mutex, PoisonError};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};

use crate::Settings;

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
    let mut config = ClientConfig::new();
    config.set("session.timeout.ms", "10000").set("heartbeat.interval.ms", "1000");
    // Bounds the memory of messages that wait, and resumes fetching soon after they are taken.
    config
        .set("queued.max.messages.kbytes", "32768")
        .set("fetch.max.bytes", "4194304")
        .set("fetch.queue.backoff.ms", "20");
    config.extend(settings.kafka.config_map().into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())));
    config.set("group.id", &settings.group).set("partition.assignment.strategy", "roundrobin");
    config.set("enable.auto.commit", "false").set("auto.offset.reset", "error");
    let member: Member = config.create_with_context(Membership::default())?;
    member.subscribe(&[&settings.topic])?;
    Ok(member)
}
