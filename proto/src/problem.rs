//! The one error shape at the edges: an RFC 9457 body over HTTP, an exit code in the CLI.

use std::error::Error;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// What the caller should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum ProblemKind {
    BadInput,
    Unauthenticated,
    Forbidden,
    NotFound,
    WrongMethod,
    /// An id names several things; add a project or a package.
    Ambiguous,
    TooLarge,
    TooSlow,
    /// Try again later.
    TooFrequent,
    /// A broker, store or server did not answer; try again.
    Unavailable,
    /// An operator must look.
    Internal,
}

const STATUSES: [(ProblemKind, StatusCode); 11] = [
    (ProblemKind::BadInput, StatusCode::BAD_REQUEST),
    (ProblemKind::Unauthenticated, StatusCode::UNAUTHORIZED),
    (ProblemKind::Forbidden, StatusCode::FORBIDDEN),
    (ProblemKind::TooSlow, StatusCode::REQUEST_TIMEOUT),
    (ProblemKind::TooFrequent, StatusCode::TOO_MANY_REQUESTS),
    (ProblemKind::NotFound, StatusCode::NOT_FOUND),
    (ProblemKind::WrongMethod, StatusCode::METHOD_NOT_ALLOWED),
    (ProblemKind::Ambiguous, StatusCode::CONFLICT),
    (ProblemKind::TooLarge, StatusCode::PAYLOAD_TOO_LARGE),
    (ProblemKind::Unavailable, StatusCode::SERVICE_UNAVAILABLE),
    (ProblemKind::Internal, StatusCode::INTERNAL_SERVER_ERROR),
];

impl ProblemKind {
    pub fn status(self) -> StatusCode {
        STATUSES.iter().find(|(kind, _)| *kind == self).map_or(StatusCode::INTERNAL_SERVER_ERROR, |(_, status)| *status)
    }

    pub fn from_status(status: StatusCode) -> Self {
        match STATUSES.iter().find(|(_, known)| *known == status) {
            Some((kind, _)) => *kind,
            None if status.is_server_error() => Self::Unavailable,
            None => Self::BadInput,
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Unavailable | Self::TooFrequent => 3,
            Self::Internal => 4,
            _ => 2,
        }
    }

    pub fn because(self, detail: impl ToString) -> Problem {
        Problem { kind: self, detail: detail.to_string() }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub kind: ProblemKind,
    pub detail: String,
}

impl Problem {
    /// Of an answer that was no success.
    pub fn from_response(status: StatusCode, body: &[u8], sender: &str) -> Self {
        let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        ProblemKind::from_status(status)
            .because(body["detail"].as_str().map_or_else(|| format!("{sender} answered {status}"), String::from))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.kind.status();
        let body = json!({
            "type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "detail": self.detail,
        });
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], body.to_string()).into_response();
        response.headers_mut().extend(match self.kind {
            ProblemKind::Unavailable => Some((header::RETRY_AFTER, 5.into())),
            ProblemKind::TooFrequent => Some((header::RETRY_AFTER, 1.into())),
            ProblemKind::Unauthenticated => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        });
        response
    }
}

/// An error with those of its causes that its own message leaves out.
pub fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
