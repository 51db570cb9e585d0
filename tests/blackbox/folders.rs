//! Folders, archives, standard input and `--watch`.

use crate::support::*;

#[test]
fn a_folder_is_one_run_and_what_is_no_report_is_counted() {
    let desk = Desk::new();
    desk.write("a/TEST-a.xml", junit("a", &["one"]))
        .write("b/results", junit("b", &["two!"]))
        .write("pom.xml", "<project/>");
    desk.write("README.md", format!("An example:\n{}", cucumber()))
        .write("node_modules/x/junit.xml", junit("x", &["foreign"]));
    says(&desk.ok(&["ingest", "."]), &["2 reports, 1 run: 2 attempts (1 passed, 1 failed", "2 files skipped"]);
    says(&desk.ok(&["ingest", "."]), &["2 events already stored"]);

    desk.write("c/TEST-c.xml", junit("c", &["three"])).ok(&["ingest", "."]);
    assert_eq!(desk.rows("SELECT count(*) FROM attempts"), ["3"]);
}

#[test]
fn reports_that_repeat_the_same_tests_are_two_runs() {
    let desk = Desk::new();
    desk.write("monday.xml", junit("s", &["a", "b!"]))
        .write("tuesday.xml", junit("s", &["a", "b"]))
        .ok(&["ingest", "."]);
    assert_eq!(desk.counts(), "2|4|0|0");
}

#[test]
fn of_one_execution_in_two_formats_the_richer_is_kept() {
    let desk = Desk::new();
    desk.write("messages.ndjson", cucumber())
        .write("junit.xml", junit("Till", &["Pay"]))
        .write("unit.xml", junit("Sums", &["adds"]));
    says(&desk.ok(&["ingest", "."]), &["junit.xml: skipped, as the Cucumber report has the same results"]);
    assert_eq!(desk.counts(), "1|3|4|0");
}

#[test]
fn archives_and_standard_input_are_the_same_report() {
    let report = cucumber();
    let files = [("deep/m.ndjson", report.as_bytes())];
    let desk = Desk::holding("m.ndjson", &report);
    for content in
        [zip(&files), tar(&files), gzip(tar(&files)), zip(&[("inner.tgz", &gzip(tar(&files)))]), gzip(&report)]
    {
        says(&desk.write("packed", &content).ok(&["ingest", "packed"]), &["2 attempts", "6 events already stored"]);
        says(&desk.feed(&["ingest", "-"], &content).out, &["2 attempts", "6 events already stored"]);
    }
    assert_eq!(desk.counts(), "1|2|4|0");
}

#[test]
fn a_slow_stream_shows_progress() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::Stdio;

    let desk = Desk::new();
    let mut child = desk
        .command(&["ingest", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, errors) = (child.stdin.take().unwrap(), child.stderr.take().unwrap());
    let progress = std::thread::spawn(move || BufReader::new(errors).lines().next());
    for _ in 0..600 {
        if !progress.is_finished() {
            input.write_all(lines(vec![signed_in("r"); 20]).as_bytes()).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }
    drop(input);
    says(&progress.join().unwrap().unwrap().unwrap(), &["attempts so far"]);
    child.wait().unwrap();
}

#[test]
fn watch_follows_files_that_grow_or_are_rewritten() {
    let (desk, stream) = (Desk::holding("seed.xml", junit("seed", &["a"])), cucumber());
    desk.write("out/m.ndjson", &stream[..stream.rfind("{\"testCaseStarted\":").unwrap()])
        .write("out/junit.xml", "<testsuite><testca");
    let watcher = desk.spawn(&["ingest", "--watch", "out"]);
    let attempts = || desk.rows("SELECT count(*) FROM attempts").remove(0);
    eventually("2", attempts);
    desk.write("out/m.ndjson", &stream).write("out/junit.xml", junit("s", &["b!"]));
    eventually("4", attempts);
    desk.write("out/junit.xml", junit("s", &["b"]));
    eventually("5", attempts);
    assert_eq!(watcher.stop(), 0);
    assert_eq!(desk.rows("SELECT count(*), bool_or(incomplete) FROM runs"), ["3|false"]);
}
