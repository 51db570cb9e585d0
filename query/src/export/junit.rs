//! JUnit XML. A test's last try is its result, and the earlier ones are written as Maven's Surefire writes reruns.

use testlake_proto::{FAILED, Problem, SKIPPED};

use super::{ATTEMPTS_PER_PIECE, Out, run_of};
use crate::cells::Row;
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

fn outcome(attempt: Row<'_>) -> Option<&'static str> {
    match (attempt.text("status"), attempt.text("reason")) {
        (FAILED, "error" | "interrupted") => Some("error"),
        (FAILED, _) => Some("failure"),
        (SKIPPED, _) => Some("skipped"),
        _ => None,
    }
}

fn seconds(attempt: Row<'_>) -> f64 {
    attempt.value("duration_ms").as_f64().unwrap_or_default() / 1000.0
}

fn problem(element: &str, attempt: Row<'_>) -> String {
    let (reason, message) = (
        Some(attempt.text("reason")).filter(|reason| !reason.is_empty()).unwrap_or(attempt.text("status")),
        attempt.text("error"),
    );
    let stack = escaped(attempt.text("stack"));
    format!("      <{element} type=\"{}\" message=\"{}\">{stack}</{element}>\n", attribute(reason), attribute(message))
}

fn case(tries: &[Row<'_>]) -> String {
    let (last, earlier) = (tries[tries.len() - 1], &tries[..tries.len() - 1]);
    let variant = Some(last.text("variant"))
        .filter(|variant| !variant.is_empty())
        .map(|variant| format!(" [{variant}]"))
        .unwrap_or_default();
    let [name, suite] = [&(last.text("test_name").to_owned() + &variant), last.text("suite")].map(attribute);
    let mut xml = format!("    <testcase name=\"{name}\" classname=\"{suite}\" time=\"{:.3}\">\n", seconds(last));
    xml.extend(outcome(last).map(|element| problem(element, last)));
    let rerun = if last.text("status") == FAILED { "rerunFailure" } else { "flakyFailure" };
    xml.extend(
        earlier.iter().filter(|attempt| attempt.text("status") == FAILED).map(|attempt| problem(rerun, *attempt)),
    );
    for (element, column) in [("system-out", "stdout"), ("system-err", "stderr")]
        .into_iter()
        .filter(|(_, column)| !last.text(column).is_empty())
    {
        xml += &format!("      <{element}>{}</{element}>\n", escaped(last.text(column)));
    }
    xml + "    </testcase>\n"
}

/// A run is one suite.
pub(super) async fn write(run: &Item, attempts: &[Row<'_>], out: &Out) -> Result<(), Problem> {
    let is_same = |one: &Row<'_>, next: &Row<'_>| {
        ["source", "test_id", "variant"].iter().all(|column| one.text(column) == next.text(column))
    };
    let tests: Vec<&[Row<'_>]> = attempts.chunk_by(is_same).collect();
    // A run that was cut short or could not load its tests must not read as green.
    let mut faults: Vec<String> = run["errors"].as_array().into_iter().flatten().map(cell_text).collect();
    faults.extend((run["incomplete"] == true).then(|| "the run is incomplete".into()));
    let count = |wanted: &str| tests.iter().filter(|tries| outcome(tries[tries.len() - 1]) == Some(wanted)).count();
    let opening = format!(
        "  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\" time=\"{:.3}\" timestamp=\"{}\">\n",
        attribute(&run_of(run).join("/")),
        tests.len() + faults.len(),
        count("failure"),
        count("error") + faults.len(),
        count("skipped"),
        attempts.iter().copied().map(seconds).sum::<f64>().abs(),
        text(run, "started_at").get(..19).unwrap_or_default(),
    );
    out.send(opening).await?;
    for piece in tests.chunks(ATTEMPTS_PER_PIECE) {
        out.send(String::from_iter(piece.iter().copied().map(case))).await?;
    }
    let fault = |fault: &String| {
        format!(
            "    <testcase name=\"the run\" classname=\"testlake\"><error message=\"{}\"/></testcase>\n",
            attribute(fault)
        )
    };
    out.send(String::from_iter(faults.iter().map(fault)) + "  </testsuite>\n").await
}
