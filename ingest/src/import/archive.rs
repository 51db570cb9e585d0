//! Zip and tar archives. Only plain files come out, and only into the folder that is given.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};

use zip::ZipArchive;

use crate::formats::{self, Content, ReportError};

const MAX_ENTRIES: usize = 1_000_000;

pub(super) fn is_named_as_one(name: &str) -> bool {
    [".zip", ".tar", ".tgz", ".tar.gz"].iter().any(|ending| name.to_ascii_lowercase().ends_with(ending))
}

/// Spares unpacking the traces and build products that lie beside reports.
pub(crate) fn may_hold_a_report(archive: &Path) -> bool {
    let mut holds = false;
    let outcome = each_entry(archive, &mut |path, _, content| {
        let name = path.unwrap_or_default().to_string_lossy().into_owned();
        holds = is_named_as_one(&name) || matches!(formats::recognise_stream(&name, content), Ok(Content::Report(_)));
        Ok(if holds { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    });
    // A damaged one is unpacked for the sake of its error.
    holds || (outcome.is_err() && formats::mentions_results(&super::file_name(archive)))
}

/// Returns how many entries were left out: links, devices, and paths that lead outside.
pub(super) fn unpack(archive: &Path, folder: &Path) -> Result<u64, ReportError> {
    let mut room = formats::max_expansion(fs::metadata(archive)?.len());
    let mut left_out = 0;
    each_entry(archive, &mut |path, declared_bytes, content| {
        room = room.checked_sub(declared_bytes).ok_or_else(formats::expands_too_far)?;
        match path.map(|path| folder.join(path)) {
            Some(path) => {
                fs::create_dir_all(path.parent().unwrap_or(folder))?;
                if io::copy(&mut content.take(declared_bytes + 1), &mut File::create(path)?)? != declared_bytes {
                    return Err("the archive is cut off or damaged".into());
                }
            }
            None => left_out += 1,
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(left_out)
}

/// Given an entry's path if it is a plain file that stays inside, its declared size, and its content.
type Visit<'a> = dyn FnMut(Option<PathBuf>, u64, &mut dyn Read) -> Result<ControlFlow<()>, ReportError> + 'a;

fn each_entry(archive: &Path, visit: &mut Visit<'_>) -> Result<(), ReportError> {
    let too_many = || ReportError::Limit(format!("the archive has over {MAX_ENTRIES} entries"));
    let mut magic = [0; 2];
    File::open(archive)?.read_exact(&mut magic)?;
    if magic == *b"PK" {
        let damaged = |_| ReportError::from("the archive is cut off, damaged or encrypted");
        let mut zip = ZipArchive::new(BufReader::new(File::open(archive)?)).map_err(damaged)?;
        if zip.len() > MAX_ENTRIES {
            return Err(too_many());
        }
        for index in 0..zip.len() {
            let mut entry = zip.by_index(index).map_err(damaged)?;
            let path = inside(&entry.name().map_err(damaged)?).filter(|_| !entry.is_symlink());
            if !entry.is_dir() && visit(path, entry.size(), &mut entry)?.is_break() {
                break;
            }
        }
        return Ok(());
    }
    // The library's errors quote the entry's header.
    let damaged =
        |error: io::Error| error.downcast().unwrap_or_else(|_| ReportError::from("the archive is cut off or damaged"));
    let mut tar = tar::Archive::new(formats::decompressed(File::open(archive)?)?);
    for (number, entry) in tar.entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let kind = entry.header().entry_type();
        let path = inside(&String::from_utf8_lossy(&entry.path_bytes())).filter(|_| kind.is_file());
        if number == MAX_ENTRIES {
            return Err(too_many());
        } else if !kind.is_dir() && visit(path, entry.size(), &mut entry)?.is_break() {
            break;
        }
    }
    Ok(())
}

fn inside(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(name.replace('\\', "/").trim_start_matches('/'));
    let stays = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    (stays && path.file_name().is_some()).then_some(path)
}
