//! Compaction, retention, sweeping and `verify`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use testlake_proto::Timestamp;

use crate::support::*;

fn run(id: &str, project: &str, age_days: u32) -> Value {
    let started_at = Timestamp::now().plus_ms(-86_400_000.0 * f64::from(age_days));
    json!({"run": {"id": id, "project": project, "started_at": started_at}, "attempts": [{
        "test": {"name": "pays"}, "steps": [{"label": "Pay"}], "result": {"status": "passed"},
        "captures": [{"name": "own", "text": format!("log of {id}")}, {"name": "shared", "text": "the same each time"}]}]})
}

/// One commit for each.
fn commit_each(desk: &Desk, runs: impl IntoIterator<Item = Value>) {
    let server = desk.listen(&["serve", "--roles", "gateway"]);
    for run in runs {
        server.post("/v1/events", run.to_string()).send().unwrap().error_for_status().unwrap();
    }
}

fn files(desk: &Desk, folder: &str) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(desk.path(".testlake").join(folder)).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

fn backdate(files: Vec<PathBuf>) {
    for file in files {
        File::open(file).unwrap().set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    }
}

#[test]
fn compaction_changes_no_answer_and_a_resend_is_still_a_duplicate() {
    let (desk, runs) =
        (Desk::new(), Vec::from_iter((0..12).map(|number| run(&format!("r{number}"), ["a", "b"][number % 2], 3))));
    desk.write("mixed.ndjson", lines(runs[..4].to_vec())).ok(&["ingest", "mixed.ndjson"]);
    commit_each(&desk, runs.clone());
    let before = desk.everything();

    says(&desk.ok(&["compact"]), &["unused files stay for up to 1h"]);
    assert!(files(&desk, "evidence/kind=step").len() > 9, "a running query keeps its files");
    backdate(files(&desk, "upkeep"));
    desk.ok(&["compact"]);

    assert_eq!(files(&desk, "evidence/kind=step").len(), 2, "one for each project");
    desk.write("all.ndjson", lines(runs)).ok(&["ingest", "all.ndjson"]);
    assert_eq!(desk.everything(), before);
    says(&desk.ok(&["verify"]), &["files 8, rows 60, captures 14"]);
}

#[test]
fn a_day_that_is_too_large_to_hold_still_gets_one_row_group_for_each_project() {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    let talkative = |number: usize| {
        let mut run = run(&format!("r{number}"), ["a", "b"][number % 2], 0);
        let stdout = |test: usize| format!("{number} {test} {}", "and so on ".repeat(10_000));
        let attempt = |test| json!({"test": {"name": format!("t{test}")}, "result": {"status": "passed", "stdout": stdout(test)}});
        run["attempts"] = (0..30).map(attempt).collect();
        run
    };
    let desk = Desk::new();
    for first in [0, 2, 4, 6] {
        desk.write("r.ndjson", lines([first, first + 1].map(talkative))).ok(&["ingest", "r.ndjson"]);
    }
    let digests = "SELECT project, count(DISTINCT stdout), sum(length(stdout)) FROM attempts GROUP BY 1 ORDER BY 1";
    let before = desk.rows(digests);
    desk.ok(&["compact", "--grace", "0s"]);
    assert_eq!(desk.rows(digests), before);
    let groups = |file| SerializedFileReader::new(File::open(file).unwrap()).unwrap().num_row_groups();
    assert_eq!(Vec::from_iter(files(&desk, "evidence/kind=attempt").into_iter().map(groups)), [1, 1]);
}

#[test]
fn repeated_and_parallel_ingests_keep_the_lake_small_by_themselves() {
    let desk = Desk::new().with(&[("TESTLAKE_GRACE", "0s")]);
    std::thread::scope(|threads| {
        for writer in 0..3 {
            let desk = &desk;
            threads.spawn(move || {
                for number in 0..10 {
                    assert_eq!(
                        desk.feed(&["ingest", "-"], run(&format!("r{writer}{number}"), "a", 0).to_string()).code,
                        0
                    );
                }
            });
        }
    });
    assert_eq!(desk.counts(), "30|30|30|60");
    assert!(files(&desk, "evidence/kind=step").len() < 15);
}

