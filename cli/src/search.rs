//! `testlake search`, and `detail`, which opens one of its hits.

use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::to_raw_value;
use testlake_proto::{Filter, Page, Paging, Problem, ProblemKind};
use testlake_query::{Question, cell_text};

use crate::ask::{self, List, Output};
use crate::cache;
use crate::place::Place;
use crate::print::{self, Format};

const STEP_COLUMNS: &str = "step_index type label locator value url status duration_ms error";
const CAPTURE_COLUMNS: &str = "step_index capture_kind name size_bytes withheld digest";
const FIELDS: &str = "test_name suite variant project package run_id branch commit story condition retry status reason \
    verdict verdict_reason started_at duration_ms test_id error stack stdout stderr";

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Search {
    #[command(flatten)]
    search: testlake_proto::Search,
    /// The same as --query
    #[arg(conflicts_with = "q")]
    text: Option<String>,
    /// In place of the table, each hit in full, with its matching steps
    #[arg(long, short, env = "TESTLAKE_VERBOSE")]
    verbose: bool,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Args)]
pub(crate) struct Detail {
    /// The hit's number in the last search from this folder
    #[arg(value_name = "N")]
    number: usize,
    #[arg(long, short, env = "TESTLAKE_FORMAT", value_enum, ignore_case = true, default_value_t)]
    format: Format,
    #[command(flatten)]
    output: Output,
}

/// It holds no query, which may be a secret that someone was looking for.
#[derive(Deserialize, Serialize)]
struct LastSearch {
    lake: Option<String>,
    server: Option<String>,
    skipped: usize,
    hits: Vec<Hit>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Hit {
    project: String,
    package: String,
    run_id: String,
    source: String,
    test_id: String,
    variant: String,
    retry: u32,
}

fn last_search_file() -> Option<PathBuf> {
    cache::file("search", &std::env::current_dir().ok()?.to_string_lossy())
}

impl Search {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let Self { mut search, text, verbose, list: List { view, filter } } = self;
        search.query = text.unwrap_or(search.query);
        let question = Question::Search(search);
        let mut page = ask::page(&question, filter, &view.paging, place).await?;
        let skipped = view.paging.cursor.as_ref().and_then(|cursor| cursor.parse().ok()).unwrap_or_default();
        let hits = page.items.iter().filter_map(|item| serde_json::from_str(item.get()).ok()).collect();
        let last = LastSearch { lake: place.lake.clone(), server: place.server.clone(), skipped, hits };
        if let Some(file) = last_search_file().filter(|file| cache::write(file, &last).is_err()) {
            // `detail` must not open a hit of an earlier search.
            std::fs::remove_file(file).ok();
        }
        if view.format == Format::Table {
            for (item, number) in page.items.iter_mut().zip(skipped + 1..) {
                *item = serde_json::value::RawValue::from_string(format!("{{\"#\":{number},{}", &item.get()[1..]))
                    .map_err(|cause| ProblemKind::Internal.because(cause))?;
            }
        }
        if verbose && view.format == Format::Table {
            view.output.write(|out| in_full(&page, out))?;
            ask::tell_of_more(&page);
            return Ok(());
        }
        view.show(&page, Some(&format!("# {}", print::table_columns(&question))))
    }
}

impl Detail {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let missing = |cause: &str| ProblemKind::NotFound.because(cause);
        let last =
            last_search_file().and_then(|file| serde_json::from_slice::<LastSearch>(&std::fs::read(file).ok()?).ok());
        let LastSearch { lake, server, skipped, hits } =
            last.ok_or_else(|| missing("run `testlake search` in this folder first"))?;
        let hit =
            self.number.checked_sub(skipped + 1).and_then(|index| hits.get(index)).ok_or_else(|| match hits.len() {
                0 => missing("the last search had no hits"),
                count => missing(&format!("the last search listed hits {} to {}", skipped + 1, skipped + count)),
            })?;
        let place = if place.lake.is_some() || place.server.is_some() {
            place.clone()
        } else {
            Place { lake, server, ..place.clone() }
        };
        let Hit { project, package, run_id, test_id, .. } = hit.clone();
        let filter = Filter { project: Some(project), package: Some(package), ..Filter::default() };
        let mut page =
            ask::page(&Question::Test { run_id, test_id }, filter, &Paging { limit: Some(0), cursor: None }, &place)
                .await?;
        page.items.retain(|item| serde_json::from_str::<Hit>(item.get()).is_ok_and(|attempt| attempt == *hit));
        page.total = page.items.len();
        match self.format {
            _ if page.items.is_empty() => Err(missing("the lake has no result for that attempt")),
            Format::Table => self.output.write(|out| in_full(&page, out)),
            format => self.output.show(&page, format, None),
        }
    }
}

fn in_full(page: &Page, out: &mut dyn Write) -> io::Result<()> {
    for item in &page.items {
        let item: Value = serde_json::from_str(item.get())?;
        let of_step = STEP_COLUMNS.split(' ').filter(|name| item.get("label").is_some() && !FIELDS.contains(name));
        for name in ["#"].into_iter().chain(FIELDS.split_whitespace()).chain(of_step) {
            let text = print::inert(cell_text(&item[name]).trim_end()).replace('\n', &format!("\n{:16}", ""));
            if !text.is_empty() {
                writeln!(out, "{name:15} {text}")?;
            }
        }
        for (rows, columns) in [(&item["steps"], STEP_COLUMNS), (&item["captures"], CAPTURE_COLUMNS)] {
            let items: Vec<_> = rows.as_array().into_iter().flatten().map(to_raw_value).collect::<Result<_, _>>()?;
            if !items.is_empty() {
                writeln!(out)?;
                print::page(
                    &Page { items, columns: columns.split(' ').map(String::from).collect(), ..Page::default() },
                    Format::Table,
                    None,
                    out,
                )?;
            }
        }
        writeln!(out)?;
    }
    Ok(())
}
