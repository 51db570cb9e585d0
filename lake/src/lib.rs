//! One Delta table of Parquet at `<lake>/evidence`, and captures by content hash at `<lake>/captures`.
//!
//! When [`Committer::commit`] returns, its rows, their captures and its Kafka offsets are durable, and became
//! visible together. Any number of committers, in any number of processes, may share a lake: each event is
//! stored once.

mod access;
mod builder;
mod captures;
mod change;
mod checkpoint;
mod chunks;
mod clock;
mod commit;
mod documents;
mod duplicates;
mod error;
mod files;
mod footer;
mod groups;
mod keys;
mod log;
mod metrics;
mod pages;
mod purge;
mod release;
mod rewrite;
mod rows;
mod rules;
mod schema;
mod seals;
mod seen;
mod snapshot;
mod store;
mod table;
mod tags;
mod texts;
mod upkeep;
mod verify;
mod visibility;
mod writer;

pub use commit::{Advance, Committer, Tally};
pub use documents::Document;
pub use error::LakeError;
pub use files::MAX_GROUP_ROWS;
pub use footer::PRUNED_BY;
pub use groups::{FetchedGroup, OpenFile, RowGroup};
pub use keys::run_tag;
pub use metrics::Metrics;
pub use purge::{Extent, Purged, Target};
pub use rows::{Reject, Rows, RowsBuilder};
pub use schema::Kind;
pub use snapshot::{DataFile, Position, Snapshot};
pub use store::Store;
pub use table::Lake;
pub use upkeep::{Effort, Retention, Tidied, Upkeep};
pub use verify::{Damage, Mending, Verified};
pub use writer::Writer;

#[cfg(test)]
mod simulation;
