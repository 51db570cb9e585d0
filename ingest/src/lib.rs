//! The way in: importers for report files, the live stream of a reporter, the HTTP gateway, and the publisher.
//!
//! Everything is redacted before it leaves this process. A call that returns `Ok` has made its events durable,
//! in the lake or in Kafka. No error repeats a report's content.

mod admission;
mod formats;
mod gateway;
mod import;
mod labels;
mod live;
mod send;
mod spool;
mod summary;
mod weight;

pub use formats::holds_reports;
pub use gateway::{gateway_operations, gateway_routes};
pub use import::{Importer, Limits};
pub use labels::{Labels, Surroundings};
pub use live::follow_live;
pub use send::{Destination, GatewayClient, Publisher, Upload, client_for};
pub use spool::Spool;
pub use summary::Summary;
