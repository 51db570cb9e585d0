use serde_json::{Value, json};

use crate::support::*;

const RUN: &str = ".sdods/runs/night-1";

/// The name's step number decides, so all of these claim the hook.
fn attachment(name: &str, media_type: &str, body: &str) -> Value {
    let encoding = if media_type == "image/png" { "BASE64" } else { "IDENTITY" };
    json!({"attachment": {"testCaseStartedId": "try0", "testStepId": "hook", "fileName": name, "mediaType": media_type, "body": body, "contentEncoding": encoding}})
}

fn shard(browser: &str, attachments: &[Value]) -> String {
    let uri = format!("[demo-shop--ui--{browser}]:features/ui/cart.feature");
    lines(
        [
            cucumber_opening(&uri),
            cucumber_try(0, "FAILED", attachments),
            cucumber_try(1, "PASSED", &[]),
            cucumber_end(),
        ]
        .concat(),
    )
    .replace("Pay", "Add to cart")
}

fn first_shard() -> Desk {
    let attachments = [
        attachment("sdods/shot/step/01/before", "image/png", PNG_BASE64),
        attachment("sdods/api/00/1/request", "application/json", r#"{"method":"GET","url":"https://shop.test/cart"}"#),
        attachment("sdods/visual/01/cart", "image/png", PNG_BASE64),
    ];
    let manifest = json!({"runId": "night-1", "projectSlug": "demo-shop", "git": {"sha": "abc1", "branch": "main"}, "shardTotal": 2});
    let meta = json!({"runnerProject": "demo-shop--ui--chromium", "featureUri": "features/ui/cart.feature", "pickleLine": 3, "retry": 0, "dir": "/etc"});
    let (desk, attempt) = (Desk::new(), format!("{RUN}/demo-shop/4bc589109c4aaa15/r0"));
    desk.write(&format!("{RUN}/run.json"), manifest.to_string())
        .write(&format!("{RUN}/messages.shard-1.ndjson"), shard("chromium", &attachments))
        .write(&format!("{RUN}/junit.xml"), junit("cart", &["Add to cart"]))
        .write(&format!("{attempt}/meta.json"), meta.to_string())
        .write(&format!("{attempt}/01-before.png"), png())
        .write(&format!("{attempt}/01-after.png"), png())
        .write(&format!("{attempt}/api/00-1-request.json"), "{\n  \"method\": \"GET\"\n}")
        .write(&format!("{attempt}/api/00-1-response.json"), r#"{"status": 200}"#)
        .write(&format!("{attempt}/heal.jsonl"), "{\"stepIndex\": 1, \"succeeded\": true}\n")
        .write(&format!("{attempt}/trace.zip"), zip(&[("test.trace", b"{}")]))
        .ok(&["ingest", "."]);
    desk
}

#[test]
fn each_payload_is_on_its_step_once() {
    assert_eq!(
        first_shard().rows("SELECT retry, step_index, capture_kind, phase FROM captures ORDER BY 2, 3, 4"),
        [
            "0|0|api_request|",
            "0|0|api_response|",
            "0|1|heal|",
            "0|1|screenshot|after",
            "0|1|screenshot|before",
            "0|1|screenshot|visual",
            "0||trace|"
        ]
    );
}

#[test]
fn the_run_is_whole_with_its_last_shard_and_browsers_share_the_fingerprint() {
    let desk = first_shard();
    assert_eq!(desk.list(&["runs"], "package run_id commit attempts incomplete"), ["demo-shop|night-1|abc1|2|true"]);

    let spec = |file: &str| json!({"title": file, "file": file, "specs": [{"title": "replays", "tests": [{"projectName": "demo-shop--recorded--webkit", "results": [{"status": "passed"}]}]}]});
    desk.write(&format!("{RUN}/messages.shard-2.ndjson"), shard("firefox", &[]))
        .write(
            &format!("{RUN}/runner-results.shard-2.json"),
            json!({"suites": [spec("cart.feature.spec.js"), spec("tour.spec.ts")]}).to_string(),
        )
        .ok(&["ingest", "."]);
    assert_eq!(desk.list(&["runs"], "attempts incomplete"), ["5|false"]);
    assert_eq!(
        desk.rows("SELECT DISTINCT declared_id, variant FROM attempts ORDER BY 2"),
        ["4bc589109c4aaa15|chromium", "4bc589109c4aaa15|firefox", "|webkit"]
    );
}
