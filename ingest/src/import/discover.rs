//! Finding the reports among files, folders and archives.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use tempfile::TempDir;
use testlake_proto::{Problem, ProblemKind};
use walkdir::{DirEntry, WalkDir};

use super::{archive, file_name};
use crate::formats::{self, Content, Format, ReportError, SdodsRun, TancatHistory};

/// They hold other people's fixtures, or copies.
const FOREIGN_FOLDERS: [&str; 7] =
    [".git", "node_modules", "site-packages", "__pycache__", ".testlake", ".testlake-spool", ".tox"];
const MAX_ARCHIVE_NESTING: usize = 3;

#[derive(Clone)]
pub(crate) struct Report {
    pub(crate) format: Format,
    /// For Allure, the folder.
    pub(crate) path: PathBuf,
    /// As the user knows it.
    pub(crate) name: String,
    /// Nothing outside this folder is read on the report's word. Reports that share it can form one run.
    pub(crate) root: Arc<Path>,
    /// Whether it lies in a temporary copy, which says nothing about its age or its work tree.
    pub(crate) is_copy: bool,
    /// For Allure, the results of one execution.
    pub(crate) members: Vec<PathBuf>,
    pub(crate) sdods: Option<Arc<SdodsRun>>,
    pub(crate) history: Option<Arc<TancatHistory>>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) reports: Vec<Report>,
    /// The files that are no report, until one claims them as its attachments.
    pub(super) others: HashSet<PathBuf>,
    pub(super) skipped_files: u64,
    pub(super) notes: BTreeSet<String>,
    pub(super) failures: Vec<Problem>,
    named_allure: BTreeMap<Arc<Path>, Report>,
    /// Deleted when the findings are dropped.
    copies: Vec<TempDir>,
}

/// Where a file was met.
#[derive(Clone)]
struct Place {
    root: Arc<Path>,
    /// How many archives deep.
    nesting: usize,
    is_copy: bool,
}

impl Findings {
    /// A path that the user named, which must be a report or hold one.
    pub(super) fn add(&mut self, path: &Path, name: &str) {
        let outcome = path.canonicalize().map_err(ReportError::from).and_then(|path| {
            let root = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
            let place = Place { root: root.into(), nesting: 0, is_copy: false };
            if path.is_dir() { self.add_folder(name, &place, true) } else { self.add_named_file(&path, name, &place) }
        });
        // A pipe, such as a shell's `<(…)`, has no canonical path and can be read only once.
        let is_pipe = fs::metadata(path).is_ok_and(|found| !found.is_dir() && !found.is_file());
        match outcome {
            Err(_) if is_pipe => {
                self.failures.push(ReportError::from("it is no file; pipe it to `testlake ingest -`").in_file(name))
            }
            outcome => self.failures.extend(outcome.err().map(|cause| cause.in_file(name))),
        }
    }

    pub(super) fn add_stream(&mut self, stream: impl Read, name: &str) {
        let outcome = self.new_copy(0).and_then(|place| {
            let path = place.root.join("report");
            let most = formats::max_expansion(u64::MAX);
            if io::copy(&mut stream.take(most + 1), &mut File::create(&path)?)? > most {
                return Err(ReportError::Limit(format!("it is over {} GiB", most >> 30)));
            }
            self.add_named_file(&path, name, &place)
        });
        self.failures.extend(outcome.err().map(|cause| cause.in_file(name)));
    }

    fn new_copy(&mut self, nesting: usize) -> Result<Place, ReportError> {
        let copy = formats::private_folder()?;
        let root = copy.path().canonicalize()?.into();
        self.copies.push(copy);
        Ok(Place { root, nesting, is_copy: true })
    }

    fn add_named_file(&mut self, path: &Path, name: &str, place: &Place) -> Result<(), ReportError> {
        if !path.is_file() {
            return Err("it is no file".into());
        }
        match formats::recognise_file(path)? {
            Content::Report(Format::Allure) => {
                // A shell's `*-result.json` names the files of one report.
                let whole = || report(Format::Allure, &place.root, name, place);
                self.named_allure.entry(place.root.clone()).or_insert_with(whole).members.push(path.into());
            }
            Content::Report(format) => {
                self.reports.push(Report {
                    sdods: SdodsRun::at(&place.root).map(Arc::new),
                    ..report(format, path, name, place)
                });
            }
            Content::Archive => self.add_archive(path, name, place, true)?,
            Content::Unsupported(format) => return Err(formats::unsupported(format).into()),
            Content::Empty => return Err("it is empty".into()),
            Content::Other => return Err(formats::why_no_report(path)),
        }
        Ok(())
    }

    fn add_archive(&mut self, path: &Path, name: &str, place: &Place, is_named: bool) -> Result<(), ReportError> {
        if place.nesting == MAX_ARCHIVE_NESTING {
            return Err(ReportError::Limit(format!("archives are nested more than {MAX_ARCHIVE_NESTING} deep")));
        }
        let copy = self.new_copy(place.nesting + 1)?;
        self.skipped_files += archive::unpack(path, &copy.root)?;
        self.add_folder(name, &copy, is_named)
    }

