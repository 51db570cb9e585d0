//! The loop that reads, batches and commits. One commit is under way while the next is gathered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use testlake_lake::{Advance, Lake, Metrics, Position, Reject, RowsBuilder};
use testlake_proto::{Problem, ProblemKind};
use testlake_redact::{Recall, Redacted, Redactor};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::committing::{Committing, Job};
use crate::consumer::{self, Member};
use crate::decode::{decode, position_after, redact};
use crate::slow_lane::SlowLane;
use crate::{Settings, lag};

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
    committing: Committing,
    redactor: Redactor,
    rules_read_at: Option<Instant>,
    slow_lane: SlowLane,
    is_paused: bool,
    /// Only the offsets keep a reject from repeating, so it waits until they pass it.
    early_rejects: Vec<Reject>,
    partitions: Vec<i32>,
    read_to: BTreeMap<i32, Position>,
    /// For each partition, the lake's position once the commit under way has landed.
    stored: BTreeMap<i32, Option<Position>>,
    /// While it is set nothing is read. From then on, reading starts again at the lake's offsets.
    restart_at: Option<Instant>,
    pending: Pending,
    /// How far the commit under way reaches.
    under_way: Option<BTreeMap<i32, Position>>,
}

#[derive(Default)]
struct Pending {
    rows: RowsBuilder,
    events: u64,
    reached: BTreeMap<i32, Position>,
    oldest_published_ms: Option<i64>,
    since: Option<Instant>,
}

