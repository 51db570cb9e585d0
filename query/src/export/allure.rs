//! Allure's folder of results, as a tar.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testlake_proto::{FAILED, Problem, Timestamp, content_digest};

use super::{Out, Whole, content};
use crate::engine::{Session, internal};
use crate::evidence;
use crate::page::{Item, text};

const BLOCK_BYTES: usize = 512;
pub(super) const CLOSING: [u8; 2 * BLOCK_BYTES] = [0; _];
/// Allure tells a fault of the test or its surroundings from a failed check.
const BROKEN: [&str; 4] = ["error", "timeout", "interrupted", "undefined"];

async fn send_file(name: &str, content: &[u8], out: &Out) -> Result<(), Problem> {
    let mut header = tar::Header::new_ustar();
    header.set_path(name).map_err(internal)?;
    header.set_size(content.len() as u64);
    header.set_mode(0o644);
    header.set_mtime(Timestamp::now().seconds.unsigned_abs());
    header.set_cksum();
    out.send(
        [header.as_bytes(), content, &CLOSING[..content.len().next_multiple_of(BLOCK_BYTES) - content.len()]].concat(),
    )
    .await
}

fn items<'a>(attempt: &'a Item, list: &str) -> impl Iterator<Item = &'a Item> {
    attempt[list].as_array().into_iter().flatten().filter_map(Value::as_object)
}

fn attachment_name(capture: &Item) -> Option<String> {
    let extension = text(capture, "name").rsplit_once('.').map(|(_, extension)| extension);
    let extension = extension
        .filter(|extension| extension.len() <= 8 && extension.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    Some(format!("{}-attachment.{}", capture["digest"].as_str()?, extension.unwrap_or("bin")))
}

/// What a test and a step have alike.
fn stage(row: &Item, name: &str, attempt: &Item, step_index: &Value) -> Value {
    let start = Timestamp::parse(text(row, "started_at")).unwrap_or_default().micros() / 1000;
    let has_step = |index: &Value| items(attempt, "steps").any(|step| step["step_index"] == *index);
    let captures = items(attempt, "captures").filter(|capture| {
        capture["step_index"] == *step_index || (step_index.is_null() && !has_step(&capture["step_index"]))
    });
    let attachment = |capture: &Item| {
        Some(json!({"name": capture["name"], "type": capture["media_type"], "source": attachment_name(capture)?}))
    };
    json!({
        "name": name,
        "status": if row["status"] == FAILED && BROKEN.contains(&text(row, "reason")) { json!("broken") } else { row["status"].clone() },
        "statusDetails": {"message": row["error"], "trace": row.get("stack")},
        "stage": "finished",
        "start": start,
        "stop": start.saturating_add(row["duration_ms"].as_f64().unwrap_or_default() as i64),
        "attachments": Vec::from_iter(captures.filter_map(attachment)),
    })
}

fn result(attempt: &Item, uuid: &str) -> Value {
    let mut result = stage(attempt, text(attempt, "test_name"), attempt, &Value::Null);
    let pair =
        |name: &str, value: &Value| (!value.is_null() && value != "").then(|| json!({"name": name, "value": value}));
    let labels = [
        ("epic", "project"),
        ("parentSuite", "package"),
        ("suite", "suite"),
        ("story", "story"),
        ("condition", "condition"),
    ];
    let tags = attempt["tags"].as_array().into_iter().flatten().map(|tag| ("tag", tag));
    let parameters: BTreeMap<String, Value> = serde_json::from_str(text(attempt, "parameters")).unwrap_or_default();
    let parameters =
        parameters.iter().map(|(name, value)| (name.as_str(), value)).chain([("variant", &attempt["variant"])]);
    result["uuid"] = uuid.into();
    result["testCaseId"] = attempt["test_id"].clone();
    result["historyId"] = format!("{}/{}", text(attempt, "test_id"), text(attempt, "variant")).into();
    result["fullName"] = format!("{}#{}", text(attempt, "suite"), text(attempt, "test_name")).into();
    result["labels"] = labels
        .map(|(name, column)| (name, &attempt[column]))
        .into_iter()
        .chain(tags)
        .filter_map(|(name, value)| pair(name, value))
        .collect();
    result["parameters"] = parameters.filter_map(|(name, value)| pair(name, value)).collect();
    result["steps"] =
        items(attempt, "steps").map(|step| stage(step, text(step, "label"), attempt, &step["step_index"])).collect();
    result
}

pub(super) async fn write(session: &Session, attempts: &[Whole<'_>], out: &Out) -> Result<(), Problem> {
    for whole in attempts {
        let Value::Object(attempt) = &json!(whole) else { unreachable!("it is a struct") };
        let captures: Vec<_> = items(attempt, "captures")
            .filter_map(|capture| Some((attachment_name(capture)?, text(capture, "digest"))))
            .collect();
        for (name, digest) in captures {
            send_file(&name, &content(session, text(attempt, "project"), digest).await?, out).await?;
        }
        let uuid = &content_digest(format!("{:?}{}", evidence::key(attempt), attempt["conflict"]).as_bytes())[..32];
        send_file(&format!("{uuid}-result.json"), result(attempt, uuid).to_string().as_bytes(), out).await?;
    }
    Ok(())
}