    fn add_folder(&mut self, name: &str, place: &Place, is_named: bool) -> Result<(), ReportError> {
        let (known_reports, known_failures) = (self.reports.len(), self.failures.len());
        let name_of = |path: &Path| match path.strip_prefix(&place.root) {
            Ok(inner) if !inner.as_os_str().is_empty() => Path::new(name).join(inner).display().to_string(),
            _ => name.to_owned(),
        };
        let mut found = Vec::new();
        let mut unsupported = Vec::new();
        for entry in walk(&place.root) {
            let entry = match entry {
                Ok(entry) if entry.file_type().is_dir() => continue,
                Ok(entry) => entry,
                Err(error) => {
                    let name = name_of(error.path().unwrap_or(&place.root));
                    // Only a link that is followed gives another kind of error.
                    self.failures.extend(error.into_io_error().map(|cause| ReportError::from(cause).in_file(&name)));
                    continue;
                }
            };
            let (path, name) = (entry.path(), name_of(entry.path()));
            let content = if entry.file_type().is_file() { formats::recognise_file(path) } else { Ok(Content::Other) };
            match content {
                Ok(Content::Report(format)) => found.push(report(format, path, &name, place)),
                Ok(Content::Archive) if archive::is_named_as_one(&name) && archive::may_hold_a_report(path) => {
                    let outcome = self.add_archive(path, &name, place, false);
                    self.failures.extend(outcome.err().map(|cause| cause.in_file(&name)));
                }
                // What a killed runner leaves. It is surveyed like any report, which fails and marks its run.
                Ok(Content::Empty) | Err(_) if formats::is_named_as_report(&file_name(path)) => {
                    found.push(report(Format::Unreadable, path, &name, place));
                }
                Ok(Content::Other) if formats::is_named_as_report(&file_name(path)) && formats::is_cut_short(path) => {
                    found.push(report(Format::Unreadable, path, &name, place));
                }
                Ok(Content::Unsupported(format)) => {
                    unsupported.push((name, format));
                    self.others.insert(path.into());
                }
                _ => drop(self.others.insert(path.into())),
            }
        }
        self.add_related(found, &place.root, name_of);

        let is_fruitless = self.reports.len() == known_reports && self.failures.len() == known_failures;
        for (name, format) in unsupported {
            let message = format!("{name}: {}", formats::unsupported(format));
            if is_fruitless && is_named {
                self.failures.push(ProblemKind::BadInput.because(message));
            } else if format != formats::HAR {
                self.notes.insert(message);
            }
        }
        if is_fruitless && is_named { Err("it holds no test report".into()) } else { Ok(()) }
    }

    /// Joins the files that belong together: an Allure folder, an SDODS run, TanCat's sidecars and their history.
    fn add_related(&mut self, found: Vec<Report>, root: &Path, name_of: impl Fn(&Path) -> String) {
        let histories = found.iter().filter(|report| report.format == Format::TancatHistory);
        let history = Arc::new(TancatHistory::read(histories.map(|report| report.path.as_path())));
        let mut sdods_runs: BTreeMap<PathBuf, Option<Arc<SdodsRun>>> = BTreeMap::new();
        let mut allure: BTreeMap<PathBuf, Report> = BTreeMap::new();
        for mut report in found {
            let folder = report.path.parent().unwrap_or(root).to_owned();
            let mut sdods_at = |folder: &Path| {
                sdods_runs.entry(folder.into()).or_insert_with(|| SdodsRun::at(folder).map(Arc::new)).clone()
            };
            report.sdods = folder.ancestors().take_while(|folder| folder.starts_with(root)).find_map(&mut sdods_at);
            if report.sdods.as_ref().is_some_and(|run| run.repeats(&report)) {
                self.skipped_files += 1;
            } else if report.format == Format::Allure {
                let whole = || Report { name: name_of(&folder), path: folder.clone(), ..report.clone() };
                allure.entry(folder.clone()).or_insert_with(whole).members.push(report.path);
            } else {
                self.reports.push(Report { history: Some(history.clone()), ..report });
            }
        }
        allure.into_values().for_each(|whole| self.split_allure(whole, &name_of));
    }

    /// Call it once all paths are added.
    pub(super) fn split_named_allure(&mut self) {
        for whole in std::mem::take(&mut self.named_allure).into_values() {
            let name = PathBuf::from(&whole.name);
            self.split_allure(whole, |path| name.with_file_name(file_name(path)).display().to_string());
        }
    }

    fn split_allure(&mut self, whole: Report, name_of: impl Fn(&Path) -> String) {
        let (executions, unreadable) = formats::allure_executions(&whole.members);
        let template = Report { members: Vec::new(), ..whole };
        self.reports.extend(executions.into_iter().map(|members| Report { members, ..template.clone() }));
        let broken =
            |path: PathBuf| Report { format: Format::Unreadable, name: name_of(&path), path, ..template.clone() };
        self.reports.extend(unreadable.into_iter().map(broken));
    }
}

fn report(format: Format, path: &Path, name: &str, place: &Place) -> Report {
    let (root, is_copy) = (place.root.clone(), place.is_copy);
    Report {
        format,
        path: path.into(),
        name: name.into(),
        root,
        is_copy,
        members: Vec::new(),
        sdods: None,
        history: None,
    }
}

const MAX_OPEN_FOLDERS: usize = 10;

/// Links are not followed: what one points to inside the folder is met anyway.
pub(super) fn walk(root: &Path) -> impl Iterator<Item = Result<DirEntry, walkdir::Error>> {
    WalkDir::new(root).max_open(MAX_OPEN_FOLDERS).sort_by_file_name().into_iter().filter_entry(|entry| {
        let is_foreign = || FOREIGN_FOLDERS.iter().any(|name| entry.file_name() == *name);
        let is_lake = || entry.path().join("evidence/_delta_log").is_dir();
        entry.depth() == 0 || !entry.file_type().is_dir() || !(is_foreign() || is_lake())
    })
}
