//! What is masked, what is kept, and what can be taken out later.

mod late;
mod pixels;
mod purge;
mod rules;
mod text;

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

/// A finished run of one failed attempt with these further fields.
fn run_of(run_id: &str, mut attempt: Value) -> Value {
    let fields = attempt.as_object_mut().unwrap();
    fields.entry("test").or_insert(json!({"name": "t"}));
    fields.entry("result").or_insert(json!({"status": "failed"}));
    json!({"run": {"id": run_id, "project": "shop", "started_at": "2026-05-01T10:00:00Z"}, "attempts": [attempt]})
}

fn binary(name: &str, content: &[u8]) -> Value {
    serde_json::to_value(testlake_proto::Capture {
        name: name.into(),
        data: content.to_vec().into(),
        ..Default::default()
    })
    .unwrap()
}

/// The captures of the whole lake, by name.
fn captures(desk: &Desk) -> std::collections::BTreeMap<String, testlake_proto::Capture> {
    let export = desk.everything();
    let attempts = export.lines().flat_map(|line| testlake_proto::Batch::from_json(line.as_bytes()).unwrap().attempts);
    attempts.flat_map(|attempt| attempt.captures).map(|capture| (capture.name.clone(), capture)).collect()
}

/// Every file of the lake, decoded: also those that no commit names any more.
fn on_disk(desk: &Desk) -> String {
    walkdir::WalkDir::new(desk.path(".testlake"))
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| decoded(entry.path()))
        .collect()
}

fn decoded(path: &Path) -> String {
    use parquet::file::reader::SerializedFileReader;
    let content = std::fs::read(path).unwrap();
    match content.get(..4) {
        Some(b"PAR1") => {
            SerializedFileReader::try_from(path).unwrap().into_iter().map(|row| row.unwrap().to_string()).collect()
        }
        Some(b"PK\x03\x04") => unzipped(&content),
        _ => String::from_utf8_lossy(&content).into_owned(),
    }
}

fn unzipped(content: &[u8]) -> String {
    let (mut archive, mut text) = (zip::ZipArchive::new(std::io::Cursor::new(content)).unwrap(), Vec::new());
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).unwrap();
        text.extend(format!("\n{}\n", entry.name().unwrap()).bytes());
        std::io::copy(&mut entry, &mut text).unwrap();
    }
    String::from_utf8_lossy(&text).into_owned()
}

#[track_caller]
fn lacks(text: &str, parts: &[&str]) {
    let found: Vec<_> = parts.iter().filter(|part| text.contains(**part)).collect();
    assert!(found.is_empty(), "found {found:?} in: {text}");
}
