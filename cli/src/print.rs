//! Pages, for a person or for a program.

use std::io::{self, Write};

use clap::ValueEnum;
use comfy_table::{Table, presets};
use serde_json::Value;
use testlake_proto::{By, Coverage, Grain, History, Page, Scope, Search, Show, Trend};
use testlake_query::{Analysis, Question, cell_text, write_csv};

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
pub(crate) fn table_columns(question: &Question) -> &'static str {
    let analysis = match question {
        Question::Search(Search { scope: Scope::Steps, .. }) => {
            return "started_at package run_id test_name step_index label status error";
        }
        Question::Search(_) | Question::Test { .. } => {
            return "started_at package run_id test_name variant retry status error";
        }
        Question::Captures => return "started_at package run_id test_name capture_kind name digest",
        Question::Runs(_) => return "started_at project package run_id branch passed failed skipped incomplete errors",
        Question::Analysis(analysis) => analysis,
    };
    match analysis {
        Analysis::Verdicts(_) => "started_at package run_id test_name variant retry verdict verdict_reason",
        Analysis::Flaky => {
            "package test_name variant state flakes runs flake_rate runs_blocked minutes_lost failing_step test_id"
        }
        Analysis::Failures(_) => {
            "failures tests packages verdict last_seen_at error_type message place leans_to signature"
        }
        Analysis::History(_, History { forecast: true }) => {
            "started_at run_id branch variant retry status failure_chance verdict error"
        }
        Analysis::History(..) => "started_at run_id branch variant retry status verdict error",
        Analysis::Trend(Trend { show: Show::Slower, .. }) => {
            "package test_name variant earlier_ms recent_ms ratio test_id"
        }
        Analysis::Trend(Trend { show: Show::Stopped, .. }) => {
            "package test_name variant state last_run_at runs_missed test_id"
        }
        Analysis::Trend(Trend { show: Show::Locators, .. }) => "package locator uses failures heals tests last_seen_at",
        Analysis::Trend(Trend { by: By::Package | By::Project, .. }) => {
            "day project package attempts pass_rate flake_rate mean_duration_ms"
        }
        Analysis::Trend(Trend { by: By::Owner, .. }) => {
            "day project owner attempts pass_rate flake_rate mean_duration_ms"
        }
        Analysis::Trend(Trend { by: By::Tag, .. }) => "day project tag attempts pass_rate flake_rate mean_duration_ms",
        Analysis::Coverage(Coverage { by: Grain::Story, .. }) => {
            "project packages story state why conditions gaps tests passed failed skipped"
        }
        Analysis::Coverage(_) => "project packages story condition state why tests last_run_at",
        Analysis::Quarantine => "package test_name variant broken reason expires_at test_id",
        Analysis::Plan => "project package story condition reviewed title",
        Analysis::Aliases => "project former_test_id test_id test_name",
        Analysis::Baselines => "project test_name variant name run_id",
        Analysis::Owners => "project package suite test_name variant owners",
    }
}

/// Without `table_columns`, a table has all columns and whole cells.
pub(crate) fn page(page: &Page, format: Format, table_columns: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string(page)?),
        Format::Ndjson => page.items.iter().try_for_each(|item| writeln!(out, "{item}")),
        Format::Csv => write_csv(page, out),
        Format::Table => {
            let columns = table_columns.map_or_else(
                || page.columns.iter().map(String::as_str).collect(),
                |names| Vec::from_iter(names.split(' ')),
            );
            let mut table = Table::new();
            table.load_style(presets::NOTHING).set_header(columns.iter().map(|name| inert(name)));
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
    match text.char_indices().nth(if column == "verdict_reason" { 2 * MAX_CELL_CHARS } else { MAX_CELL_CHARS }) {
        _ if column.ends_with("_at") => text.get(..19).unwrap_or(&text).replace('T', " "),
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Without the control characters that would command a terminal.
pub(crate) fn inert(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n', " ")
}
