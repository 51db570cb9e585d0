//! Telling the formats apart by their first bytes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use foldhash::HashSet;
use quick_xml::events::Event;

use super::{Format, Input, ReportError, decompressed, json, open, text, xml};
use crate::import::file_name;

pub(crate) const HAR: &str = "HAR";
const SUPPORTED: &str = "JUnit XML, Cucumber messages, Playwright JSON, Allure, CTRF, TRX, go test -json, TanCat, SDODS, manual passes and native";

pub(crate) enum Content {
    Report(Format),
    Archive,
    Unsupported(&'static str),
    Empty,
    Other,
}

pub(crate) fn unsupported(format: &str) -> String {
    match format {
        HAR => "it is a HAR file, which is stored only as an attachment of a test or of a manual pass".into(),
        _ => format!("it is {format}, which testlake does not read; have the runner write JUnit XML"),
    }
}

pub(crate) fn recognise_file(path: &Path) -> Result<Content, ReportError> {
    recognise_stream(&file_name(path), &mut File::open(path)?)
}

/// False for a file that can only be a capture, such as a log, an image or a trace.
pub fn holds_reports(path: &Path) -> bool {
    match recognise_file(path) {
        Ok(Content::Archive) => crate::import::may_hold_a_report(path),
        Ok(Content::Unsupported(_) | Content::Other) => false,
        _ => true,
    }
}

pub(crate) fn recognise_stream(name: &str, content: &mut dyn Read) -> Result<Content, ReportError> {
    Ok(recognise(name, &text(decompressed(content)?).peek()?.0))
}

/// Whether it holds native batches, and the stream again.
pub(crate) fn sniff_stream(stream: impl Read + 'static) -> Result<(bool, Input<'static>), ReportError> {
    let (head, input) = text(decompressed(stream)?).peek()?;
    Ok((matches!(recognise("", &head), Content::Report(Format::Native)), input))
}

fn extension(name: &str) -> String {
    let name = file_name(name).to_ascii_lowercase();
    name.trim_end_matches(".gz").rsplit_once('.').map(|(_, extension)| extension.to_owned()).unwrap_or_default()
}

pub(crate) fn mentions_results(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words =
        ["junit", "result", "report", "cucumber", "messages", "ctrf", "gotest", "go-test", ".evidence.", "manual-pass"];
    name.starts_with("test-") || words.iter().any(|word| name.contains(word))
}

pub(crate) fn is_named_as_report(name: &str) -> bool {
    let extension = extension(name);
    extension == "trx" || (["xml", "json", "ndjson", "jsonl"].contains(&extension.as_str()) && mentions_results(name))
}

/// Whether it ends before it has said what it is.
pub(crate) fn is_cut_short(path: &Path) -> bool {
    syntax_error(path).is_some_and(|cause| cause.to_string().contains("cut off"))
}

pub(crate) fn why_no_report(path: &Path) -> ReportError {
    match recognise_file(path) {
        Err(cause) => cause,
        Ok(Content::Empty) => "it is empty".into(),
        Ok(_) => {
            syntax_error(path).unwrap_or_else(|| format!("it is no test report; testlake reads {SUPPORTED}").into())
        }
    }
}

fn syntax_error(path: &Path) -> Option<ReportError> {
    let (head, _) = open(path).ok()?.peek().ok()?;
    match head.trim_ascii_start().first()? {
        b'{' => json::read_whole(path).err().filter(|cause| !cause.to_string().contains("second report")),
        b'<' => xml::Reader::open(path)
            .and_then(|mut reader| {
                reader.next()?.ok_or("it is cut off")?;
                while reader.next()?.is_some() {}
                Ok(())
            })
            .err(),
        _ => None,
    }
}

fn recognise(name: &str, head: &[u8]) -> Content {
    let mentions = |word: &str| memchr::memmem::find(head, word.as_bytes()).is_some();
    if head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06") || head.get(257..262) == Some(b"ustar") {
        return Content::Archive;
    } else if head.starts_with(b"SQLite format 3\0") {
        let is_history = name.ends_with("run_results.sqlite") || (mentions("test_results") && mentions("test_package"));
        return if is_history { Content::Report(Format::TancatHistory) } else { Content::Other };
    }
    // A runner's output can have other lines before its events. A document or a program that quotes some is no report.
    let may_have_noise = ["", "json", "jsonl", "ndjson", "log", "txt", "out"].contains(&extension(name).as_str());
    match head.trim_ascii_start() {
        [] => Content::Empty,
        [b'<', ..] => recognise_xml(head),
        [b'{' | b'[', ..] => recognise_json(name, head),
        [b'T', b'A', b'P', b' ', b'v', ..] => Content::Unsupported("TAP"),
        _ if may_have_noise => match recognise_json(name, head) {
            events @ Content::Report(Format::Gotest | Format::Cucumber | Format::Native) => events,
            _ => Content::Other,
        },
        _ => Content::Other,
    }
}

