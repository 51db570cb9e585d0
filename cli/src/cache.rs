//! Small files in the user's cache folder.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::Serialize;
use testlake_proto::content_digest;

/// One for each `subject`.
pub(crate) fn file(kind: &str, subject: &str) -> Option<PathBuf> {
    let folder = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(folder.join("testlake").join(format!("{kind}-{}.json", &content_digest(subject.as_bytes())[..16])))
}

pub(crate) fn write(file: &Path, content: &impl Serialize) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let staged = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&staged, serde_json::to_vec(content)?)?;
    staged.persist(file).map(drop).map_err(io::Error::from)
}
