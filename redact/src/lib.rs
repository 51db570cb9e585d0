//! Batch in, redacted batch out.
//!
//! A [`Redacted`] can be built only here, and it is all that the lake's writer and the publishers accept.
//! Redacting twice gives what redacting once gave, so the processor can redact whatever it is sent.
//! What cannot be scanned is withheld. Learned values stay in memory, and are never part of the output.

mod archive;
mod attempt;
mod capture;
mod eraser;
mod exposure;
mod json;
mod json_tree;
mod learned;
mod masker;
mod memory;
mod names;
mod overflow;
mod pixels;
mod preview;
mod project;
mod published;
mod redacted;
mod redactor;
mod rules;
mod run;
mod span;
mod step;
mod triggers;
mod views;

pub use eraser::{Erased, Eraser};
pub use names::is_secret_name;
pub use pixels::{is_slow_to_redact, pool_size};
pub use preview::Finding;
pub use project::{ProjectRules, Rulebook};
pub use redacted::{Blob, Redacted};
pub use redactor::{Recall, Redactor};

#[cfg(test)]
mod tests;
