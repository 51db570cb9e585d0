//! What names a run besides its report: the user's flags, the CI's variables, and Git.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use testlake_proto::{Attempt, Run, Timestamp};

/// What the user states. It overrides the report.
#[derive(clap::Args, Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Labels")]
pub struct Labels {
    /// The team's space [default: the report's, or "default"]
    #[arg(long, env = "TESTLAKE_PROJECT")]
    pub project: Option<String>,
    /// The suite [default: the report's, or "default"]
    #[arg(long, env = "TESTLAKE_PACKAGE")]
    pub package: Option<String>,
    /// [default: the report's, the CI's, or a digest of the reports]
    #[arg(long, env = "TESTLAKE_RUN_ID")]
    pub run_id: Option<String>,
    /// [default: the report's, the CI's, or Git's]
    #[arg(long, env = "TESTLAKE_COMMIT")]
    pub commit: Option<String>,
    /// [default: the report's, the CI's, or Git's]
    #[arg(long, env = "TESTLAKE_BRANCH")]
    pub branch: Option<String>,
    /// The browser or system, for attempts whose report names none
    #[arg(long, env = "TESTLAKE_VARIANT")]
    pub variant: Option<String>,
    /// This shard's number, from 1 [default: the report's or the CI's]
    #[arg(long, env = "TESTLAKE_SHARD")]
    pub shard: Option<u32>,
    /// How many shards the run has; it is incomplete until all have arrived
    #[arg(long, env = "TESTLAKE_SHARDS")]
    pub shards: Option<u32>,
}

impl Labels {
    pub(crate) fn apply(&self, run: &mut Run) {
        let fields = [
            (&self.project, &mut run.project),
            (&self.package, &mut run.package),
            (&self.run_id, &mut run.id),
            (&self.commit, &mut run.commit),
            (&self.branch, &mut run.branch),
        ];
        for (label, field) in fields {
            if let Some(label) = label.as_ref().filter(|label| !label.is_empty()) {
                label.clone_into(field);
            }
        }
        (run.shard, run.shards) = (self.shard.or(run.shard), self.shards.or(run.shards));
    }

    pub(crate) fn apply_variant(&self, attempts: &mut [Attempt]) {
        for attempt in attempts {
            fill(&mut attempt.variant, self.variant.as_deref().unwrap_or_default());
        }
    }
}

pub(crate) fn fill(field: &mut String, fallback: &str) {
    if field.is_empty() {
        field.push_str(fallback);
    }
}

/// What the machine that ran the tests knows. The default knows nothing, which is right for a gateway.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    ci: Run,
    may_ask_git: bool,
}

/// A CI's variables. A template is left out unless all of its variables are set; `|` parts alternatives.
struct Provider {
    marker: &'static str,
    /// With the attempt's number, where a second attempt keeps the build's id.
    id: &'static str,
    commit: &'static str,
    branch: &'static str,
    build_url: &'static str,
    job: &'static str,
    /// The variables for this shard and their total, and the number of the first.
    shards: (&'static str, &'static str, u32),
}

const PROVIDERS: [Provider; 6] = [
    Provider {
        marker: "GITHUB_ACTIONS",
        id: "{GITHUB_RUN_ID}-{GITHUB_RUN_ATTEMPT}|{GITHUB_RUN_ID}",
        commit: "{GITHUB_SHA}",
        branch: "{GITHUB_HEAD_REF}|{GITHUB_REF_NAME}|{GITHUB_REF}",
        build_url: "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}",
        // The jobs of a matrix share their name.
        job: "{GITHUB_JOB} on {RUNNER_NAME}|{GITHUB_JOB}",
        shards: ("", "", 1),
    },
    Provider {
        marker: "GITLAB_CI",
        id: "{CI_PIPELINE_ID}",
        commit: "{CI_COMMIT_SHA}",
        branch: "{CI_MERGE_REQUEST_SOURCE_BRANCH_NAME}|{CI_COMMIT_BRANCH}|{CI_COMMIT_REF_NAME}",
        build_url: "{CI_PIPELINE_URL}|{CI_JOB_URL}",
        // GitLab numbers no attempts; a retried job has a new id.
        job: "{CI_JOB_NAME} {CI_JOB_ID}|{CI_JOB_NAME}",
        shards: ("CI_NODE_INDEX", "CI_NODE_TOTAL", 1),
    },
    Provider {
        marker: "BUILDKITE",
        id: "{BUILDKITE_BUILD_ID}-{BUILDKITE_RETRY_COUNT}|{BUILDKITE_BUILD_ID}",
        commit: "{BUILDKITE_COMMIT}",
        branch: "{BUILDKITE_BRANCH}",
        build_url: "{BUILDKITE_BUILD_URL}",
        job: "{BUILDKITE_JOB_ID}",
        shards: ("BUILDKITE_PARALLEL_JOB", "BUILDKITE_PARALLEL_JOB_COUNT", 0),
    },
    Provider {
        marker: "CIRCLECI",
        id: "{CIRCLE_WORKFLOW_ID}|{CIRCLE_BUILD_NUM}",
        commit: "{CIRCLE_SHA1}",
        branch: "{CIRCLE_BRANCH}",
        build_url: "{CIRCLE_BUILD_URL}",
        job: "{CIRCLE_JOB}",
        shards: ("CIRCLE_NODE_INDEX", "CIRCLE_NODE_TOTAL", 0),
    },
    Provider {
        marker: "TF_BUILD",
        id: "{BUILD_BUILDID}-{SYSTEM_JOBATTEMPT}|{BUILD_BUILDID}",
        commit: "{BUILD_SOURCEVERSION}",
        branch: "{SYSTEM_PULLREQUEST_SOURCEBRANCH}|{BUILD_SOURCEBRANCH}|{BUILD_SOURCEBRANCHNAME}",
        build_url: "{SYSTEM_COLLECTIONURI}{SYSTEM_TEAMPROJECTID}/_build/results?buildId={BUILD_BUILDID}",
        job: "{SYSTEM_JOBID}",
        shards: ("SYSTEM_JOBPOSITIONINPHASE", "SYSTEM_TOTALJOBSINPHASE", 1),
    },
    Provider {
        marker: "JENKINS_URL",
        id: "{BUILD_TAG}|{JOB_NAME}-{BUILD_NUMBER}|{BUILD_NUMBER}",
        commit: "{GIT_COMMIT}",
        branch: "{CHANGE_BRANCH}|{BRANCH_NAME}|{GIT_BRANCH}",
        build_url: "{BUILD_URL}",
        job: "{STAGE_NAME}",
        shards: ("", "", 1),
    },
];

