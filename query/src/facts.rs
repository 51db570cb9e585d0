//! Reading the lake's files into the [`Ledger`] that the analyses work on. Each file is read once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use futures::{StreamExt, TryStreamExt};
use testlake_analysis::{
    Annotations, Attempt, AttemptKey, Cataloguer, Facts, FailedStep, Id, Ledger, Origin, Subject, Text,
};
use testlake_lake::{DataFile, Document, Kind, Lake, LakeError, Snapshot};
use testlake_proto::{FAILED, Problem};
use tokio::task::block_in_place;

use crate::conditions::ATTEMPT_KEY;
use crate::engine::internal;

const ORIGIN: [&str; 6] = ["project", "package", "run_id", "source", "commit", "branch"];
const SUBJECT: [&str; 8] = ["test_id", "variant", "suite", "test_name", "file", "story", "condition", "parameters"];
const RESULT: [&str; 8] = ["tags", "retry", "started_at", "duration_ms", "status", "reason", "error", "stack"];
const STEP: [&str; 4] = ["step_index", "parent_index", "label", "locator"];
const CONCURRENT_READS: usize = 4;
/// The catalogue only grows, so it is begun again to let go of what has expired or was purged.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub(crate) fn attempt_columns() -> Vec<&'static str> {
    [&ORIGIN[..], &SUBJECT, &RESULT].concat()
}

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
    /// The last dictionary of each column, which the batches of one row group share.
    dictionaries: HashMap<&'static str, (ArrayRef, Vec<Option<Text>>)>,
    begun: Instant,
}

impl Default for Reader {
    fn default() -> Self {
        let (cataloguer, attempts, parts, annotations, dictionaries) = Default::default();
        Self { cataloguer, attempts, parts, annotations, dictionaries, begun: Instant::now() }
    }
}

async fn fetch(lake: Lake, file: Arc<DataFile>) -> Result<(Arc<DataFile>, Vec<RecordBatch>), LakeError> {
    let fetched = lake.fetch(&file).await?;
    let batches = match file.kind {
        Kind::Attempt => fetched.coded(&attempt_columns(), None),
        Kind::Step => fetched.coded(&[&ATTEMPT_KEY[..], &STEP].concat(), Some(FAILED)),
        _ => fetched.coded(&[&ORIGIN[..], &["environment"]].concat(), None),
    };
    Ok((file, batches?.collect::<Result<_, _>>()?))
}

impl Reader {
    /// `interrupted` are attempts that no file has a result for. Without a `project`, it reads all.
    pub(crate) async fn ledger(
        &mut self,
        lake: &Lake,
        snapshot: &Snapshot,
        project: Option<&str>,
        interrupted: &[RecordBatch],
    ) -> Result<Ledger, Problem> {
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
        let mut reads = futures::stream::iter(wanted)
            .map(|file| tokio::spawn(fetch(lake.clone(), file)))
            .buffered(CONCURRENT_READS);
        while let Some(read) = reads.try_next().await.map_err(internal)? {
            let (file, batches) = read?;
            block_in_place(|| self.add(file.kind, Some(file), &batches))?;
        }
        block_in_place(|| {
            self.add(Kind::Attempt, None, interrupted)?;
            Ok(Ledger::new(Facts {
                catalogue: self.cataloguer.catalogue.clone(),
                attempts: self.attempts.clone(),
                failed_steps: self.parts.iter().flat_map(|part| &part.failed_steps).copied().collect(),
                environments: self.parts.iter().flat_map(|part| &part.environments).copied().collect(),
                annotations: self.annotations.iter().map(|(_, annotations)| annotations.clone()).collect(),
            }))
        })
    }

