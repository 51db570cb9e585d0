use serde_json::json;

use crate::support::*;

fn pass(verdict: &str) -> Vec<u8> {
    let trail = json!({"manual_pass": {"id": "pass-9", "package": "shop", "started_at": "2026-05-01 10:00"},
        "environment": {"browser": "Firefox 140", "os": "Windows 11", "viewport": "1280x720"},
        "har": "network.har", "console": "console.log", "clip": "clip.webm",
        "cases": [
            {"name": "Pays", "story": "S1", "verdict": verdict, "note": "spinner stays", "steps": ["Open the cart", {"label": "Pay", "screenshot": "pay.png"}]},
            {"name": "Refunds", "verdict": "Blocked"}]});
    let har = json!({"log": {"entries": [{"request": {"url": "https://shop.test/pay", "headers": [{"name": "Cookie", "value": "sid=kumquat77"}]}}]}});
    let clip = [b"\x1a\x45\xdf\xa3".as_slice(), &[0; 2000]].concat();
    zip(&[
        ("pass/manual-pass.json", trail.to_string().as_bytes()),
        ("pass/network.har", har.to_string().as_bytes()),
        ("pass/console.log", b"TypeError"),
        ("pass/pay.png", &png()),
        ("pass/clip.webm", &clip),
    ])
}

#[test]
fn a_zip_brings_verdicts_environment_and_evidence() {
    let desk = Desk::holding("pass.zip", pass("FAIL"));
    assert_eq!(
        desk.rows("SELECT run_id, test_name, variant, status, reason, error FROM attempts ORDER BY 2"),
        ["pass-9|Pays|firefox|failed||spinner stays", "pass-9|Refunds|firefox|skipped|blocked|"]
    );
    assert_eq!(
        desk.rows("SELECT test_name, capture_kind, step_index, digest IS NOT NULL FROM captures ORDER BY 2"),
        ["Pays|console||true", "Pays|har||true", "Pays|screenshot|1|true", "Pays|video||true"]
    );
    let stored = desk.everything();
    says(&stored, &["1280x720", "Windows 11", "shop.test/pay"]);
    assert!(!stored.contains("kumquat77"));
}

#[test]
fn a_clip_past_the_limit_keeps_its_row() {
    let desk = Desk::new();
    says(
        &desk.write("pass.zip", pass("pass")).ok(&["ingest", "pass.zip", "--max-clip-bytes", "1KiB"]),
        &["1 capture withheld", "--max-clip-bytes"],
    );
    assert_eq!(desk.rows("SELECT size_bytes, digest FROM captures WHERE capture_kind = 'video'"), ["2004|"]);
}

#[test]
fn an_unknown_verdict_is_refused_with_its_place() {
    says(
        &Desk::new().write("pass.zip", pass("meh")).fails(2, &["ingest", "pass.zip"]),
        &["manual-pass.json", "cases[0].verdict must be"],
    );
}

#[test]
fn an_edited_pass_doubles_no_case_and_its_files_are_not_called_skipped() {
    let desk = Desk::holding("pass.zip", pass("fail"));
    let summary = desk.write("pass.zip", pass("Failed")).ok(&["ingest", "pass.zip"]);
    assert_eq!(desk.counts(), "1|2|2|4");
    assert!(!summary.contains("no report"), "{summary}");
}