fn recognise_xml(head: &[u8]) -> Content {
    let head = String::from_utf8_lossy(head);
    let mut reader = quick_xml::Reader::from_str(&head);
    let root = loop {
        match reader.read_event() {
            Ok(Event::Start(root) | Event::Empty(root)) => break root,
            Ok(Event::Eof) | Err(_) => return Content::Other,
            Ok(_) => {}
        }
    };
    Content::Unsupported(match root.local_name().as_ref() {
        "testsuites" | "testsuite" => return Content::Report(Format::Junit),
        "TestRun" => return Content::Report(Format::Trx),
        "test-run" | "test-results" => "NUnit XML",
        "assemblies" => "xUnit.net XML",
        "testng-results" => "TestNG XML",
        "Site" => "CTest's dashboard XML",
        "test-suite" => "Allure 1 XML",
        "robot" => "Robot Framework XML",
        "Catch2TestRun" | "Catch" => "Catch2 XML",
        _ => return Content::Other,
    })
}

fn recognise_json(name: &str, head: &[u8]) -> Content {
    let paths = key_paths(head);
    let any = |wanted: &[&str]| wanted.iter().any(|path| paths.contains(*path));
    let all = |wanted: &[&str]| wanted.iter().all(|path| paths.contains(*path));
    let is_allure = (name.ends_with("-result.json")
        && any(&["uuid", "start", "fullName", "historyId", "labels", "stage"]))
        || (any(&["uuid"]) && any(&["historyId", "testCaseId"]) && !any(&["children"]));
    let reports = [
        (any(&["manual_pass"]) || name.ends_with("manual-pass.json"), Format::Manual),
        (
            any(&["attempts.test"])
                || (any(&["run.id"]) && any(&["attempts", "run.project", "run.package", "run.started_at"])),
            Format::Native,
        ),
        (
            any(&["meta.protocolVersion", "gherkinDocument", "pickle", "testRunStarted", "testCaseStarted"]),
            Format::Cucumber,
        ),
        (any(&["Action"]) && any(&["Package", "ImportPath", "Test"]), Format::Gotest),
        (any(&["schema_version"]) && (any(&["test.name"]) || all(&["run_history", "steps"])), Format::Tancat),
        (
            any(&["results.tool"]) || all(&["reportFormat", "results"]) || all(&["results.summary", "results.tests"]),
            Format::Ctrf,
        ),
        (
            !any(&["settings"])
                && (any(&["suites.specs"])
                    || all(&["config.rootDir", "config.projects"])
                    || all(&["config", "suites", "errors"])),
            Format::Playwright,
        ),
        (is_allure, Format::Allure),
    ];
    let others = [
        (any(&["log.entries", "log.creator"]), HAR),
        (all(&["elements", "keyword"]) || any(&["elements.steps"]), "the older Cucumber JSON"),
        (any(&["numTotalTests", "numFailedTestSuites"]), "Jest JSON"),
        (all(&["stats.suites", "stats.passes"]), "Mocha JSON"),
        (any(&["examples.full_description"]), "RSpec JSON"),
        (all(&["exitcode", "summary"]), "pytest-json-report's JSON"),
    ];
    let report = reports.into_iter().find_map(|(is_it, format)| is_it.then_some(Content::Report(format)));
    report
        .or_else(|| others.into_iter().find_map(|(is_it, name)| is_it.then_some(Content::Unsupported(name))))
        .unwrap_or(Content::Other)
}

/// The keys of the first two levels of objects, as `key` and `key.key`, of every document that begins in `head`.
fn key_paths(head: &[u8]) -> HashSet<String> {
    let (mut paths, mut outer, mut depth, mut at) = (HashSet::default(), String::new(), 0usize, 0);
    while let Some(byte) = head.get(at) {
        at += 1;
        match byte {
            b'\n' if head[at..].starts_with(b"{\"") => depth = 0,
            b'{' => depth += 1,
            b'}' => depth = depth.saturating_sub(1),
            b'"' if depth > 0 => {
                let start = at;
                while let Some(byte) = head.get(at).filter(|byte| !matches!(byte, b'"' | b'\n')) {
                    at += if *byte == b'\\' { 2 } else { 1 };
                }
                if head.get(at) == Some(&b'"') {
                    at += 1;
                    if depth <= 2 && head[at..].trim_ascii_start().starts_with(b":") {
                        let key = String::from_utf8_lossy(&head[start..at - 1]);
                        if depth == 1 {
                            outer = key.chars().take(64).collect();
                        }
                        paths.insert(if depth == 1 { outer.clone() } else { format!("{outer}.{key}") });
                    }
                }
            }
            _ => {}
        }
    }
    paths
}
