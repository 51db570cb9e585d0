//! Where a reporter's batches wait for their destination.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;

use testlake_proto::{Batch, Problem, ProblemKind};
use testlake_redact::{Recall, Redactor};
use uuid::Uuid;

use crate::send::MAX_KAFKA_CAPTURE_BYTES;
use crate::{Destination, Summary};

const EXTENSION: &str = "ndjson";
/// For captures that wait for a destination which can take them.
const LARGE: &str = "large";

/// A folder of redacted batches that have not been delivered. Any number of processes may share one.
#[derive(Clone)]
pub struct Spool(pub PathBuf);

impl Spool {
    /// Sends and deletes what is there now.
    pub fn send(&self, destination: &Destination) -> Result<Summary, Problem> {
        let (mut summary, mut upload, mut redactor) =
            (Summary::default(), destination.upload(), Redactor::new(Recall::Nothing));
        // The child that spooled them has read the images that it had time for.
        redactor.set_hurried(true);
        for paths in self.files(destination.takes_large_captures()).chunks(16) {
            upload.refresh_rules(&mut redactor)?;
            for path in paths {
                // Another process may just have sent it.
                let Ok(file) = File::open(path) else { continue };
                summary.reports += 1;
                for line in BufReader::new(file).split(b'\n') {
                    let batch = Batch::from_json(&line.map_err(|cause| self.unusable(cause))?);
                    let batch = match batch {
                        Ok(batch) => batch,
                        // It must not hold up the files after it, and all later runs.
                        Err(cause) => {
                            let aside = path.with_extension("damaged");
                            fs::rename(path, &aside).ok();
                            summary
                                .failures
                                .push(ProblemKind::BadInput.because(format!("{}: {cause}", aside.display())));
                            continue;
                        }
                    };

                    let mut batch = redactor.redact(batch);
                    // They must not hold up the results.
                    if !destination.takes_large_captures()
                        && let Some(large) = batch.take_large_captures(MAX_KAFKA_CAPTURE_BYTES)
                    {
                        let line =
                            serde_json::to_vec(&large.into_batch()).map_err(|cause| self.unusable(cause.into()))?;
                        self.write(&line, LARGE)?;
                        let advice = "send them with `testlake ingest --spooled` and --lake or --server";
                        summary
                            .notes
                            .insert(format!("captures too large for Kafka stay in {}; {advice}", self.0.display()));
                    }
                    summary.count(&batch);
                    upload.send(batch)?;
                }
            }
            summary.duplicates += upload.flush()?;
            for path in paths {
                fs::remove_file(path).ok();
            }
        }
        Ok(summary)
    }

    /// Oldest first.
    fn files(&self, with_large: bool) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut paths: Vec<_> = entries
            .filter(|path| path.extension().is_some_and(|found| found == EXTENSION || (with_large && found == LARGE)))
            .collect();
        paths.sort();
        paths
    }

    /// This one, or a new temporary one where it cannot be written, as in a read-only checkout.
    pub(crate) fn or_temporary(&self) -> Result<Self, Problem> {
        if fs::create_dir_all(&self.0).and_then(|()| tempfile::tempfile_in(&self.0)).is_ok() {
            return Ok(self.clone());
        }
        crate::formats::private_folder().map(|folder| Self(folder.keep())).map_err(|cause| self.unusable(cause))
    }

    pub(crate) fn add(&self, lines: &[u8]) -> Result<(), Problem> {
        self.write(lines, EXTENSION)
    }

    fn write(&self, lines: &[u8], extension: &str) -> Result<(), Problem> {
        let write = || {
            fs::create_dir_all(&self.0)?;
            let mut staged = tempfile::NamedTempFile::new_in(&self.0)?;
            staged.write_all(lines)?;
            staged.as_file().sync_all()?;
            staged.persist(self.0.join(format!("{}.{extension}", Uuid::now_v7())))?;
            Ok(())
        };
        // A process that ends removes the folder if it is empty, perhaps in between.
        write().or_else(|_: io::Error| write()).map_err(|cause| self.unusable(cause))
    }

    fn unusable(&self, cause: io::Error) -> Problem {
        ProblemKind::Internal.because(format!("cannot use the spool {}: {cause}", self.0.display()))
    }
}
