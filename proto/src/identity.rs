//! Identities that the lake stores. Changing one splits every history, so tests pin their values.

use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Attempt, Run};

/// Starts the `source` of a report that named no run. The rest is a digest of its content and commit, so
/// its rows are duplicates wherever they were stored before, whichever run the report was then grouped into.
pub const DERIVED_SOURCE: &str = "content:";

/// The test of a redacted attempt, as 24 hex digits.
pub fn test_id(run: &Run, attempt: &Attempt) -> String {
    if let Some(test) = attempt.test.as_ref().filter(|test| !test.key.is_empty()) {
        return test.key.clone();
    }
    let mut parts = Vec::with_capacity(256);
    // Lengths keep ("ab", "c") apart from ("a", "bc").
    let mut push = |part: &str| {
        parts.extend((part.len() as u32).to_le_bytes());
        parts.extend(part.as_bytes());
    };
    push(&run.project);
    if let Some(test) = &attempt.test {
        push(&test.id);
        if test.id.is_empty() {
            push(&run.package);
            push(&test.suite);
            push(&test.name);
            for (name, value) in &attempt.parameters {
                push(name);
                push(value);
            }
        }
        parts.extend(test.occurrence.to_le_bytes());
    }
    hex::encode(&xxh3_128(&parts).to_be_bytes()[..12])
}

/// The address of a capture's content.
pub fn content_digest(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

pub fn is_digest(text: &str) -> bool {
    text.len() == 64 && is_hex(text)
}

pub(crate) fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Test;

    fn id(package: &str, declared: &str, suite: &str, name: &str) -> String {
        let run = Run { project: "shop".into(), package: package.into(), ..Run::default() };
        let test = Test { id: declared.into(), suite: suite.into(), name: name.into(), ..Test::default() };
        test_id(&run, &Attempt { test: Some(test), ..Attempt::default() })
    }

    #[test]
    fn stored_ids_never_change() {
        assert_eq!(id("checkout", "", "cart", "adds"), "8ab5e888f35ec657e920f5fc");
    }

    #[test]
    fn a_declared_id_survives_a_rename_and_a_move() {
        assert_eq!(id("checkout", "T-1", "cart", "adds"), id("basket", "T-1", "bag", "puts"));
    }

    #[test]
    fn the_border_between_suite_and_name_matters() {
        assert_ne!(id("checkout", "", "ab", "c"), id("checkout", "", "a", "bc"));
    }
}