impl Surroundings {
    pub fn from_variables(variables: &BTreeMap<String, String>) -> Self {
        let value = |name: &str| variables.get(name).map(String::as_str).filter(|value| !value.is_empty());
        let expand_one = |template: &str| -> Option<String> {
            let parts = template.split(['{', '}']).enumerate();
            parts.map(|(position, part)| if position % 2 == 0 { Some(part) } else { value(part) }).collect()
        };
        let expand = |templates: &str| templates.split('|').find_map(expand_one).unwrap_or_default();
        let number = |name| value(name).and_then(|number| number.parse::<u32>().ok());
        let ci = PROVIDERS.iter().find(|provider| value(provider.marker).is_some()).map(|provider| {
            let (shard, shards, first) = provider.shards;
            let shards = number(shards).filter(|shards| *shards > 1);
            Run {
                id: expand(provider.id),
                // Buildkite says HEAD for a build that was started by hand.
                commit: Some(expand(provider.commit)).filter(|commit| commit != "HEAD").unwrap_or_default(),
                branch: expand(provider.branch)
                    .trim_start_matches("refs/heads/")
                    .trim_start_matches("origin/")
                    .to_owned(),
                build_url: expand(provider.build_url),
                source: expand(provider.job),
                shard: shards.and(number(shard)).map(|shard| shard.saturating_add(1 - first)),
                shards,
                ..Run::default()
            }
        });
        Self { ci: ci.unwrap_or_default(), may_ask_git: true }
    }

    pub fn run_id(&self) -> Option<&str> {
        Some(self.ci.id.as_str()).filter(|id| !id.is_empty())
    }

    /// Tells this CI job from the others of its run.
    pub(crate) fn job(&self) -> &str {
        &self.ci.source
    }

    /// Fills in what `run` leaves open.
    pub(crate) fn complete(&self, run: &mut Run) {
        fill(&mut run.id, &self.ci.id);
        if run.commit.is_empty() || run.commit == self.ci.commit {
            fill(&mut run.branch, &self.ci.branch);
        }
        fill(&mut run.commit, &self.ci.commit);
        fill(&mut run.build_url, &self.ci.build_url);
        if run.shard.is_none() {
            (run.shard, run.shards) = (self.ci.shard, run.shards.or(self.ci.shards));
        }
    }

    /// The HEAD of the work tree that holds `folder`.
    pub(crate) fn head(&self, folder: &Path) -> Option<Head> {
        let git = |arguments: &[&str]| {
            let output = Command::new("git").arg("-C").arg(folder).args(arguments).output().ok()?;
            output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
        };
        let head = self.may_ask_git.then(|| git(&["log", "-1", "--no-show-signature", "--format=%H %ct"]))??;
        let (commit, seconds) = head.split_once(' ')?;
        let branch = git(&["symbolic-ref", "--quiet", "--short", "HEAD"]).unwrap_or_default();
        Some(Head {
            commit: commit.to_owned(),
            branch,
            made_at: Timestamp { seconds: seconds.parse().ok()?, nanos: 0 },
        })
    }
}

pub(crate) struct Head {
    commit: String,
    branch: String,
    made_at: Timestamp,
}

impl Head {
    /// A report that is older than HEAD tested something else.
    pub(crate) fn complete(&self, run: &mut Run, written_at: Timestamp) {
        if written_at >= self.made_at && (run.commit.is_empty() || run.commit == self.commit) {
            fill(&mut run.commit, &self.commit);
            fill(&mut run.branch, &self.branch);
        }
    }
}
