//! Redacted batches, turned into Arrow rows by kind and day.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use testlake_proto::{Attempt, Capture, Outcome, Run, Step, Test, Timestamp, test_id};
use testlake_redact::{Blob, Redacted};

use crate::builder::Builder;
use crate::schema::{Kind, Row};
use crate::texts::Texts;

/// A capture up to this size is in its row too, where a search reads it without a request of its own.
const MAX_TEXT_BYTES: usize = 16 << 10;
/// Each column passes over their rows, so they should fit the processor's cache.
const ATTEMPTS_AT_ONCE: usize = 32;
const SECONDS_PER_DAY: i64 = 86_400;

/// A Kafka message that could not be read. It holds nothing of the content.
#[derive(Debug, Default)]
pub struct Reject {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
    pub size_bytes: usize,
    pub digest: String,
}

/// Rows of one kind and one day, counted from 1970.
pub(crate) struct Group {
    pub(crate) kind: Kind,
    pub(crate) day: i32,
    /// Above 0, they replace the rows in their positions.
    pub(crate) revision: u64,
    pub(crate) rows: RecordBatch,
}

/// What a commit stores.
#[derive(Default)]
pub struct Rows {
    pub(crate) groups: Vec<Group>,
    pub(crate) blobs: Vec<Blob>,
}

#[derive(Default)]
pub struct RowsBuilder {
    groups: BTreeMap<(Kind, i32, u64), Vec<Builder>>,
    blobs: Vec<Blob>,
    bytes: usize,
    nothing: Nothing,
    /// Of the largest group of each kind the last time: its rows, and each column's bytes of text.
    sizes: BTreeMap<Kind, (usize, Vec<usize>)>,
}

/// The parts that a row's kind does not use.
type Nothing = Arc<(Run, Attempt, Test, Outcome, Step, Capture, Reject)>;

fn empty_row(nothing: &Nothing) -> Row<'_> {
    let (run, attempt, test, result, step, capture, reject) = &**nothing;
    let started_at = Timestamp::now();
    Row {
        run,
        attempt,
        test,
        test_id: "",
        result,
        step,
        capture,
        capture_text: "",
        reject,
        started_at,
        time_adjusted: false,
    }
}

impl RowsBuilder {
    /// About how much memory the rows take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The lake must already hold what the batch refers to: see [`Lake::check_references`](crate::Lake::check_references).
    pub fn add(&mut self, mut batch: Redacted) {
        let blobs = batch.detach_captures(0);
        self.bytes += blobs.iter().map(|blob| blob.content().len()).sum::<usize>();
        let small = blobs.iter().filter(|blob| blob.content().len() <= MAX_TEXT_BYTES);
        let texts: HashMap<&str, &str> =
            small.filter_map(|blob| Some((blob.digest(), str::from_utf8(blob.content()).ok()?))).collect();

        let nothing = self.nothing.clone();
        let arrival = empty_row(&nothing);
        let horizon = arrival.started_at.seconds + 366 * SECONDS_PER_DAY;
        let first_attempt = || batch.attempts().iter().filter_map(|attempt| attempt.started_at).min();
        let run = Row { run: batch.run(), ..arrival }.at(batch.run().started_at.or_else(first_attempt), horizon);

        // The committer tells the first row of a run from its updates.
        self.append(Kind::Run, &[run]);
        batch
            .attempts()
            .chunks(ATTEMPTS_AT_ONCE)
            .for_each(|attempts| self.add_attempts(run, attempts, &texts, horizon));
        self.blobs.extend(blobs);
    }

