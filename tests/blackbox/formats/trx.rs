use crate::support::*;

#[test]
fn data_rows_are_tests_and_their_parent_is_none() {
    let desk = Desk::new();
    desk.write("deploy/In/e2/host/shot.png", png()).write("run.trx", r#"<TestRun xmlns="http://microsoft.com/schemas/VisualStudio/TeamTest/2010">
        <TestSettings><Deployment runDeploymentRoot="deploy"/></TestSettings>
        <Results><UnitTestResult testId="1" testName="Weighs" outcome="Failed"><InnerResults>
          <UnitTestResult testId="1" testName="Farm.Scales.Weighs (1)" outcome="Passed" duration="00:01:02.5000000" startTime="2026-05-01T12:00:00+02:00"/>
          <UnitTestResult testId="1" testName="Weighs (2)" outcome="Timeout" relativeResultsDirectory="e2">
            <Output><StdOut>tare</StdOut><ErrorInfo><Message>slow</Message></ErrorInfo></Output><ResultFiles><ResultFile path="host\shot.png"/></ResultFiles>
          </UnitTestResult></InnerResults></UnitTestResult></Results>
        <TestDefinitions><UnitTest id="1"><TestCategory><TestCategoryItem TestCategory="nightly"/></TestCategory>
          <TestMethod className="Farm.Scales, Farm, Version=1.0" name="Weighs"/></UnitTest></TestDefinitions>
        <ResultSummary outcome="Failed"><RunInfos><RunInfo outcome="Error"><Text>the host crashed</Text></RunInfo></RunInfos></ResultSummary></TestRun>"#);
    desk.ok(&["ingest", "run.trx"]);
    assert_eq!(
        desk.rows(
            "SELECT suite, test_name, retry, status, reason, duration_ms, error, stdout, tags FROM attempts ORDER BY 2"
        ),
        [
            r#"Farm.Scales|Weighs (1)|0|passed||62500.0|||["nightly"]"#,
            r#"Farm.Scales|Weighs (2)|0|failed|timeout||slow|tare|["nightly"]"#
        ]
    );
    assert_eq!(desk.rows("SELECT test_name, name FROM captures"), ["Weighs (2)|shot.png"]);
    assert_eq!(desk.list(&["runs"], "started_at errors"), [r#"2026-05-01T10:00:00Z|["the host crashed"]"#]);
}
