//! One message, to a batch or to a reject.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message;
use rdkafka::message::Headers;
use testlake_lake::{Position, Reject};
use testlake_proto::{Batch, Projects, content_digest};
use testlake_redact::{Redacted, Redactor};

pub(crate) fn decode(message: &impl Message, projects: &Projects) -> Result<Batch, Reject> {
    let batch = match message.payload().unwrap_or_default() {
        [] => return Err(reject(message, "the message is empty".into())),
        value if is_json(message) => Batch::from_json(value),
        value => Batch::from_protobuf(value),
    };
    let batch = batch.map_err(|cause| reject(message, cause.to_string()))?;
    if batch.run.iter().all(|run| projects.has(&run.project)) {
        Ok(batch)
    } else {
        Err(reject(message, format!("this topic is only for the project {projects}")))
    }
}

/// The mark is of the message's time and length. A hash of its content could confirm a guess at a secret.
pub(crate) fn position_after(message: &impl Message) -> Position {
    let (time, length) =
        (message.timestamp().to_millis().unwrap_or_default(), message.payload().map_or(0, <[u8]>::len));
    Position { offset: message.offset() + 1, mark: ((time << 20 ^ length as i64) << 1 | 1) & i64::MAX }
}

/// A message that trips a fault would trip it again after every restart, and so stall its partition.
pub(crate) fn redact(message: &impl Message, batch: Batch, redactor: &mut Redactor) -> Result<Redacted, Reject> {
    catch_unwind(AssertUnwindSafe(|| redactor.redact(batch)))
        .map_err(|_| reject(message, "testlake failed on it; please report this".into()))
}

fn reject(message: &impl Message, reason: String) -> Reject {
    let (value, topic) = (message.payload().unwrap_or_default(), message.topic().into());
    Reject {
        topic,
        partition: message.partition(),
        offset: message.offset(),
        reason,
        size_bytes: value.len(),
        digest: content_digest(value),
    }
}

fn is_json(message: &impl Message) -> bool {
    let mut headers = message.headers().into_iter().flat_map(|headers| headers.iter());
    headers.any(|header| {
        header.key.eq_ignore_ascii_case("content-type")
            && header.value.is_some_and(|value| value.to_ascii_lowercase().starts_with(b"application/json"))
    })
}
