//! What an SDODS run folder adds to its Cucumber messages and Playwright report: the manifest, the fingerprint, the
//! meaning of attachment names, and the files that only an attempt's folder holds.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use foldhash::HashMap;
use serde_json::Value;
use testlake_proto::{Attempt, Capture, Run, content_digest};
use walkdir::WalkDir;

use super::gherkin::Pickle;
use super::json::{self, Loose};
use super::{Format, captures};
use crate::import::{Collector, Report, file_name};
use crate::labels::fill;

const LAYERS: [&str; 4] = ["api", "hybrid", "recorded", "ui"];

/// The `meta.json` and the folder of each attempt, by runner project, feature file name and retry.
type AttemptFolders = HashMap<(String, String, u32), Vec<(Value, PathBuf)>>;

pub(crate) struct SdodsRun {
    folder: PathBuf,
    manifest: Value,
    pub(super) has_messages: bool,
    attempts: OnceLock<AttemptFolders>,
}

impl SdodsRun {
    pub(crate) fn at(folder: &Path) -> Option<Self> {
        let path = folder.join("run.json");
        let manifest = if is_plain_file(&path) { json::read_whole(&path).unwrap_or_default() } else { Value::Null };
        let is_manifest =
            manifest["runId"].is_string() && !manifest.first_of(&["projectSlug", "sdodsVersion"]).is_empty();
        (is_manifest || folder.parent()?.ends_with(".sdods/runs")).then(|| {
            let mut names = folder.read_dir().into_iter().flatten().flatten().map(|entry| file_name(entry.path()));
            let has_messages = names.any(|name| name.starts_with("messages."));
            Self { folder: folder.into(), manifest, has_messages, attempts: OnceLock::new() }
        })
    }

    /// Whether the report is one of the summaries that SDODS writes beside its full record.
    pub(crate) fn repeats(&self, report: &Report) -> bool {
        self.has_messages && [Format::Junit, Format::Allure].contains(&report.format)
    }

    pub(crate) fn describe(&self, report: &Report, run: &mut Run) {
        let manifest = &self.manifest;
        run.id = manifest["runId"].as_str().map_or_else(|| file_name(&self.folder), String::from);
        fill(&mut run.package, manifest["projectSlug"].str());
        fill(&mut run.commit, manifest["git"]["sha"].str());
        fill(&mut run.branch, manifest["git"]["branch"].str());
        fill(&mut run.build_url, manifest["ci"]["url"].str());
        run.started_at = manifest["startedAt"].time().or(run.started_at);
        run.environment.extend(
            manifest
                .entries()
                .filter(|(name, _)| ["env", "trigger", "suiteTag", "sdodsVersion"].contains(&name.as_str())),
        );
        let in_name = file_name(&report.path).split('.').find_map(|part| part.strip_prefix("shard-")?.parse().ok());
        run.shard = in_name.or(run.shard).or(manifest["shardIndex"].number().map(|index| index as u32));
        run.shards =
            run.shards.or(manifest["shardTotal"].number().map(|total| total as u32)).filter(|_| run.shard.is_some());
    }

    /// Adds the payloads that are in the attempt's folder and not among its attachments.
    pub(super) fn add_files(&self, pickle: &Pickle, attempt: &mut Attempt, out: &mut Collector<'_>) {
        let Some(test) = &attempt.test else { return };
        // Browsers overwrite one another's files. `meta.json` tells whose they are.
        let key = (pickle.runner_project.clone(), file_name(&test.file), attempt.retry);
        let is_own = |(meta, _): &&(Value, PathBuf)| {
            let is_same = meta["pickleLine"]
                .number()
                .map_or(meta["scenarioName"].str() == test.name, |line| line as u32 == pickle.line);
            is_same && test.file.ends_with(&meta["featureUri"].str().replace('\\', "/"))
        };
        let Some((_, folder)) =
            self.attempts.get_or_init(|| self.read_attempts()).get(&key).and_then(|found| found.iter().find(is_own))
        else {
            return;
        };
        let has_heals = attempt.captures.iter().any(|capture| capture.kind == "heal");
        for file in
            WalkDir::new(folder).sort_by_file_name().into_iter().flatten().filter(|entry| entry.file_type().is_file())
        {
            let inner = file.path().strip_prefix(folder).unwrap_or(file.path()).to_string_lossy().replace('\\', "/");
            let name = attachment_name(&inner);
            let is_another_browsers = inner.contains("--") && !inner.contains(&pickle.runner_project);
            if is_another_browsers
                || inner == "meta.json"
                || (inner == "heal.jsonl" && has_heals)
                || attempt.captures.iter().any(|known| known.name == name)
            {
                continue;
            }
            let Some(capture) = out.attach(&file.path().to_string_lossy(), captures::named(&name, "")) else {
                continue;
            };
            if inner == "heal.jsonl" {
                attempt.captures.extend(capture.data.split(|byte| *byte == b'\n').filter_map(heal));
            } else if name != inner || !attempt.captures.iter().any(|known| known.content() == capture.content()) {
                attempt.captures.extend(place(capture));
            }
        }
    }

