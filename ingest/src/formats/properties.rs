//! Property tests of the readers.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use quick_xml::escape::escape;
use serde_json::{Value, json};
use testlake_proto::Attempt;

use super::{Content, ReportError, json, recognise_file, why_no_report};
use crate::import::{Collector, Limits, Report};

/// Each has one failed test of this name.
fn reports(name: &str) -> Vec<String> {
    let (xml, lines) = (escape(name), |events: &[Value]| events.iter().map(|event| format!("{event}\n")).collect());
    let go = |action: &str, test: &str| json!({"Action": action, "Package": "p", "Test": test});
    vec![
        format!(r#"<testsuites><testsuite><testcase name="{xml}" time="1,5"><failure>x</failure></testcase></testsuite></testsuites>"#),
        format!(r#"<TestRun><Results><UnitTestResult testName="{xml}" outcome="Failed" duration="0:0:1"/></Results></TestRun>"#),
        json!({"results": {"tool": {}, "tests": [{"name": name, "status": "failed", "start": 1e12}]}}).to_string(),
        json!({"suites": [{"specs": [{"title": name, "tests": [{"results": [{"status": "failed", "duration": 3}]}]}]}]}).to_string(),
        json!({"uuid": "u", "historyId": "h", "name": name, "status": "failed", "start": 1, "stop": 2}).to_string(),
        json!({"schema_version": "1.0", "test": {"name": name, "status": "failed"}, "steps": [{}]}).to_string(),
        json!({"manual_pass": {}, "cases": [{"name": name, "verdict": "failed", "steps": ["a"]}]}).to_string(),
        lines(&[go("run", name), go("fail", name), go("fail", "")]),
        lines(&[
            json!({"pickle": {"id": "p", "name": name, "steps": [{"id": "s"}]}}),
            json!({"testCase": {"id": "c", "pickleId": "p", "testSteps": [{"id": "t", "pickleStepId": "s"}]}}),
            json!({"testCaseStarted": {"id": "a", "testCaseId": "c", "timestamp": {"seconds": 1}}}),
            json!({"testStepFinished": {"testCaseStartedId": "a", "testStepId": "t", "testStepResult": {"status": "FAILED"}}}),
            json!({"testCaseFinished": {"testCaseStartedId": "a"}}),
            json!({"testRunFinished": {}}),
        ]),
    ]
}

/// The attempts, and whether the report says that it is cut off.
fn read(content: &[u8]) -> Result<(Vec<Attempt>, bool), ReportError> {
    // Errors name the file, so a random name could pass for the content.
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("report");
    fs::write(&path, content)?;
    let Content::Report(format) = recognise_file(&path)? else { return Err(why_no_report(&path)) };
    let (root, members) = (path.as_path().into(), vec![path.clone()]);
    let report = Report { format, path, name: String::new(), root, is_copy: true, members, sdods: None, history: None };
    let mut attempts = Vec::new();
    let limits = Limits { max_clip_bytes: Default::default() };
    let (run, _) = Collector::surveying(&report, limits, &mut |attempt| attempts.push(attempt.clone()))?;
    Ok((attempts, run.cut_off))
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<i64>().prop_map(Value::from),
        r#"[\]\[{}",:\\a é\n]|NaN"#.prop_map(Value::from),
        Just(Value::Null)
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let object = prop::collection::vec((r#"[a-c"\\]"#, inner.clone()), 0..4).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), object]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 600, ..ProptestConfig::default() })]

    #[test]
    fn any_name_comes_back_as_written(name in "\\PC{1,20}", format in 0..9usize) {
        let (attempts, is_cut_off) = read(reports(&name)[format].as_bytes())?;
        let found: Vec<_> = attempts.into_iter().map(|attempt| attempt.test.zip(attempt.result).map(|(test, result)| (test.name, result.status))).collect();
        prop_assert_eq!((found, is_cut_off), (vec![Some((name, "failed".to_owned()))], false));
    }

    #[test]
    fn no_beginning_of_a_report_reads_as_whole(format in 0..9usize, length: prop::sample::Index) {
        let report = reports("a").remove(format);
        let beginning = &report.as_bytes()[..length.index(report.trim_end().len())];
        prop_assert!(read(beginning).ok().is_none_or(|(_, is_cut_off)| is_cut_off));
    }

    #[test]
    fn damage_causes_no_panic_and_no_error_quotes_the_report(
        format in 0..9usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), r#"[<>&"\\{}\[\],:/ 9e-]|zqzq|"#), 1..4),
    ) {
        let mut report = reports("zqzq").remove(format);
        for (place, text) in edits {
            let at = place.index(report.len());
            report.replace_range(at..=at, &text);
        }
        prop_assert!(read(report.as_bytes()).err().is_none_or(|cause| !cause.to_string().contains("zq")));
    }

    #[test]
    fn a_streamed_list_is_the_list_that_serde_reads(items in prop::collection::vec(any_json(), 0..5), other in any_json(), padding in 0..70_000usize) {
        let (file, text) = (tempfile::NamedTempFile::new()?, format!("{:#}", json!({"other": other, "list": items})));
        // Moves the end of the reader's buffer through the document.
        fs::write(&file, " ".repeat((65_536 - padding % text.len()).max(padding)) + &text)?;
        let mut streamed = Vec::new();
        let rest = json::read_list(file.path(), &["list"], &mut |item| {
            streamed.push(item);
            Ok(())
        })?;
        prop_assert_eq!((streamed, &rest["other"]), (items, &other));
        prop_assert_eq!(json::repaired(text.as_bytes()), text);
    }
}
