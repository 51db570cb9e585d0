//! Decoding a batch, and the rules that every stored batch meets.

use bytes::Buf;
use prost::Message;

use crate::{Attempt, Batch, Capture, is_digest, json_cause};

pub const PASSED: &str = "passed";
pub const FAILED: &str = "failed";
pub const SKIPPED: &str = "skipped";
pub const RUNNING: &str = "running";
/// The project and the package when nothing names them.
pub const DEFAULT_NAME: &str = "default";

const VERSION: u32 = 1;
const MAX_NAME_BYTES: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    #[error("not a protobuf batch; JSON needs the content type application/json")]
    Protobuf,
    #[error("column {column}: {cause}")]
    Json { column: usize, cause: String },
    #[error("batch version {0} is newer than this testlake, which reads version {VERSION}")]
    Version(u32),
    #[error("run.id is missing")]
    NoRunId,
    #[error("run.{0} is longer than {MAX_NAME_BYTES} bytes")]
    LongName(&'static str),
    #[error("attempts[{index}].{cause}")]
    Attempt { index: usize, cause: &'static str },
}

impl Batch {
    pub fn from_protobuf(message: impl Buf) -> Result<Self, BatchError> {
        Self::decode(message).map_err(|_| BatchError::Protobuf)?.validated()
    }

    pub fn from_json(line: &[u8]) -> Result<Self, BatchError> {
        Self::parse_json(line)?.validated()
    }

    /// Parses without validating, for a caller that fills in the run first.
    pub fn parse_json(line: &[u8]) -> Result<Self, BatchError> {
        // One UTF-8 check of the line is faster than serde's check of each string.
        let parsed = match str::from_utf8(line) {
            Ok(text) => serde_json::from_str(text),
            Err(_) => serde_json::from_slice(line),
        };
        parsed.map_err(|error| BatchError::Json { column: error.column(), cause: json_cause(&error) })
    }

    /// Checks what is required and fills in the defaults.
    pub fn validated(mut self) -> Result<Self, BatchError> {
        if self.version > VERSION {
            return Err(BatchError::Version(self.version));
        }
        let run = self.run.as_mut().filter(|run| !run.id.is_empty()).ok_or(BatchError::NoRunId)?;
        for (field, name) in [("id", &mut run.id), ("project", &mut run.project), ("package", &mut run.package)] {
            if name.is_empty() {
                name.push_str(DEFAULT_NAME);
            } else if name.len() > MAX_NAME_BYTES {
                return Err(BatchError::LongName(field));
            }
        }
        if let Some(shard) = run.shard.filter(|_| run.source.is_empty()) {
            run.source = format!("shard {shard}");
        }
        for (index, attempt) in self.attempts.iter_mut().enumerate() {
            validate_attempt(attempt).map_err(|cause| BatchError::Attempt { index, cause })?;
            run.live |= attempt.result.is_none() && !attempt.split;
        }
        Ok(self)
    }
}

fn validate_attempt(attempt: &mut Attempt) -> Result<(), &'static str> {
    let test = attempt.test.as_mut().filter(|test| !test.name.is_empty()).ok_or("test.name is missing")?;
    if ![0, 24].contains(&test.key.len()) || !crate::identity::is_hex(&test.key) {
        return Err("test.key is no test_id; a declared id goes in test.id");
    }
    for tag in &test.tags {
        let Some((kind, value)) = tag.trim_start_matches('@').split_once([':', '=']) else { continue };
        let field = match kind.to_ascii_lowercase().as_str() {
            "story" | "req" => &mut test.story,
            "condition" => &mut test.condition,
            _ => continue,
        };
        if field.is_empty() {
            field.push_str(value.trim());
        }
    }
    if let Some(result) = &mut attempt.result {
        result.status.make_ascii_lowercase();
        if ![PASSED, FAILED, SKIPPED, RUNNING].contains(&result.status.as_str()) {
            return Err("result.status must be passed, failed, skipped or running");
        }
        result.duration_ms = result.duration_ms.and_then(as_duration);
    }
    for (position, step) in attempt.steps.iter_mut().enumerate() {
        step.index.get_or_insert(position as u32);
        step.duration_ms = step.duration_ms.and_then(as_duration);
        step.status.make_ascii_lowercase();
        if !["", PASSED, FAILED, SKIPPED].contains(&step.status.as_str()) {
            step.reason = std::mem::take(&mut step.status);
        }
    }
    attempt.captures.iter_mut().try_for_each(validate_capture)
}

