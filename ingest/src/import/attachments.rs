//! Finding the files that a report refers to, without leaving the folder that the user gave.

use std::path::{Path, PathBuf};

/// More components than any real path has.
const MAX_SUFFIX: usize = 32;

/// The plain file inside `root` that `reference`, written in a report in `folder`, stands for.
///
/// A runner writes paths of its own machine, so ever shorter ends of the path are tried below `folder` and its
/// parents. `root` must be canonical.
pub(super) fn resolve(root: &Path, folder: &Path, reference: &str) -> Option<PathBuf> {
    let reference = reference.trim().trim_start_matches("file://").replace('\\', "/");
    let confined = |path: PathBuf| path.canonicalize().ok().filter(|path| path.starts_with(root) && path.is_file());
    if let Some(path) = confined(folder.join(&reference)) {
        return Some(path);
    }
    let parts: Vec<&str> = reference.split('/').filter(|part| !matches!(*part, "" | "." | "..")).collect();
    (parts.len().saturating_sub(MAX_SUFFIX)..parts.len()).find_map(|start| {
        // A bare name, such as `trace.zip`, is too common to seek further up.
        let levels = if start > 0 && start + 1 == parts.len() { 1 } else { usize::MAX };
        let mut bases = folder.ancestors().take_while(|base| base.starts_with(root)).take(levels);
        bases.find_map(|base| confined(base.join(parts[start..].join("/"))))
    })
}
