use super::*;

/// The forms are model-labelled, and come from the output of real runners and libraries.
#[test]
fn each_form_of_leak_is_masked_and_each_look_alike_is_kept() {
    let forms: Vec<Value> =
        include_str!("forms.ndjson").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let runs = forms.iter().enumerate().map(|(number, form)| {
        run_of(&format!("{number:03}"), json!({"result": {"status": "failed", "stdout": form["text"]}}))
    });
    let stored = Desk::holding("n.ndjson", lines(runs)).rows("SELECT stdout FROM attempts ORDER BY run_id");
    let is_wrong = |(form, stored): &(&Value, &String)| {
        let [gone, kept] = ["gone", "kept"].map(|key| {
            form[key]
                .as_array()
                .into_iter()
                .flatten()
                .map(|part| stored.contains(part.as_str().unwrap()))
                .collect::<Vec<_>>()
        });
        gone.contains(&true) || kept.contains(&false) || (gone.is_empty() && form["text"] != **stored)
    };
    let wrong: Vec<String> = forms
        .iter()
        .zip(&stored)
        .filter(is_wrong)
        .map(|(form, stored)| format!("{} gone {} kept {}\n{stored}", form["form"], form["gone"], form["kept"]))
        .collect();
    assert!(stored.len() == forms.len() && wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn every_field_is_redacted() {
    let leak = "see https://ann:tr0ub4dor-3@shop.test";
    let fields = |names: &str| Value::from_iter(names.split(' ').map(|name| (name, leak)));
    let (mut run, mut attempt) =
        (fields("id project package commit branch source build_url report"), fields("variant"));
    (run["environment"], run["errors"]) = (json!({leak: leak}), json!([leak]));
    (attempt["test"], attempt["result"]) =
        (fields("id suite name story condition file"), fields("reason error stack stdout stderr"));
    (attempt["test"]["tags"], attempt["result"]["status"]) = (json!([leak]), json!("failed"));
    (attempt["parameters"], attempt["attributes"]) = (json!({leak: leak}), json!({leak: leak}));
    attempt["steps"] = json!([fields("type label locator input_type value url status error")]);
    attempt["captures"] = json!([fields("kind phase name media_type text withheld")]);
    let stored = on_disk(&Desk::holding("n.ndjson", lines([json!({"run": run, "attempts": [attempt]})])));
    assert!(stored.matches("shop.test").count() > 30);
    lacks(&stored, &["tr0ub4dor"]);
}

#[test]
fn a_learned_value_is_masked_encoded_split_and_cut_short() {
    let output = "b64 cGx1bS1QdWRkaW5nLzc3MzEtdGFydA== url plum-Pudding%2F7731-tart split plum-Pudd\x1b[0ming/7731-tart cut plum-Pudding/7...";
    let desk = Desk::holding(
        "n.ndjson",
        lines([run_of(
            "r",
            json!({"hide": ["plum-Pudding/7731-tart"], "result": {"status": "failed", "stdout": output}}),
        )]),
    );
    says(&desk.everything(), &["b64 ~REDACTED-secret-", "url ~", "split ~", "cut ~"]);
    lacks(&on_disk(&desk), &["Pudd", "7731-t", "cGx1bS1Q"]);
    // The log's times can hold these digits by chance.
    lacks(&desk.everything(), &["7731"]);
}

#[test]
fn structured_captures_stay_valid() {
    let form = "--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\nkumquat-1\r\n--b--";
    let entry = json!({"request": {"url": "https://shop.test/?token=kumquat-2x&page=2", "postData": {"text": form},
        "headers": [{"name": "Authorization", "value": "Bearer kumquat-3x"}, {"name": "Accept", "value": "*/*"}], "cookies": [{"name": "s", "value": "kumquat-4x"}]},
        "response": {"content": {"text": "<login><Password>kumquat-5</Password><User>ann</User></login>"}}});
    let har = json!({"kind": "har", "name": "har", "text": json!({"log": {"entries": [entry]}}).to_string()});
    let stored =
        captures(&Desk::holding("n.ndjson", lines([run_of("r", json!({"captures": [har]}))]))).remove("har").unwrap();
    let request = &serde_json::from_str::<Value>(&stored.text).unwrap()["log"]["entries"][0]["request"];
    assert_eq!((&request["headers"], &request["cookies"]), (&json!([{"name": "Accept", "value": "*/*"}]), &json!([])));
    says(
        &(stored.redactions.join(" ") + &stored.text),
        &["header:authorization header:cookie", "&page=2", "~</Password><User>ann", "~\\r\\n--b--"],
    );
    lacks(&stored.text, &["kumquat"]);
}

#[test]
fn a_trace_loses_what_was_typed() {
    let events = lines([
        json!({"type": "before", "method": "fill", "params": {"selector": "#field2", "value": "Zebra-1005"}}),
        json!({"type": "before", "method": "click", "params": {"selector": "#go", "text": "Carry on"}}),
        json!({"type": "frame-snapshot", "snapshot": {"html": ["INPUT", {"type": "password", "__playwright_value_": "Okapi-2006"}]}}),
    ]);
    let trace = zip(&[
        ("resources/body.txt", b"sent Okapi-2006"),
        ("0.trace", events.as_bytes()),
        ("resources/frame.png", &png()),
    ]);
    let stored =
        on_disk(&Desk::holding("n.ndjson", lines([run_of("r", json!({"captures": [binary("trace.zip", &trace)]}))])));
    says(&stored, &["#field2", "Carry on", "resources/frame.png"]);
    lacks(&stored, &["Zebra", "Okapi"]);
}

#[test]
fn what_cannot_be_scanned_is_withheld_and_its_attempt_is_stored() {
    let bomb = gzip(vec![b'\0'; 1 << 20]).repeat(600);
    let files = [
        binary("a.pdf", b"%PDF-1.7 tr0ub4dor"),
        binary("b.zip", b"PK\x03\x04 tr0ub4dor"),
        binary("c.gz", &bomb),
        binary("d.json", br#"{"password": "tr0ub4dor", "cut"#),
    ];
    let desk = Desk::new();
    says(
        &desk.write("n.ndjson", lines([run_of("r", json!({"captures": files}))])).ok(&["ingest", "n.ndjson"]),
        &["cannot be scanned", "damaged", "512 MiB"],
    );
    assert_eq!(
        desk.rows("SELECT name, digest IS NULL, withheld IS NULL FROM captures ORDER BY 1"),
        ["a.pdf|true|false", "b.zip|true|false", "c.gz|true|false", "d.json|false|true"]
    );
    lacks(&on_disk(&desk), &["tr0ub4dor"]);
}

#[test]
fn redact_previews_by_rule_and_stores_nothing() {
    let desk = Desk::new();
    desk.write("n.ndjson", lines([signed_in("r")])).write("app.log", "mail to ann@shop.test failed\nall well\n");
    let preview = desk.list(&["redact", "n.ndjson"], "").join("\n");
    says(
        &preview,
        &["signs in|steps[1].value|", "|~REDACTED-password-1~", "capture login|auth header|authorization is removed"],
    );
    lacks(&preview, &["tr0ub4dor"]);
    assert_eq!(desk.list(&["redact", "app.log"], "rule becomes"), ["personal data|mail to ~REDACTED-email-1~ failed"]);
    desk.ok(&["redact", "app.log", "-o", "clean.log"]);
    assert_eq!(decoded(&desk.path("clean.log")), "mail to ~REDACTED-email-1~ failed\nall well\n");
    desk.write("old/app.log", "older")
        .write("b.log", "from bo@shop.test")
        .ok(&["redact", "app.log", "b.log", "-o", "clean"]);
    assert_eq!(decoded(&desk.path("clean/app.log")), decoded(&desk.path("clean.log")));
    assert_eq!(decoded(&desk.path("clean/b.log")), "from ~REDACTED-email-1~");
    says(&desk.fails(2, &["redact", "app.log", "old/app.log", "-o", "clean"]), &["old/app.log", "has this name"]);
    assert!(!desk.path(".testlake").exists());
}