fn validate_capture(capture: &mut Capture) -> Result<(), &'static str> {
    if !capture.data.is_empty() && !capture.text.is_empty() {
        return Err("captures: one has both data and text");
    }
    if !capture.content().is_empty() {
        capture.digest.clear();
    } else if !capture.digest.is_empty() && !is_digest(&capture.digest) {
        return Err("captures: a digest is not a SHA-256 in lowercase hex");
    }
    if capture.kind.is_empty() {
        capture.kind.push_str("file");
    }
    Ok(())
}

/// Adding 0 turns -0 into 0: SQL takes them for equal, but sorts them apart.
fn as_duration(ms: f64) -> Option<f64> {
    (ms.is_finite() && ms >= 0.0).then_some(ms + 0.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn nulls_are_absent_and_unknown_keys_are_ignored() {
        let line = br#"{"run":{"id":"r","branch":null,"later":1},"attempts":[{"test":{"name":"t","tags":null},
            "retry":null,"parameters":{"n":3,"gone":null},"steps":[{},{}],"result":{"status":"PASSED"}}]}"#;
        let batch = Batch::from_json(line).unwrap();
        let attempt = &batch.attempts[0];
        assert_eq!(batch.run.unwrap().project, "default");
        assert_eq!(attempt.parameters, [("n".to_owned(), "3".to_owned())].into());
        assert_eq!(attempt.steps[1].index, Some(1));
        assert_eq!(attempt.result.as_ref().unwrap().status, "passed");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn json_and_protobuf_carry_the_same_batch(name in "\\PC{1,20}", data: Vec<u8>, retry: u32, ms in 0..4_000_000_000_000i64) {
            let batch = Batch {
                run: Some(crate::Run { id: name.clone(), ..Default::default() }),
                attempts: vec![Attempt {
                    test: Some(crate::Test { name, ..Default::default() }),
                    retry,
                    started_at: Some(crate::Timestamp::from_micros(ms * 1000)),
                    captures: vec![Capture { data: data.into(), ..Default::default() }],
                    ..Default::default()
                }],
                version: 0,
            }.validated().unwrap();
            prop_assert_eq!(&Batch::from_json(&serde_json::to_vec(&batch).unwrap()).unwrap(), &batch);
            prop_assert_eq!(&Batch::from_protobuf(batch.encode_to_vec().as_slice()).unwrap(), &batch);
        }

        #[test]
        fn errors_never_repeat_the_content(secret in "zq[a-z, ]{8}", shape in 0..5usize) {
            let line = [
                format!(r#"{{"run":{{"id":"r","shard":"{secret}, expected {secret}"}}}}"#),
                format!(r#"{{"run":{{"id":"r","started_at":"{secret}"}}}}"#),
                format!(r#"{{"run":"{secret}"}}"#),
                format!(r#"{{"run":{{"id":"r"}},"attempts":[{{"test":{{"name":"t"}},"result":{{"status":"{secret}"}}}}]}}"#),
                format!(r#"{{"run":{{"id":"r"}},"attempts":[{{"captures":[{{"data":"{secret}!"}}]}}]}}"#),
            ][shape].clone();
            prop_assert!(!Batch::from_json(line.as_bytes()).unwrap_err().to_string().contains("zq"));
        }
    }
}
