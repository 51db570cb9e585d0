//! The lists that can be asked for, and the SQL behind each.

use std::sync::LazyLock;

use arrow::datatypes::SchemaRef;
use serde_json::{Value, json};
use testlake_analysis::Analysis;
use testlake_lake::Kind;
use testlake_proto::{Filter, Page, Paging, Problem, ProblemKind, Runs, Search, Show, Trend};

use crate::conditions::{Conditions, all, one_of};
use crate::engine::{Queries, Session};
use crate::page::{self, DEFAULT_LIMIT, Item, Window};
use crate::scan::{Rows, Sieve};
use crate::{evidence, locators, search};

pub(crate) const ATTEMPT_COLUMNS: [&str; 20] = [
    "project",
    "package",
    "run_id",
    "source",
    "commit",
    "branch",
    "test_id",
    "suite",
    "test_name",
    "variant",
    "story",
    "condition",
    "tags",
    "parameters",
    "retry",
    "status",
    "reason",
    "started_at",
    "duration_ms",
    "error",
];

const NEWEST_RUN_FIRST: &str = "started_at DESC, run_id DESC, project, package";
/// A longer list of ids costs more to plan than it saves.
const MAX_RUNS_COUNTED_APART: usize = 1000;

#[derive(Clone, Debug)]
pub enum Question {
    Search(Search),
    Runs(Runs),
    Captures,
    Analysis(Analysis),
    /// The attempts of one test in one run, with their steps and captures.
    Test {
        run_id: String,
        test_id: String,
    },
}

impl Question {
    /// The segments of its HTTP route, and its own query parameters.
    pub fn route(&self) -> (Vec<&str>, Value) {
        let (route, parameters) = match self {
            Self::Search(search) => (vec!["search"], json!(search)),
            Self::Runs(asked) => (vec!["runs"], json!(asked)),
            Self::Captures => (vec!["captures"], json!({})),
            Self::Analysis(Analysis::Baselines) => (vec!["baselines"], json!({})),
            Self::Test { run_id, test_id } => (vec!["runs", run_id, "tests", test_id], json!({})),
            Self::Analysis(Analysis::Verdicts(blame)) => (vec!["verdicts"], json!(blame)),
            Self::Analysis(Analysis::Flaky) => (vec!["flaky"], json!({})),
            Self::Analysis(Analysis::Failures(blame)) => (vec!["failures"], json!(blame)),
            Self::Analysis(Analysis::History(test, asked)) => (vec!["tests", test, "history"], json!(asked)),
            Self::Analysis(Analysis::Trend(asked)) => (vec!["trend"], json!(asked)),
            Self::Analysis(Analysis::Coverage(asked)) => (vec!["coverage"], json!(asked)),
            Self::Analysis(Analysis::Quarantine) => (vec!["quarantine"], json!({})),
            Self::Analysis(Analysis::Plan) => (vec!["plan"], json!({})),
            Self::Analysis(Analysis::Aliases) => (vec!["aliases"], json!({})),
            Self::Analysis(Analysis::Owners) => (vec!["owners"], json!({})),
        };
        ([vec!["v1"], route].concat(), parameters)
    }
}

impl Queries {
    pub async fn list(&self, question: Question, mut filter: Filter, paging: &Paging) -> Result<Page, Problem> {
        if let Question::Test { run_id, .. } = &question {
            filter.run_id = Some(run_id.clone());
        }
        let (conditions, window) = (Conditions::of(&filter)?, Window::of(paging, DEFAULT_LIMIT)?);
        self.answer(move |session| async move {
            match &question {
                Question::Search(asked) => search::search(&session, asked, &filter, window).await,
                Question::Runs(asked) => run_list(&session, asked, &conditions, window).await,
                Question::Captures => search::captures(&session, &filter, window).await,
                Question::Analysis(Analysis::Trend(Trend { show: Show::Locators, .. })) => {
                    let steps = all([&conditions.run, &conditions.time, &conditions.test, &conditions.step]);
                    let locators = locators::of(&format!("steps WHERE {steps}"));
                    window
                        .cut(
                            session
                                .stream(&format!("SELECT * FROM ({locators}) ORDER BY {}", locators::WORST_FIRST))
                                .await?,
                        )
                        .await
                }
                Question::Analysis(analysis) => session.analysis(analysis, &filter, window).await,
                Question::Test { run_id, test_id } => one_test(&session, run_id, test_id, &filter, window).await,
            }
        })
        .await
    }

    /// A run as `runs` lists it, with a page of its attempts under `tests`.
    pub(crate) async fn run(&self, run_id: String, filter: Filter, paging: &Paging) -> Result<Value, Problem> {
        let filter = Filter { run_id: Some(run_id.clone()), ..filter };
        let (conditions, window) = (Conditions::of(&filter)?, Window::of(paging, DEFAULT_LIMIT)?);
        self.answer(move |session| async move {
            let mut run = one_run(&session, &run_id, &filter).await?;
            let sql = format!(
                "SELECT {} FROM ({}) WHERE {}",
                ATTEMPT_COLUMNS.join(", "),
                conditions.attempts(),
                conditions.has_status()
            );
            let tests = window.top(&session, &sql, "suite, test_name, test_id, variant, source, retry, status").await?;
            let mut attempts = page::parsed(&tests)?;
            let columns = evidence::add_verdicts(&session, &mut attempts, &filter).await?;
            let tests = evidence::widened(tests, &attempts, columns)?;
            run.insert("tests".into(), serde_json::to_value(tests).map_err(crate::engine::internal)?);
            Ok(run.into())
        })
        .await
    }
}

