//! What makes two rows the same. Keys are computed from columns, alike for fresh rows and stored ones, and
//! are never stored. Start times are left out, because a row that has none is given its time of arrival.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::partition;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimestampMicrosecondType};
use testlake_proto::DERIVED_SOURCE;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use crate::Kind;
use crate::texts::Texts;

/// The hash of a run's id, or of a report's content. All copies of a row have the same one.
pub(crate) type Scope = u64;
pub(crate) type Key = u128;

const PLACE: [&str; 4] = ["project", "package", "run_id", "source"];
const ATTEMPT: [&str; 3] = ["test_id", "variant", "retry"];

/// How a file's entry in the log names a run that it holds.
pub fn run_tag(run_id: &str) -> u32 {
    tag(xxh3_64(run_id.as_bytes()))
}

pub(crate) fn tag(scope: Scope) -> u32 {
    scope as u32
}

/// Neighbouring rows from one source of one run.
pub(crate) struct Stretch {
    pub(crate) rows: std::ops::Range<usize>,
    /// Where its rows' keys are remembered.
    pub(crate) scope: Scope,
    /// Where the run itself is, under `run_key`.
    pub(crate) run_scope: Scope,
    pub(crate) run_key: Key,
    place_key: Key,
    /// For a report that named no run: its key, and the run that it was put in.
    pub(crate) home: Option<(Key, String)>,
}

#[derive(Default)]
pub(crate) struct Keys {
    pub(crate) stretches: Vec<Stretch>,
    pub(crate) rows: Vec<Key>,
    /// For attempts, without the result.
    pub(crate) identities: Vec<Key>,
}

/// The columns that tell apart the rows of one source: the identity, then the content.
fn distinguishing(kind: Kind) -> [&'static [&'static str]; 2] {
    match kind {
        Kind::Run | Kind::RunUpdate => [
            &["commit", "branch", "environment", "build_url", "shard", "shards", "batch", "batches"],
            &["errors", "cut_off", "live", "finished_at"],
        ],
        Kind::Attempt => [&ATTEMPT, &["status", "reason", "duration_ms", "error"]],
        Kind::OpenAttempt => [&ATTEMPT, &["error", "active_at"]],
        Kind::Step => [&ATTEMPT, &["step_index", "type", "status", "duration_ms"]],
        Kind::Capture => [&ATTEMPT, &["step_index", "capture_kind", "phase", "name", "digest"]],
        // Offsets alone keep these from repeating.
        Kind::Reject | Kind::Seal => [&[], &[]],
    }
}

/// The columns that say where a row belongs in its source, whatever it holds.
fn position(kind: Kind) -> [&'static [&'static str]; 2] {
    match kind {
        Kind::Run | Kind::RunUpdate => [&["batch", "batches", "cut_off", "live", "finished_at"], &[]],
        Kind::Step => [&ATTEMPT, &["step_index"]],
        Kind::Capture => [&ATTEMPT, &["step_index", "capture_kind", "phase", "name"]],
        _ => [&ATTEMPT, &[]],
    }
}

/// The columns that [`Keys::of`] reads.
pub(crate) fn columns(kind: Kind) -> Vec<&'static str> {
    let [identity, content] = distinguishing(kind);
    [&PLACE, identity, content].concat()
}

impl Keys {
    pub(crate) fn of(kind: Kind, rows: &RecordBatch) -> Self {
        Self::by(kind, rows, distinguishing(kind))
    }

    /// With each row's position as its key.
    pub(crate) fn positions(kind: Kind, rows: &RecordBatch) -> Self {
        Self::by(kind, rows, position(kind))
    }

    fn by(kind: Kind, rows: &RecordBatch, columns: [&[&str]; 2]) -> Self {
        let mut keys = Self { stretches: stretches(kind, rows), ..Self::default() };
        let [identity, content] = columns.map(|names| cells(rows, names));
        // Updates are rows of the same kind to begin with.
        let seed = if kind == Kind::RunUpdate { Kind::Run } else { kind } as u64;
        for stretch in &keys.stretches {
            let mut bytes = stretch.place_key.to_le_bytes().to_vec();
            for row in stretch.rows.clone() {
                bytes.truncate(size_of::<Key>());
                identity.iter().for_each(|push| push(row, &mut bytes));
                if kind == Kind::Attempt {
                    keys.identities.push(xxh3_128_with_seed(&bytes, seed));
                }
                content.iter().for_each(|push| push(row, &mut bytes));
                keys.rows.push(xxh3_128_with_seed(&bytes, seed));
            }
        }
        keys
    }
}

