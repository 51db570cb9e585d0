//! The loop that reads, batches and commits. One commit is under way while the next is gathered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use testlake_lake::{Advance, Committer, Lake, LakeError, Metrics, Reject, RowsBuilder};
use testlake_proto::{Problem, ProblemKind};
use testlake_redact::{Recall, Redacted, Redactor, is_slow_to_redact};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::Settings;
use crate::consumer::{self, Member};
use crate::decode::{decode, redact};
use crate::slow_lane::SlowLane;

const POLL: Duration = Duration::from_millis(20);
/// How soon a change of the rules applies.
const RULES_AGE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Processor {
    settings: Settings,
    member: Arc<Member>,
    lake: Lake,
    metrics: Metrics,
    runtime: Handle,
    committer: Arc<Mutex<Committer>>,
    redactor: Redactor,
    rules_read_at: Option<Instant>,
    slow_lane: SlowLane,
    is_paused: bool,
    /// Only the offsets keep a reject from repeating, so it waits until they pass it.
    early_rejects: Vec<Reject>,
    partitions: Vec<i32>,
    /// For each partition, the offset after the last message that was read.
    read_to: BTreeMap<i32, i64>,
    /// For each partition, the lake's offset once the commit under way has landed.
    stored: BTreeMap<i32, Option<i64>>,
    /// While it is set nothing is read. From then on, reading starts again at the lake's offsets.
    restart_at: Option<Instant>,
    pending: Pending,
    committing: Option<Commit>,
}

#[derive(Default)]
struct Pending {
    rows: RowsBuilder,
    events: u64,
    next_offsets: BTreeMap<i32, i64>,
    since: Option<Instant>,
}

struct Commit {
    task: JoinHandle<Result<(), LakeError>>,
    events: u64,
    next_offsets: BTreeMap<i32, i64>,
}

impl Processor {
    /// Needs a Tokio runtime's context.
    pub fn join(settings: Settings, lake: Lake, metrics: Metrics) -> Result<Self, Problem> {
        let member = consumer::join(&settings).map_err(unavailable)?.into();
        let committer = Arc::new(Mutex::new(Committer::new(lake.clone(), metrics.clone())));
        // Two copies of a message must give the same rows, whatever came before each.
        let redactor = Redactor::new(Recall::Nothing);
        let (slow_lane, early_rejects, partitions, read_to, stored, pending) = Default::default();
        let runtime = Handle::current();
        Ok(Self {
            settings,
            member,
            lake,
            metrics,
            runtime,
            committer,
            redactor,
            rules_read_at: None,
            slow_lane,
            is_paused: false,
            early_rejects,
            partitions,
            read_to,
            stored,
            restart_at: None,
            pending,
            committing: None,
        })
    }

    /// Blocks until `stop`, and commits what it has read. It outlasts an outage of Kafka or of the store.
    pub fn run(mut self, stop: &CancellationToken) -> Result<(), Problem> {
        while !stop.is_cancelled() {
            match self.turn() {
                Err(problem) if problem.kind == ProblemKind::Unavailable => {
                    tracing::warn!("{problem}; reading again from the lake's offsets");
                    self.member.unassign().ok();
                    self.start_over(RETRY_PAUSE);
                }
                outcome => outcome?,
            }
        }
        self.start_commit()?;
        self.finish_commit()
    }

