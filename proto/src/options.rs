//! What each analysis may ask beside the filters, the same as flags and as query parameters.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

const FRESH_FOR: &str = "30d";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    New,
    Broken,
    Flaky,
    Outage,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        ["new", "broken", "flaky", "outage"][self as usize]
    }
}

#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
pub struct Blame {
    /// Only failures with this verdict
    #[arg(long, env = "TESTLAKE_VERDICT", value_enum, ignore_case = true)]
    pub verdict: Option<Verdict>,
    /// Only failures of this group, as `failures` names it
    #[arg(long, env = "TESTLAKE_SIGNATURE")]
    pub signature: Option<String>,
    /// Only what is broken now: the new and broken failures of each test's latest run on the default branch
    #[arg(long, env = "TESTLAKE_CURRENT")]
    #[serde(default)]
    pub current: bool,
}

#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
#[group(skip)]
#[serde(default)]
pub struct History {
    /// Give the chance of failing that each attempt had, from what came before it
    #[arg(long, env = "TESTLAKE_FORECAST")]
    pub forecast: bool,
}

#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
#[group(skip)]
#[serde(default)]
pub struct Trend {
    /// What to list
    #[arg(long, env = "TESTLAKE_SHOW", value_enum, ignore_case = true, default_value_t)]
    pub show: Show,
    /// What a row of rates is about
    #[arg(long, env = "TESTLAKE_BY", value_enum, ignore_case = true, default_value_t)]
    pub by: By,
    /// How long a row of rates is; days are in UTC, and weeks start on Monday
    #[arg(long, env = "TESTLAKE_PER", value_enum, ignore_case = true, default_value_t)]
    pub per: Per,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Show {
    /// Pass rate, flake rate and duration
    #[default]
    Rates,
    /// Tests that got slower
    Slower,
    /// Tests that stopped running
    Stopped,
    /// Locators that fail or heal most
    Locators,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum By {
    #[default]
    Package,
    Project,
    Owner,
    Tag,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    #[default]
    Day,
    Week,
}

#[derive(Args, Clone, Debug, Deserialize, Serialize)]
#[group(skip)]
#[serde(default)]
pub struct Coverage {
    /// What a row is about
    #[arg(long, env = "TESTLAKE_BY", value_enum, ignore_case = true, default_value_t)]
    pub by: Grain,
    /// An older pass is stale
    #[arg(long, env = "TESTLAKE_FRESH", default_value = FRESH_FOR, value_name = "AGE")]
    pub fresh: String,
}

impl Default for Coverage {
    fn default() -> Self {
        Self { by: Grain::default(), fresh: FRESH_FOR.into() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Grain {
    #[default]
    Story,
    Condition,
}

#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
#[group(skip)]
#[serde(default)]
pub struct Runs {
    /// Only runs that lack a shard, a batch or their end
    #[arg(long, env = "TESTLAKE_INCOMPLETE")]
    pub incomplete: bool,
}

#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct OfRun {
    /// Give each attempt its steps and captures
    #[arg(long)]
    pub steps: bool,
}

#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
#[group(skip)]
#[serde(default)]
pub struct Export {
    #[arg(long, short, env = "TESTLAKE_FORMAT", value_enum, ignore_case = true)]
    pub format: ExportFormat,
    /// Only attempts that hold this text, as in `search`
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ExportFormat {
    /// Everything, with captures inline; it can be ingested again
    #[default]
    Native,
    /// One attempt a line, with its steps
    Ndjson,
    /// One attempt a row
    Csv,
    Junit,
    /// A folder of results, or a tar of it
    Allure,
}
