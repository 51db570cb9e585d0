//! Exports, reports, packets and Jira.

use std::io::{Cursor, Read};

use serde_json::{Value, json};

use crate::support::*;

const HOSTILE: &str = "=a|<b>*c*</b> [d](http://e) {code} \u{7}é";

fn evidence() -> Desk {
    let attempt = |name: &str, retry: u32, status: &str| {
        json!({"test": {"name": name, "suite": "s", "story": "S1", "condition": "TC-1"}, "retry": retry, "started_at": "2026-05-01T10:00:01Z",
            "steps": [{"type": "navigate", "label": "Open", "url": "https://shop.test/", "status": "passed"}, {"type": "click", "label": "Buy", "status": status}],
            "captures": [{"step": 1, "kind": "screenshot", "phase": "visual", "name": "../../shot.png", "media_type": "image/png", "data": PNG_BASE64}],
            "result": {"status": status, "duration_ms": 1500, "error": (status == "failed").then_some(HOSTILE)}})
    };
    let attempts = [
        attempt(HOSTILE, 0, "failed"),
        attempt("wobbles", 0, "failed"),
        attempt("wobbles", 1, "passed"),
        json!({"test": {"name": "hangs"}}),
    ];
    let run = json!({"id": "r1", "started_at": "2026-05-01T10:00:00Z", "finished_at": "2026-05-01T10:01:00Z", "environment": {"os": "linux"}});
    Desk::holding("r.ndjson", lines([json!({"run": run, "attempts": attempts})]))
}

#[test]
fn csv_has_tancats_columns_and_opens_in_a_spreadsheet() {
    let desk = evidence();
    let (server, arguments) = (desk.listen(&["serve"]), ["export", "-f", "csv", "-q", "BUY", "--status", "passed"]);
    let csv = desk.ok(&arguments);
    assert_eq!(csv, desk.ok(&[&arguments[..], &["--server", &server.url]].concat()));
    let [header, row, ""] = csv.split("\r\n").collect::<Vec<_>>()[..] else { panic!("{csv}") };
    assert!(header.starts_with("\u{feff}test_name,condition_ref,story_ref,status,page_url,step_count,step_types,step_labels,duration_s,test_package,sidecar_path,"));
    assert!(
        row.starts_with("wobbles,TC-1,S1,passed,https://shop.test/,2,navigate|click,Open|Buy,1.5,default,"),
        "{row}"
    );
    says(&desk.ok(&["export", "-f", "csv"]), &["\n'=a|"]);
    let line: Value = serde_json::from_str(&desk.ok(&["export", "-f", "ndjson", "--status", "passed"])).unwrap();
    assert_eq!(line["steps"][1]["label"], "Buy");
}

#[test]
fn junit_and_allure_read_back_with_the_same_results_and_an_interrupted_test_is_no_pass() {
    let desk = evidence();
    for (format, output) in [("junit", "out.xml"), ("allure", "results")] {
        desk.ok(&["export", "-f", format, "-o", output]);
        let copy = Desk::new();
        copy.ok(&["ingest", desk.path(output).to_str().unwrap()]);
        let results = copy.rows("SELECT left(test_name, 5), status FROM attempts ORDER BY 1, 2");
        assert_eq!(results, ["=a|<b|failed", "hangs|failed", "wobbl|failed", "wobbl|passed"], "{format}");
        assert_eq!(copy.rows("SELECT count(*) FROM captures"), [if format == "allure" { "3" } else { "0" }]);
    }
}

#[test]
fn a_report_keeps_names_and_errors_as_text() {
    let desk = evidence();
    let html = desk.ok(&["report", "--last"]);
    says(&html, &["&lt;b&gt;*c*", "data:image/png;base64,", "wobbles"]);
    assert!(!html.contains("<b>*c*") && !html.contains("<script"));
    for (format, escaped) in [("markdown", "&#91;d&#93;"), ("jira", "&#123;code&#125;")] {
        let report = desk.ok(&["report", "--run-id", "r1", "-f", format]);
        says(&report, &[escaped, "wobbles"]);
        assert!(!report.contains('\u{7}'));
    }
    assert!(!desk.ok(&["report", "--test", "wobbles", "-f", "markdown"]).contains("hangs"));
    says(&desk.fails(2, &["report", "--run-id", "r2"]), &["no run"]);
}