impl Processor {
    /// Needs a Tokio runtime's context.
    pub fn join(settings: Settings, lake: Lake, metrics: Metrics) -> Result<Self, Problem> {
        let member = consumer::join(&settings).map_err(unavailable)?.into();
        let committing = Committing::start(lake.clone(), metrics.clone(), Handle::current());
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
            committing,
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
            under_way: None,
        })
    }

    /// Blocks until `stop`, and commits what it has read. It outlasts an outage of Kafka or of the store.
    pub fn run(mut self, stop: &CancellationToken) -> Result<(), Problem> {
        lag::watch(self.settings.clone(), self.lake.clone(), self.metrics.clone(), stop.clone())
            .map_err(unavailable)?;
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
        } else if member.context().take_new_topic() {
            // What was read before is the old topic's, and cannot be read again.
            self.start_commit()?;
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
            (None, Some(Err(error))) if consumer::is_undecompressable(&error) => self.pass_undecompressable()?,
            // librdkafka retries the rest, and has told the context.
            (None, _) => {}
        }
        self.tend_slow_lane()?;
        self.take_outcome(false)?;
        let is_old = self.under_way.is_none()
            && self.pending.since.is_some_and(|since| since.elapsed() >= self.settings.flush_age);
        if is_old || self.pending.rows.bytes() >= self.settings.flush_bytes { self.start_commit() } else { Ok(()) }
    }

    fn take(&mut self, message: &BorrowedMessage<'_>) -> Result<(), Problem> {
        if self.rules_read_at.is_none_or(|time| time.elapsed() >= RULES_AGE) {
            self.redactor.set_rules(self.runtime.block_on(self.lake.rules())?);
            self.rules_read_at = Some(Instant::now());
        }
        let (partition, after) = (message.partition(), position_after(message));
        let Some(before) = self.read_to.get(&partition).copied() else { return Ok(()) };
        if after.offset <= before.offset {
            // The last one that the lake has, which is read again to be recognised.
            return if after == before { Ok(()) } else { self.start_anew(partition, before.offset) };
        }
        self.read_to.insert(partition, after);
        match decode(message, &self.settings.projects) {
            Ok(batch) if self.slow_lane.is_for(message, &batch) => self.slow_lane.add(message.detach(), batch, before),
            decoded => {
                let redacted = decoded.and_then(|batch| redact(message, batch, &mut self.redactor));
                self.gather(message, redacted)?;
            }
        }
        Ok(())
    }

    /// Rows past an unfinished message can be stored before it: if they are read again, they are duplicates.
    fn gather(&mut self, message: &impl Message, redacted: Result<Redacted, Reject>) -> Result<(), Problem> {
        match redacted {
            Ok(mut batch) => {
                self.runtime.block_on(self.lake.check_references(&mut batch))?;
                self.metrics.consume(batch.events());
                self.pending.events += batch.events();
                self.pending.rows.add(batch);
            }
            Err(reject) => self.early_rejects.push(reject),
        }
        let partition = message.partition();
        let next = self.slow_lane.before_unfinished(partition).unwrap_or(self.read_to[&partition]);
        let passed =
            self.early_rejects.extract_if(.., |reject| reject.partition == partition && reject.offset < next.offset);
        passed.for_each(|reject| self.pending.reject(&reject, &self.metrics));
        self.pending.reach(partition, next);
        self.pending.oldest_published_ms =
            self.pending.oldest_published_ms.into_iter().chain(message.timestamp().to_millis()).min();
        Ok(())
    }

    /// Reading stops while the slow lane is full. Polling goes on, or the group would drop this member.
    fn tend_slow_lane(&mut self) -> Result<(), Problem> {
        while let Some((message, redacted)) = self.slow_lane.turn(&self.redactor) {
            self.gather(&message, redacted)?;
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
        self.metrics.settle(std::mem::take(&mut self.pending).events, false);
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
            .map(|partition| (*partition, snapshot.position(&self.settings.lake_name(*partition))))
            .collect();
        self.read_to.clear();
        let mut starts = TopicPartitionList::new();
        for (partition, stored) in self.stored.clone() {
            let start = Offset::Offset(self.first_to_read(partition, stored)?);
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

    fn first_to_read(&mut self, partition: i32, stored: Option<Position>) -> Result<i64, Problem> {
        let (first, end) = self.watermarks(partition)?;
        match stored {
            // Stored at once, so that what expires from now on is missed.
            None => self.begin_at(partition, first),
            Some(Position { offset, .. }) if offset < first => {
                let reason = format!("Kafka deleted offsets {offset} to {} before they were read", first - 1);
                self.pass_gap(partition, offset, first, reason)?;
            }
            Some(Position { offset, .. }) if offset > end => {
                let reason =
                    format!("it ends at offset {end}, before the lake's {offset}, so it was made anew or lost data");
                self.pass_gap(partition, offset, first, reason)?;
            }
            Some(stored) => {
                self.read_to.insert(partition, stored);
                return Ok(if stored.mark == 0 { stored.offset } else { (stored.offset - 1).max(first) });
            }
        }
        Ok(first)
    }

    fn watermarks(&self, partition: i32) -> Result<(i64, i64), Problem> {
        self.member.fetch_watermarks(&self.settings.topic, partition, self.settings.timeout).map_err(unavailable)
    }

    fn begin_at(&mut self, partition: i32, offset: i64) {
        self.read_to.insert(partition, Position { offset, mark: 0 });
        self.pending.reach(partition, Position { offset, mark: 0 });
    }

    fn start_anew(&mut self, partition: i32, offset: i64) -> Result<(), Problem> {
        let reason =
            format!("offset {} holds another message than the lake read there, so it was made anew", offset - 1);
        self.pass_gap(partition, offset, self.watermarks(partition)?.0, reason)?;
        self.start_commit()?;
        self.start_over(Duration::ZERO);
        Ok(())
    }

    /// librdkafka would try such a batch for ever.
    fn pass_undecompressable(&mut self) -> Result<(), Problem> {
        let idle = self.read_to.iter().filter(|(partition, _)| self.slow_lane.before_unfinished(**partition).is_none());
        let starts = idle.map(|(partition, position)| (*partition, position.offset)).collect();
        let mut stuck = consumer::first_readable(&self.settings, starts).map_err(unavailable)?;
        stuck.retain(|(partition, first)| *first > self.read_to[partition].offset);
        for &(partition, first) in &stuck {
            for offset in self.read_to[&partition].offset..first {
                let (topic, reason) =
                    (self.settings.topic.clone(), "its batch cannot be decompressed, or is over 100 MB".into());
                self.pending.reject(&Reject { topic, partition, offset, reason, ..Reject::default() }, &self.metrics);
            }
            self.begin_at(partition, first);
        }
        if !stuck.is_empty() {
            self.start_commit()?;
            self.start_over(Duration::ZERO);
        }
        Ok(())
    }

    /// Skipping lost messages in silence would make every later count a guess.
    fn pass_gap(&mut self, partition: i32, offset: i64, first: i64, reason: String) -> Result<(), Problem> {
        let topic = self.settings.topic.clone();
        if !self.settings.accept_gaps {
            let detail = format!(
                "partition {partition} of {topic}: {reason}; to go on from its first message, add --accept-gaps"
            );
            return Err(ProblemKind::Internal.because(detail));
        }
        tracing::warn!(partition, "going on past a gap: {reason}");
        self.pending.reject(&Reject { topic, partition, offset, reason, ..Reject::default() }, &self.metrics);
        self.begin_at(partition, first);
        Ok(())
    }

    fn start_commit(&mut self) -> Result<(), Problem> {
        self.finish_commit()?;
        if self.pending.since.is_none() {
            return Ok(());
        }
        let Pending { mut rows, events, reached, oldest_published_ms, .. } = std::mem::take(&mut self.pending);
        let advance = |(partition, to): (&i32, &Position)| Advance {
            partition: self.settings.lake_name(*partition),
            from: self.stored.insert(*partition, Some(*to)).flatten(),
            to: *to,
        };
        let advances: Vec<Advance> = reached.iter().map(advance).collect();
        self.committing.begin(Job { rows: rows.finish(), advances, events, oldest_published_ms })?;
        // It remembers how much room the rows took.
        (self.pending.rows, self.under_way) = (rows, Some(reached));
        Ok(())
    }

    fn finish_commit(&mut self) -> Result<(), Problem> {
        self.take_outcome(true)
    }

    fn take_outcome(&mut self, waits: bool) -> Result<(), Problem> {
        let Some(outcome) = self.under_way.as_ref().and_then(|_| self.committing.outcome(waits)) else { return Ok(()) };
        let reached = self.under_way.take().unwrap_or_default();
        outcome?;
        let offsets = reached
            .into_iter()
            .map(|(partition, next)| ((self.settings.topic.clone(), partition), Offset::Offset(next.offset)));
        let told = TopicPartitionList::from_topic_map(&offsets.collect())
            .and_then(|offsets| self.member.commit(&offsets, CommitMode::Async));
        told.unwrap_or_else(|error| tracing::debug!(%error, "Kafka's own offsets are behind"));
        Ok(())
    }
}

impl Pending {
    fn reject(&mut self, reject: &Reject, metrics: &Metrics) {
        metrics.consume(1);
        self.events += 1;
        self.rows.reject(reject);
    }

    fn reach(&mut self, partition: i32, position: Position) {
        self.reached.insert(partition, position);
        self.since.get_or_insert_with(Instant::now);
    }
}

fn unavailable(error: KafkaError) -> Problem {
    ProblemKind::Unavailable.because(format!("cannot read from Kafka: {error}"))
}
