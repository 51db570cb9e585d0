//! Changing what a project's people have said: its plan, its owners, its quarantine, its aliases and its baselines.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use testlake_analysis::{Annotations, Baseline, Planned, Quarantined, read_codeowners, read_plan};
use testlake_lake::Kind;
use testlake_proto::{DEFAULT_NAME, Filter, Problem, ProblemKind, Projects, Timestamp, expiry, given};
use testlake_redact::{Recall, Redactor};

use crate::engine::{Queries, Session, internal};
use crate::scan::Sieve;
use crate::{cells, page};

pub const MAX_FILE_BYTES: usize = 32 << 20;
const VISUAL: &str = "visual";
const MAX_REASON_BYTES: usize = 2000;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Quarantine {
    /// Its id or its name.
    pub test: String,
    pub variant: Option<String>,
    pub reason: String,
    /// A time, or how long from now.
    pub expires: String,
}

#[derive(Clone, Debug)]
pub enum Annotate {
    /// With the file's content.
    Plan(Vec<u8>),
    /// A CODEOWNERS file, and the folder that the tests' paths start in.
    Owners(Vec<u8>, String),
    Quarantine(Quarantine),
    Release(String),
    /// The former test and the present one.
    Alias(String, String),
    Unalias(String),
    /// Accepts the screenshots that the filter chooses, which must name a run.
    Baselines,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Annotated {
    pub project: String,
    pub done: String,
}

type Edit = Box<dyn Fn(&mut Annotations, &mut dyn FnMut(&str) -> String) -> Result<String, Problem> + Send + Sync>;

fn bad(cause: impl ToString) -> Problem {
    ProblemKind::BadInput.because(cause)
}

impl Queries {
    /// Of the filter, the project and the package say where.
    pub async fn annotate(&self, change: Annotate, filter: Filter) -> Result<Annotated, Problem> {
        let filter = Filter {
            project: filter.project,
            package: filter.package,
            variant: filter.variant,
            run_id: filter.run_id.filter(|_| matches!(change, Annotate::Baselines)),
            ..Filter::default()
        };
        self.answer(move |session| async move {
            let (project, edit) = prepare(&session, change, &filter).await?;
            session.queries.projects.check(&project)?;
            let (lake, mut redactor, mut done) = (&session.queries.lake, Redactor::new(Recall::Nothing), String::new());
            redactor.set_rules(lake.rules().await?);
            let edit = |content: Option<&[u8]>| {
                let mut annotations: Annotations =
                    content.map(serde_json::from_slice).transpose().map_err(internal)?.unwrap_or_default();
                annotations.project = redactor.text(&project, &project);
                done = edit(&mut annotations, &mut |text| redactor.text(&project, text))?;
                serde_json::to_vec(&annotations).map(Some).map_err(internal)
            };
            lake.edit_document(&project, edit).await?;
            Ok(Annotated { project, done })
        })
        .await
    }
}

/// The one that is named, or else the only one.
async fn project(session: &Session, filter: &Filter) -> Result<String, Problem> {
    if let Some(project) = given(&filter.project) {
        return Ok(project.into());
    }
    if let Projects::Only(own) = &session.queries.projects
        && let [only] = Vec::from_iter(own)[..]
    {
        return Ok(only.clone());
    }
    let projects = session.items("SELECT DISTINCT project FROM stored.runs ORDER BY 1 LIMIT 20").await?;
    match projects.iter().map(|row| page::text(row, "project")).collect::<Vec<_>>()[..] {
        [] => Ok(DEFAULT_NAME.into()),
        [only] => Ok(only.into()),
        ref several => Err(ProblemKind::Ambiguous.because(format!("say which project: {}", several.join(", ")))),
    }
}

async fn prepare(session: &Session, change: Annotate, filter: &Filter) -> Result<(String, Edit), Problem> {
    let package = given(&filter.package).map(String::from);
    let identify = async |test: &str| session.analyse(filter, |choice| choice.identify(test)).await;
    Ok(match change {
        Annotate::Plan(content) | Annotate::Owners(content, _) if content.len() > MAX_FILE_BYTES => {
            return Err(ProblemKind::TooLarge.because(format!("the file is over {} MiB", MAX_FILE_BYTES >> 20)));
        }
        Annotate::Plan(content) => (project(session, filter).await?, plan(read_plan(&content).map_err(bad)?, package)),
        Annotate::Owners(content, folder) => {
            let rules = read_codeowners(&content, package.as_deref(), &folder).map_err(bad)?;
            let edit: Edit = Box::new(move |annotations, mask| {
                annotations.owners.retain(|rule| rule.package != package);
                annotations.owners.extend(rules.iter().cloned().map(|mut rule| {
                    [&mut rule.pattern, &mut rule.folder]
                        .into_iter()
                        .chain(&mut rule.owners)
                        .for_each(|text| *text = mask(text));
                    rule
                }));
                // A package's own rules come last, and so win.
                annotations.owners.sort_by_key(|rule| rule.package.is_some());
                Ok(format!("rules of ownership: {}", rules.len()))
            });
            (project(session, filter).await?, edit)
        }
        Annotate::Quarantine(asked) => {
            let of_variant = Filter { variant: asked.variant.clone(), ..filter.clone() };
            let (project, test_id) = session.analyse(&of_variant, |choice| choice.identify(&asked.test)).await?;
            (project, quarantine(test_id, asked)?)
        }
        Annotate::Release(test) => {
            let ((project, test_id), variant) = (identify(&test).await?, given(&filter.variant).map(String::from));
            let edit: Edit = Box::new(move |annotations, _| {
                match release(annotations, &test_id, |entry| variant.is_none() || entry.variant == variant) {
                    0 => Err(ProblemKind::NotFound.because(format!("the quarantine has no such entry for {test_id}"))),
                    _ => Ok(format!("{test_id} is out of quarantine")),
                }
            });
            (project, edit)
        }
        Annotate::Alias(former, present) => {
            let ((project, former), (other_project, present)) = (identify(&former).await?, identify(&present).await?);
            if project != other_project || former == present {
                return Err(bad("an alias joins two tests of one project"));
            }
            let edit: Edit = Box::new(move |annotations, _| {
                annotations.add_alias(&former, &present);
                Ok(format!("{present} now has the history of {former}"))
            });
            (project, edit)
        }
        Annotate::Baselines => baselines(session, filter).await?,
        Annotate::Unalias(former) => {
            let (project, former) = identify(&former).await?;
            let edit: Edit = Box::new(move |annotations, _| match annotations.aliases.remove(&former) {
                Some(_) => Ok(format!("{former} has its own history again")),
                None => {
                    Err(ProblemKind::NotFound.because(format!("{former} is no former test_id; `alias` lists them")))
                }
            });
            (project, edit)
        }
    })
}

/// It replaces the project's plan, or that of one package.
fn plan(rows: Vec<Planned>, package: Option<String>) -> Edit {
    Box::new(move |annotations, mask| {
        if let Some(other) = rows
            .iter()
            .filter_map(|row| row.package.as_ref())
            .find(|own| package.as_ref().is_some_and(|package| package != *own))
        {
            return Err(bad(format!("the plan also names the package {other:?}; load it without a package")));
        }
        annotations.plan.retain(|row| package.is_some() && row.package != package);
        annotations.plan.extend(rows.iter().cloned().map(|mut row| {
            row.package = row.package.or_else(|| package.clone());
            let texts =
                [&mut row.package, &mut row.condition, &mut row.story_title, &mut row.title].into_iter().flatten();
            texts.chain([&mut row.story]).for_each(|text| *text = mask(text));
            row
        }));
        let stories = BTreeSet::from_iter(rows.iter().map(|row| (&row.package, row.story.to_lowercase()))).len();
        let conditions = || rows.iter().filter(|row| row.condition.is_some());
        Ok(format!(
            "planned: stories {stories}, conditions {}, reviewed {}",
            conditions().count(),
            conditions().filter(|row| row.reviewed).count()
        ))
    })
}

async fn baselines(session: &Session, filter: &Filter) -> Result<(String, Edit), Problem> {
    let run_id = given(&filter.run_id).ok_or_else(|| bad("name the run whose screenshots are accepted"))?;
    let sieve = Sieve::of(filter)?.with("capture_kind", Some("screenshot"));
    let mut shots = cells::items(
        &session
            .select(
                Kind::Capture,
                sieve,
                &["project", "run_id", "test_id", "variant", "retry", "phase", "name", "digest"],
            )
            .await?,
    );
    // A test's `visual` ones, or else all of them; of its last try.
    shots.retain(|shot| shot["digest"].is_string());
    let has_visual = BTreeSet::from_iter(
        shots.iter().filter(|shot| shot["phase"] == VISUAL).map(|shot| page::text(shot, "test_id").to_owned()),
    );
    shots.retain(|shot| shot["phase"] == VISUAL || !has_visual.contains(page::text(shot, "test_id")));
    shots.sort_by_key(|shot| shot["retry"].as_u64());
    let projects = BTreeSet::from_iter(shots.iter().map(|shot| page::text(shot, "project").to_owned()));
    let project = match Vec::from_iter(projects).as_slice() {
        [] => return Err(ProblemKind::NotFound.because(format!("the run {run_id:?} has no screenshot"))),
        [only] => only.clone(),
        several => return Err(ProblemKind::Ambiguous.because(format!("say which project: {}", several.join(", ")))),
    };
    let shots: Vec<Baseline> = shots
        .into_iter()
        .map(|shot| serde_json::from_value(shot.into()))
        .collect::<Result<_, _>>()
        .map_err(internal)?;
    let edit: Edit = Box::new(move |annotations, _| {
        let keyed = |baseline: Baseline| {
            ((baseline.test_id.clone(), baseline.variant.clone(), baseline.name.clone()), baseline)
        };
        let accepted: BTreeMap<_, _> = shots.iter().cloned().map(keyed).collect();
        let done = format!("screenshots accepted as baselines: {}", accepted.len());
        annotations.baselines = annotations
            .baselines
            .drain(..)
            .map(keyed)
            .chain(accepted)
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect();
        Ok(done)
    });
    Ok((project, edit))
}

fn quarantine(test_id: String, Quarantine { variant, reason, expires, .. }: Quarantine) -> Result<Edit, Problem> {
    let added_at = Timestamp::now();
    let expires_at = expiry(&expires, added_at)?;
    if reason.trim().is_empty() || reason.len() > MAX_REASON_BYTES {
        return Err(bad(format!("give a `reason` (--reason), of up to {MAX_REASON_BYTES} bytes")));
    }
    Ok(Box::new(move |annotations, mask| {
        release(annotations, &test_id, |entry| entry.variant == variant);
        let (test_id, variant) = (test_id.clone(), variant.as_deref().map(&mut *mask));
        let done = format!("{test_id} is in quarantine until {}", Timestamp { nanos: 0, ..expires_at });
        annotations.quarantine.push(Quarantined { test_id, variant, reason: mask(&reason), added_at, expires_at });
        Ok(done)
    }))
}

/// Returns how many entries of the test it took out. Those that have expired go too.
fn release(annotations: &mut Annotations, test_id: &str, is_chosen: impl Fn(&Quarantined) -> bool) -> usize {
    let mut entries = std::mem::take(&mut annotations.quarantine);
    entries.retain(|entry| entry.expires_at > Timestamp::now());
    let is_released = |entry: &mut Quarantined| {
        annotations.present_id(&entry.test_id) == annotations.present_id(test_id) && is_chosen(entry)
    };
    let released = entries.extract_if(.., is_released).count();
    annotations.quarantine = entries;
    released
}
