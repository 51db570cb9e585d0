//! A lake of each format version opens whole. Never change one; a new version adds its own.

use std::fs;
use std::path::Path;

use crate::support::*;

#[test]
fn format_version_1_opens_whole_and_takes_more() {
    let (fixture, desk) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1"), Desk::new());
    for file in
        walkdir::WalkDir::new(fixture.join("lake")).into_iter().flatten().filter(|entry| entry.file_type().is_file())
    {
        let name = Path::new(".testlake").join(file.path().strip_prefix(fixture.join("lake")).unwrap());
        desk.write(name.to_str().unwrap(), fs::read(file.path()).unwrap());
    }
    let stored = fs::read_to_string(fixture.join("export.ndjson")).unwrap();
    desk.ok(&["verify"]);
    assert_eq!(desk.ok(&["export", "--format", "native"]), stored);
    assert_eq!(desk.list(&["plan"], "story condition reviewed"), ["S1|TC-1|true"]);
    assert_eq!(desk.list(&["owners"], "owners")[0], r#"["@shop"]"#);
    assert_eq!(desk.list(&["baseline", "list"], "run_id"), ["r1"]);
    assert_eq!(desk.list(&["history", "pays"], "run_id"), ["r2", "r1", "r1"]);

    // What was sent then is still a duplicate, and what was purged stays out.
    desk.ok(&["ingest", fixture.join("sent.ndjson").to_str().unwrap()]);
    desk.ok(&["compact", "--grace", "0s"]);
    assert_eq!(desk.ok(&["export", "--format", "native"]), stored);
    desk.write("new.ndjson", lines([signed_in("r9")])).ok(&["ingest", "new.ndjson"]);
    assert_eq!(desk.list(&["runs", "--run-id", "r9"], "attempts"), ["1"]);
}
