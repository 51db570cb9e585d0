//! Reading the lake's files into the [`Ledger`] that the analyses work on. Each file is read once.

use std::cmp::Reverse;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use futures::TryStreamExt;
use testlake_analysis::{
    Annotations, Attempt, AttemptKey, Cataloguer, FailedStep, Id, Ledger, Origin, Part, Subject, Text,
};
use testlake_lake::{DataFile, Document, Kind, Lake, OpenFile, Snapshot};
use testlake_proto::{FAILED, Problem};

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

pub(crate) struct Reader {
    pub(crate) ledger: Ledger,
    /// For each part of the ledger. `None` is the interrupted attempts.
    files: Vec<Option<Arc<DataFile>>>,
    interrupted: Vec<RecordBatch>,
    documents: Vec<Document>,
    begun: Instant,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            ledger: Ledger::default(),
            files: Vec::new(),
            interrupted: Vec::new(),
            documents: Vec::new(),
            begun: Instant::now(),
        }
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
    /// If it is dropped or fails, the next call goes on from there.
    pub(crate) async fn catch_up(&mut self, session: &Session) -> Result<(), Problem> {
        let snapshot = &session.snapshot;
        if self.begun.elapsed() > LIFETIME {
            *self = Self::default();
        }
        self.read_annotations(&session.queries.lake, snapshot).await?;
        // They are mostly of old runs, so adding them anew would have nearly all of the ledger arranged again.
        let interrupted = session.interrupted(&Sieve::default()).await?;
        let are_same = interrupted == self.interrupted;
        let stays = |file: &Option<Arc<DataFile>>| file.as_ref().map_or(are_same, |file| snapshot.holds(&file.path));
        self.ledger.retain(&Vec::from_iter(self.files.iter().map(stays)));
        self.files.retain(stays);
        let known: foldhash::HashSet<_> = self.files.iter().flatten().map(|file| &file.path).collect();
        let is_wanted = |file: &&Arc<DataFile>| {
            (matches!(file.kind, Kind::Attempt | Kind::Run | Kind::RunUpdate)
                || (file.kind == Kind::Step && file.may_hold_failures()))
                && !known.contains(&file.path)
        };
        let wanted: Vec<_> = snapshot.files().filter(is_wanted).cloned().collect();
        self.ledger.reserve(wanted.iter().filter(|file| file.kind == Kind::Attempt).map(|file| file.rows()).sum());
        let mut opened = session.open(wanted).await?;
        // What leaves the ledger moves all that came after it, and today's files leave soonest.
        opened.sort_by_key(|opened| (opened.file.day, Reverse(opened.file.size_bytes)));
        let mut reads = pin!(in_parallel(opened.into_iter().map(fetch).collect(), CONCURRENT_READS));
        while let Some((file, batches)) = reads.try_next().await? {
            self.add(file.kind, Some(file), &batches);
        }
        if !interrupted.is_empty() && !self.files.iter().any(Option::is_none) {
            self.add(Kind::Attempt, None, &interrupted);
            self.interrupted = interrupted;
        }
        self.ledger.arrange();
        Ok(())
    }

    async fn read_annotations(&mut self, lake: &Lake, snapshot: &Snapshot) -> Result<(), Problem> {
        let (documents, mut all) = (snapshot.documents(), Vec::<Annotations>::new());
        if documents != self.documents {
            for document in &documents {
                all.push(serde_json::from_slice(&lake.read_document(document).await?).map_err(internal)?);
            }
            all.sort_by(|one, other| one.project.cmp(&other.project));
            self.ledger.annotate(all);
            self.documents = documents;
        }
        Ok(())
    }

    fn add(&mut self, kind: Kind, file: Option<Arc<DataFile>>, batches: &[RecordBatch]) {
        let (mut part, mut coder) = (Part::default(), Coder { cataloguer: self.ledger.cataloguer() });
        for rows in batches {
            match kind {
                Kind::Attempt => coder.add_attempts(rows, &mut part.attempts),
                Kind::Step => part.failed_steps.extend(coder.failed_steps(rows)),
                _ => {
                    let (places, [environments]) = (coder.columns(rows, ORIGIN), coder.columns(rows, ["environment"]));
                    let origins = coder.origins(&places);
                    part.environments
                        .extend(origins.into_iter().zip(environments).filter(|(_, text)| *text != Text::default()));
                    part.environments.dedup();
                }
            }
        }
        self.ledger.add(part);
        self.files.push(file);
    }
}

/// Turns rows into the catalogue's numbers.
struct Coder<'a> {
    cataloguer: &'a mut Cataloguer,
}

impl Coder<'_> {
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

    fn add_attempts(&mut self, rows: &RecordBatch, attempts: &mut Vec<Attempt>) {
        let (places, subjects) = (self.columns(rows, ORIGIN), self.columns(rows, SUBJECT));
        let (origins, [projects, packages, ..]) = (self.origins(&places), &places);
        let (results, tags) = (self.columns(rows, ["status", "reason", "error"]), self.tags(rows));
        let (stacks, stack_texts) = (rows["stack"].as_dictionary::<Int32Type>(), entries(&rows["stack"]));
        let (retries, starts) =
            (rows["retry"].as_primitive::<Int64Type>(), rows["started_at"].as_primitive::<TimestampMicrosecondType>());
        let durations = rows["duration_ms"].as_primitive::<Float64Type>();
        let mut last = None;
        attempts.reserve(rows.num_rows());
        for row in 0..rows.num_rows() {
            let [test_id, variant, suite, name, file, story, condition, parameters] = at(&subjects, row);
            let (project, package, tags) = (projects[row], packages[row], tags[row]);
            let subject =
                Subject { project, package, test_id, variant, suite, name, file, story, condition, parameters, tags };
            let result @ (retry, texts, stack) = (retries.value(row) as u32, at(&results, row), stacks.key(row));
            last.take_if(|(known, _)| *known != result);
            let mut outcome =
                || self.cataloguer.outcome(retry, texts, stack.map_or("", |stack| stack_texts.value(stack)));
            attempts.push(Attempt {
                started_at: starts.value(row),
                origin: origins[row],
                outcome: last.get_or_insert_with(|| (result, outcome())).1,
                subject: self.cataloguer.subject(subject),
                duration: self.cataloguer.duration(durations.is_valid(row).then(|| durations.value(row))),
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
        if tags.is_empty() {
            return vec![Text::default(); lists.len()];
        }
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
