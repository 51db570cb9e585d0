//! The kinds of row, their columns, and where each column's value comes from.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde_json::{Value, json};
use testlake_proto::{Attempt, Capture, Outcome, Run, Step, Test, Timestamp};

use crate::Reject;
use Source::{Flag, Float, Integer, Json, Key, Text, Texts, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// The first that was heard of a run: exactly one row for each.
    Run,
    /// Each later batch that told something new about its run.
    RunUpdate,
    Attempt,
    /// An attempt that had no result yet.
    OpenAttempt,
    Step,
    Capture,
    Reject,
    /// What keeps a purged or revised row from coming back.
    Seal,
}

/// All that one row can draw on. The parts that its kind does not use are empty.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub(crate) run: &'a Run,
    pub(crate) attempt: &'a Attempt,
    pub(crate) test: &'a Test,
    pub(crate) test_id: &'a str,
    pub(crate) result: &'a Outcome,
    pub(crate) step: &'a Step,
    pub(crate) capture: &'a Capture,
    /// The content of a small text capture.
    pub(crate) capture_text: &'a str,
    pub(crate) reject: &'a Reject,
    pub(crate) started_at: Timestamp,
    /// Its own time was implausible, so it has that of its attempt, its run or its arrival.
    pub(crate) time_adjusted: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Text(for<'a> fn(&Row<'a>) -> &'a str),
    /// Text that is never null, so that a plain join on it loses no row.
    Key(for<'a> fn(&Row<'a>) -> &'a str),
    Texts(for<'a> fn(&Row<'a>) -> &'a [String]),
    /// A map, as JSON text: every engine reads that.
    Json(for<'a> fn(&Row<'a>) -> &'a BTreeMap<String, String>),
    Integer(fn(&Row<'_>) -> Option<i64>),
    Float(fn(&Row<'_>) -> Option<f64>),
    Flag(fn(&Row<'_>) -> bool),
    Time(fn(&Row<'_>) -> Option<Timestamp>),
}

pub(crate) type Column = (&'static str, Source);

const OF_RUN: &[Column] = &[
    ("project", Text(|row| &row.run.project)),
    ("package", Text(|row| &row.run.package)),
    ("run_id", Text(|row| &row.run.id)),
    ("source", Key(|row| &row.run.source)),
    ("commit", Text(|row| &row.run.commit)),
    ("branch", Text(|row| &row.run.branch)),
];
const OF_TEST: &[Column] = &[
    ("test_id", Text(|row| row.test_id)),
    ("suite", Text(|row| &row.test.suite)),
    ("test_name", Text(|row| &row.test.name)),
    ("variant", Key(|row| &row.attempt.variant)),
    ("retry", Integer(|row| Some(row.attempt.retry.into()))),
    ("story", Text(|row| &row.test.story)),
    ("condition", Text(|row| &row.test.condition)),
    ("tags", Texts(|row| &row.test.tags)),
];
const WHEN: &[Column] =
    &[("started_at", Time(|row| Some(row.started_at))), ("time_adjusted", Flag(|row| row.time_adjusted))];
const RUN: &[Column] = &[
    ("finished_at", Time(|row| row.run.finished_at)),
    ("environment", Json(|row| &row.run.environment)),
    ("build_url", Text(|row| &row.run.build_url)),
    ("errors", Texts(|row| &row.run.errors)),
    ("shard", Integer(|row| row.run.shard.map(i64::from))),
    ("shards", Integer(|row| row.run.shards.map(i64::from))),
    ("batch", Integer(|row| row.run.batch.map(i64::from))),
    ("batches", Integer(|row| row.run.batches.map(i64::from))),
    ("report", Text(|row| &row.run.report)),
    ("cut_off", Flag(|row| row.run.cut_off)),
    ("live", Flag(|row| row.run.live)),
];
const ATTEMPT: &[Column] = &[
    ("status", Text(|row| &row.result.status)),
    ("reason", Text(|row| &row.result.reason)),
    ("duration_ms", Float(|row| row.result.duration_ms)),
    ("error", Text(|row| &row.result.error)),
    ("stack", Text(|row| &row.result.stack)),
    ("stdout", Text(|row| &row.result.stdout)),
    ("stderr", Text(|row| &row.result.stderr)),
    ("declared_id", Text(|row| &row.test.id)),
    ("file", Text(|row| &row.test.file)),
    ("occurrence", Integer(|row| Some(row.test.occurrence.into()))),
    ("parameters", Json(|row| &row.attempt.parameters)),
    ("attributes", Json(|row| &row.attempt.attributes)),
    // The committer sets it: a different result was stored before under the same identity.
    ("conflict", Flag(|_| false)),
];
/// To the minute, so that a stream of fragments leaves few rows.
const OPEN: &[Column] = &[(
    "active_at",
    Time(|row| {
        let times =
            row.attempt.steps.iter().filter_map(|step| step.started_at).filter(|time| *time <= Timestamp::now());
        let latest = times.fold(row.started_at, Timestamp::max);
        Some(Timestamp { seconds: latest.seconds / 60 * 60, nanos: 0 })
    }),
)];
const STEP: &[Column] = &[
    ("step_index", Integer(|row| row.step.index.map(i64::from))),
    ("parent_index", Integer(|row| row.step.parent.map(i64::from))),
    ("type", Text(|row| &row.step.r#type)),
    ("label", Text(|row| &row.step.label)),
    ("locator", Text(|row| &row.step.locator)),
    ("input_type", Text(|row| &row.step.input_type)),
    ("value", Text(|row| &row.step.value)),
    ("url", Text(|row| &row.step.url)),
    ("status", Text(|row| &row.step.status)),
    ("reason", Text(|row| &row.step.reason)),
    ("duration_ms", Float(|row| row.step.duration_ms)),
    ("error", Text(|row| &row.step.error)),
    ("attributes", Json(|row| &row.step.attributes)),
];
const CAPTURE: &[Column] = &[
    ("step_index", Integer(|row| row.capture.step.map(i64::from))),
    ("capture_kind", Text(|row| &row.capture.kind)),
    ("phase", Text(|row| &row.capture.phase)),
    ("name", Text(|row| &row.capture.name)),
    ("media_type", Text(|row| &row.capture.media_type)),
    ("size_bytes", Integer(|row| row.capture.size_bytes.map(i64::from))),
    ("digest", Text(|row| &row.capture.digest)),
    ("withheld", Text(|row| &row.capture.withheld)),
    ("redactions", Texts(|row| &row.capture.redactions)),
    ("text", Text(|row| row.capture_text)),
    ("covered", Flag(|row| row.capture.covered)),
];
const REJECT: &[Column] = &[
    ("topic", Text(|row| &row.reject.topic)),
    ("kafka_partition", Integer(|row| Some(row.reject.partition.into()))),
    ("kafka_offset", Integer(|row| Some(row.reject.offset))),
    ("received_at", Time(|row| Some(row.started_at))),
    ("reason", Text(|row| &row.reject.reason)),
    ("size_bytes", Integer(|row| i64::try_from(row.reject.size_bytes).ok())),
    ("digest", Text(|row| &row.reject.digest)),
];
/// No batch gives these rows; see [`crate::seals`].
const SEAL: &[Column] = &[("seal", Text(|_| "")), ("revision", Integer(|_| None))];

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Run,
        Self::RunUpdate,
        Self::Attempt,
        Self::OpenAttempt,
        Self::Step,
        Self::Capture,
        Self::Reject,
        Self::Seal,
    ];

    /// The value of the partition column `kind`.
    pub fn name(self) -> &'static str {
        ["run", "run_update", "attempt", "open_attempt", "step", "capture", "reject", "seal"][self as usize]
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub(crate) fn columns(self) -> Vec<Column> {
        let groups: &[&[Column]] = match self {
            Self::Run | Self::RunUpdate => &[OF_RUN, WHEN, RUN],
            Self::Attempt => &[OF_RUN, OF_TEST, WHEN, ATTEMPT],
            Self::OpenAttempt => &[OF_RUN, OF_TEST, WHEN, ATTEMPT, OPEN],
            Self::Step => &[OF_RUN, OF_TEST, WHEN, STEP],
            Self::Capture => &[OF_RUN, OF_TEST, WHEN, CAPTURE],
            Self::Reject => &[REJECT],
            Self::Seal => &[SEAL],
        };
        groups.concat()
    }

    /// So many of its first columns are the same for all rows of an attempt, and for many neighbouring rows.
    pub(crate) fn repeating_columns(self) -> usize {
        match self {
            Self::Attempt => OF_RUN.len(),
            Self::Step => OF_RUN.len() + OF_TEST.len(),
            _ => 0,
        }
    }

    pub fn column_names(self) -> Vec<&'static str> {
        self.columns().into_iter().map(|(name, _)| name).collect()
    }

    /// The columns that this kind's files hold. The table's other columns read as null.
    pub fn schema(self) -> SchemaRef {
        static SCHEMAS: LazyLock<[SchemaRef; 8]> = LazyLock::new(|| {
            Kind::ALL.map(|kind| {
                let fields =
                    kind.columns().into_iter().map(|(name, source)| Field::new(name, source.data_type(), true));
                Arc::new(Schema::new(fields.collect::<Vec<_>>()))
            })
        });
        SCHEMAS[self as usize].clone()
    }
}

impl Source {
    fn data_type(self) -> DataType {
        match self {
            Text(_) | Key(_) | Json(_) => DataType::Utf8,
            Texts(_) => DataType::List(list_element()),
            Integer(_) => DataType::Int64,
            Float(_) => DataType::Float64,
            Flag(_) => DataType::Boolean,
            Time(_) => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        }
    }

    fn delta_type(self) -> Value {
        match self {
            Text(_) | Key(_) | Json(_) => json!("string"),
            Texts(_) => json!({"type": "array", "elementType": "string", "containsNull": true}),
            Integer(_) => json!("long"),
            Float(_) => json!("double"),
            Flag(_) => json!("boolean"),
            Time(_) => json!("timestamp"),
        }
    }
}

pub(crate) const UTC: &str = "+00:00";

pub(crate) fn list_element() -> Arc<Field> {
    Arc::new(Field::new("element", DataType::Utf8, true))
}

/// The columns of all kinds, and the two partition columns.
pub(crate) fn delta_schema() -> Value {
    let mut columns = vec![("kind", json!("string")), ("day", json!("date"))];
    for (name, source) in Kind::ALL.into_iter().flat_map(Kind::columns) {
        match columns.iter().find(|(known, _)| *known == name) {
            Some((_, known_type)) => assert_eq!(*known_type, source.delta_type(), "{name} has one type in all kinds"),
            None => columns.push((name, source.delta_type())),
        }
    }
    let field = |(name, delta_type)| json!({"name": name, "type": delta_type, "nullable": true, "metadata": {}});
    json!({"type": "struct", "fields": columns.into_iter().map(field).collect::<Vec<_>>()})
}
