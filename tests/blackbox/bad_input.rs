//! What is refused, and how.

use serde_json::json;

use crate::support::*;

#[test]
fn a_malformed_file_is_named_with_its_place_and_the_good_ones_are_stored() {
    let desk = Desk::new();
    desk.write("out/good.xml", junit("s", &["a"]))
        .write("out/tags.xml", "<testsuite>\n<testcase name='b'/>\n<private-words></testsuite>")
        .write("out/comma.json", "{\"results\": {\"tool\": {},\n\"tests\": [{\"name\": private-words}]}}")
        .write("out/batches.ndjson", lines([signed_in("one"), json!({"run": "private-words"}), signed_in("two")]));
    let error = desk.fails(2, &["ingest", "out"]);
    says(
        &error,
        &["tags.xml: line 3: an end tag", "comma.json: line 2: expected value", "batches.ndjson: line 2: column"],
    );
    assert!(!error.contains("private"), "{error}");
    assert_eq!(desk.list(&["runs", "--project", "default"], "attempts incomplete"), ["1|true"]);
    assert_eq!(desk.list(&["runs", "--project", "shop"], "attempts"), ["1", "1"]);
}

#[test]
fn a_whole_report_mends_the_run_that_its_cut_off_form_left() {
    let (desk, whole) = (Desk::new(), junit("s", &["a", "b!"]));
    desk.write("junit.xml", &whole[..whole.len() - 30]).fails(2, &["ingest", "junit.xml", "--run-id", "7"]);
    assert_eq!(desk.list(&["runs"], "attempts incomplete"), ["0|true"]);
    desk.write("junit.xml", whole).ok(&["ingest", "junit.xml", "--run-id", "7"]);
    assert_eq!(desk.list(&["runs"], "attempts incomplete"), ["2|false"]);
}

