//! Reading the lake's files into the [`Ledger`] that the analyses work on. Each file is read once.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use futures::TryStreamExt;
use testlake_analysis::{
    Annotations, Attempt, AttemptKey, Cataloguer, Facts, FailedStep, Id, Ledger, Origin, Subject, Text,
};
use testlake_lake::{DataFile, Document, Kind, Lake, OpenFile, Snapshot};
use testlake_proto::{FAILED, Problem};
use tokio::task::block_in_place;

use crate::conditions::ATTEMPT_KEY;
use crate::engine::{Session, internal};
use crate::scan::{Rows, Sieve, decoded, each_group, entries, in_parallel};

const ORIGIN: [&str; 6] = ["project", "package", "run_id", "source", "commit", "branch"];
const SUBJECT: [&str; 8] = ["test_id", "variant", "suite", "test_name", "file", "story", "condition", "parameters"];
const RESULT: [&str; 8] = ["tags", "retry", "started_at", "duration_ms", "status", "reason", "error", "stack"];
const STEP: [&str; 4] = ["step_index", "parent_index", "label", "locator"];
const CONCURRENT_READS: usize = 4;
/// The catalogue only grows, so it is begun again to let go of what has expired or was purged.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// What one file gave. Its attempts are in the one list of all.
#[derive(Default)]
struct Part {
    file: Option<Arc<DataFile>>,
    attempts: usize,
    failed_steps: Vec<FailedStep>,
    environments: Vec<(Id<Origin>, Text)>,
}

pub(crate) struct Reader {
    cataloguer: Cataloguer,
    attempts: Arc<Vec<Attempt>>,
    /// In the order of their attempts.
    parts: Vec<Part>,
    annotations: Vec<(Document, Annotations)>,
    begun: Instant,
}

impl Default for Reader {
    fn default() -> Self {
        let (cataloguer, attempts, parts, annotations) = Default::default();
        Self { cataloguer, attempts, parts, annotations, begun: Instant::now() }
    }
}

async fn fetch(file: Arc<OpenFile>) -> Result<(Arc<DataFile>, Vec<RecordBatch>), Problem> {
    let (status, columns) = match file.file.kind {
        Kind::Attempt => (None, [&ORIGIN[..], &SUBJECT, &RESULT].concat()),
        Kind::Step => (Some(FAILED), [&ATTEMPT_KEY[..], &STEP].concat()),
        _ => (None, [&ORIGIN[..], &["environment"]].concat()),
    };
    let sieve = Sieve::default().with("status", status);
    let groups = file.groups().filter(|group| sieve.may_take(group)).collect();
    let batches: Vec<_> =
        each_group(groups, move |fetched| sieve.select(&Rows::Stored(fetched), &columns)).try_collect().await?;
    Ok((file.file.clone(), batches.into_iter().flatten().collect()))
}

impl Reader {
    pub(crate) async fn ledger(&mut self, session: &Session) -> Result<Ledger, Problem> {
        let (lake, snapshot, project) = (&session.queries.lake, &session.snapshot, session.queries.project.as_deref());
        if self.begun.elapsed() > LIFETIME {
            *self = Self::default();
        }
        self.read_annotations(lake, snapshot).await?;
        self.forget(|file| !snapshot.holds(&file.path));
        let known: foldhash::HashSet<_> =
            self.parts.iter().filter_map(|part| Some(&part.file.as_ref()?.path)).collect();
        let is_wanted = |file: &&Arc<DataFile>| {
            (matches!(file.kind, Kind::Attempt | Kind::Run | Kind::RunUpdate)
                || (file.kind == Kind::Step && file.may_hold_failures()))
                && !known.contains(&file.path)
        };
        let wanted: Vec<_> = snapshot.files_of(project).filter(is_wanted).cloned().collect();
        Arc::make_mut(&mut self.attempts)
            .reserve(wanted.iter().filter(|file| file.kind == Kind::Attempt).map(|file| file.rows()).sum());
        let interrupted = session.interrupted(&Sieve::default()).await?;
        let mut reads =
            pin!(in_parallel(session.open(wanted).await?.into_iter().map(fetch).collect(), CONCURRENT_READS));
        while let Some((file, batches)) = reads.try_next().await? {
            block_in_place(|| self.add(file.kind, Some(file), &batches));
        }
        block_in_place(|| {
            self.add(Kind::Attempt, None, &interrupted);
            Ok(Ledger::new(Facts {
                catalogue: self.cataloguer.catalogue.clone(),
                attempts: self.attempts.clone(),
                failed_steps: self.parts.iter().flat_map(|part| &part.failed_steps).copied().collect(),
                environments: self.parts.iter().flat_map(|part| &part.environments).copied().collect(),
                annotations: self.annotations.iter().map(|(_, annotations)| annotations.clone()).collect(),
            }))
        })
    }

    async fn read_annotations(&mut self, lake: &Lake, snapshot: &Snapshot) -> Result<(), Problem> {
        let documents = snapshot.documents();
        self.annotations.retain(|(document, _)| documents.contains(document));
        for document in documents {
            if self.annotations.iter().all(|(known, _)| *known != document) {
                let annotations = serde_json::from_slice(&lake.read_document(&document).await?).map_err(internal)?;
                self.annotations.push((document, annotations));
            }
        }
        self.annotations.sort_by(|(_, one), (_, other)| one.project.cmp(&other.project));
        Ok(())
    }

