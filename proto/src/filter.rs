//! What a question may ask, the same as flags and as query parameters.

use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{FAILED, PASSED, Problem, ProblemKind, SKIPPED, Timestamp};

#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only this project
    #[arg(long, env = "TESTLAKE_PROJECT")]
    pub project: Option<String>,
    /// Only this package
    #[arg(long, env = "TESTLAKE_PACKAGE")]
    pub package: Option<String>,
    /// Only this branch
    #[arg(long, env = "TESTLAKE_BRANCH")]
    pub branch: Option<String>,
    /// Only this commit
    #[arg(long, env = "TESTLAKE_COMMIT")]
    pub commit: Option<String>,
    /// Only this variant, such as a browser
    #[arg(long, env = "TESTLAKE_VARIANT")]
    pub variant: Option<String>,
    /// Only this run
    #[arg(long, env = "TESTLAKE_RUN_ID")]
    pub run_id: Option<String>,
    /// passed, failed or skipped
    #[arg(long, env = "TESTLAKE_STATUS")]
    pub status: Option<String>,
    /// A step's URL contains this text
    #[arg(long, env = "TESTLAKE_DOMAIN")]
    pub domain: Option<String>,
    /// The condition starts with this text, in any letter case
    #[arg(long, env = "TESTLAKE_CONDITION_PREFIX")]
    pub condition_prefix: Option<String>,
    /// Only this story, in any letter case
    #[arg(long, env = "TESTLAKE_STORY_REF")]
    pub story_ref: Option<String>,
    /// A step has this type
    #[arg(long, env = "TESTLAKE_STEP_TYPE")]
    pub step_type: Option<String>,
    /// The test has this tag, with or without its @
    #[arg(long, env = "TESTLAKE_TAG")]
    pub tag: Option<String>,
    /// Started at or after: an RFC 3339 time, a date, or an age such as 30d
    #[arg(long, env = "TESTLAKE_SINCE")]
    pub since: Option<String>,
    /// Started before: an RFC 3339 time, a date, or an age such as 30d
    #[arg(long, env = "TESTLAKE_UNTIL")]
    pub until: Option<String>,
}

impl Filter {
    /// `since` and `until`.
    pub fn window(&self) -> Result<[Option<Timestamp>; 2], Problem> {
        let bound = |name, text| given(text).map(|text| instant(name, text)).transpose();
        Ok([bound("since", &self.since)?, bound("until", &self.until)?])
    }

    pub fn known_status(&self) -> Result<Option<&'static str>, Problem> {
        let known = |word: &str| {
            let status = [PASSED, FAILED, SKIPPED].into_iter().find(|status| word.eq_ignore_ascii_case(status));
            status.ok_or_else(|| {
                ProblemKind::BadInput.because(format!("the status {word:?} is unknown; use passed, failed or skipped"))
            })
        };
        given(&self.status).map(known).transpose()
    }
}

/// A form sends its empty fields too.
pub fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

pub fn age(name: &str, text: &str) -> Result<Duration, Problem> {
    humantime::parse_duration(text).map_err(|_| {
        ProblemKind::BadInput.because(format!("{name}: {text:?} is no length of time; use 12h, 30d or 1y"))
    })
}

/// From a time, or from how long after `now`.
pub fn expiry(text: &str, now: Timestamp) -> Result<Timestamp, Problem> {
    let from_now = || age("expires", text).map(|age| now.plus_ms(age.as_secs_f64() * 1000.0));
    let time = Timestamp::parse(text).map_or_else(from_now, Ok)?;
    if time <= now || time > now.plus_ms(3653.0 * 86_400_000.0) {
        return Err(ProblemKind::BadInput.because(format!("expires: {text:?} is past, or over ten years ahead")));
    }
    Ok(time)
}

fn instant(name: &str, text: &str) -> Result<Timestamp, Problem> {
    let ago = || age(name, text).ok().map(|age| Timestamp::now().plus_ms(-age.as_secs_f64() * 1000.0));
    // In a URL, the `+` of an offset often arrives as a space.
    let with_offset = || text.rsplit_once(' ').and_then(|(time, offset)| Timestamp::parse(&format!("{time}+{offset}")));
    let time = Timestamp::parse(text)
        .filter(|_| text.bytes().take(4).all(|byte| byte.is_ascii_digit()))
        .or_else(ago)
        .or_else(with_offset);
    let unknown = || format!("{name}: {text:?} is no time; use 2027-01-31, 2027-01-31T14:05:00Z or an age such as 30d");
    Ok(time.ok_or_else(|| ProblemKind::BadInput.because(unknown()))?.max(Timestamp::default()))
}

#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
pub struct Paging {
    /// The most items to list; 0 is all [default: 50]
    #[arg(long, env = "TESTLAKE_LIMIT")]
    pub limit: Option<usize>,
    /// Continue from the `next` of an earlier page
    #[arg(long, env = "TESTLAKE_CURSOR")]
    pub cursor: Option<String>,
}

#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
#[group(skip)]
#[serde(default)]
pub struct Search {
    /// Text to find, in any letter case
    #[arg(
        id = "q",
        long = "query",
        short,
        value_name = "TEXT",
        env = "TESTLAKE_QUERY",
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    #[serde(rename = "q")]
    pub query: String,
    /// What to list
    #[arg(long, env = "TESTLAKE_SCOPE", value_enum, default_value_t)]
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Attempts,
    Steps,
}

/// One page of a list. The keys of an item are SQL column names.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Page {
    pub items: Vec<Box<RawValue>>,
    /// Exact, over all pages.
    pub total: usize,
    pub next: Option<String>,
    /// The keys in order, which an empty list would not tell.
    pub columns: Vec<String>,
}