#[test]
fn queries_are_whole_while_a_server_compacts_and_deletes_under_them() {
    let desk = Desk::new();
    let server = desk.listen(&["serve", "--grace", "0s", "--upkeep-every", "20ms"]);
    for number in 1..=40 {
        server
            .post("/v1/events", run(&format!("r{number}"), "a", 0).to_string())
            .send()
            .unwrap()
            .error_for_status()
            .unwrap();
        assert_eq!(server.json("/v1/search?scope=steps&q=pay")["total"], number);
    }
    eventually("true", || (files(&desk, "evidence/kind=step").len() < 16).to_string());
}

#[test]
fn retention_frees_the_bytes_of_each_kind_in_its_own_project_only() {
    let ages = [1, 20, 50, 200];
    let runs = ["brief", "lasting"].iter().flat_map(|project| ages.map(|age| run(&format!("d{age}"), project, age)));
    let desk = Desk::holding("runs.ndjson", lines(runs));
    desk.ok(&["compact", "--grace", "0s"]);
    assert_eq!(desk.counts(), "8|8|8|16", "by default all is kept");
    desk.write("late.ndjson", lines([run("late", "brief", 200), run("late", "lasting", 200)]))
        .ok(&["ingest", "late.ndjson"]);

    desk.write(
        "testlake.toml",
        "[projects.brief.retention]\nattempts = \"100d\"\nsteps = \"30d\"\ncaptures = \"1w\"\n",
    );
    desk.ok(&["compact", "--grace", "0s"]);

    let kept = |view: &str| {
        desk.rows(&format!("SELECT DISTINCT run_id FROM {view} WHERE project = 'brief' ORDER BY 1")).join(" ")
    };
    assert_eq!(["runs", "attempts", "steps", "captures"].map(kept), ["d1 d20 d50", "d1 d20 d50", "d1 d20", "d1"]);
    assert_eq!(desk.rows("SELECT count(*) FROM steps WHERE project = 'lasting'"), ["5"]);
    assert_eq!((files(&desk, "captures").len(), files(&desk, "evidence/kind=step").len()), (2 + 6, 2 + 4));
    assert!(files(&desk, "upkeep/aside").is_empty());
    desk.ok(&["verify"]);
}

#[test]
fn a_retention_that_could_be_misread_is_refused() {
    let desk = Desk::holding("r.ndjson", lines([run("r", "a", 9)]));
    for (setting, named) in
        [("steps = \"6m\"", "steps: give a day or more"), ("steps = 30", "\"90d\""), ("logs = \"9d\"", "logs")]
    {
        desk.write("testlake.toml", format!("[projects.a.retention]\n{setting}\n"));
        says(&desk.fails(2, &["compact"]), &["testlake.toml: line 2", named]);
    }
}

#[test]
fn orphans_are_no_damage_and_are_swept_but_rows_whose_log_is_lost_are_not() {
    let desk = Desk::holding("r.ndjson", lines([run("r", "a", 0)]));
    let stored = files(&desk, "evidence/kind=step");
    fs::copy(&stored[0], stored[0].with_file_name("orphan.parquet")).unwrap();
    desk.ok(&["verify"]);
    says(&desk.ok(&["compact", "--grace", "0s"]), &["1 deleted"]);
    assert_eq!(files(&desk, "evidence/kind=step"), stored);

    backdate(files(&desk, "evidence"));
    fs::remove_dir_all(desk.path(".testlake/evidence/_delta_log")).unwrap();
    desk.ok(&["ingest", "r.ndjson"]);
    desk.ok(&["compact", "--grace", "0s"]);
    assert!(stored[0].exists());
}