    fn read_attempts(&self) -> AttemptFolders {
        let mut attempts: HashMap<_, Vec<_>> = HashMap::default();
        for entry in WalkDir::new(&self.folder).min_depth(4).max_depth(4).into_iter().flatten() {
            if entry.file_name() == "meta.json"
                && entry.file_type().is_file()
                && let (Ok(meta), Some(folder)) = (json::read_whole(entry.path()), entry.path().parent())
            {
                let feature = file_name(meta["featureUri"].str().replace('\\', "/"));
                let key = (meta["runnerProject"].text(), feature, meta["retry"].number().unwrap_or_default() as u32);
                attempts.entry(key).or_default().push((meta, folder.into()));
            }
        }
        attempts
    }
}

/// A link could lead out of the folder.
pub(super) fn is_plain_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_file())
}

/// A runner project: `<slug>--<layer>[--<browser>]`.
pub(super) struct Project {
    slug: String,
    layer: String,
    pub(super) variant: String,
}

impl Project {
    /// Also names the run's package after it.
    pub(super) fn of(runner_project: &str, tags: &[String], out: &mut Collector<'_>) -> Option<Self> {
        let (slug, layer, browser) = match runner_project.split("--").collect::<Vec<_>>()[..] {
            [slug, layer, ref browser @ ..] if LAYERS.contains(&layer) => (slug, layer, browser.first().copied()),
            [""] => {
                let tagged =
                    LAYERS.into_iter().find(|layer| tags.iter().any(|tag| tag.strip_prefix('@') == Some(layer)));
                (out.report.sdods.as_ref()?.manifest["projectSlug"].as_str()?, tagged.unwrap_or("ui"), None)
            }
            _ => return None,
        };
        fill(&mut out.run.package, slug);
        Some(Self { slug: slug.into(), layer: layer.into(), variant: browser.unwrap_or_default().into() })
    }

    pub(super) fn fingerprint(&self, feature: &str, scenario: &str, row: Option<usize>) -> String {
        let row = row.map(|row| row.to_string()).unwrap_or_default();
        content_digest(
            [&self.slug, feature.trim_start_matches("./"), scenario.trim(), &row, &self.layer].join("\n").as_bytes(),
        )[..16]
            .into()
    }
}

/// The name under which a file of an attempt's folder is attached.
fn attachment_name(file: &str) -> String {
    match file.split(['/', '-', '.']).collect::<Vec<_>>()[..] {
        ["scenario", phase, "png"] | [phase @ "failure", "png"] => format!("sdods/shot/scenario/{phase}"),
        [step, phase @ ("before" | "after"), "png"] => format!("sdods/shot/step/{step}/{phase}"),
        ["api", step, call, side, "json"] => format!("sdods/api/{step}/{call}/{side}"),
        [kind @ ("perf" | "a11y"), step, "json"] => format!("sdods/{kind}/{step}"),
        [kind @ ("perf" | "a11y"), "scenario", ..] => format!("sdods/{kind}-scenario"),
        _ => file.into(),
    }
}

fn heal(line: &[u8]) -> Option<Capture> {
    let event = json::parse(line).ok()?;
    let step = event["stepIndex"].number().map(|index| index as u32);
    Some(Capture {
        kind: "heal".into(),
        step,
        text: event.to_string(),
        ..captures::named("heal.jsonl", "application/json")
    })
}

/// Gives an attachment the kind, step and phase that its name says. Any other name is left alone.
pub(super) fn place(mut capture: Capture) -> Vec<Capture> {
    let name = capture.name.clone();
    let (kind, step, phase) = match name.split('/').collect::<Vec<_>>()[..] {
        ["sdods", "shot", "scenario", phase] => ("screenshot", "", phase),
        ["sdods", "shot", "step", step, phase] => ("screenshot", step, phase),
        ["sdods", "api", step, _, "request"] => ("api_request", step, ""),
        ["sdods", "api", step, _, "response"] => ("api_response", step, ""),
        ["sdods", "api", ..] => return exchange(capture),
        ["sdods", "heal", step, _] => ("heal", step, ""),
        ["sdods", "visual", step, ..] if capture.kind == "screenshot" => ("screenshot", step, "visual"),
        ["sdods", "visual" | "perf" | "a11y", step, ..] => ("file", step, ""),
        ["sdods", ..] => ("file", "", ""),
        _ => return vec![capture],
    };
    (capture.kind, capture.step) = (kind.into(), step.parse().ok());
    fill(&mut capture.phase, phase);
    vec![capture]
}

/// A request and its response in one attachment.
fn exchange(capture: Capture) -> Vec<Capture> {
    let both = json::parse(capture.content()).unwrap_or_default();
    if !both["request"].is_object() {
        return vec![capture];
    }
    let mut parts = capture.name.split('/').skip(2);
    let (step, call) = (parts.next().unwrap_or("00"), parts.next().unwrap_or("1"));
    let side = |side: &str| Capture {
        text: both[side].text(),
        ..captures::named(&format!("sdods/api/{step}/{call}/{side}"), "application/json")
    };
    ["request", "response"].into_iter().map(side).filter(|side| !side.text.is_empty()).flat_map(place).collect()
}
