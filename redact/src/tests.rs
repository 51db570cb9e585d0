use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::{Value, json};
use testlake_proto::{Batch, test_id};

use crate::{Recall, Redacted, Redactor};

fn batch(attempts: Value) -> Batch {
    Batch::from_json(json!({"run": {"id": "r"}, "attempts": attempts}).to_string().as_bytes()).unwrap()
}

fn redacted(attempt: Value) -> Redacted {
    Redactor::new(Recall::Nothing).redact(batch(json!([attempt])))
}

fn as_json(batch: Redacted) -> String {
    serde_json::to_string(&batch.into_batch()).unwrap()
}

fn masked(text: &str) -> String {
    let batch = redacted(json!({"test": {"name": "t"}, "result": {"status": "failed", "stdout": text}}));
    batch.attempts()[0].result.clone().unwrap().stdout
}

#[test]
fn each_rule_masks_the_value_and_keeps_its_surroundings() {
    let cases = [
        ("postgres://app:tr0ub4dor@db:5432/shop", "postgres://app:~REDACTED-password-1~@db:5432/shop"),
        ("GET /in?user=7&access_token=a1b2c3d4e5&page=2", "GET /in?user=7&access_token=~REDACTED-token-1~&page=2"),
        ("Authorization: Bearer a1b2c3d4e5f6", "Authorization: Bearer ~REDACTED-token-1~"),
        (r#"{"user":"ada","password":"open sesame"}"#, r#"{"user":"ada","password":"~REDACTED-password-1~"}"#),
        ("<Password>tr0ub4dor</Password>", "<Password>~REDACTED-password-1~</Password>"),
        ("mail to ada@example.test failed", "mail to ~REDACTED-email-1~ failed"),
        ("card 4111 1111 1111 1111 declined", "card ~REDACTED-card-1~ declined"),
        ("curl -u ada:tr0ub4dor https://example.test", "curl -u ada:~REDACTED-password-1~ https://example.test"),
        ("password: correct horse", "password: ~REDACTED-password-1~"),
        ("user,password\nann,tr0ub4dor\n", "user,password\nann,~REDACTED-password-1~\n"),
        ("page.fill('#name', 'Ada')", "page.fill('#name', '~REDACTED-input-1~')"),
    ];
    for (text, expected) in cases {
        assert_eq!(masked(text), expected);
    }
}

#[test]
fn near_misses_are_kept() {
    let texts = [
        "https://shop.example.test:8443/cart?page=2",
        "SyntaxError: Unexpected token: }",
        "the password field is required",
        "password: must be longer",
        r#"{"pass":41,"token_count":1200,"password":null}"#,
        "order 4111 1111 1111 1112 shipped",
        "commit 9f2c1a7be04d5c3f8a61b27d90e4c5f6a7b8c9d0",
        "node_modules/@scope/widget@1.2.3/logo@2x.png",
    ];
    for text in texts {
        assert_eq!(masked(text), text);
    }
}

#[test]
fn typed_input_is_masked_in_its_step_and_a_password_everywhere() {
    let stored = as_json(redacted(json!({
        "test": {"name": "t"},
        "steps": [
            {"type": "fill", "locator": "#city", "value": "Lisbon", "label": "Type Lisbon"},
            {"type": "fill", "input_type": "password", "value": "c0rrect-horse"},
        ],
        "result": {"status": "failed", "error": "no Lisbon for c0rrect-horse or YzBycmVjdC1ob3JzZQ=="},
    })));
    assert_eq!(stored.matches("Lisbon").count(), 1, "{stored}");
    assert!(!stored.contains("c0rrect") && !stored.contains("YzBycmVjdC1ob3Jz"), "{stored}");
}

#[test]
fn auth_headers_are_removed_and_recorded_however_often_they_are_redacted() {
    let request = json!({"url": "https://example.test", "headers": {"Cookie": "sid=a1b2c3d4e5", "Accept": "*/*"}});
    let once =
        redacted(json!({"test": {"name": "t"}, "captures": [{"kind": "api_request", "text": request.to_string()}]}));
    let capture = once.captures().next().unwrap();
    assert_eq!(capture.text, r#"{"url":"https://example.test","headers":{"Accept":"*/*"}}"#);
    assert!(capture.redactions.contains(&"header:cookie".to_owned()));
    assert_eq!(Redactor::new(Recall::Nothing).redact(once.clone().into_batch()), once);
}

#[test]
fn a_publisher_remembers_a_secret_for_the_whole_run() {
    let mut redactor = Redactor::new(Recall::EveryRun);
    redactor.redact(batch(json!([{"test": {"name": "a"}, "hide": ["zq7-lantern"], "result": {"status": "passed"}}])));
    let later = batch(json!([{"test": {"name": "b"}, "result": {"status": "failed", "error": "saw zq7-lantern"}}]));
    assert!(!as_json(redactor.redact(later)).contains("lantern"));
}

#[test]
fn tests_that_differ_only_in_a_masked_parameter_stay_apart() {
    let attempt =
        |password| json!({"test": {"name": "t"}, "parameters": {"password": password}, "result": {"status": "passed"}});
    let sent = batch(json!([attempt("first-0ne"), attempt("sec0nd-one"), attempt("first-0ne")]));
    let stored = Redactor::new(Recall::Nothing).redact(sent);
    let ids: Vec<_> = stored.attempts().iter().map(|attempt| test_id(stored.run(), attempt)).collect();
    assert_ne!(ids[0], ids[1]);
    assert_eq!(ids[0], ids[2]);
}

#[test]
fn splitting_keeps_every_event_and_declares_the_batch_last() {
    let steps = vec![json!({"type": "click", "label": "x ".repeat(200)}); 100];
    let mut sent = batch(json!([{"test": {"name": "t"}, "steps": steps, "result": {"status": "passed"}}]));
    sent.run.as_mut().unwrap().batch = Some(1);
    let parts = Redactor::new(Recall::Nothing).redact(sent).split(4000);
    assert_eq!(parts.iter().map(Redacted::events).sum::<u64>(), 101);
    assert_eq!(parts.iter().position(|part| part.run().batch.is_some()), Some(parts.len() - 1));
    assert!(parts.into_iter().all(|part| part.into_batch().encoded_len() <= 4000));
}

fn text() -> impl Strategy<Value = String> {
    let words = [
        "password",
        "token",
        "Authorization",
        "Cookie",
        "Bearer ",
        "Basic ",
        "=",
        ": ",
        "\"",
        "'",
        "\\",
        "&",
        "\n",
        " ",
        "https://",
        "@",
        ":",
        "%3D",
        "\u{1b}[31m",
        "fill(",
        "|",
        "│",
        "  ",
        "INSERT INTO t(",
        ") VALUES(",
        "name: ",
        "\nvalue: ",
        "\"\"\"",
        "|\n",
        "map[",
        "[",
        "waiting for ",
        "form-data; name=\"",
        "<input ",
        ">",
        " != ",
        "@tcp(",
        "-",
        "Fill \"",
        "<secret>",
        "</secret>",
        "é",
        "~",
        "{",
        "}",
        ", ",
    ];
    let word =
        prop_oneof![3 => proptest::sample::select(words.to_vec()).prop_map(String::from), 1 => "[a-zA-Z0-9]{1,12}"];
    proptest::collection::vec(word, 0..14).prop_map(|words| words.concat())
}

fn document() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![text().prop_map(Value::from), any::<i32>().prop_map(Value::from), Just(Value::Null)];
    leaf.prop_recursive(3, 16, 4, |inner| {
        let key = prop_oneof![text(), "password|headers|cookies|request|name|value".prop_map(String::from)];
        prop_oneof![
            proptest::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            proptest::collection::vec((key, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn redacting_twice_equals_redacting_once(name in text(), label in text(), value in text(), error in text()) {
        let once = redacted(json!({
            "test": {"name": format!("t{name}")},
            "steps": [{"type": "fill", "label": label, "value": value}],
            "result": {"status": "failed", "error": error},
        }));
        prop_assert_eq!(Redactor::new(Recall::Nothing).redact(once.clone().into_batch()), once);
    }

    #[test]
    fn valid_json_stays_valid(document in document()) {
        let text = masked(&json!([document]).to_string());
        prop_assert!(serde_json::from_str::<Value>(&text).is_ok(), "{}", text);
    }
}
