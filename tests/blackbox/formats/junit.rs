use crate::support::*;

fn suite(name: &str, cases: &str) -> Desk {
    Desk::holding("report.xml", format!("<testsuites><testsuite name=\"{name}\">{cases}</testsuite></testsuites>"))
}

#[test]
fn nested_retries_are_attempts_in_their_order() {
    let desk = suite(
        "Kiln",
        r#"
        <testcase classname="Kiln" name="fires"><flakyFailure message="cold"><stackTrace>at a</stackTrace><system-out>one</system-out></flakyFailure></testcase>
        <testcase classname="Kiln" name="glazes"><failure message="first"/><rerunError message="second"/></testcase>"#,
    );
    assert_eq!(
        desk.rows("SELECT suite, test_name, retry, status, reason, error, stack, stdout FROM attempts ORDER BY 2, 3"),
        [
            "Kiln|fires|0|failed||cold|at a|one",
            "Kiln|fires|1|passed||||",
            "Kiln|glazes|0|failed||first||",
            "Kiln|glazes|1|failed|error|second||"
        ]
    );
}

#[test]
fn namesakes_are_two_tests_and_no_flake() {
    let desk = suite(
        "s",
        r#"<testcase name="same"><failure message="a"/></testcase><testcase name="same"/><testcase/><testcase/>"#,
    );
    assert_eq!(desk.rows("SELECT count(DISTINCT test_id), max(retry) FROM attempts"), ["4|0"]);
    assert_eq!(desk.list(&["flaky"], "test_name"), [""; 0]);
}

#[test]
fn pytest_writes_a_failed_try_bare_and_a_teardown_apart() {
    let desk = suite(
        "pytest",
        r#"
        <testcase classname="t" name="settles"/><testcase classname="t" name="settles"/>
        <testcase classname="t" name="sinks"/><testcase classname="t" name="sinks"><failure message="sunk"/></testcase>
        <testcase classname="t" name="shuts"><failure message="ajar"/></testcase>
        <testcase classname="t" name="shuts"><error message="failed on teardown with stuck"/></testcase>"#,
    );
    assert_eq!(
        desk.rows("SELECT suite, test_name, retry, status, error FROM attempts ORDER BY 2, 3"),
        [
            "t|settles|0|failed|",
            "t|settles|1|passed|",
            "t|shuts|0|failed|ajar\nfailed on teardown with stuck",
            "t|sinks|0|failed|",
            "t|sinks|1|failed|sunk"
        ]
    );
}

#[test]
fn each_dialects_way_to_skip_or_fail_is_understood() {
    let desk = suite(
        "s",
        r#"
        <testcase name="a" status="notrun"><skipped message="Unable to find executable"/></testcase>
        <testcase name="b" status="disabled"/><testcase name="c" result="suppressed"/>
        <testcase name="d"><skipped/><error/></testcase><testcase name="e"><skipped type="pytest.xfail"/></testcase>
        <error message="the class did not load"/>"#,
    );
    assert_eq!(
        desk.rows("SELECT status, reason FROM attempts ORDER BY test_name"),
        ["failed|error", "skipped|", "skipped|", "failed|error", "skipped|expected_failure"]
    );
    assert_eq!(desk.list(&["runs"], "errors"), [r#"["the class did not load"]"#]);
}

#[test]
fn durations_are_read_in_every_spelling() {
    let times = ["2,310.5", "2.310,5", "0,25", "1.5e-03", "-1", "", "31000000000"];
    let cases: String =
        times.iter().enumerate().map(|(name, time)| format!(r#"<testcase name="{name}" time="{time}"/>"#)).collect();
    assert_eq!(
        suite("s", &cases).rows("SELECT duration_ms FROM attempts ORDER BY test_name"),
        ["2310500.0", "2310500.0", "250.0", "1.5", "", "", "31000.0"]
    );
    let ambiguous = Desk::new()
        .write("r.xml", r#"<testsuite><testcase name="a" time="1,234"/></testsuite>"#)
        .ok(&["ingest", "r.xml"]);
    says(&ambiguous, &["r.xml", "two ways"]);
}

#[test]
fn a_time_without_a_zone_is_utc_wherever_it_is_read() {
    let times = ["2026-02-03T13:05:00+09:00", "2026-02-03T04:05:00", "2026-02-03 04:05:00", "2026-02-03T 04:05:00"];
    let suites: String =
        times.iter().map(|time| format!(r#"<testsuite timestamp="{time}"><testcase name="a"/></testsuite>"#)).collect();
    let placeholder = r#"<testsuite timestamp="1970-01-01T00:00:00"><testcase name="a"/></testsuite>"#;
    let desk = Desk::holding("r.xml", format!("<testsuites>{suites}{placeholder}</testsuites>"));
    assert_eq!(desk.rows("SELECT started_at, count(*) FROM attempts GROUP BY 1"), ["2026-02-03T04:05:00Z|5"]);
}

#[test]
fn a_case_brings_its_properties_output_and_attachments() {
    let desk = Desk::new();
    desk.write("out/shots/a.png", png()).write("out/r.xml", r#"<testsuites id="" name="" skipped="0">
        <testsuite name="cart.spec.ts" hostname="webkit"><testcase classname="cart.spec.ts" name="adds">
        <properties><property name="story" value="S1"/><property name="tag" value="smoke"/></properties>
        <system-out>[[ATTACHMENT|C:\agent\work\out\shots\a.png]] [[ATTACHMENT|gone.png]]</system-out></testcase></testsuite></testsuites>"#);
    says(&desk.ok(&["ingest", "out"]), &["1 attachment missing"]);
    assert_eq!(
        desk.rows("SELECT variant, story, tags, capture_kind, name FROM captures"),
        [r#"webkit|S1|["smoke"]|screenshot|a.png"#]
    );
}

#[test]
fn huge_output_is_cut_and_what_follows_it_is_kept() {
    let output = "a line of chatter\n".repeat(700_000);
    let desk = suite(
        "s",
        &format!(
            "<testcase name=\"loud\"><system-out><![CDATA[{output}]]></system-out><failure message=\"late\"/></testcase>"
        ),
    );
    assert_eq!(
        desk.rows("SELECT status, error, starts_with(stdout, 'a line of chatter') FROM attempts"),
        ["failed|late|true"]
    );
}