/// A run is in a window of time by its own start, and brings all its attempts.
pub(crate) fn runs(conditions: &Conditions) -> String {
    let of_attempts = Conditions { time: Vec::new(), ..conditions.clone() };
    let counts = ["passed", "failed", "skipped"];
    format!(
        "WITH counts AS (SELECT project, package, run_id, count(*) AS attempts, {} FROM ({}) GROUP BY project, package, run_id)
         SELECT project, package, run_id, commit, branch, started_at, finished_at, coalesce(attempts, 0) AS attempts, {},
                incomplete, errors, shards, environment, build_url
         FROM (SELECT * FROM runs WHERE {}) chosen {} JOIN counts USING (project, package, run_id)
         WHERE {}
         ORDER BY {NEWEST_RUN_FIRST}",
        counts.map(|status| format!("count(*) FILTER (WHERE status = '{status}') AS {status}")).join(", "),
        of_attempts.attempts(),
        counts.map(|status| format!("coalesce({status}, 0) AS {status}")).join(", "),
        all([&conditions.run, &conditions.time]),
        if conditions.picks_attempts() { "INNER" } else { "LEFT" },
        conditions.counts_status(),
    )
}

async fn run_list(session: &Session, asked: &Runs, conditions: &Conditions, window: Window) -> Result<Page, Problem> {
    let chosen = if asked.incomplete { "incomplete" } else { "true" };
    let listed = |conditions: &Conditions| {
        format!("SELECT * FROM ({}) WHERE {chosen} ORDER BY {NEWEST_RUN_FIRST}", runs(conditions))
    };
    if conditions.picks_attempts() || window.end() > MAX_RUNS_COUNTED_APART {
        return window.cut(session.stream(&listed(conditions)).await?).await;
    }
    // The page's runs first, so that only their attempts are read.
    let ids = format!(
        "SELECT run_id FROM runs WHERE {} AND {chosen} ORDER BY {NEWEST_RUN_FIRST}",
        all([&conditions.run, &conditions.time])
    );
    let (ids, mut narrowed) = (window.and_before().cut(session.stream(&ids).await?).await?, conditions.clone());
    narrowed.run.push(one_of("run_id", page::parsed(&ids)?.iter().map(|run| page::text(run, "run_id")).chain([""])));
    Ok(window.with_next(Page { total: ids.total, ..window.cut(session.stream(&listed(&narrowed)).await?).await? }))
}

fn place_of(run_id: &str, filter: &Filter) -> Filter {
    Filter {
        project: filter.project.clone(),
        package: filter.package.clone(),
        run_id: Some(run_id.into()),
        ..Filter::default()
    }
}

async fn one_run(session: &Session, run_id: &str, filter: &Filter) -> Result<Item, Problem> {
    let mut found = session.items(&runs(&Conditions::of(&place_of(run_id, filter))?)).await?;
    if found.len() > 1 { Err(ambiguous(run_id, &found)) } else { found.pop().ok_or_else(|| unknown(run_id)) }
}

fn unknown(run_id: &str) -> Problem {
    ProblemKind::NotFound.because(format!("there is no run {run_id:?}"))
}

pub(crate) fn ambiguous(run_id: &str, runs: &[Item]) -> Problem {
    let places: Vec<_> =
        runs.iter().map(|run| format!("{}/{}", page::text(run, "project"), page::text(run, "package"))).collect();
    ProblemKind::Ambiguous.because(format!("the run {run_id:?} is in {}; add project and package", places.join(", ")))
}

pub(crate) fn all_attempt_columns() -> Vec<&'static str> {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| Kind::Attempt.schema());
    SCHEMA.fields().iter().map(|field| field.name().as_str()).collect()
}

async fn one_test(
    session: &Session,
    run_id: &str,
    test_id: &str,
    filter: &Filter,
    window: Window,
) -> Result<Page, Problem> {
    let columns = all_attempt_columns();
    let place = Sieve::of_runs(&place_of(run_id, filter));
    let sieve = Sieve { required: search::with_steps(session, filter).await?, ..Sieve::of(filter)? };
    let (sieve, of_test) = (
        sieve.with("test_id", Some(test_id)).with("status", filter.known_status()?),
        place.clone().with("test_id", Some(test_id)),
    );
    let attempts = async |sieve: &Sieve| {
        let mut batches = session.select(Kind::Attempt, sieve.clone(), &columns).await?;
        for rows in session.interrupted(sieve).await? {
            batches.extend(sieve.select(&Rows::Computed(rows), &columns)?);
        }
        page::items(&batches)
    };
    let runs = page::items(&session.select(Kind::Run, place, &["project", "package"]).await?)?;
    let [run] = &runs[..] else { return Err(if runs.is_empty() { unknown(run_id) } else { ambiguous(run_id, &runs) }) };
    // The footers tell which row groups have the package.
    let mut found = attempts(
        &sieve.with("project", Some(page::text(run, "project"))).with("package", Some(page::text(run, "package"))),
    )
    .await?;
    if found.is_empty() && attempts(&of_test).await?.is_empty() {
        return Err(ProblemKind::NotFound.because(format!(
            "there is no test {test_id:?} in the run {run_id:?}; `search --format json` gives each test_id"
        )));
    }
    found.sort_by_cached_key(|attempt| {
        (
            ["source", "variant"].map(|column| page::text(attempt, column).to_owned()),
            attempt["retry"].as_u64(),
            page::text(attempt, "status").to_owned(),
        )
    });
    let page =
        Page { total: found.len(), columns: columns.iter().map(|name| (*name).into()).collect(), ..Page::default() };
    let mut found: Vec<Item> = found.into_iter().take(window.end()).skip(window.skip).collect();
    evidence::add_rows(session, &mut found, evidence::everything()).await?;
    let verdict_columns = evidence::add_verdicts(session, &mut found, filter).await?;
    evidence::widened(window.with_next(page), &found, &[&["steps", "captures"], verdict_columns].concat())
}