    /// Of the rows of a query. An attempt that the catalogue lacks matches none of its own.
    pub(crate) fn keys(&mut self, rows: &RecordBatch) -> Result<Vec<AttemptKey>, Problem> {
        let places = self.columns(rows, std::array::from_fn(|column| ATTEMPT_KEY[column]))?;
        let retries = rows["retry"].as_primitive::<Int64Type>();
        Ok((0..rows.num_rows())
            .map(|row| AttemptKey { place: at(&places, row), retry: retries.value(row) as u32 })
            .collect())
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

    fn add(&mut self, kind: Kind, file: Option<Arc<DataFile>>, batches: &[RecordBatch]) -> Result<(), Problem> {
        let mut part = Part { file, ..Part::default() };
        for rows in batches {
            match kind {
                Kind::Attempt => {
                    self.add_attempts(rows)?;
                    part.attempts += rows.num_rows();
                }
                Kind::Step => part.failed_steps.extend(self.failed_steps(rows)?),
                _ => {
                    let (places, environments) = (self.columns(rows, ORIGIN)?, self.column(rows, "environment")?);
                    let origins = self.origins(&places);
                    part.environments
                        .extend(origins.into_iter().zip(environments).filter(|(_, text)| *text != Text::default()));
                    part.environments.dedup();
                }
            }
        }
        self.parts.push(part);
        Ok(())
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

    fn add_attempts(&mut self, rows: &RecordBatch) -> Result<(), Problem> {
        let (places, subjects) = (self.columns(rows, ORIGIN)?, self.columns(rows, SUBJECT)?);
        let (origins, [projects, packages, ..]) = (self.origins(&places), &places);
        let (results, tags) = (self.columns(rows, ["status", "reason", "error"])?, self.tags(rows)?);
        let stacks = cast(&rows["stack"], &DataType::Utf8View).map_err(internal)?;
        let (retries, stacks) = (rows["retry"].as_primitive::<Int64Type>(), stacks.as_string_view());
        let starts = rows["started_at"].as_primitive::<TimestampMicrosecondType>();
        let durations = rows["duration_ms"].as_primitive::<Float64Type>();
        let (attempts, mut last) = (Arc::make_mut(&mut self.attempts), None);
        for row in 0..rows.num_rows() {
            let [test_id, variant, suite, name, file, story, condition, parameters] = at(&subjects, row);
            let (project, package, tags) = (projects[row], packages[row], tags[row]);
            let subject =
                Subject { project, package, test_id, variant, suite, name, file, story, condition, parameters, tags };
            let result @ ([word, reason, error], stack) =
                (at(&results, row), if stacks.is_valid(row) { stacks.value(row) } else { "" });
            last.take_if(|(known, _)| *known != result);
            attempts.push(Attempt {
                started_at: starts.value(row),
                duration_ms: if durations.is_valid(row) { durations.value(row) } else { f64::NAN },
                origin: origins[row],
                subject: self.cataloguer.subject(subject),
                outcome: last.get_or_insert_with(|| (result, self.cataloguer.outcome(word, reason, error, stack))).1,
                retry: retries.value(row) as u32,
            });
        }
        Ok(())
    }

    fn failed_steps(&mut self, rows: &RecordBatch) -> Result<Vec<FailedStep>, Problem> {
        let (keys, [labels, locators]) = (self.keys(rows)?, self.columns(rows, ["label", "locator"])?);
        let step = |(row, attempt)| FailedStep {
            attempt,
            index: rows["step_index"].as_primitive::<Int64Type>().value(row),
            is_nested: rows["parent_index"].is_valid(row),
            label: labels[row],
            locator: locators[row],
            place: self.cataloguer.place(locators[row]),
        };
        Ok(keys.into_iter().enumerate().map(step).collect())
    }

    /// One a line.
    fn tags(&mut self, rows: &RecordBatch) -> Result<Vec<Text>, Problem> {
        let (lists, mut line) = (rows["tags"].as_list::<i32>(), String::new());
        let tags = lists.values().as_string::<i32>();
        let joined = |bounds: &[i32]| {
            line.clear();
            (bounds[0]..bounds[1]).for_each(|tag| line.extend([tags.value(tag as usize), "\n"]));
            self.cataloguer.text(&line)
        };
        Ok(lists.offsets().windows(2).map(joined).collect())
    }

    fn columns<const N: usize>(
        &mut self,
        rows: &RecordBatch,
        names: [&'static str; N],
    ) -> Result<[Vec<Text>; N], Problem> {
        let mut columns = [const { Vec::new() }; N];
        for (column, name) in columns.iter_mut().zip(names) {
            *column = self.column(rows, name)?;
        }
        Ok(columns)
    }

    fn column(&mut self, rows: &RecordBatch, name: &'static str) -> Result<Vec<Text>, Problem> {
        if rows[name].null_count() == rows.num_rows() {
            return Ok(vec![Text::default(); rows.num_rows()]);
        }
        let coded = cast(&rows[name], &DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()))
            .map_err(internal)?;
        let (codes, values) = (coded.as_dictionary::<Int32Type>().keys(), coded.as_dictionary::<Int32Type>().values());
        let (dictionary, texts) = self.dictionaries.entry(name).or_insert_with(|| (values.clone(), Vec::new()));
        if !dictionary.to_data().ptr_eq(&values.to_data()) || texts.is_empty() {
            (*dictionary, *texts) = (values.clone(), vec![None; values.len()]);
        }
        let values = values.as_string::<i32>();
        let mut text =
            |code: i32| *texts[code as usize].get_or_insert_with(|| self.cataloguer.text(values.value(code as usize)));
        Ok(match codes.null_count() {
            0 => codes.values().iter().map(|code| text(*code)).collect(),
            _ => codes.iter().map(|code| code.map(&mut text).unwrap_or_default()).collect(),
        })
    }
}

fn at<const N: usize>(columns: &[Vec<Text>; N], row: usize) -> [Text; N] {
    std::array::from_fn(|column| columns[column][row])
}
