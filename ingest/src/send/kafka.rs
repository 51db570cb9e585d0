//! The idempotent Kafka publisher.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prost::Message;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext};
use testlake_proto::{Problem, ProblemKind};
use testlake_redact::Redacted;

/// Below the 1,000,000 bytes that clients and brokers allow by default.
pub(super) const MESSAGE_BYTES: usize = 900_000;
const NEW_TOPIC_PARTITIONS: i32 = 12;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Publisher {
    producer: FutureProducer<LastError>,
    last_error: LastError,
    config: ClientConfig,
    topic: String,
    timeout: Duration,
}

/// A request only ever times out. Why no broker answered is told to the client's context.
#[derive(Clone, Default)]
struct LastError(Arc<Mutex<Option<String>>>);

impl ClientContext for LastError {
    fn error(&self, error: KafkaError, reason: &str) {
        if let Ok(mut last) = self.0.lock()
            && error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown)
        {
            *last = Some(reason.to_owned());
        }
    }

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, message, "librdkafka");
    }
}

impl Publisher {
    /// `config` names the brokers and how to sign in. A message that is not delivered within `timeout` fails.
    pub fn new(config: &ClientConfig, topic: &str, timeout: Duration) -> Result<Self, Problem> {
        let mut own = config.clone();
        let timeout_ms = timeout.as_millis().to_string();
        let defaults = [
            ("compression.type", "zstd"),
            ("partitioner", "murmur2_random"),
            ("allow.auto.create.topics", "false"),
            ("message.timeout.ms", &timeout_ms),
        ];
        own.extend(
            defaults
                .into_iter()
                .filter(|(key, _)| config.get(key).is_none())
                .map(|(key, value)| (key.into(), value.into())),
        );
        own.set("enable.idempotence", "true").set("acks", "all");

        let last_error = LastError::default();
        let producer = own.create_with_context(last_error.clone()).map_err(|error| match error {
            // Its other fields would repeat the value, which may be a password.
            KafkaError::ClientConfig(_, cause, key, _) => {
                ProblemKind::BadInput.because(format!("Kafka option {key}: {cause}"))
            }
            error => ProblemKind::BadInput.because(error),
        })?;
        Ok(Self { producer, last_error, config: config.clone(), topic: topic.to_owned(), timeout })
    }

    /// Blocks until the brokers confirm the topic, and returns their cluster's id.
    pub fn check_topic(&self, may_create: bool) -> Result<String, Problem> {
        let (client, deadline) = (self.producer.client(), Instant::now() + self.timeout);
        let mut has_asked_to_create = false;
        loop {
            let metadata =
                client.fetch_metadata(Some(&self.topic), self.timeout).map_err(|error| self.unavailable(error))?;
            let Some(error) = metadata.topics().iter().find_map(|topic| topic.error()).map(RDKafkaErrorCode::from)
            else {
                return client.fetch_cluster_id(self.timeout).ok_or_else(|| self.unavailable("the cluster has no id"));
            };
            let is_missing = error == RDKafkaErrorCode::UnknownTopicOrPartition;
            if is_missing && !may_create {
                return Err(self.unavailable("the topic does not exist; create it, or start `testlake serve` first"));
            } else if Instant::now() > deadline {
                return Err(self.unavailable(error));
            } else if is_missing && !std::mem::replace(&mut has_asked_to_create, true) {
                self.create_topic()?;
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn create_topic(&self) -> Result<(), Problem> {
        let admin: AdminClient<_> =
            self.config.create_with_context(LastError::default()).map_err(|error| self.unavailable(error))?;
        // -1 is the cluster's own default.
        let topic = NewTopic::new(&self.topic, NEW_TOPIC_PARTITIONS, TopicReplication::Fixed(-1));
        let options = AdminOptions::new().request_timeout(Some(self.timeout));
        let answers = futures::executor::block_on(admin.create_topics([&topic], &options))
            .map_err(|error| self.unavailable(error))?;
        match answers.into_iter().find_map(Result::err) {
            None | Some((_, RDKafkaErrorCode::TopicAlreadyExists)) => Ok(()),
            Some((_, error)) => {
                Err(self.unavailable(format!("the topic does not exist and cannot be created: {error}")))
            }
        }
    }

    /// Queues a message. The future ends with its delivery report.
    pub(super) fn publish(
        &self,
        batch: Redacted,
    ) -> Result<impl Future<Output = Result<(), Problem>> + use<>, Problem> {
        let key = format!("{}/{}", batch.run().project, batch.run().id);
        let value = batch.into_batch().encode_to_vec();
        let record = FutureRecord::to(&self.topic).key(&key).payload(&value);
        let delivery = self.producer.send_result(record).map_err(|(error, _)| self.undelivered(error))?;
        let publisher = self.clone();
        Ok(async move {
            let report = delivery.await.map_err(|_| publisher.unavailable("the publisher has stopped"))?;
            report.map(drop).map_err(|(error, _)| publisher.undelivered(error))
        })
    }

    fn undelivered(&self, error: KafkaError) -> Problem {
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge) {
            return ProblemKind::TooLarge.because(format!("a message is larger than the topic {} allows", self.topic));
        }
        self.unavailable(error)
    }

    fn unavailable(&self, cause: impl ToString) -> Problem {
        let brokers = self.config.get("bootstrap.servers").unwrap_or_default();
        let detail = self.last_error.0.lock().ok().and_then(|last| last.clone()).map(|last| format!("; {last}"));
        let (topic, cause) = (&self.topic, cause.to_string() + &detail.unwrap_or_default());
        ProblemKind::Unavailable.because(format!("cannot use the topic {topic} at {brokers}: {cause}"))
    }
}
