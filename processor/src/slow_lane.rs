//! Messages with images to read, which are redacted beside the main loop so that they hold up no other run.

use std::collections::{BTreeMap, VecDeque};
use std::thread::{self, JoinHandle};

use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use testlake_lake::{Position, Reject};
use testlake_proto::Batch;
use testlake_redact::{Redacted, Redactor, is_slow_to_redact, pool_size};

use crate::decode::redact;

/// Past this, the main loop stops reading until there is room.
const MAX_BYTES: usize = 128 << 20;

type Done = Result<Redacted, Reject>;

struct Unfinished {
    /// How far its partition had been read before it.
    before: Position,
    run_id: String,
}

#[derive(Default)]
pub(crate) struct SlowLane {
    waiting: VecDeque<(OwnedMessage, Batch)>,
    working: Vec<JoinHandle<(OwnedMessage, Done)>>,
    /// By partition and offset.
    unfinished: BTreeMap<(i32, i64), Unfinished>,
    bytes: usize,
}

impl SlowLane {
    pub(crate) fn is_for(&self, message: &impl Message, batch: &Batch) -> bool {
        is_slow_to_redact(batch) || self.would_end_early(message, batch)
    }

    /// A run that looks whole before its slow messages are stored could pass a gate without them.
    fn would_end_early(&self, message: &impl Message, batch: &Batch) -> bool {
        let mut earlier = self.unfinished.range((message.partition(), 0)..(message.partition(), message.offset()));
        let end = batch.run.as_ref().filter(|run| run.finished_at.is_some() && run.batches.is_none());
        end.is_some_and(|run| earlier.any(|(_, unfinished)| unfinished.run_id == run.id))
    }

    pub(crate) fn add(&mut self, message: OwnedMessage, batch: Batch, before: Position) {
        let run_id = batch.run.as_ref().map(|run| run.id.clone()).unwrap_or_default();
        self.unfinished.insert((message.partition(), message.offset()), Unfinished { before, run_id });
        self.bytes += size(&message);
        self.waiting.push_back((message, batch));
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    /// The lake's position must not pass this one.
    pub(crate) fn before_unfinished(&self, partition: i32) -> Option<Position> {
        self.unfinished.range((partition, 0)..(partition + 1, 0)).next().map(|(_, unfinished)| unfinished.before)
    }

    /// Starts what there is room for, and returns one that is finished.
    pub(crate) fn turn(&mut self, redactor: &Redactor) -> Option<(OwnedMessage, Done)> {
        while self.working.len() < pool_size()
            && let Some(next) = self.waiting.iter().position(|(message, batch)| !self.would_end_early(message, batch))
            && let Some((message, batch)) = self.waiting.remove(next)
        {
            let mut redactor = redactor.sibling();
            self.working.push(thread::spawn(move || {
                let done = redact(&message, batch, &mut redactor);
                (message, done)
            }));
        }
        let finished = self.working.iter().position(JoinHandle::is_finished)?;
        let (message, done) = self.working.swap_remove(finished).join().ok()?;
        self.unfinished.remove(&(message.partition(), message.offset()));
        self.bytes -= size(&message);
        Some((message, done))
    }
}

/// With its batch.
fn size(message: &OwnedMessage) -> usize {
    2 * message.payload().map_or(0, <[u8]>::len)
}
