//! Which run each report belongs to, and which source of that run it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use testlake_proto::{DERIVED_SOURCE, Run, content_digest};

use super::hash;
use super::survey::Survey;
use crate::formats::Format;
use crate::labels::Head;
use crate::{Labels, Surroundings};

/// How many of a report's tests decide whether it repeats a run.
const SAMPLE: usize = 32;
/// A watched folder that has been quiet this long starts a new run.
const RUN_GAP: Duration = Duration::from_secs(600);

/// The runs made of reports that named none, by root, package and commit.
#[derive(Default)]
pub(super) struct Runs {
    derived: BTreeMap<(Arc<Path>, String, String), Vec<DerivedRun>>,
    /// The run id of each source so far.
    homes: HashMap<String, String>,
}

struct DerivedRun {
    id: Option<String>,
    /// The reports that wait for the id, by their position.
    members: Vec<usize>,
    tests: HashSet<u64>,
    folders: HashSet<PathBuf>,
    joined_at: Instant,
}

/// A run from a tool's own history keeps its id, and is given no commit.
pub(super) fn label_past_run(run: &mut Run, labels: &Labels) {
    Labels { project: labels.project.clone(), package: labels.package.clone(), ..Labels::default() }.apply(run);
}

impl Runs {
    /// Completes each survey's run. An unreadable report with no run to join keeps an empty id.
    pub(super) fn assign(&mut self, surveys: &mut [Survey], labels: &Labels, surroundings: &Surroundings) {
        let mut heads: HashMap<PathBuf, Option<Head>> = HashMap::default();
        self.derived.values_mut().for_each(|runs| runs.retain(|run| run.joined_at.elapsed() < RUN_GAP));
        let mut order: Vec<usize> = (0..surveys.len()).collect();
        order.sort_by_key(|position| !surveys[*position].is_readable);
        for position in order {
            let survey = &mut surveys[position];
            let (run, report) = (&mut survey.run, &survey.report);
            if report.format == Format::Tancat && !run.id.is_empty() {
                label_past_run(run, labels);
                continue;
            }
            labels.apply(run);
            surroundings.complete(run);
            if !report.is_copy && (run.commit.is_empty() || run.branch.is_empty()) {
                let work_tree = report.path.ancestors().find(|folder| folder.join(".git").exists());
                let head = work_tree
                    .and_then(|tree| heads.entry(tree.into()).or_insert_with(|| surroundings.head(tree)).as_ref());
                head.into_iter().for_each(|head| head.complete(run, survey.written_at));
            }
            let shard = run.shard.map(|shard| format!("shard {shard}")).unwrap_or_default();
            let in_job = |name: &str| {
                [surroundings.job(), &shard, name].join(" ").split_whitespace().collect::<Vec<_>>().join(" ")
            };
            if !report.is_copy {
                // The folder tells one module's `junit.xml` from another's.
                let folder = hash(&[&report.path.parent().unwrap_or(&report.path).to_string_lossy()]) as u32;
                run.report = in_job(&format!("{} in {folder:08x}", super::file_name(&report.path)));
            }
            if run.id.is_empty() {
                let digest = content_digest(format!("{:x} {}", survey.identity, run.commit).as_bytes());
                run.source = format!("{DERIVED_SOURCE}{}", &digest[..32]);
                self.join(survey, position);
            } else {
                run.source = in_job(&format!("{:016x}", survey.identity as u64));
            }
        }

        for derived in self.derived.values_mut().flatten() {
            let members = std::mem::take(&mut derived.members);
            let id = derived.id.get_or_insert_with(|| {
                let readable = members.iter().map(|position| &surveys[*position]).filter(|survey| survey.is_readable);
                let mut sources: Vec<&str> = readable.map(|survey| survey.run.source.as_str()).collect();
                sources.sort_unstable();
                content_digest(sources.concat().as_bytes())[..16].to_owned()
            });
            for position in members {
                let run = &mut surveys[position].run;
                run.id.clone_from(id);
                self.homes.insert(run.source.clone(), id.clone());
            }
        }
    }

    fn join(&mut self, survey: &mut Survey, position: usize) {
        if let Some(id) = self.homes.get(&survey.run.source) {
            return survey.run.id.clone_from(id);
        }
        let key = (survey.report.root.clone(), survey.run.package.clone(), survey.run.commit.clone());
        let runs = self.derived.entry(key).or_default();
        let folder = survey.report.path.parent().unwrap_or(&survey.report.path);
        let sample: Vec<u64> = survey.tests.iter().step_by(survey.tests.len() / SAMPLE + 1).copied().collect();
        let has_room =
            |run: &DerivedRun| sample.iter().filter(|test| run.tests.contains(test)).count() * 2 <= sample.len();
        // A run that is still forming comes before one that a watcher has sent, of which only the latest is open.
        let latest = runs.len().saturating_sub(1);
        let open = (0..runs.len()).filter(|&at| (runs[at].id.is_none() || at == latest) && has_room(&runs[at]));
        let chosen = match open.min_by_key(|&at| !runs[at].folders.contains(folder)) {
            Some(at) => &mut runs[at],
            None if !survey.is_readable => return,
            None => {
                let (members, tests, folders) = Default::default();
                runs.push_mut(DerivedRun { id: None, members, tests, folders, joined_at: Instant::now() })
            }
        };
        chosen.members.push(position);
        chosen.tests.extend(std::mem::take(&mut survey.tests));
        chosen.folders.insert(folder.into());
        chosen.joined_at = Instant::now();
    }
}
