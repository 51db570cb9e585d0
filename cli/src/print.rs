//! Pages, for a person or for a program.

use std::io::{self, Write};

use clap::ValueEnum;
use comfy_table::{Table, presets};
use serde_json::Value;
use testlake_proto::{Page, Scope, Search};
use testlake_query::{Question, cell_text, write_csv};

const MAX_CELL_CHARS: usize = 60;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Json,
    Ndjson,
    Csv,
}

/// The few that fit a screen. The other formats have every column.
pub(crate) fn table_columns(question: &Question) -> &'static [&'static str] {
    match question {
        Question::Search(Search { scope: Scope::Steps, .. }) => {
            &["started_at", "package", "run_id", "test_name", "step_index", "label", "status", "error"]
        }
        Question::Search(_) | Question::History { .. } | Question::Test { .. } => {
            &["started_at", "package", "run_id", "test_name", "variant", "retry", "status", "error"]
        }
        Question::Flaky => &[
            "project",
            "package",
            "suite",
            "test_name",
            "variant",
            "runs",
            "failures",
            "flakes",
            "flake_rate",
            "test_id",
        ],
        Question::Coverage => {
            &["project", "package", "story", "state", "conditions", "tests", "passed", "failed", "skipped"]
        }
        Question::Runs => &[
            "started_at",
            "project",
            "package",
            "run_id",
            "branch",
            "passed",
            "failed",
            "skipped",
            "incomplete",
            "errors",
        ],
    }
}

/// Without `table_columns`, a table has all columns and whole cells.
pub(crate) fn page(
    page: &Page,
    format: Format,
    table_columns: Option<&[&str]>,
    out: &mut impl Write,
) -> io::Result<()> {
    match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string(page)?),
        Format::Ndjson => page.items.iter().try_for_each(|item| writeln!(out, "{item}")),
        Format::Csv => write_csv(page, out),
        Format::Table => {
            let columns = table_columns.map_or_else(|| page.columns.iter().map(String::as_str).collect(), Vec::from);
            let mut table = Table::new();
            table.load_preset(presets::NOTHING).set_header(columns.iter().map(|name| inert(name)));
            for item in &page.items {
                let item: Value = serde_json::from_str(item.get())?;
                table.add_row(columns.iter().map(|name| {
                    inert(&if table_columns.is_some() { brief(name, &item[name]) } else { cell_text(&item[name]) })
                }));
            }
            table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 1)));
            writeln!(out, "{}", table.trim_fmt())
        }
    }
}

fn brief(column: &str, value: &Value) -> String {
    let text = value
        .as_array()
        .map_or_else(|| cell_text(value), |items| items.iter().map(cell_text).collect::<Vec<_>>().join("; "));
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match text.char_indices().nth(MAX_CELL_CHARS) {
        _ if column.ends_with("_at") => text.get(..19).unwrap_or(&text).replace('T', " "),
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Without the control characters that would command a terminal.
pub(crate) fn inert(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n', " ")
}