#[test]
fn the_log_is_cleaned_and_a_damaged_checkpoint_is_rebuilt() {
    let desk = Desk::new();
    for round in 0..3 {
        commit_each(&desk, (0..3).map(|number| run(&format!("r{round}{number}"), "a", 0)));
        desk.ok(&["compact"]);
    }
    backdate(files(&desk, "evidence/_delta_log"));
    desk.ok(&["compact"]);
    let log = files(&desk, "evidence/_delta_log");
    assert!(log[0].to_string_lossy().ends_with(".checkpoint.parquet"), "{log:?}");

    let latest = log.iter().rfind(|file| file.extension().is_some_and(|ending| ending == "parquet")).unwrap();
    fs::write(latest, "torn").unwrap();
    assert_eq!(desk.counts(), "9|9|9|18");
    let said = desk.feed(&["verify"], "");
    assert_eq!(said.code, 4);
    says(&said.out, &[latest.file_name().unwrap().to_str().unwrap(), "--repair rebuilds it"]);
    says(&desk.ok(&["verify", "--repair"]), &["rebuilt"]);
    desk.ok(&["verify"]);
}

#[test]
fn verify_names_each_damaged_file_and_a_resend_mends_the_lake() {
    let desk = Desk::holding("r.ndjson", lines([run("r", "a", 0)]));
    let before = desk.everything();
    let [steps, attempts, captures] =
        ["evidence/kind=step", "evidence/kind=attempt", "captures"].map(|folder| files(&desk, folder));
    let mut flipped = fs::read(&steps[0]).unwrap();
    flipped[20] ^= 1;
    fs::write(&steps[0], flipped).unwrap();
    fs::remove_file(&attempts[0]).unwrap();
    fs::write(&captures[0], "other").unwrap();

    let said = desk.feed(&["verify", "--repair"], "");
    assert_eq!(said.code, 4);
    for (file, fault) in
        [(&steps[0], "its checksum"), (&attempts[0], "it is missing"), (&captures[0], "its content has another digest")]
    {
        says(&said.out, &[&format!("{}: {fault}", file.file_name().unwrap().display())]);
    }
    assert_ne!(desk.feed(&["sql", "SELECT count(*) FROM attempts"], "").code, 0, "no partial answer");

    desk.feed(&["verify", "--drop-damaged"], "");
    desk.ok(&["ingest", "r.ndjson"]);
    desk.ok(&["verify"]);
    assert_eq!(desk.everything(), before);
}

#[test]
fn a_hole_in_the_log_and_a_newer_format_are_refused_by_name() {
    let desk = Desk::new();
    commit_each(&desk, ["a", "b", "c"].map(|id| run(id, "a", 0)));
    let log = files(&desk, "evidence/_delta_log");
    fs::remove_file(&log[1]).unwrap();
    desk.write("r.ndjson", lines([run("d", "a", 0)]));
    says(&desk.fails(4, &["ingest", "r.ndjson"]), &["00000000000000000001.json", "missing"]);

    let newer = fs::read_to_string(&log[0]).unwrap().replace(r#"formatVersion":"1""#, r#"formatVersion":"99""#);
    fs::write(&log[0], newer).unwrap();
    says(&desk.fails(4, &["runs"]), &["newer testlake", "format version 99"]);
}

#[test]
fn a_store_that_lets_an_object_be_created_twice_is_refused() {
    let endpoint = mock_server(|head, _| match head {
        _ if head.contains("list-type") => (200, "<ListBucketResult></ListBucketResult>"),
        _ if head.starts_with("PUT") => (200, ""),
        _ => (404, ""),
    });
    let keys = [
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ENDPOINT", &endpoint),
    ];
    let desk = Desk::new().with(&keys);
    desk.write("r.ndjson", lines([run("r", "a", 0)]));
    says(&desk.fails(2, &["ingest", "r.ndjson", "--lake", "s3://bucket/lake"]), &["created twice", "If-None-Match"]);
}
