//! The lists that can be asked for.

use serde_json::{Value, json};
use testlake_analysis::Analysis;
use testlake_lake::Kind;
use testlake_proto::{Filter, OfRun, Page, Paging, Problem, ProblemKind, Runs, Search, Show, Trend};

use crate::conditions::condition;
use crate::engine::{Queries, Session};
use crate::page::{self, DEFAULT_LIMIT, Item, MAX_ANSWER_BYTES, Window};
use crate::scan::{Sieve, apart};
use crate::{cells, evidence, locators, runs, search};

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

const IN_A_RUN: [&str; 7] = ["suite", "test_name", "test_id", "variant", "source", "retry", "status"];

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
    pub async fn list(&self, question: Question, filter: Filter, paging: &Paging) -> Result<Page, Problem> {
        page::from_json(&self.list_as_json(question, filter, paging).await?)
    }

    pub(crate) async fn list_as_json(
        &self,
        question: Question,
        mut filter: Filter,
        paging: &Paging,
    ) -> Result<Vec<u8>, Problem> {
        if let Question::Test { run_id, .. } = &question {
            filter.run_id = Some(run_id.clone());
        }
        let window = Window::of(paging, DEFAULT_LIMIT)?;
        self.answer(move |session| async move {
            let page = match &question {
                Question::Search(asked) => search::search(&session, asked, &filter, window).await,
                Question::Runs(asked) => runs::list(&session, asked, &filter, window).await,
                Question::Captures => search::captures(&session, &filter, window).await,
                Question::Analysis(Analysis::Trend(Trend { show: Show::Locators, .. })) => {
                    let mut steps = Sieve::of(&filter)?;
                    steps.tests.extend(filter.of_steps());
                    let sql = format!(
                        "SELECT * FROM ({}) ORDER BY {}",
                        locators::of(&condition(&steps)),
                        locators::WORST_FIRST
                    );
                    window.cut(session.stream(&sql).await?, MAX_ANSWER_BYTES).await
                }
                Question::Analysis(analysis) => return session.analysis(analysis, &filter, window).await,
                Question::Test { run_id, test_id } => one_test(&session, run_id, test_id, &filter, window).await,
            };
            page::json(&page?)
        })
        .await
    }

    /// A run as `runs` lists it, with a page of its attempts under `tests`.
    pub(crate) async fn run(
        &self,
        run_id: String,
        asked: OfRun,
        filter: Filter,
        paging: &Paging,
    ) -> Result<Value, Problem> {
        let (filter, window) = (Filter { run_id: Some(run_id.clone()), ..filter }, Window::of(paging, DEFAULT_LIMIT)?);
        self.answer(move |session| async move {
            let (sieve, _) = search::attempt_sieve(&session, "", &filter).await?;
            let mut run = runs::only(&run_id, runs::all(&session, &place_of(&run_id, &filter)).await?)?;
            let batches = session.attempts(&in_place_of(&run, sieve), &ATTEMPT_COLUMNS).await?;
            let mut attempts =
                cells::items(window.sorted(&batches, &IN_A_RUN.map(|column| (column, false)))?.as_slice());
            let columns = [&ATTEMPT_COLUMNS, evidence::add_verdicts(&session, &mut attempts, &filter).await?].concat();
            let tests = window.page_of(batches.iter().map(|rows| rows.num_rows()).sum(), &columns);
            let tests = if asked.steps {
                evidence::nest(&session, tests, &attempts, &evidence::everything()).await
            } else {
                evidence::widened(tests, &attempts, &[])
            };
            run.insert("tests".into(), json!(tests?));
            Ok(run.into())
        })
        .await
    }
}

/// The footers tell which row groups have the run's package.
fn in_place_of(run: &Item, sieve: Sieve) -> Sieve {
    sieve.with("project", Some(page::text(run, "project"))).with("package", Some(page::text(run, "package")))
}

fn place_of(run_id: &str, filter: &Filter) -> Filter {
    Filter {
        project: filter.project.clone(),
        package: filter.package.clone(),
        run_id: Some(run_id.into()),
        ..Filter::default()
    }
}

async fn one_test(
    session: &Session,
    run_id: &str,
    test_id: &str,
    filter: &Filter,
    window: Window,
) -> Result<Page, Problem> {
    let columns = Kind::Attempt.column_names();
    let place = Sieve::of_runs(&place_of(run_id, filter));
    let sieve = Sieve { required: search::with_steps(session, filter).await?, ..Sieve::of(filter)? };
    let (sieve, of_test) = (
        sieve.with("test_id", Some(test_id)).with("status", filter.known_status()?),
        place.clone().with("test_id", Some(test_id)),
    );
    let run = runs::only(run_id, cells::items(&session.select(Kind::Run, place, &["project", "package"]).await?))?;
    let (sieve, tests, all) =
        (in_place_of(&run, sieve), in_place_of(&run, of_test.clone()).tests, evidence::everything());
    // On another core, while this one reads the steps.
    let (other, names) = (session.clone(), columns.clone());
    let attempts = apart(async move { Ok(cells::items(&other.attempts(&sieve, &names).await?)) });
    let ((steps, captures), mut found) = futures::try_join!(evidence::read_both(session, &tests, &all), attempts)?;
    if found.is_empty() && session.attempts(&of_test, &["retry"]).await?.is_empty() {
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
    let total = found.len();
    let mut found: Vec<Item> = found.into_iter().take(window.end()).skip(window.skip).collect();
    let columns = [&columns, evidence::add_verdicts(session, &mut found, filter).await?].concat();
    evidence::nested(window.page_of(total, &columns), &found, &steps, &captures)
}