pub(crate) fn stretches(kind: Kind, rows: &RecordBatch) -> Vec<Stretch> {
    if matches!(kind, Kind::Reject | Kind::Seal) || rows.num_rows() == 0 {
        return Vec::new();
    }
    let columns = PLACE.map(|name| rows.column_by_name(name));
    let telling = |column: &ArrayRef| match Texts::of(column) {
        Texts { codes: Some(codes), .. } => Some(Arc::new(codes.clone()) as ArrayRef),
        // Comparing empty texts that have no memory behind them is slow.
        Texts { entries, .. } => (!entries.value_data().is_empty()).then(|| column.clone()),
    };
    let present: Vec<ArrayRef> = columns.into_iter().flatten().filter_map(telling).collect();
    let key_of = |texts: &[&str]| {
        let mut bytes = Vec::new();
        texts.iter().for_each(|text| push_text(&mut bytes, text));
        xxh3_128(&bytes)
    };
    let stretch = |rows: std::ops::Range<usize>| {
        let [project, package, run_id, source] =
            columns.map(|column| column.map_or("", |column| Texts::of(column).at(rows.start)));
        let (run_scope, is_derived) = (xxh3_64(run_id.as_bytes()), source.starts_with(DERIVED_SOURCE));
        let place_key = key_of(&[project, package, if is_derived { "" } else { run_id }, source]);
        Stretch {
            rows,
            scope: if is_derived { xxh3_64(source.as_bytes()) } else { run_scope },
            run_scope,
            run_key: key_of(&[project, package, run_id]),
            place_key,
            home: is_derived.then(|| (place_key, run_id.to_owned())),
        }
    };
    partition(&present).expect("these are columns of one batch").ranges().into_iter().map(stretch).collect()
}

type PushCell<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

fn cells<'a>(rows: &'a RecordBatch, names: &[&str]) -> Vec<PushCell<'a>> {
    let cell = |name: &&str| -> PushCell<'a> {
        let Some(column) = rows.column_by_name(name) else { return Box::new(|_, bytes| bytes.push(0)) };
        let push_value = value_of(column.as_ref(), *name == "finished_at");
        let nulls = column.nulls();
        Box::new(move |row, bytes| {
            let is_valid = nulls.is_none_or(|nulls| nulls.is_valid(row));
            bytes.push(is_valid.into());
            if is_valid {
                push_value(row, bytes);
            }
        })
    };
    names.iter().map(cell).collect()
}

fn value_of(column: &dyn Array, is_presence_enough: bool) -> PushCell<'_> {
    match column.data_type() {
        _ if is_presence_enough => Box::new(|_, _| {}),
        DataType::Utf8 | DataType::Dictionary(..) => {
            let texts = Texts::of(column);
            Box::new(move |row, bytes| push_text(bytes, texts.at(row)))
        }
        DataType::Int64 => {
            let numbers = column.as_primitive::<Int64Type>();
            Box::new(move |row, bytes| bytes.extend(numbers.value(row).to_le_bytes()))
        }
        DataType::Float64 => {
            let numbers = column.as_primitive::<Float64Type>();
            Box::new(move |row, bytes| bytes.extend(numbers.value(row).to_le_bytes()))
        }
        DataType::Timestamp(..) => {
            let times = column.as_primitive::<TimestampMicrosecondType>();
            Box::new(move |row, bytes| bytes.extend(times.value(row).to_le_bytes()))
        }
        DataType::Boolean => Box::new(move |row, bytes| bytes.push(column.as_boolean().value(row).into())),
        _ => Box::new(move |row, bytes| {
            column
                .as_list::<i32>()
                .value(row)
                .as_string::<i32>()
                .iter()
                .flatten()
                .for_each(|text| push_text(bytes, text));
        }),
    }
}

fn push_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend((text.len() as u32).to_le_bytes());
    bytes.extend(text.as_bytes());
}
