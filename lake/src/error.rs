//! What can go wrong with a lake, by what the caller should do next.

use std::error::Error;

use testlake_proto::{Problem, ProblemKind, with_causes};

#[derive(Debug, thiserror::Error)]
pub enum LakeError {
    #[error("{0}")]
    Location(String),
    /// Try again. A commit may have landed, and repeating it doubles nothing.
    #[error("cannot use the lake {lake}: {cause}")]
    Unavailable { lake: String, cause: String },
    /// Drop what was read from Kafka, and start again from the lake's offsets.
    #[error("another processor has moved on in {0}")]
    Fenced(String),
    #[error("the lake needs a newer testlake: it has {0}")]
    TooNew(String),
    #[error("{path} in the lake is damaged: {cause}; `testlake verify` tells more")]
    Damaged { path: String, cause: String },
    #[error("{0} is missing from the lake; `testlake verify` tells more")]
    Missing(object_store::path::Path),
    #[error("cannot encode rows: {0}")]
    Encoding(String),
}

impl LakeError {
    pub(crate) fn damaged(path: impl ToString, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn encoding(cause: impl Error) -> Self {
        Self::Encoding(with_causes(&cause))
    }
}

impl From<LakeError> for Problem {
    fn from(error: LakeError) -> Self {
        let kind = match error {
            LakeError::Location(_) => ProblemKind::BadInput,
            LakeError::Unavailable { .. } | LakeError::Fenced(_) => ProblemKind::Unavailable,
            LakeError::TooNew(_) | LakeError::Missing(_) | LakeError::Damaged { .. } | LakeError::Encoding(_) => {
                ProblemKind::Internal
            }
        };
        kind.because(error)
    }
}
