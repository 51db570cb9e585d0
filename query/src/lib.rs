//! Questions to the lake, answered by DataFusion for the command line and for HTTP alike.
//!
//! An answer is of one version of the lake, which includes every commit made before the question was asked.

mod conditions;
mod engine;
mod evidence;
mod export;
mod files;
mod page;
mod questions;
mod routes;
mod search;
mod views;

pub use engine::Queries;
pub use page::{cell_text, write_csv};
pub use questions::Question;
pub use routes::query_routes;
