//! Why a report is refused. No cause quotes the report.

use std::io;

use testlake_proto::{Problem, ProblemKind};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReportError {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Limit(String),
    /// The report is sound, but could not be delivered.
    #[error(transparent)]
    Destination(Problem),
}

impl ReportError {
    pub(crate) fn at_line(line: u64, cause: impl ToString) -> Self {
        Self::Malformed(format!("line {line}: {}", cause.to_string()))
    }

    pub(crate) fn in_file(&self, name: &str) -> Problem {
        let kind = match self {
            Self::Malformed(_) => ProblemKind::BadInput,
            Self::Limit(_) => ProblemKind::TooLarge,
            Self::Destination(problem) => problem.kind,
        };
        kind.because(format!("{name}: {self}"))
    }
}

impl From<&io::Error> for ReportError {
    fn from(error: &io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Self::Limit(limit)) => Self::Limit(limit.clone()),
            _ if error.kind() == io::ErrorKind::UnexpectedEof => "it is cut off".into(),
            _ => Self::Malformed(error.to_string()),
        }
    }
}

impl From<io::Error> for ReportError {
    fn from(error: io::Error) -> Self {
        (&error).into()
    }
}

impl From<String> for ReportError {
    fn from(cause: String) -> Self {
        Self::Malformed(cause)
    }
}

impl From<&str> for ReportError {
    fn from(cause: &str) -> Self {
        Self::Malformed(cause.into())
    }
}
