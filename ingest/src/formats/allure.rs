//! A folder of Allure 2 results.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use regex::Regex;
use serde_json::Value;
use testlake_proto::{Attempt, FAILED, Outcome, PASSED, SKIPPED, Step, Test};
use xxhash_rust::xxh3::xxh3_128;

use super::json::{self, Loose};
use super::sdods::is_plain_file;
use super::{LEVELS, ReportError, captures, describe_test, outcome};
use crate::import::{Collector, file_name, hash};

/// Results this far apart belong to two executions.
const IDLE_MS: f64 = 600_000.0;
/// A runner that starts anew takes at least this long.
const RESTART_MS: f64 = 2000.0;
const CONTAINER: &str = "-container.json";

/// A folder that is never cleaned holds several executions, which must not read as retries. Returns the files of each,
/// containers first and results in order of time, and the files that cannot be read.
pub(crate) fn executions(results: &[PathBuf]) -> (Vec<Vec<PathBuf>>, Vec<PathBuf>) {
    let (mut timeline, mut unreadable) = (Vec::new(), Vec::new());
    for path in results {
        match json::read_whole(path) {
            Ok(result) => {
                let start = result["start"].number().unwrap_or_default();
                let stop = result["stop"].number().unwrap_or(start);
                timeline.push((
                    start,
                    stop,
                    retry_key(&result),
                    result["status"] == PASSED,
                    result["uuid"].text(),
                    path,
                ));
            }
            Err(_) => unreadable.push(path.clone()),
        }
    }
    timeline.sort_by(|one, other| one.0.total_cmp(&other.0).then(one.5.cmp(other.5)));
    let mut executions: Vec<Vec<PathBuf>> = Vec::new();
    let (mut passed, mut busy_until, mut homes) = (HashSet::default(), 0.0, HashMap::default());
    for (start, stop, key, has_passed, uuid, path) in timeline {
        let pause = if busy_until > 0.0 { start - busy_until } else { 0.0 };
        if executions.is_empty() || pause > IDLE_MS || (pause >= RESTART_MS && passed.contains(&key)) {
            executions.push(Vec::new());
            passed.clear();
        }
        passed.extend(has_passed.then_some(key));
        busy_until = stop.max(busy_until);
        homes.insert(uuid, executions.len() - 1);
        executions.last_mut().into_iter().for_each(|files| files.push(path.clone()));
    }
    let mut containers = vec![Vec::new(); executions.len()];
    let beside = results
        .first()
        .and_then(|path| path.parent()?.read_dir().ok())
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    for path in beside.filter(|path| file_name(path).ends_with(CONTAINER) && is_plain_file(path)) {
        let container = json::read_whole(&path).unwrap_or_default();
        let home = container["children"].list().iter().find_map(|child| homes.get(child.str()));
        home.filter(|_| fixtures(&container).next().is_some())
            .into_iter()
            .for_each(|home| containers[*home].push(path.clone()));
    }
    containers.iter_mut().for_each(|paths| paths.sort());
    (
        containers.into_iter().zip(executions).map(|(containers, results)| [containers, results].concat()).collect(),
        unreadable,
    )
}

pub(super) fn read(out: &mut Collector<'_>) -> Result<(), ReportError> {
    let (mut containers, mut containers_of) = (Vec::new(), HashMap::<String, Vec<usize>>::default());
    // The occurrence and the next retry of each test.
    let mut tests: HashMap<u64, (u32, u32)> = HashMap::default();
    let mut first_stop = f64::MAX;
    for path in &out.report.members {
        let document = json::read_whole(path).map_err(|cause| format!("{}: {cause}", file_name(path)))?;
        if file_name(path).ends_with(CONTAINER) {
            document["children"]
                .list()
                .iter()
                .for_each(|child| containers_of.entry(child.text()).or_default().push(containers.len()));
            containers.push(document);
            continue;
        }
        // The first result that was written stays the first while the folder grows.
        if let Some(stop) = document["stop"].number().filter(|stop| *stop < first_stop) {
            (first_stop, out.identity) = (stop, Some(xxh3_128(document.to_string().as_bytes())));
        }
        let mut attempt = attempt(&document, out);
        for container in containers_of.get(document["uuid"].str()).into_iter().flatten() {
            fixtures(&containers[*container]).for_each(|fixture| add_step(fixture, "hook", None, &mut attempt, out));
        }
        let (occurrence, retry) =
            tests.entry(retry_key(&document)).or_insert_with(|| (out.next_occurrence(&attempt), 0));
        (attempt.test.get_or_insert_default().occurrence, attempt.retry) = (*occurrence, *retry);
        *retry += 1;
        out.attempt(attempt)?;
    }
    describe_run(out);
    Ok(())
}

fn describe_run(out: &mut Collector<'_>) {
    let beside = |name: &str| Some(out.folder().join(name)).filter(|path| is_plain_file(path));
    let (executor, properties) = (beside("executor.json"), beside("environment.properties"));
    out.run.build_url = executor
        .and_then(|path| json::read_whole(&path).ok())
        .map(|executor| executor["buildUrl"].text())
        .unwrap_or_default();
    out.run.environment.extend(properties.iter().flat_map(|path| read_properties(path)));
}

fn read_properties(path: &Path) -> Vec<(String, String)> {
    let (Ok(mut input), mut line, mut properties) = (super::open(path), Vec::new(), Vec::new()) else {
        return Vec::new();
    };
    while let Ok(Some(_)) = input.next_line(&mut line) {
        let line = String::from_utf8_lossy(&line);
        let property = line.split_once(['=', ':']).filter(|_| !line.starts_with(['#', '!']));
        properties.extend(property.map(|(name, value)| (name.trim().into(), value.trim().into())));
    }
    properties
}

