//! One message, to a redacted batch or to a reject.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message;
use rdkafka::message::Headers;
use testlake_lake::Reject;
use testlake_proto::{Batch, content_digest};
use testlake_redact::{Redacted, Redactor};

pub(crate) fn decode(message: &impl Message, redactor: &mut Redactor) -> Result<Redacted, Reject> {
    let value = message.payload().unwrap_or_default();
    let read = || {
        let batch = match value {
            [] => return Err("the message is empty".to_owned()),
            _ if is_json(message) => Batch::from_json(value),
            _ => Batch::from_protobuf(value),
        };
        batch.map(|batch| redactor.redact(batch)).map_err(|cause| cause.to_string())
    };
    // A message that trips a fault would trip it again after every restart, and so stall its partition.
    let outcome = catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err("testlake failed on it; please report this".into()));
    outcome.map_err(|reason| Reject {
        topic: message.topic().into(),
        partition: message.partition(),
        offset: message.offset(),
        reason,
        size_bytes: value.len(),
        digest: content_digest(value),
    })
}

fn is_json(message: &impl Message) -> bool {
    let mut headers = message.headers().into_iter().flat_map(|headers| headers.iter());
    headers.any(|header| {
        header.key.eq_ignore_ascii_case("content-type")
            && header.value.is_some_and(|value| value.to_ascii_lowercase().starts_with(b"application/json"))
    })
}
