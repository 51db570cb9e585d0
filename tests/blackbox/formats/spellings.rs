//! One report, saved in different ways, is stored alike. Each problem is tried in every format that can have it.

use serde_json::json;

use crate::support::*;

/// Each has one failed test, "crème", whose error is "too MARK light".
fn reports() -> Vec<(&'static str, String)> {
    let error = "too MARK light";
    let go = |action: &str, test: &str, output: &str| json!({"Action": action, "Package": "p", "Test": test, "Output": output});
    let cucumber = lines([cucumber_opening("a.feature"), cucumber_try(0, "FAILED", &[]), cucumber_end()].concat());
    let pretty = |report| serde_json::to_string_pretty(&report).unwrap();
    vec![
        (
            "r.xml",
            format!(
                "<?xml version=\"1.0\" encoding=\"UTF-16\"?>\n<testsuite><testcase name=\"crème\"><failure message=\"{error}\"/></testcase></testsuite>"
            ),
        ),
        (
            "r.trx",
            format!(
                "<TestRun><Results><UnitTestResult testName=\"crème\" outcome=\"Failed\"><Output><ErrorInfo><Message>{error}</Message></ErrorInfo></Output></UnitTestResult></Results></TestRun>"
            ),
        ),
        ("c.ndjson", cucumber.replace("Pay", "crème").replace("card refused", error)),
        (
            "go.jsonl",
            lines([go("run", "crème", ""), go("output", "crème", error), go("fail", "crème", ""), go("fail", "", "")]),
        ),
        (
            "p.json",
            pretty(
                json!({"suites": [{"specs": [{"title": "crème", "tests": [{"results": [{"status": "failed", "error": {"message": error}}]}]}]}]}),
            ),
        ),
        (
            "ctrf.json",
            pretty(
                json!({"results": {"tool": {}, "tests": [{"name": "crème", "status": "failed", "message": error}]}}),
            ),
        ),
        (
            "1-result.json",
            pretty(json!({"uuid": "1", "name": "crème", "status": "failed", "statusDetails": {"message": error}})),
        ),
        (
            "t.evidence.json",
            pretty(
                json!({"schema_version": "1.0", "test": {"name": "crème", "status": "failed"}, "steps": [{"status": "failed", "error": error}]}),
            ),
        ),
        (
            "manual-pass.json",
            pretty(json!({"manual_pass": {}, "cases": [{"name": "crème", "verdict": "fail", "note": error}]})),
        ),
        (
            "n.json",
            pretty(
                json!({"run": {"id": "r"}, "attempts": [{"test": {"name": "crème"}, "result": {"status": "failed", "error": error}}]}),
            ),
        ),
    ]
}

#[track_caller]
fn all_read_alike(save: impl Fn(String) -> Vec<u8>) {
    let desk = Desk::new();
    for (name, report) in reports() {
        desk.write(name, save(report)).ok(&["ingest", name, "--package", name]);
    }
    let query =
        "SELECT count(*) FROM attempts WHERE test_name = 'crème' AND status = 'failed' AND error LIKE 'too %light'";
    assert_eq!(desk.rows(query), [reports().len().to_string()]);
}

#[test]
fn with_a_byte_order_mark_blank_lines_and_windows_line_ends() {
    all_read_alike(|report| format!("\u{feff}{}\r\n", report.replace('\n', "\r\n\r\n")).into());
}

#[test]
fn in_utf16_as_powershell_redirects() {
    all_read_alike(|report| format!("\u{feff}{report}").encode_utf16().flat_map(u16::to_le_bytes).collect());
}

#[test]
fn gzipped() {
    all_read_alike(gzip);
}

#[test]
fn with_raw_control_bytes_and_half_characters() {
    all_read_alike(|report| {
        let (before, after) = report.split_once("MARK").unwrap();
        [before.as_bytes(), b"\x1b[31m\0\x08\xff \\ud83d &#27;&#0; &nbsp; & \x1b[3 ", after.as_bytes()].concat()
    });
}

#[test]
fn xml_in_the_encoding_that_it_declares() {
    let desk = Desk::holding(
        "r.xml",
        b"<?xml version='1.0' encoding='ISO-8859-1'?><testsuite><testcase name='cr\xe8me &amp; &#xe9;'/></testsuite>",
    );
    assert_eq!(desk.rows("SELECT test_name FROM attempts"), ["crème & é"]);
}

#[test]
fn a_stray_byte_in_xml_spoils_no_other_text() {
    for declared in ["ISO-8859-1", "UTF-8", "Shift_JIS"] {
        let head = format!(
            "<?xml version='1.0' encoding='{declared}'?><!-- é --><testsuite><testcase name='crème \u{f7e9} 雪'>"
        );
        let desk =
            Desk::holding("r.xml", [head.as_bytes(), b"<system-out>\xff</system-out></testcase></testsuite>"].concat());
        assert_eq!(desk.rows("SELECT test_name FROM attempts"), ["crème \u{f7e9} 雪"]);
    }
}

#[test]
fn no_cut_off_report_is_a_finished_run() {
    let desk = Desk::new();
    for (name, report) in reports() {
        let said = desk.write(name, &report[..report.len() - 9]).feed(&["ingest", name, "--run-id", name], "");
        says(&(said.out + &said.err), &[name, if said.code == 0 { "incomplete" } else { "cut off" }]);
    }
    assert_eq!(desk.rows("SELECT run_id FROM runs WHERE NOT incomplete"), [""; 0]);
}
