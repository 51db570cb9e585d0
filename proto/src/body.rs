//! A request's body, up to a limit.

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, header};

use crate::{Problem, ProblemKind};

pub fn declared_length(headers: &HeaderMap) -> Option<usize> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

fn too_large(max_bytes: usize) -> Problem {
    ProblemKind::TooLarge.because(format!("the body was cut off, or is over {} MiB", max_bytes >> 20))
}

/// Before any of it is read.
pub fn check_length(headers: &HeaderMap, max_bytes: usize) -> Result<(), Problem> {
    declared_length(headers).filter(|length| *length > max_bytes).map_or(Ok(()), |_| Err(too_large(max_bytes)))
}

pub async fn read_body(headers: &HeaderMap, body: Body, max_bytes: usize) -> Result<Bytes, Problem> {
    check_length(headers, max_bytes)?;
    axum::body::to_bytes(body, max_bytes).await.map_err(|_| too_large(max_bytes))
}
