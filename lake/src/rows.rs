//! Redacted batches, turned into Arrow rows by kind and day.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanBuilder, Float64Builder, Int64Builder, ListBuilder, RecordBatch, StringBuilder,
    TimestampMicrosecondBuilder,
};
use testlake_proto::{Attempt, Capture, Outcome, Run, Step, Test, Timestamp, test_id};
use testlake_redact::{Blob, Redacted};

use crate::schema::{self, Kind, Row, Source};

/// A capture up to this size is in its row too, where a search reads it without a request of its own.
const MAX_TEXT_BYTES: usize = 16 << 10;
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

        let test_ids: Vec<String> = batch.attempts().iter().map(|attempt| test_id(batch.run(), attempt)).collect();
        let (mut finished, mut open, mut steps, mut captures) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (attempt, test_id) in batch.attempts().iter().zip(&test_ids) {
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
        // The committer tells the first row of a run from its updates.
        self.append(Kind::Run, &[run]);
        self.append(Kind::Attempt, &finished);
        self.append(Kind::OpenAttempt, &open);
        self.append(Kind::Step, &steps);
        self.append(Kind::Capture, &captures);
        self.blobs.extend(blobs);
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
            Group {
                kind,
                day,
                revision,
                rows: RecordBatch::try_new(kind.schema(), columns).expect("one list gives both"),
            }
        };
        let groups: Vec<Group> = groups.into_iter().map(group).collect();
        for Group { kind, rows, .. } in &groups {
            let texts = rows
                .columns()
                .iter()
                .map(|column| column.as_string_opt::<i32>().map_or(0, |texts| texts.value_data().len()));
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
                    .map(|((_, source), bytes)| Builder::new(source, rows + rows / 8, bytes + bytes / 8))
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

/// One column as it grows. An empty text, list or map is null.
enum Builder {
    Text(StringBuilder, for<'a> fn(&Row<'a>) -> &'a str),
    Key(StringBuilder, for<'a> fn(&Row<'a>) -> &'a str),
    Texts(ListBuilder<StringBuilder>, for<'a> fn(&Row<'a>) -> &'a [String]),
    Json(StringBuilder, for<'a> fn(&Row<'a>) -> &'a BTreeMap<String, String>),
    Integer(Int64Builder, fn(&Row<'_>) -> Option<i64>),
    Float(Float64Builder, fn(&Row<'_>) -> Option<f64>),
    Flag(BooleanBuilder, fn(&Row<'_>) -> bool),
    Time(TimestampMicrosecondBuilder, fn(&Row<'_>) -> Option<Timestamp>),
}

impl Builder {
    fn new(source: Source, rows: usize, text_bytes: usize) -> Self {
        let texts = || StringBuilder::with_capacity(rows, text_bytes);
        match source {
            Source::Text(read) => Self::Text(texts(), read),
            // With memory behind its empty texts: `memcmp` is slow without.
            Source::Key(read) => Self::Key(StringBuilder::with_capacity(rows, text_bytes.max(64)), read),
            Source::Texts(read) => {
                Self::Texts(ListBuilder::with_capacity(texts(), rows).with_field(schema::list_element()), read)
            }
            Source::Json(read) => Self::Json(texts(), read),
            Source::Integer(read) => Self::Integer(Int64Builder::with_capacity(rows), read),
            Source::Float(read) => Self::Float(Float64Builder::with_capacity(rows), read),
            Source::Flag(read) => Self::Flag(BooleanBuilder::with_capacity(rows), read),
            Source::Time(read) => {
                Self::Time(TimestampMicrosecondBuilder::with_capacity(rows).with_timezone(schema::UTC), read)
            }
        }
    }

    /// Returns the bytes that the rows added.
    fn append(&mut self, rows: &[Row<'_>]) -> usize {
        let mut bytes = rows.len() * 6;
        let mut push = |column: &mut StringBuilder, text: &str| {
            bytes += text.len();
            column.append_option((!text.is_empty()).then_some(text));
        };
        match self {
            Self::Text(column, read) => rows.iter().for_each(|row| push(column, read(row))),
            Self::Key(column, read) => rows.iter().map(|row| read(row)).for_each(|text| {
                bytes += text.len();
                column.append_value(text);
            }),
            Self::Texts(column, read) => {
                for texts in rows.iter().map(|row| read(row)) {
                    texts.iter().filter(|text| !text.is_empty()).for_each(|text| push(column.values(), text));
                    column.append(!texts.is_empty());
                }
            }
            Self::Json(column, read) => {
                for map in rows.iter().map(|row| read(row)) {
                    let json = if map.is_empty() { None } else { serde_json::to_string(map).ok() };
                    push(column, json.as_deref().unwrap_or_default());
                }
            }
            Self::Integer(column, read) => column.extend(rows.iter().map(|row| read(row))),
            Self::Float(column, read) => column.extend(rows.iter().map(|row| read(row))),
            Self::Flag(column, read) => rows.iter().for_each(|row| column.append_value(read(row))),
            Self::Time(column, read) => column.extend(rows.iter().map(|row| read(row).map(Timestamp::micros))),
        }
        bytes
    }

    fn finish(self) -> ArrayRef {
        match self {
            Self::Text(mut column, _) | Self::Key(mut column, _) | Self::Json(mut column, _) => {
                Arc::new(column.finish())
            }
            Self::Texts(mut column, _) => Arc::new(column.finish()),
            Self::Integer(mut column, _) => Arc::new(column.finish()),
            Self::Float(mut column, _) => Arc::new(column.finish()),
            Self::Flag(mut column, _) => Arc::new(column.finish()),
            Self::Time(mut column, _) => Arc::new(column.finish()),
        }
    }
}
