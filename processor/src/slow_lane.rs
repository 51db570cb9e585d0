//! Messages with images to read, which are redacted beside the main loop so that they hold up no other run.

use std::collections::{BTreeSet, VecDeque};
use std::thread::{self, JoinHandle};

use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use testlake_lake::Reject;
use testlake_proto::Batch;
use testlake_redact::{Redacted, Redactor, pool_size};

use crate::decode::redact;

/// Past this, the main loop stops reading until there is room.
const MAX_BYTES: usize = 128 << 20;

type Done = Result<Redacted, Reject>;

#[derive(Default)]
pub(crate) struct SlowLane {
    waiting: VecDeque<(OwnedMessage, Batch)>,
    working: Vec<JoinHandle<(OwnedMessage, Done)>>,
    /// Partition and offset.
    unfinished: BTreeSet<(i32, i64)>,
    bytes: usize,
}

impl SlowLane {
    pub(crate) fn add(&mut self, message: OwnedMessage, batch: Batch) {
        self.unfinished.insert((message.partition(), message.offset()));
        self.bytes += size(&message);
        self.waiting.push_back((message, batch));
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    /// The lake's offset must not pass this one.
    pub(crate) fn first_unfinished(&self, partition: i32) -> Option<i64> {
        self.unfinished.range((partition, 0)..(partition + 1, 0)).next().map(|(_, offset)| *offset)
    }

    /// Starts what there is room for, and returns one that is finished, with its partition.
    pub(crate) fn turn(&mut self, redactor: &Redactor) -> Option<(i32, Done)> {
        while let Some((message, batch)) = self.waiting.pop_front_if(|_| self.working.len() < pool_size()) {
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
        Some((message.partition(), done))
    }
}

/// With its batch.
fn size(message: &OwnedMessage) -> usize {
    2 * message.payload().map_or(0, <[u8]>::len)
}
