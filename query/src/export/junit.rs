//! JUnit XML. A test's last try is its result, and the earlier ones are written as Maven's Surefire writes reruns.

use testlake_proto::{FAILED, SKIPPED};

use super::run_of;
use crate::page::{Item, cell_text, text};

pub(super) const OPENING: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n";
pub(super) const CLOSING: &str = "</testsuites>\n";

/// XML 1.0 has no way to write most control characters.
fn escaped(text: &str) -> String {
    let allowed = text.replace(
        |letter: char| (letter < ' ' && !"\t\n\r".contains(letter)) || matches!(letter, '\u{fffe}' | '\u{ffff}'),
        "\u{fffd}",
    );
    quick_xml::escape::escape(allowed).into_owned()
}

fn attribute(text: &str) -> String {
    escaped(text).replace('\n', "&#10;").replace('\r', "&#13;").replace('\t', "&#9;")
}

fn outcome(attempt: &Item) -> Option<&'static str> {
    match (text(attempt, "status"), text(attempt, "reason")) {
        (FAILED, "error" | "interrupted") => Some("error"),
        (FAILED, _) => Some("failure"),
        (SKIPPED, _) => Some("skipped"),
        _ => None,
    }
}

fn seconds(attempt: &Item) -> f64 {
    attempt["duration_ms"].as_f64().unwrap_or_default() / 1000.0
}

fn problem(element: &str, attempt: &Item) -> String {
    let (reason, message) = (
        Some(text(attempt, "reason")).filter(|reason| !reason.is_empty()).unwrap_or(text(attempt, "status")),
        text(attempt, "error"),
    );
    let stack = escaped(text(attempt, "stack"));
    format!("      <{element} type=\"{}\" message=\"{}\">{stack}</{element}>\n", attribute(reason), attribute(message))
}

fn case(tries: &[Item]) -> String {
    let (last, earlier) = (&tries[tries.len() - 1], &tries[..tries.len() - 1]);
    let variant = Some(text(last, "variant"))
        .filter(|variant| !variant.is_empty())
        .map(|variant| format!(" [{variant}]"))
        .unwrap_or_default();
    let [name, suite] = [&(text(last, "test_name").to_owned() + &variant), text(last, "suite")].map(attribute);
    let mut xml = format!("    <testcase name=\"{name}\" classname=\"{suite}\" time=\"{:.3}\">\n", seconds(last));
    xml.extend(outcome(last).map(|element| problem(element, last)));
    let rerun = if last["status"] == FAILED { "rerunFailure" } else { "flakyFailure" };
    xml.extend(earlier.iter().filter(|attempt| attempt["status"] == FAILED).map(|attempt| problem(rerun, attempt)));
    for (element, column) in
        [("system-out", "stdout"), ("system-err", "stderr")].into_iter().filter(|(_, column)| !last[*column].is_null())
    {
        xml += &format!("      <{element}>{}</{element}>\n", escaped(text(last, column)));
    }
    xml + "    </testcase>\n"
}

/// One for each run.
pub(super) fn suites(runs: &[Item], attempts: &[Item]) -> String {
    let mut xml = String::new();
    for run in runs {
        let own = attempts
            .chunk_by(|one, next| run_of(one) == run_of(next))
            .find(|own| run_of(&own[0]) == run_of(run))
            .unwrap_or_default();
        let is_same = |one: &Item, next: &Item| {
            ["source", "test_id", "variant"].iter().all(|column| one[*column] == next[*column])
        };
        let tests: Vec<&[Item]> = own.chunk_by(is_same).collect();
        // A run that was cut short or could not load its tests must not read as green.
        let mut faults: Vec<String> = run["errors"].as_array().into_iter().flatten().map(cell_text).collect();
        faults.extend((run["incomplete"] == true).then(|| "the run is incomplete".into()));
        let count =
            |wanted: &str| tests.iter().filter(|tries| outcome(&tries[tries.len() - 1]) == Some(wanted)).count();
        xml += &format!(
            "  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\" time=\"{:.3}\" timestamp=\"{}\">\n",
            attribute(&run_of(run).join("/")),
            tests.len() + faults.len(),
            count("failure"),
            count("error") + faults.len(),
            count("skipped"),
            own.iter().map(seconds).sum::<f64>().abs(),
            text(run, "started_at").get(..19).unwrap_or_default(),
        );
        xml.extend(tests.into_iter().map(case));
        xml.extend(faults.iter().map(|fault| {
            format!(
                "    <testcase name=\"the run\" classname=\"testlake\"><error message=\"{}\"/></testcase>\n",
                attribute(fault)
            )
        }));
        xml += "  </testsuite>\n";
    }
    xml
}
