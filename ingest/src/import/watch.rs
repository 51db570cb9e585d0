//! Following folders whose files are added to, or rewritten in place.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use testlake_proto::Problem;
use xxhash_rust::xxh3::xxh3_128;

use super::{Importer, discover};
use crate::Summary;

const POLL: Duration = Duration::from_millis(500);
/// A folder that never rests is read this often all the same, and so is one whose sidecars were held back.
const MAX_DELAY: Duration = Duration::from_secs(15);
const RECHECK_FOR: Duration = Duration::from_secs(90);

/// Changes whenever the file does, or the write-ahead log beside a database.
pub(super) fn stamp(path: &Path) -> u128 {
    let state = |path: &Path| fs::metadata(path).ok().map(|found| (found.len(), found.modified().ok()));
    xxh3_128(format!("{path:?} {:?} {:?}", state(path), state(&path.with_extension("sqlite-wal"))).as_bytes())
}

fn state_of(paths: &[PathBuf]) -> u128 {
    let files =
        paths.iter().flat_map(|path| discover::walk(path)).flatten().filter(|entry| entry.file_type().is_file());
    files
        .filter(|entry| entry.path().extension().is_none_or(|ending| ending != "sqlite-shm"))
        .fold(0, |state, entry| state ^ stamp(entry.path()))
}

impl Importer {
    /// Imports what is new whenever `paths` have changed and come to rest, and once more when `should_stop` says so.
    /// `show` gets each summary, with the files that cannot be read yet among its failures.
    pub fn watch(
        &mut self,
        paths: &[PathBuf],
        should_stop: impl Fn() -> bool,
        mut show: impl FnMut(Summary),
    ) -> Result<(), Problem> {
        self.watched = Some(Default::default());
        let (mut imported, mut imported_at) = (None, Instant::now());
        let (mut previous, mut changed_at) = (state_of(paths), Instant::now());
        loop {
            std::thread::sleep(POLL);
            let (is_last, state) = (should_stop(), state_of(paths));
            if state != previous {
                changed_at = Instant::now();
            }
            let has_settled = state == previous && imported != Some(state);
            if is_last || has_settled || (imported_at.elapsed() > MAX_DELAY && changed_at.elapsed() < RECHECK_FOR) {
                self.import_paths(paths)?;
                show(self.finish()?);
                (imported, imported_at) = (Some(state), Instant::now());
            }
            if is_last {
                return Ok(());
            }
            previous = state;
        }
    }
}
