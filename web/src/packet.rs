//! One test's evidence in one run, as a zip to review and share.

use std::io::{Cursor, Write};

use serde_json::{Value, json};
use testlake_proto::{Problem, ProblemKind};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::{Parameters, Site};

const MAX_NAME_CHARS: usize = 80;

/// One that is safe on any system, and in a header.
pub fn file_name(text: &str) -> String {
    let safe = text.chars().map(|letter| if letter.is_ascii_alphanumeric() || letter == '.' { letter } else { '-' });
    let safe: Vec<char> = safe.collect();
    // The end tells the type.
    String::from_iter(&safe[safe.len().saturating_sub(MAX_NAME_CHARS)..]).trim_matches(['.', '-']).to_owned()
}

impl Site {
    /// `place` may name the project, the package and the variant. Blocks.
    pub fn packet(&self, run_id: &str, test_id: &str, place: &Parameters) -> Result<Vec<u8>, Problem> {
        let (mut zip, mut query) = (ZipWriter::new(Cursor::new(Vec::new())), place.clone());
        let mut add = |name: &str, content: &[u8]| {
            let written = zip
                .start_file(name, SimpleFileOptions::default())
                .map_err(std::io::Error::from)
                .and_then(|()| zip.write_all(content));
            written.map_err(|cause| ProblemKind::Internal.because(cause))
        };
        query.insert("limit".into(), "0".into());
        let attempts = self.api.json(&["runs", run_id, "tests", test_id], &query)?;
        query.insert("limit".into(), "1".into());
        let run = self.api.json(&["runs", run_id], &query)?;
        let environment = run["environment"].as_str().and_then(|json| serde_json::from_str::<Value>(json).ok());
        let facts = json!({"run_id": run_id, "commit": run["commit"], "branch": run["branch"], "build_url": run["build_url"], "environment": environment});
        add("environment.json", format!("{facts:#}\n").as_bytes())?;

        let mut query = place.clone();
        query.extend([("run_id", run_id), ("test", test_id)].map(|(name, value)| (name.into(), value.into())));
        for report in ["report.html", "report.md"] {
            let mut page = Vec::new();
            self.render(report, &Parameters::new(), &query, &mut page)?;
            add(report, &page)?;
        }
        for (attempt, number) in attempts["items"].as_array().into_iter().flatten().zip(1..) {
            let text = |item: &Value, column: &str| item[column].as_str().unwrap_or_default().to_owned();
            let folder =
                file_name(&format!("attempt-{number}-{}-{}", text(attempt, "status"), text(attempt, "variant")));
            for (capture, number) in attempt["captures"].as_array().into_iter().flatten().zip(1..) {
                let name = format!(
                    "{folder}/{number:02}-{}-{}",
                    file_name(&text(capture, "capture_kind")),
                    file_name(&text(capture, "name"))
                );
                match capture["digest"].as_str() {
                    Some(digest) => {
                        add(name.trim_end_matches('-'), &self.api.capture(digest, &text(attempt, "project"), run_id)?)?
                    }
                    None => add(&format!("{name}.withheld.txt"), text(capture, "withheld").as_bytes())?,
                }
            }
        }
        zip.finish().map(Cursor::into_inner).map_err(|cause| ProblemKind::Internal.because(cause))
    }
}