    fn turn(&mut self) -> Result<(), Problem> {
        let member = self.member.clone();
        let polled = member.poll(POLL);
        if let Some(partitions) = member.context().take_change() {
            self.partitions = partitions;
            self.start_over(Duration::ZERO);
        }
        match (self.restart_at, polled) {
            (_, Some(Err(error @ KafkaError::MessageConsumptionFatal(_)))) => {
                return Err(ProblemKind::Internal.because(error));
            }
            (Some(time), _) => return if time <= Instant::now() { self.seek() } else { Ok(()) },
            (None, Some(Ok(message))) => self.take(&message)?,
            (None, Some(Err(error))) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) => {
                return Err(unavailable(error));
            }
            // librdkafka retries the rest, and has told the context.
            (None, _) => {}
        }
        self.tend_slow_lane()?;
        if self.committing.as_ref().is_some_and(|commit| commit.task.is_finished()) {
            self.finish_commit()?;
        }
        let is_old = self.committing.is_none()
            && self.pending.since.is_some_and(|since| since.elapsed() >= self.settings.flush_age);
        if is_old || self.pending.rows.bytes() >= self.settings.flush_bytes { self.start_commit() } else { Ok(()) }
    }

    fn take(&mut self, message: &BorrowedMessage<'_>) -> Result<(), Problem> {
        if self.rules_read_at.is_none_or(|time| time.elapsed() >= RULES_AGE) {
            self.redactor.set_rules(self.runtime.block_on(self.lake.rules())?);
            self.rules_read_at = Some(Instant::now());
        }
        self.read_to.insert(message.partition(), message.offset() + 1);
        match decode(message) {
            Ok(batch) if is_slow_to_redact(&batch) => self.slow_lane.add(message.detach(), batch),
            decoded => {
                let redacted = decoded.and_then(|batch| redact(message, batch, &mut self.redactor));
                self.gather(message.partition(), redacted)?;
            }
        }
        Ok(())
    }

    /// Rows past an unfinished message can be stored before it: if they are read again, they are duplicates.
    fn gather(&mut self, partition: i32, redacted: Result<Redacted, Reject>) -> Result<(), Problem> {
        match redacted {
            Ok(mut batch) => {
                self.runtime.block_on(self.lake.check_references(&mut batch))?;
                self.metrics.consumed.inc_by(batch.events());
                self.pending.events += batch.events();
                self.pending.rows.add(batch);
            }
            Err(reject) => self.early_rejects.push(reject),
        }
        let next = self.slow_lane.first_unfinished(partition).unwrap_or(self.read_to[&partition]);
        let passed = self.early_rejects.extract_if(.., |reject| reject.partition == partition && reject.offset < next);
        passed.for_each(|reject| self.pending.rows.reject(&reject));
        self.pending.reach(partition, next);
        Ok(())
    }

    /// Reading stops while the slow lane is full. Polling goes on, or the group would drop this member.
    fn tend_slow_lane(&mut self) -> Result<(), Problem> {
        while let Some((partition, redacted)) = self.slow_lane.turn(&self.redactor) {
            self.gather(partition, redacted)?;
        }
        if self.slow_lane.is_full() != self.is_paused {
            let assigned = self.member.assignment().map_err(unavailable)?;
            if self.is_paused { self.member.resume(&assigned) } else { self.member.pause(&assigned) }
                .map_err(unavailable)?;
            self.is_paused = !self.is_paused;
        }
        Ok(())
    }

    fn start_over(&mut self, pause: Duration) {
        self.metrics.dropped.inc_by(std::mem::take(&mut self.pending).events);
        (self.slow_lane, self.early_rejects) = Default::default();
        // Whether it lands or not, the lake's offsets will tell.
        self.finish_commit().ok();
        self.restart_at = Some(Instant::now() + pause);
    }

    fn seek(&mut self) -> Result<(), Problem> {
        let snapshot = self.runtime.block_on(self.lake.snapshot())?;
        self.stored = self
            .partitions
            .iter()
            .map(|partition| (*partition, snapshot.offset(&self.lake_name(*partition))))
            .collect();
        let mut starts = TopicPartitionList::new();
        for (partition, stored) in self.stored.clone() {
            let start =
                stored.map_or(Ok(Offset::Beginning), |offset| self.checked(partition, offset).map(Offset::Offset))?;
            starts.add_partition_offset(&self.settings.topic, partition, start).map_err(unavailable)?;
        }
        if starts.count() > 0 {
            self.member.assign(&starts).map_err(unavailable)?;
            // A pause outlasts an assignment.
            self.member.resume(&starts).map_err(unavailable)?;
            self.is_paused = false;
            tracing::info!(partitions = ?self.partitions, "reading");
        }
        self.restart_at = None;
        Ok(())
    }

    /// Where to read on. Skipping lost messages in silence would make every later count a guess.
    fn checked(&mut self, partition: i32, offset: i64) -> Result<i64, Problem> {
        let topic = self.settings.topic.clone();
        let (first, end) =
            self.member.fetch_watermarks(&topic, partition, self.settings.timeout).map_err(unavailable)?;
        let reason = match offset {
            _ if offset < first => format!("Kafka deleted offsets {offset} to {} before they were read", first - 1),
            _ if offset > end => {
                format!("it ends at offset {end}, before the lake's {offset}, so it was made anew or lost data")
            }
            _ => return Ok(offset),
        };
        if !self.settings.accept_gaps {
            let detail = format!(
                "partition {partition} of {topic}: {reason}; to go on from its first message, add --accept-gaps"
            );
            return Err(ProblemKind::Internal.because(detail));
        }
        self.pending.rows.reject(&Reject { topic, partition, offset, reason, ..Reject::default() });
        self.pending.reach(partition, first);
        Ok(first)
    }

    fn start_commit(&mut self) -> Result<(), Problem> {
        self.finish_commit()?;
        let Pending { mut rows, events, next_offsets, since: Some(_) } = std::mem::take(&mut self.pending) else {
            return Ok(());
        };
        let advance = |(partition, to): (&i32, &i64)| Advance {
            partition: self.lake_name(*partition),
            from: self.stored.insert(*partition, Some(*to)).flatten(),
            to: *to,
        };
        let advances: Vec<Advance> = next_offsets.iter().map(advance).collect();
        let (committer, rows) = (self.committer.clone(), rows.finish());
        let task =
            self.runtime.spawn(async move { committer.lock().await.commit(vec![rows], &advances).await.map(drop) });
        self.committing = Some(Commit { task, events, next_offsets });
        Ok(())
    }

    fn finish_commit(&mut self) -> Result<(), Problem> {
        let Some(Commit { task, events, next_offsets }) = self.committing.take() else { return Ok(()) };
        if let Err(error) = self.runtime.block_on(task).map_err(|cause| ProblemKind::Internal.because(cause))? {
            self.metrics.dropped.inc_by(events);
            return Err(error.into());
        }
        let offsets = next_offsets
            .into_iter()
            .map(|(partition, next)| ((self.settings.topic.clone(), partition), Offset::Offset(next)));
        let told = TopicPartitionList::from_topic_map(&offsets.collect())
            .and_then(|offsets| self.member.commit(&offsets, CommitMode::Async));
        told.unwrap_or_else(|error| tracing::debug!(%error, "Kafka's own offsets are behind"));
        Ok(())
    }

    /// The cluster's id keeps apart two clusters that feed one lake.
    fn lake_name(&self, partition: i32) -> String {
        format!("testlake/{}/{}/{partition}", self.settings.cluster_id, self.settings.topic)
    }
}

impl Pending {
    fn reach(&mut self, partition: i32, next_offset: i64) {
        self.next_offsets.insert(partition, next_offset);
        self.since.get_or_insert_with(Instant::now);
    }
}

fn unavailable(error: KafkaError) -> Problem {
    ProblemKind::Unavailable.because(format!("cannot read from Kafka: {error}"))
}
