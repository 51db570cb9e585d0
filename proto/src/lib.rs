//! The wire format, the identities derived from it, and the types that the API shares with its clients.
//!
//! A [`Batch`] from [`Batch::from_protobuf`] or [`Batch::from_json`] is valid and has its defaults filled in.
//! No error of this crate repeats the content that caused it.

mod body;
mod filter;
mod identity;
mod json;
mod needle;
mod openapi;
mod options;
mod problem;
mod rights;
mod text_test;
mod time;
mod validate;

pub use body::{check_length, declared_length, read_body};
pub use filter::{Filter, Page, Paging, Scope, Search, age, expiry, given};
pub use identity::{DERIVED_SOURCE, content_digest, is_digest, test_id};
pub use json::json_cause;
pub use needle::{Needle, fold_into, folded};
pub use openapi::{Operation, Routes, openapi};
pub use options::{Blame, By, Coverage, Export, ExportFormat, Grain, History, OfRun, Per, Runs, Show, Trend, Verdict};
pub use problem::{Problem, ProblemKind, with_causes};
pub use rights::{Access, Projects, Rights, credential};
pub use text_test::TextTest;
pub use time::Timestamp;
pub use validate::{BatchError, DEFAULT_NAME, FAILED, PASSED, RUNNING, SKIPPED};

include!(concat!(env!("OUT_DIR"), "/testlake.v1.rs"));

impl Attempt {
    /// The result, unless the attempt is still open.
    pub fn final_result(&self) -> Option<&Outcome> {
        self.result.as_ref().filter(|result| result.status != RUNNING)
    }
}

impl Capture {
    /// The inline content, whichever field carries it.
    pub fn content(&self) -> &[u8] {
        if self.data.is_empty() { self.text.as_bytes() } else { &self.data }
    }
}