#[test]
fn a_packet_is_attached_to_a_jira_issue() {
    let (sender, requests) = std::sync::mpsc::channel();
    let jira = mock_server(move |head, body| {
        let answer = if head.contains("SHOP-1/") { (200, r#"[{"id": "1"}]"#) } else { (404, "{}") };
        sender.send((head.to_owned(), body)).unwrap();
        answer
    });
    let desk =
        evidence().with(&[("TESTLAKE_JIRA_URL", &jira), ("TESTLAKE_JIRA_USER", "ann"), ("TESTLAKE_JIRA_TOKEN", "t0k")]);
    says(&desk.fails(2, &["report", "--last", "--attach-to", "SHOP-1"]), &["give --test", "hangs"]);
    says(
        &desk.ok(&["report", "--last", "--test", "wobbles", "--attach-to", "SHOP-1", "-o", "p.zip"]),
        &["attached evidence-r1-"],
    );

    let ((head, body), packet) = (requests.recv().unwrap(), std::fs::read(desk.path("p.zip")).unwrap());
    says(
        &head,
        &[
            "POST /rest/api/2/issue/SHOP-1/attachments ",
            "x-atlassian-token: no-check",
            "Basic YW5uOnQwaw==",
            "multipart/form-data; boundary=",
        ],
    );
    says(&String::from_utf8_lossy(&body), &["name=\"file\""]);
    assert!(body.windows(packet.len()).any(|part| part == packet));
    let (mut packet, mut environment) = (zip::ZipArchive::new(Cursor::new(packet)).unwrap(), String::new());
    let names = [
        "environment.json",
        "report.html",
        "report.md",
        "attempt-1-failed/01-screenshot-shot.png",
        "attempt-2-passed/01-screenshot-shot.png",
    ];
    assert_eq!(Vec::from_iter(packet.file_names().map(Result::unwrap)), names);
    packet.by_name(names[0]).unwrap().read_to_string(&mut environment).unwrap();
    says(&environment, &["linux"]);
    says(&desk.fails(2, &["report", "--test", "wobbles", "--attach-to", "SHOP-2"]), &["no such issue"]);
    says(&desk.fails(2, &["report", "--test", "wobbles", "--attach-to", "../x"]), &["issue's key"]);
}

#[test]
fn a_runs_screenshots_become_baselines_and_its_trace_is_saved() {
    let desk = evidence();
    says(&desk.fails(2, &["baseline", "set"]), &["name the run"]);
    says(&desk.ok(&["baseline", "set", "--run-id", "r1"]), &["baselines: 2"]);
    assert_eq!(desk.list(&["baseline", "list"], "run_id"), ["r1", "r1"]);

    says(&desk.fails(2, &["trace", "r1"]), &["no such trace"]);
    let trace = testlake_proto::Capture {
        kind: "trace".into(),
        data: zip(&[("trace.trace", b"{}\n")]).into(),
        ..Default::default()
    };
    let attempt = json!({"test": {"name": "t"}, "captures": [trace], "result": {"status": "failed"}});
    desk.write("t.ndjson", lines([json!({"run": {"id": "r2"}, "attempts": [attempt]})])).ok(&["ingest", "t.ndjson"]);
    desk.ok(&["trace", "r2", "-o", "trace.zip"]);
    assert_eq!(
        Vec::from_iter(
            zip::ZipArchive::new(std::fs::File::open(desk.path("trace.zip")).unwrap())
                .unwrap()
                .file_names()
                .map(Result::unwrap)
        ),
        ["trace.trace"]
    );
}

#[test]
fn the_last_run_of_a_test_is_the_newest_that_has_it() {
    let run = |id: &str, day: u32, test: &str| {
        let attempt = serde_json::json!({"test": {"name": test}, "result": {"status": "failed", "error": format!("it broke in {id}")}});
        serde_json::json!({"run": {"id": id, "started_at": format!("2026-05-0{day}T10:00:00Z")}, "attempts": [attempt]})
            .to_string()
    };
    let desk =
        Desk::holding("runs.ndjson", [run("r1", 1, "pays"), run("r2", 2, "pays"), run("r3", 3, "ships")].join("\n"));
    let report = desk.ok(&["report", "--last", "--test", "pays", "-f", "markdown"]);
    assert!(report.contains("it broke in r2") && !report.contains("it broke in r1"), "{report}");
    assert_eq!(desk.list(&["search", "ships"], "run_id"), ["r3"]);
}
