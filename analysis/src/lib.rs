//! Verdicts, flakiness, failure groups, trends and coverage, as plain functions of a [`Ledger`] of attempts.
//!
//! No answer depends on the order in which attempts were added, and none draws on another project's.

mod annotations;
mod branches;
mod catalogue;
mod choice;
mod ledger;
mod owners;
mod plan;
mod questions;
mod rates;
mod signature;
mod table;
mod verdicts;

pub use annotations::{Annotations, Baseline, Quarantined};
pub use catalogue::{Attempt, Catalogue, Cataloguer, Duration, FailedStep, Id, Origin, Outcome, Subject, Text};
pub use choice::{AttemptKey, Choice, HasSteps};
pub use ledger::{Ledger, Part};
pub use owners::{OwnerRule, read_codeowners};
pub use plan::{Planned, read_plan};
pub use questions::Analysis;
pub use table::{Column, ColumnType, Table};
