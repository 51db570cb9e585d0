//! One small module for each report format, and the readers that they share.

mod allure;
mod captures;
mod ctrf;
mod cucumber;
mod error;
mod gherkin;
mod gotest;
mod input;
mod json;
mod junit;
mod manual;
mod native;
mod playwright;
#[cfg(test)]
mod properties;
mod recognise;
mod sdods;
mod tancat;
mod tancat_history;
mod trx;
mod xml;

use std::fmt;

use testlake_proto::{Outcome, Test};

pub(crate) use allure::executions as allure_executions;
pub(crate) use captures::classify;
pub(crate) use error::ReportError;
pub(crate) use input::{Input, decompressed, expands_too_far, max_expansion, open, private_folder, text};
pub(crate) use native::{native_batches, parse_native};
pub use recognise::holds_reports;
pub(crate) use recognise::{
    Content, HAR, is_cut_short, is_named_as_report, mentions_results, recognise_file, recognise_stream, sniff_stream,
    unsupported, why_no_report,
};
pub(crate) use sdods::SdodsRun;
pub(crate) use tancat_history::{TancatHistory, tancat_history};

use crate::import::Collector;
use crate::labels::fill;

/// Joins the groups around a test into its suite.
const LEVELS: &str = " › ";

/// Of two reports that say as much about one execution, the earlier format is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Format {
    Native,
    Tancat,
    TancatHistory,
    Manual,
    Cucumber,
    Playwright,
    Allure,
    Gotest,
    Trx,
    Ctrf,
    Junit,
    /// Named like a report, but empty or cut short.
    Unreadable,
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Native => "native",
            Self::Tancat | Self::TancatHistory => "TanCat",
            Self::Manual => "manual pass",
            Self::Cucumber => "Cucumber",
            Self::Playwright => "Playwright",
            Self::Allure => "Allure",
            Self::Gotest => "go test",
            Self::Trx => "TRX",
            Self::Ctrf => "CTRF",
            Self::Junit => "JUnit",
            Self::Unreadable => "unreadable",
        })
    }
}

pub(crate) fn read(out: &mut Collector<'_>) -> Result<(), ReportError> {
    let report = out.report;
    match report.format {
        Format::Tancat => tancat::read(out),
        Format::Manual => manual::read(out),
        Format::Cucumber => cucumber::read(out),
        Format::Playwright => playwright::read(out),
        Format::Allure => allure::read(out),
        Format::Gotest => gotest::read(out),
        Format::Trx => trx::read(out),
        Format::Ctrf => ctrf::read(out),
        Format::Junit => junit::read(out),
        Format::Native | Format::TancatHistory | Format::Unreadable => Err(why_no_report(&report.path)),
    }?;
    report.sdods.iter().for_each(|sdods| sdods.describe(report, &mut out.run));
    Ok(())
}

fn outcome((status, reason): (&str, &str), duration_ms: Option<f64>) -> Outcome {
    Outcome { status: status.into(), reason: reason.into(), duration_ms, ..Outcome::default() }
}

/// Adds a further message on a line of its own.
fn append(field: &mut String, text: &str) {
    if !text.trim().is_empty() {
        if !field.is_empty() && !field.ends_with('\n') {
            field.push('\n');
        }
        field.push_str(text);
    }
}

/// Takes a property, label or annotation that says what the test is for. Returns false for any other.
fn describe_test(test: &mut Test, name: &str, value: &str) -> bool {
    match name.to_ascii_lowercase().as_str() {
        "story" | "story_ref" | "req" | "requirement" => fill(&mut test.story, value),
        "test_id" => fill(&mut test.id, value),
        "condition" | "condition_ref" => fill(&mut test.condition, value),
        "tag" | "tags" | "category" => {
            test.tags.extend(value.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(String::from));
        }
        _ => return false,
    }
    true
}
