//! What a question may ask, the same as flags and as query parameters.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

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
    /// Only this story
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
        long,
        short,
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
