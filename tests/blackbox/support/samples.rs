//! Small reports and archives.

use std::io::{Cursor, Write};

use serde_json::{Value, json};

/// One pixel.
pub(crate) const PNG_BASE64: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==";

pub(crate) fn png() -> Vec<u8> {
    serde_json::from_value::<testlake_proto::Capture>(json!({"data": PNG_BASE64})).unwrap().data.into()
}

pub(crate) fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}

/// A name that ends in `!` fails.
pub(crate) fn junit(suite: &str, names: &[&str]) -> String {
    let case = |name: &&str| match name.strip_suffix('!') {
        Some(name) => format!("<testcase name=\"{name}\"><failure message=\"no good\"/></testcase>\n"),
        None => format!("<testcase name=\"{name}\"/>\n"),
    };
    format!(
        "<testsuite name=\"{suite}\" timestamp=\"2026-05-01T10:00:00Z\">\n{}</testsuite>\n",
        names.iter().map(case).collect::<String>()
    )
}

/// One attempt with two steps and a capture. Its password is `tr0ub4dor-3`.
pub(crate) fn signed_in(run_id: &str) -> Value {
    json!({"run": {"id": run_id, "project": "shop", "started_at": "2026-05-01T10:00:00Z"}, "attempts": [{
        "test": {"name": "signs in"},
        "steps": [
            {"type": "navigate", "url": "https://ann:tr0ub4dor-3@shop.test/login"},
            {"type": "fill", "label": "Fill \"tr0ub4dor-3\"", "locator": "#password", "value": "tr0ub4dor-3"}],
        "captures": [{"kind": "api_request", "name": "login", "media_type": "application/json",
            "text": r#"{"method":"GET","url":"https://shop.test/me","headers":{"Authorization":"Bearer tr0ub4dor-3","Accept":"*/*"}}"#}],
        "result": {"status": "failed", "error": "the door stayed shut"}}]})
}

pub(crate) fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(content.as_ref()).unwrap();
    packed.finish().unwrap()
}

pub(crate) fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub(crate) fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, *content).unwrap();
    }
    archive.into_inner().unwrap()
}

pub(crate) fn at(second: u32) -> Value {
    json!({"seconds": 1_777_629_600 + second, "nanos": 0})
}

/// The start of a Cucumber stream with one scenario, "Pay", of two steps and a hook.
pub(crate) fn cucumber_opening(uri: &str) -> Vec<Value> {
    vec![
        json!({"meta": {"protocolVersion": "28.0.0"}}),
        json!({"gherkinDocument": {"uri": uri, "feature": {"name": "Till", "children": [{"scenario": {"id": "s", "name": "Pay",
            "location": {"line": 3}, "steps": [{"id": "g0", "keyword": "Given "}, {"id": "g1", "keyword": "Then "}]}}]}}}),
        json!({"pickle": {"id": "p", "uri": uri, "name": "Pay", "astNodeIds": ["s"], "tags": [{"name": "@req:S7"}], "steps": [
            {"id": "p0", "text": "a cart", "astNodeIds": ["g0"]}, {"id": "p1", "text": "it is paid", "astNodeIds": ["g1"]}]}}),
        json!({"testRunStarted": {"timestamp": at(0)}}),
        json!({"testCase": {"id": "c", "pickleId": "p", "testSteps": [
            {"id": "hook", "hookId": "h"}, {"id": "t0", "pickleStepId": "p0"}, {"id": "t1", "pickleStepId": "p1"}]}}),
    ]
}

/// A try of "Pay" whose second step has `status`. `extra` comes before its end.
pub(crate) fn cucumber_try(attempt: u32, status: &str, extra: &[Value]) -> Vec<Value> {
    let id = format!("try{attempt}");
    let step = |step: &str, status: &str| {
        let result = json!({"status": status, "duration": {"nanos": 250_000_000}, "message": (status == "FAILED").then_some("card refused")});
        json!({"testStepFinished": {"testCaseStartedId": id, "testStepId": step, "testStepResult": result, "timestamp": at(attempt * 2 + 1)}})
    };
    let start =
        json!({"testCaseStarted": {"id": id, "testCaseId": "c", "attempt": attempt, "timestamp": at(attempt * 2)}});
    let end = json!({"testCaseFinished": {"testCaseStartedId": id, "timestamp": at(attempt * 2 + 2)}});
    [&[start, step("hook", "PASSED"), step("t0", "PASSED"), step("t1", status)], extra, &[end]].concat()
}

pub(crate) fn cucumber_end() -> Vec<Value> {
    vec![json!({"testRunFinished": {"success": true, "timestamp": at(9)}})]
}

/// "Pay" fails, and passes on its retry.
pub(crate) fn cucumber() -> String {
    lines(
        [
            cucumber_opening("till.feature"),
            cucumber_try(0, "FAILED", &[]),
            cucumber_try(1, "PASSED", &[]),
            cucumber_end(),
        ]
        .concat(),
    )
}