    fn forget(&mut self, is_gone: impl Fn(&DataFile) -> bool) {
        let (attempts, mut read, mut kept) = (Arc::make_mut(&mut self.attempts), 0, 0);
        self.parts.retain(|part| {
            let stays = part.file.as_deref().is_some_and(|file| !is_gone(file));
            if stays && kept < read {
                attempts.copy_within(read..read + part.attempts, kept);
            }
            (read, kept) = (read + part.attempts, kept + if stays { part.attempts } else { 0 });
            stays
        });
        attempts.truncate(kept);
    }

    fn add(&mut self, kind: Kind, file: Option<Arc<DataFile>>, batches: &[RecordBatch]) {
        let mut part = Part { file, ..Part::default() };
        for rows in batches {
            match kind {
                Kind::Attempt => {
                    self.add_attempts(rows);
                    part.attempts += rows.num_rows();
                }
                Kind::Step => part.failed_steps.extend(self.failed_steps(rows)),
                _ => {
                    let (places, [environments]) = (self.columns(rows, ORIGIN), self.columns(rows, ["environment"]));
                    let origins = self.origins(&places);
                    part.environments
                        .extend(origins.into_iter().zip(environments).filter(|(_, text)| *text != Text::default()));
                    part.environments.dedup();
                }
            }
        }
        self.parts.push(part);
    }

    fn origins(&mut self, columns: &[Vec<Text>; 6]) -> Vec<Id<Origin>> {
        let mut last = None;
        let origin = |row: usize| {
            let texts @ [project, package, run_id, source, commit, branch] = at(columns, row);
            last.take_if(|(known, _)| *known != texts);
            last.get_or_insert_with(|| {
                (texts, self.cataloguer.origin(Origin { project, package, run_id, source, commit, branch }))
            })
            .1
        };
        (0..columns[0].len()).map(origin).collect()
    }

    fn add_attempts(&mut self, rows: &RecordBatch) {
        let (places, subjects) = (self.columns(rows, ORIGIN), self.columns(rows, SUBJECT));
        let (origins, [projects, packages, ..]) = (self.origins(&places), &places);
        let (results, tags) = (self.columns(rows, ["status", "reason", "error"]), self.tags(rows));
        let (stacks, stack_texts) = (rows["stack"].as_dictionary::<Int32Type>(), entries(&rows["stack"]));
        let (retries, starts) =
            (rows["retry"].as_primitive::<Int64Type>(), rows["started_at"].as_primitive::<TimestampMicrosecondType>());
        let durations = rows["duration_ms"].as_primitive::<Float64Type>();
        let (attempts, mut last) = (Arc::make_mut(&mut self.attempts), None);
        for row in 0..rows.num_rows() {
            let [test_id, variant, suite, name, file, story, condition, parameters] = at(&subjects, row);
            let (project, package, tags) = (projects[row], packages[row], tags[row]);
            let subject =
                Subject { project, package, test_id, variant, suite, name, file, story, condition, parameters, tags };
            let result @ ([word, reason, error], stack) = (at(&results, row), stacks.key(row));
            last.take_if(|(known, _)| *known != result);
            let mut outcome =
                || self.cataloguer.outcome(word, reason, error, stack.map_or("", |stack| stack_texts.value(stack)));
            attempts.push(Attempt {
                started_at: starts.value(row),
                duration_ms: if durations.is_valid(row) { durations.value(row) } else { f64::NAN },
                origin: origins[row],
                outcome: last.get_or_insert_with(|| (result, outcome())).1,
                subject: self.cataloguer.subject(subject),
                retry: retries.value(row) as u32,
            });
        }
    }

    fn failed_steps(&mut self, rows: &RecordBatch) -> Vec<FailedStep> {
        let places = self.columns(rows, std::array::from_fn(|column| ATTEMPT_KEY[column]));
        let ([labels, locators], parents) = (self.columns(rows, ["label", "locator"]), &rows["parent_index"]);
        let [retries, indexes] = ["retry", "step_index"].map(|column| rows[column].as_primitive::<Int64Type>());
        let step = |row: usize| FailedStep {
            attempt: AttemptKey { place: at(&places, row), retry: retries.value(row) as u32 },
            index: indexes.value(row),
            is_nested: parents.is_valid(row),
            label: labels[row],
            locator: locators[row],
            place: self.cataloguer.place(locators[row]),
        };
        (0..rows.num_rows()).map(step).collect()
    }

    /// One a line.
    fn tags(&mut self, rows: &RecordBatch) -> Vec<Text> {
        let (lists, mut line) = (rows["tags"].as_list::<i32>(), String::new());
        let tags = lists.values().as_string::<i32>();
        let joined = |bounds: &[i32]| {
            line.clear();
            (bounds[0]..bounds[1]).for_each(|tag| line.extend([tags.value(tag as usize), "\n"]));
            self.cataloguer.text(&line)
        };
        lists.offsets().windows(2).map(joined).collect()
    }

    fn columns<const N: usize>(&mut self, rows: &RecordBatch, names: [&str; N]) -> [Vec<Text>; N] {
        names.map(|name| {
            let (column, entries) = (&rows[name], entries(&rows[name]));
            // The dictionary can be of many more rows than were chosen.
            if entries.len() > column.len() {
                let texts = column
                    .as_dictionary::<Int32Type>()
                    .keys_iter()
                    .map(|entry| entry.map_or("", |entry| entries.value(entry)));
                return texts.map(|text| self.cataloguer.text(text)).collect();
            }
            decoded(column, &Vec::from_iter(entries.iter().map(|text| self.cataloguer.text(text.unwrap_or_default()))))
        })
    }
}

fn at<const N: usize>(columns: &[Vec<Text>; N], row: usize) -> [Text; N] {
    std::array::from_fn(|column| columns[column][row])
}
