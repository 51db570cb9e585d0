//! One attempt to a line, as CSV or as JSON.

use serde_json::Value;
use testlake_proto::Problem;

use super::Whole;
use crate::engine::internal;
use crate::page::spreadsheet_cell;

/// TanCat's, which scripts may read by position.
const FIRST_COLUMNS: [&str; 11] = [
    "test_name",
    "condition_ref",
    "story_ref",
    "status",
    "page_url",
    "step_count",
    "step_types",
    "step_labels",
    "duration_s",
    "test_package",
    "sidecar_path",
];
const FURTHER_COLUMNS: [&str; 15] = [
    "project",
    "package",
    "run_id",
    "source",
    "commit",
    "branch",
    "test_id",
    "suite",
    "variant",
    "tags",
    "parameters",
    "retry",
    "reason",
    "started_at",
    "error",
];
/// Those that a row draws on.
pub(super) const STEP_COLUMNS: [&str; 4] = ["step_index", "type", "label", "url"];
/// By it a spreadsheet knows UTF-8.
const BYTE_ORDER_MARK: &str = "\u{feff}";

fn writer(start: &str) -> csv::Writer<Vec<u8>> {
    csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(start.into())
}

pub(super) fn csv_header() -> Result<Vec<u8>, Problem> {
    let mut csv = writer(BYTE_ORDER_MARK);
    csv.write_record(FIRST_COLUMNS.iter().chain(&FURTHER_COLUMNS)).map_err(internal)?;
    csv.into_inner().map_err(internal)
}

pub(super) fn csv(attempts: &[Whole<'_>]) -> Result<Vec<u8>, Problem> {
    let mut csv = writer("");
    for Whole { attempt, steps, .. } in attempts {
        let of_steps = |column: &'static str| steps.iter().map(move |step| step.text(column));
        let first: [Value; 11] = [
            attempt.value("test_name"),
            attempt.value("condition"),
            attempt.value("story"),
            attempt.value("status"),
            of_steps("url").rfind(|url| !url.is_empty()).into(),
            steps.len().into(),
            Vec::from_iter(of_steps("type")).join("|").into(),
            Vec::from_iter(of_steps("label")).join("|").into(),
            attempt.value("duration_ms").as_f64().map(|duration| duration.round() / 1000.0).into(),
            attempt.value("package"),
            attempt.value("file"),
        ];
        let further = FURTHER_COLUMNS.map(|column| attempt.value(column));
        csv.write_record(first.into_iter().chain(further).map(spreadsheet_cell)).map_err(internal)?;
    }
    csv.into_inner().map_err(internal)
}

pub(super) fn ndjson(attempts: &[Whole<'_>]) -> Result<Vec<u8>, Problem> {
    let mut lines = Vec::new();
    for attempt in attempts {
        serde_json::to_writer(&mut lines, attempt).map_err(internal)?;
        lines.push(b'\n');
    }
    Ok(lines)
}
