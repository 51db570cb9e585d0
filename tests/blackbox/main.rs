//! The `testlake` binary, used as its users use it. Kafka here is librdkafka's mock cluster; `tests/full` has the real one.
#![allow(clippy::unwrap_used, reason = "a helper's failure is its test's")]

mod analyses;
mod bad_input;
mod demo;
mod derived;
mod fixtures;
mod folders;
mod formats;
mod gateway;
mod interrupted;
mod kafka;
mod live;
mod projects;
mod questions;
mod redaction;
mod runs;
mod sharing;
mod sql;
mod support;
mod upkeep;
