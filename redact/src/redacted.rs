//! The proof that a batch has been redacted, and the changes to one that cannot undo that.

use bytes::Bytes;
use prost::Message;
use testlake_proto::{Attempt, Batch, Capture, Run, content_digest};

/// Only a [`Redactor`](crate::Redactor) makes one.
#[derive(Clone, Debug, PartialEq)]
pub struct Redacted {
    run: Run,
    attempts: Vec<Attempt>,
}

/// The redacted content of a capture.
#[derive(Clone, Debug)]
pub struct Blob {
    project: String,
    digest: String,
    content: Bytes,
}

impl Blob {
    pub fn project(&self) -> &str {
        &self.project
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn content(&self) -> &Bytes {
        &self.content
    }
}

/// A field's tag and length.
const FRAMING_BYTES: usize = 8;

impl Redacted {
    pub(crate) fn new(run: Run, attempts: Vec<Attempt>) -> Self {
        Self { run, attempts }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    pub fn captures(&self) -> impl Iterator<Item = &Capture> {
        self.attempts.iter().flat_map(|attempt| &attempt.captures)
    }

    /// Attempts with a result, plus steps and captures: the unit that metrics count.
    pub fn events(&self) -> u64 {
        let events_of = |attempt: &Attempt| {
            usize::from(attempt.final_result().is_some()) + attempt.steps.len() + attempt.captures.len()
        };
        self.attempts.iter().map(events_of).sum::<usize>() as u64
    }

    pub fn into_batch(self) -> Batch {
        Batch { run: Some(self.run), attempts: self.attempts, version: 0 }
    }

    /// Takes out each content of more than `max_inline_bytes`, and leaves a reference to it.
    pub fn detach_captures(&mut self, max_inline_bytes: usize) -> Vec<Blob> {
        let captures = self.attempts.iter_mut().flat_map(|attempt| &mut attempt.captures);
        let detach = |capture: &mut Capture| {
            let text = Bytes::from(std::mem::take(&mut capture.text));
            let content = if text.is_empty() { std::mem::take(&mut capture.data) } else { text };
            capture.digest = content_digest(&content);
            capture.size_bytes = u32::try_from(content.len()).ok();
            Blob { project: self.run.project.clone(), digest: capture.digest.clone(), content }
        };
        captures.filter(|capture| capture.content().len() > max_inline_bytes).map(detach).collect()
    }

    /// Moves each capture of more than `max_bytes` into a batch of their own, which can be sent at another time.
    pub fn take_large_captures(&mut self, max_bytes: usize) -> Option<Self> {
        let part = |attempt: &mut Attempt| {
            let captures: Vec<_> =
                attempt.captures.extract_if(.., |capture| capture.content().len() > max_bytes).collect();
            (!captures.is_empty()).then(|| Attempt {
                captures,
                steps: Vec::new(),
                result: None,
                split: true,
                ..attempt.clone()
            })
        };
        let attempts: Vec<_> = self.attempts.iter_mut().filter_map(part).collect();
        (!attempts.is_empty()).then(|| Self::new(self.run.clone(), attempts))
    }

    /// Marks the references to `digest` as withheld.
    pub fn withhold(&mut self, digest: &str, why: &'static str) {
        for capture in self.attempts.iter_mut().flat_map(|attempt| &mut attempt.captures) {
            if capture.digest == digest {
                capture.digest.clear();
                capture.withheld = why.to_owned();
            }
        }
    }

    /// Divides the batch into ones of about `max_bytes` at most, which store the same rows.
    /// What declares the source to have arrived goes in the last.
    pub fn split(self, max_bytes: usize) -> Vec<Self> {
        let Self { mut run, attempts } = self;
        let errors = std::mem::take(&mut run.errors);
        let room = max_bytes.saturating_sub(run.encoded_len() + FRAMING_BYTES);
        let empty = Self::new(Run { batch: None, batches: None, finished_at: None, ..run.clone() }, Vec::new());

        let mut parts = Parts::new(empty, room);
        for error in errors {
            parts.with_room_for(error.len()).run.errors.push(error);
        }
        for attempt in attempts.into_iter().flat_map(|attempt| fragments(attempt, room)) {
            parts.with_room_for(attempt.encoded_len()).attempts.push(attempt);
        }
        let last = &mut parts.last.run;
        (last.batch, last.batches, last.finished_at) = (run.batch, run.batches, run.finished_at);
        parts.finish()
    }
}

/// The steps and captures of a large attempt go ahead of its result.
fn fragments(mut attempt: Attempt, room: usize) -> Vec<Attempt> {
    if attempt.encoded_len() <= room {
        return vec![attempt];
    }
    let (steps, captures) = (std::mem::take(&mut attempt.steps), std::mem::take(&mut attempt.captures));
    let empty = Attempt { result: None, split: true, attributes: Default::default(), ..attempt.clone() };
    let room = room.saturating_sub(empty.encoded_len());
    let mut parts = Parts::new(empty, room);
    for step in steps {
        parts.with_room_for(step.encoded_len()).steps.push(step);
    }
    for capture in captures {
        parts.with_room_for(capture.encoded_len()).captures.push(capture);
    }
    let mut fragments = parts.finish();
    fragments.push(attempt);
    fragments
}

/// Containers filled one after another.
struct Parts<T> {
    empty: T,
    room: usize,
    full: Vec<T>,
    last: T,
    used: usize,
}

impl<T: Clone> Parts<T> {
    fn new(empty: T, room: usize) -> Self {
        Self { last: empty.clone(), empty, room, full: Vec::new(), used: 0 }
    }

    fn with_room_for(&mut self, bytes: usize) -> &mut T {
        if self.used > 0 && self.used + bytes + FRAMING_BYTES > self.room {
            self.full.push(std::mem::replace(&mut self.last, self.empty.clone()));
            self.used = 0;
        }
        self.used += bytes + FRAMING_BYTES;
        &mut self.last
    }

    fn finish(mut self) -> Vec<T> {
        self.full.push(self.last);
        self.full
    }
}
