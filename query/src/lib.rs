//! Questions to the lake, answered by DataFusion for the command line and for HTTP alike.
//!
//! An answer is of one version of the lake, which includes every commit made before the question was asked.

mod analyses;
mod annotate;
mod cells;
mod conditions;
mod engine;
mod evidence;
mod export;
mod facts;
mod gate;
mod keys;
mod locators;
mod page;
mod questions;
mod routes;
mod runs;
mod scan;
mod search;
mod sql;
mod unresolved;
mod views;

pub use annotate::{Annotate, Annotated, MAX_FILE_BYTES, Quarantine};
pub use engine::Queries;
pub use gate::{Gate, Outcome};
pub use page::{Window, cell_text, write_csv};
pub use questions::Question;
pub use routes::{query_operations, query_routes};
#[cfg(feature = "ballista")]
pub use sql::cluster;
pub use sql::{Offload, Sandbox, SqlLimits, sql_routes, work_for_sandbox};
pub use testlake_analysis::Analysis;