    /// `texts` are those of small captures, by digest.
    fn add_attempts(&mut self, run: Row<'_>, attempts: &[Attempt], texts: &HashMap<&str, &str>, horizon: i64) {
        let test_ids: Vec<String> = attempts.iter().map(|attempt| test_id(run.run, attempt)).collect();
        let (mut finished, mut open, mut captures) = (Vec::with_capacity(attempts.len()), Vec::new(), Vec::new());
        let mut steps = Vec::with_capacity(attempts.iter().map(|attempt| attempt.steps.len()).sum());
        for (attempt, test_id) in attempts.iter().zip(&test_ids) {
            let (test, result) =
                (attempt.test.as_ref().unwrap_or(run.test), attempt.result.as_ref().unwrap_or(run.result));
            let row = Row { attempt, test, test_id, result, ..run }.at(attempt.started_at, horizon);
            if attempt.final_result().is_some() {
                finished.push(row);
            } else if !attempt.split {
                open.push(row);
            }
            steps.extend(attempt.steps.iter().map(|step| Row { step, ..row }.at(step.started_at, horizon)));
            captures.extend(attempt.captures.iter().map(|capture| Row {
                capture,
                capture_text: texts.get(capture.digest.as_str()).unwrap_or(&""),
                ..row
            }));
        }
        self.append(Kind::Attempt, &finished);
        self.append(Kind::OpenAttempt, &open);
        self.append(Kind::Step, &steps);
        self.append(Kind::Capture, &captures);
    }

    pub fn reject(&mut self, reject: &Reject) {
        let nothing = self.nothing.clone();
        self.append(Kind::Reject, &[Row { reject, ..empty_row(&nothing) }]);
    }

    /// Takes what was added, and leaves the builder empty.
    pub fn finish(&mut self) -> Rows {
        let Self { groups, blobs, .. } = std::mem::take(self);
        let group = |((kind, day, revision), builders): ((Kind, i32, u64), Vec<Builder>)| {
            let columns = builders.into_iter().map(Builder::finish).collect();
            Group { kind, day, revision, rows: batch_of(&kind.schema(), columns).expect("one list gives both") }
        };
        let groups: Vec<Group> = groups.into_iter().map(group).collect();
        for Group { kind, rows, .. } in &groups {
            let texts = rows
                .columns()
                .iter()
                .map(|column| Texts::if_text(column).map_or(0, |texts| texts.entries.value_data().len()));
            let largest = self.sizes.entry(*kind).or_default();
            *largest = std::cmp::max(std::mem::take(largest), (rows.num_rows(), texts.collect()));
        }
        Rows { groups, blobs }
    }

    fn append(&mut self, kind: Kind, rows: &[Row<'_>]) {
        for rows in rows.chunk_by(|one, next| (one.day(), one.attempt.revision) == (next.day(), next.attempt.revision))
        {
            // Only a kind's first group gets room to start with: a batch of old runs can touch thousands of days.
            let new_builders = || {
                let (rows, texts) = self.sizes.remove(&kind).unwrap_or_default();
                let sizes = texts.into_iter().chain(std::iter::repeat(0));
                kind.columns()
                    .into_iter()
                    .zip(sizes)
                    .enumerate()
                    .map(|(place, ((_, source), bytes))| {
                        Builder::new(source, place < kind.repeating_columns(), rows + rows / 8, bytes + bytes / 8)
                    })
                    .collect()
            };
            for builder in self
                .groups
                .entry((kind, rows[0].day(), rows[0].attempt.revision.min(crate::seals::PURGED - 1)))
                .or_insert_with(new_builders)
            {
                self.bytes += builder.append(rows);
            }
        }
    }
}

impl Row<'_> {
    /// This row at `time`, if that is given and plausible.
    fn at(self, time: Option<Timestamp>, horizon_seconds: i64) -> Self {
        match time {
            Some(time) if time.is_real() && time.seconds < horizon_seconds => {
                Self { started_at: Timestamp::from_micros(time.micros()), time_adjusted: false, ..self }
            }
            Some(_) => Self { time_adjusted: true, ..self },
            None => self,
        }
    }

    fn day(&self) -> i32 {
        (self.started_at.seconds / SECONDS_PER_DAY) as i32
    }
}

/// With the schema's names. A text column can be a dictionary.
pub(crate) fn batch_of(schema: &Schema, columns: Vec<ArrayRef>) -> Result<RecordBatch, ArrowError> {
    let named = schema.fields().iter().zip(columns).map(|(field, column)| (field.name(), column, true));
    RecordBatch::try_from_iter_with_nullable(named)
}