/// Those that have something to show.
fn fixtures(container: &Value) -> impl Iterator<Item = &Value> {
    let has_evidence = |fixture: &&Value| {
        status(fixture).0 == FAILED || !fixture["attachments"].list().is_empty() || !fixture["steps"].list().is_empty()
    };
    container["befores"].list().iter().chain(container["afters"].list()).filter(has_evidence)
}

/// Those that are part of the test's identity, with their values less any object's address.
fn parameters(result: &Value) -> impl Iterator<Item = (&Value, String)> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r" at 0x[[:xdigit:]]{6,}|([A-Z$][\w$]*;?)@[0-9a-f]{6,8}([^\w.]|$)").expect("a valid pattern")
    });
    let included = result["parameters"].list().iter().filter(|parameter| parameter["excluded"] != true);
    included.map(|parameter| (parameter, ADDRESS.replace_all(&parameter["value"].text(), "$1$2").into_owned()))
}

/// Equal for the tries of one test. `historyId` alone can be shared by two parameter sets.
fn retry_key(result: &Value) -> u64 {
    let mut parts = ["historyId", "fullName", "name"].map(|key| result[key].text()).to_vec();
    if parts[0].is_empty() && parts[1].is_empty() {
        parts.push(result["uuid"].text());
    }
    parts.extend(parameters(result).map(|(_, value)| value));
    hash(&parts.iter().map(String::as_str).collect::<Vec<_>>())
}

fn attempt(result: &Value, out: &mut Collector<'_>) -> Attempt {
    let labels = result["labels"].list();
    let label = |name: &str| {
        labels
            .iter()
            .find(|label| label["name"] == name)
            .map(|label| label["value"].str())
            .filter(|value| !value.is_empty())
    };
    let mut levels: Vec<&str> = ["parentSuite", "suite", "subSuite"].into_iter().filter_map(label).collect();
    if levels.is_empty() {
        levels.extend(
            ["testClass", "feature", "package"]
                .into_iter()
                .find_map(label)
                .or(result["fullName"].str().rsplit_once(['#', '.']).map(|(class, _)| class)),
        );
    }
    let mut test = Test { suite: levels.join(LEVELS), name: result.first_of(&["name", "fullName"]), ..Test::default() };
    for label in labels {
        describe_test(&mut test, label["name"].str(), label["value"].str());
    }
    let details = &result["statusDetails"];
    let outcome = Outcome {
        error: details["message"].text(),
        stack: details["trace"].text(),
        ..outcome(status(result), duration_ms(result))
    };
    let mut attempt =
        Attempt { test: Some(test), started_at: result["start"].time(), result: Some(outcome), ..Attempt::default() };
    attempt.attributes.extend(result["fullName"].as_str().map(|name| ("full_name".into(), name.into())));
    attempt.attributes.extend(
        ["owner", "severity", "epic", "feature"]
            .into_iter()
            .filter_map(|name| Some((name.into(), label(name)?.into()))),
    );
    attempt.parameters =
        parameters(result).map(|(parameter, value)| (parameter["name"].text(), shown(parameter, value))).collect();
    add_content(result, None, &mut attempt, out);
    attempt
}

fn is_masked(parameter: &Value) -> bool {
    ["masked", "hidden"].iter().any(|mode| parameter["mode"].str().eq_ignore_ascii_case(mode))
}

fn shown(parameter: &Value, value: String) -> String {
    if is_masked(parameter) { "[masked]".into() } else { value }
}

/// The attachments and steps of a result or of a step.
fn add_content(node: &Value, step: Option<u32>, attempt: &mut Attempt, out: &mut Collector<'_>) {
    // Python's adapter writes a value's repr.
    let masked = node["parameters"].list().iter().filter(|parameter| is_masked(parameter));
    attempt.hide.extend(masked.map(|parameter| parameter["value"].text().trim_matches(['\'', '"']).to_owned()));
    for file in node["attachments"].list() {
        let capture = testlake_proto::Capture { step, ..captures::named(file["name"].str(), file["type"].str()) };
        attempt.captures.extend(out.attach(file["source"].str(), capture));
    }
    node["steps"].list().iter().for_each(|inner| add_step(inner, "step", step, attempt, out));
}

fn add_step(node: &Value, kind: &str, parent: Option<u32>, attempt: &mut Attempt, out: &mut Collector<'_>) {
    let (index, (status, reason)) = (Some(attempt.steps.len() as u32), status(node));
    let arguments = node["parameters"]
        .list()
        .iter()
        .map(|parameter| (parameter["name"].text(), shown(parameter, parameter["value"].text())));
    attempt.steps.push(Step {
        index,
        parent,
        r#type: kind.into(),
        label: node["name"].text(),
        status: status.into(),
        reason: reason.into(),
        started_at: node["start"].time(),
        duration_ms: duration_ms(node),
        error: node["statusDetails"]["message"].text(),
        attributes: arguments.collect(),
        ..Step::default()
    });
    add_content(node, index, attempt, out);
}

fn status(node: &Value) -> (&'static str, &'static str) {
    match node["status"].str().to_ascii_lowercase().as_str() {
        PASSED => (PASSED, ""),
        FAILED => (FAILED, ""),
        "broken" => (FAILED, "error"),
        _ => (SKIPPED, ""),
    }
}

fn duration_ms(node: &Value) -> Option<f64> {
    Some(node["stop"].number()? - node["start"].number()?)
}