#[test]
fn what_is_no_report_says_so() {
    let desk = Desk::new();
    desk.write("notes/a.txt", "words")
        .write("killed/junit.xml", "")
        .write("killed/good.xml", junit("s", &["a"]))
        .write("dotnet/n.xml", "<test-run/>");
    desk.write("old.json", r#"[{"keyword": "Feature", "elements": []}]"#);
    for (path, cause) in [
        ("notes/a.txt", "a.txt: it is no test report"),
        ("notes", "notes: it holds no test report"),
        ("killed", "junit.xml: it is empty"),
        ("dotnet", "n.xml: it is NUnit XML"),
        ("old.json", "older Cucumber JSON"),
        ("absent.xml", "absent.xml: No such file"),
    ] {
        says(&desk.fails(2, &["ingest", path]), &[cause]);
    }
}

#[test]
fn a_report_cannot_read_outside_its_folder() {
    let desk = Desk::new();
    let outside = desk.write("outside.txt", "the neighbour's diary").path("outside.txt").display().to_string();
    let report = format!(
        "<!DOCTYPE testsuite [<!ENTITY diary SYSTEM 'file://{outside}'>]><testsuite><testcase name='a'><system-out>&diary;
         [[ATTACHMENT|../outside.txt]] [[ATTACHMENT|{outside}]] [[ATTACHMENT|link.txt]] [[ATTACHMENT|up/outside.txt]]</system-out></testcase></testsuite>"
    );
    desk.write("out/r.xml", &report).write("beside.xml", junit("s", &["the neighbour's diary"]));
    for (target, link) in [("outside.txt", "out/link.txt"), ("", "out/up"), ("beside.xml", "out/linked.xml")] {
        std::os::unix::fs::symlink(desk.path(target), desk.path(link)).unwrap();
    }
    for path in ["out", "out/r.xml"] {
        says(&desk.ok(&["ingest", path]), &["4 attachments missing"]);
    }
    desk.write("packed.zip", zip(&[("r.xml", report.as_bytes()), ("../escaped.txt", b"x")]));
    says(&desk.ok(&["ingest", "packed.zip"]), &["4 attachments missing", "1 file skipped"]);
    assert!(!desk.everything().contains("neighbour"));
}

#[test]
fn input_past_a_limit_is_refused() {
    let desk = Desk::new();
    let nested = (0..4).fold(junit("s", &["a"]).into_bytes(), |inner, level| {
        zip(&[(if level == 0 { "r.xml" } else { "in.zip" }, &inner)])
    });
    let mut vast = tar::Header::new_ustar();
    vast.set_path("r.xml").unwrap();
    vast.set_size(1 << 40);
    vast.set_cksum();
    let long_line = [gzip("{\"Action\":\"run\",\"Package\":\"p\"}\n"), gzip(vec![b'x'; 1 << 20]).repeat(300)].concat();
    let cases: [(&str, Vec<u8>, &str); 6] = [
        ("deep.xml", "<testsuite>".repeat(200).into(), "nested over 128 deep"),
        (
            "deep.json",
            format!("{{\"suites\": [{}{}]}}", "{\"specs\":[".repeat(200), "]}".repeat(200)).into(),
            "nested over 128 deep",
        ),
        ("nested.zip", nested, "nested more than 3 deep"),
        ("vast.tar", vast.as_bytes().to_vec(), "expands to over"),
        ("bomb.gz", long_line, " over "),
        (
            "retries.json",
            r#"{"results": {"tool": {}, "tests": [{"name": "a", "retries": 1e12}]}}"#.into(),
            "over 1000 retries",
        ),
    ];
    for (name, content, cause) in cases {
        says(&desk.write(name, content).fails(2, &["ingest", name]), &[name, cause]);
    }
    assert_eq!(desk.counts(), "0|0|0|0");
}

#[test]
fn a_service_that_is_down_is_no_success() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let url = format!("http://{closed}");
    let desk = Desk::new().with(&[
        ("AWS_ENDPOINT", &url),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "a"),
        ("AWS_SECRET_ACCESS_KEY", "b"),
    ]);
    desk.write("r.xml", junit("s", &["a"]));
    for (flag, place) in [("--kafka", closed.as_str()), ("--server", &url), ("--lake", "s3://far/lake")] {
        says(&desk.fails(3, &["ingest", "r.xml", flag, place, "--timeout", "1s"]), &[place]);
    }
}

#[test]
fn plain_http_needs_no_certificates() {
    let empty_bucket = mock_server(|head, _| {
        if head.contains("list-type") { (200, "<ListBucketResult></ListBucketResult>") } else { (404, "") }
    });
    let desk = Desk::holding("r.xml", junit("s", &["a"])).with(&[
        ("SSL_CERT_FILE", "/dev/null"),
        ("SSL_CERT_DIR", "nowhere"),
        ("AWS_ENDPOINT", &empty_bucket),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "a"),
        ("AWS_SECRET_ACCESS_KEY", "b"),
    ]);
    let server = desk.listen(&["serve", "--roles", "query"]);
    assert_eq!(desk.list(&["runs", "--server", &server.url], "attempts"), ["1"]);
    assert_eq!(desk.list(&["sql", "SELECT count(*) FROM runs", "--lake", "s3://bucket/lake"], ""), ["0"]);
}

#[test]
fn the_limit_on_one_item_is_none_on_the_report() {
    let chatter = format!("{}\n", "-".repeat(1 << 20)).repeat(260);
    assert_eq!(Desk::holding("m.ndjson", cucumber() + &chatter).counts(), "1|2|4|0");
}

#[test]
fn events_that_are_not_one_to_a_line_are_no_empty_run() {
    let events = ["run", "fail"].map(|action| json!({"Action": action, "Package": "p", "Test": "TestA"}));
    for content in [
        json!(events).to_string(),
        format!("{:#}", json!(events)),
        lines(events.clone()).replace('\n', "\r"),
        cucumber().replace('\n', "\r"),
    ] {
        says(&Desk::new().write("e.json", content).fails(2, &["ingest", "e.json"]), &["e.json", "one to a line"]);
    }
}
