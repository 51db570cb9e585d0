//! The lists that can be asked for, and the SQL behind each.

use serde_json::{Value, json};
use testlake_analysis::Analysis;
use testlake_proto::{Filter, Page, Paging, Problem, ProblemKind, Search, Show, Trend};

use crate::conditions::{Conditions, all, literal};
use crate::engine::{Queries, Session};
use crate::page::{self, DEFAULT_LIMIT, Item, Window};
use crate::{evidence, locators, search};

pub(crate) const ATTEMPT_COLUMNS: &str = "project, package, run_id, source, commit, branch, test_id, suite, test_name, variant, \
    story, condition, tags, parameters, retry, status, reason, started_at, duration_ms, error";
/// Complete, so that pages neither repeat nor skip a row.
pub(crate) const NEWEST_FIRST: &str = "started_at DESC, run_id DESC, project, package, source, test_name, test_id, variant, retry DESC, status, duration_ms";

#[derive(Clone, Debug)]
pub enum Question {
    Search(Search),
    Runs,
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
            Self::Runs => (vec!["runs"], json!({})),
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
                Question::Search(asked) => search::search(&session, asked, &conditions, window).await,
                Question::Runs => window.cut(session.stream(&runs(&conditions)).await?).await,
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
                Question::Test { run_id, test_id } => {
                    one_run(&session, run_id, &filter).await?;
                    let sql = format!(
                        "SELECT * FROM ({}) WHERE test_id = {} AND {} ORDER BY source, variant, retry, status",
                        conditions.attempts(),
                        literal(test_id),
                        conditions.has_status()
                    );
                    let page = known_test(&session, window.cut(session.stream(&sql).await?).await?, test_id).await?;
                    let page = evidence::nest(&session, page, "steps", "true").await?;
                    let page = evidence::nest(&session, page, "captures", "true").await?;
                    evidence::add_verdicts(&session, page, &filter).await
                }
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
            let sql =
                format!("SELECT {ATTEMPT_COLUMNS} FROM ({}) WHERE {}", conditions.attempts(), conditions.has_status());
            let tests = window.top(&session, &sql, "suite, test_name, test_id, variant, source, retry, status").await?;
            let tests = evidence::add_verdicts(&session, tests, &filter).await?;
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
         ORDER BY started_at DESC, run_id DESC, project, package",
        counts.map(|status| format!("count(*) FILTER (WHERE status = '{status}') AS {status}")).join(", "),
        of_attempts.attempts(),
        counts.map(|status| format!("coalesce({status}, 0) AS {status}")).join(", "),
        all([&conditions.run, &conditions.time]),
        if conditions.picks_attempts() { "INNER" } else { "LEFT" },
        conditions.counts_status(),
    )
}

async fn one_run(session: &Session, run_id: &str, filter: &Filter) -> Result<Item, Problem> {
    let place = Filter {
        project: filter.project.clone(),
        package: filter.package.clone(),
        run_id: Some(run_id.into()),
        ..Filter::default()
    };
    let mut found = session.items(&runs(&Conditions::of(&place)?)).await?;
    if found.len() > 1 {
        return Err(ambiguous(run_id, &found));
    }
    found.pop().ok_or_else(|| ProblemKind::NotFound.because(format!("there is no run {run_id:?}")))
}

pub(crate) fn ambiguous(run_id: &str, runs: &[Item]) -> Problem {
    let places: Vec<_> =
        runs.iter().map(|run| format!("{}/{}", page::text(run, "project"), page::text(run, "package"))).collect();
    ProblemKind::Ambiguous.because(format!("the run {run_id:?} is in {}; add project and package", places.join(", ")))
}

async fn known_test(session: &Session, page: Page, test_id: &str) -> Result<Page, Problem> {
    if page.total == 0
        && session
            .items(&format!("SELECT retry FROM attempts WHERE test_id = {} LIMIT 1", literal(test_id)))
            .await?
            .is_empty()
    {
        return Err(ProblemKind::NotFound
            .because(format!("there is no test {test_id:?}; `flaky` and `search --format json` give each test_id")));
    }
    Ok(page)
}
