//! Which rows of a commit are new to the lake.

use std::cell::LazyCell;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::error::ArrowError;
use foldhash::{HashMap, HashSet};

use crate::Kind;
use crate::keys::{Key, Keys, Scope, Stretch};
use crate::rows::{Group, batch_of};
use crate::seals::Seals;
use crate::seen::Seen;
use crate::texts::Texts;

/// What happens to one row.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Duplicate,
    /// Purged or revised before, so what it holds must not reach the store.
    Sealed,
    Stored,
    /// Stored, though its run or attempt already has a different row.
    Further,
}

impl Fate {
    pub(crate) fn is_stored(self) -> bool {
        matches!(self, Self::Stored | Self::Further)
    }
}

pub(crate) struct Keyed {
    /// Which of the commit's callers sent it.
    pub(crate) part: usize,
    pub(crate) group: Group,
    pub(crate) keys: Keys,
}

/// Moves the rows of a report that named no run to the run where its first rows went, and tells whether any moved.
/// Such a run's id depends on the files beside the report, which change while the report is still being written.
pub(crate) fn send_home(seen: &Seen, groups: &mut [Keyed]) -> Result<bool, ArrowError> {
    let mut homes: HashMap<Key, String> = HashMap::default();
    let mut has_moved = false;
    for Keyed { group, keys, .. } in groups {
        let mut moves = Vec::new();
        for stretch in &keys.stretches {
            let Some((report, run_id)) = &stretch.home else { continue };
            let home =
                homes.entry(*report).or_insert_with(|| seen.home(stretch.scope, *report).unwrap_or(run_id).clone());
            if home != run_id {
                moves.push((stretch.rows.clone(), home.clone()));
            }
        }
        if moves.is_empty() {
            continue;
        }
        let sent = Texts::of(&group.rows["run_id"]);
        let mut run_ids = Vec::from_iter((0..group.rows.num_rows()).map(|row| sent.at(row)));
        for (rows, home) in &moves {
            run_ids[rows.clone()].fill(home);
        }
        group.rows = with_column(&group.rows, "run_id", Arc::new(StringArray::from(run_ids)))?;
        *keys = Keys::of(group.kind, &group.rows);
        has_moved = true;
    }
    Ok(has_moved)
}

/// The positions that the commit's revisions take, each with the latest that no stored seal keeps out.
pub(crate) fn revisions(seen: &Seen, groups: &[Keyed]) -> Seals {
    let mut revisions = Seals::default();
    for Keyed { group, .. } in groups.iter().filter(|keyed| keyed.group.revision > 0) {
        let positions = Keys::positions(group.kind, &group.rows);
        for stretch in positions.stretches.iter().filter(|stretch| !is_purged(seen, stretch)) {
            let open = positions.rows[stretch.rows.clone()]
                .iter()
                .filter(|position| seen.seal(stretch.scope, **position) < Some(group.revision));
            open.for_each(|position| revisions.add(stretch.scope, *position, group.revision));
        }
    }
    revisions
}

fn is_purged(seen: &Seen, stretch: &Stretch) -> bool {
    seen.seal(stretch.run_scope, stretch.run_key).is_some()
        || stretch.home.as_ref().is_some_and(|(report, _)| seen.seal(stretch.scope, *report).is_some())
}

/// Also notes in `added` the keys that the commit will add.
pub(crate) fn judge(
    seen: &Seen,
    revisions: &Seals,
    Keyed { group, keys, .. }: &Keyed,
    added: &mut HashMap<Scope, HashSet<Key>>,
) -> Vec<Fate> {
    let mut fates = vec![Fate::Stored; group.rows.num_rows()];
    let positions = LazyCell::new(|| Keys::positions(group.kind, &group.rows).rows);
    for stretch in &keys.stretches {
        if is_purged(seen, stretch) {
            fates[stretch.rows.clone()].fill(Fate::Sealed);
            continue;
        }
        let may_be_sealed = seen.has_seals(stretch.scope) || !revisions.0.is_empty();
        // A revision can have the key of the row that it replaces.
        let (stored, salt) = (seen.keys(stretch.scope).filter(|_| group.revision == 0), Key::from(group.revision));
        let adding = added.entry(stretch.scope).or_default();
        adding.reserve(stretch.rows.len());
        let mut is_new = |key: Key| !stored.is_some_and(|stored| stored.contains(&key)) && adding.insert(key ^ salt);
        let is_sealed = |position| {
            seen.seal(stretch.scope, position) >= Some(group.revision)
                || revisions.get(stretch.scope, position) > Some(group.revision)
        };
        for row in stretch.rows.clone() {
            if may_be_sealed && is_sealed(positions[row]) {
                fates[row] = Fate::Sealed;
            } else if !is_new(keys.rows[row]) {
                fates[row] = Fate::Duplicate;
            } else if keys.identities.get(row).is_some_and(|identity| !is_new(*identity)) {
                fates[row] = Fate::Further;
            }
        }
        if group.kind == Kind::Run {
            let is_stored = seen.keys(stretch.run_scope).is_some_and(|stored| stored.contains(&stretch.run_key));
            for fate in fates[stretch.rows.clone()].iter_mut().filter(|fate| **fate == Fate::Stored) {
                if is_stored || !added.entry(stretch.run_scope).or_default().insert(stretch.run_key) {
                    *fate = Fate::Further;
                }
            }
        }
    }
    fates
}

pub(crate) fn rows_with_fate(group: &Group, fates: &[Fate], wanted: Fate) -> Result<(Kind, RecordBatch), ArrowError> {
    let rows = filter_record_batch(&group.rows, &fates.iter().map(|fate| Some(*fate == wanted)).collect())?;
    match (group.kind, wanted) {
        (Kind::Run, Fate::Further) => Ok((Kind::RunUpdate, rows)),
        (Kind::Attempt, Fate::Further) => {
            let conflicts = Arc::new(BooleanArray::from(vec![true; rows.num_rows()]));
            Ok((Kind::Attempt, with_column(&rows, "conflict", conflicts)?))
        }
        (kind, _) => Ok((kind, rows)),
    }
}

pub(crate) fn with_column(rows: &RecordBatch, name: &str, column: ArrayRef) -> Result<RecordBatch, ArrowError> {
    let mut columns = rows.columns().to_vec();
    columns[rows.schema().index_of(name)?] = column;
    batch_of(rows.schema_ref(), columns)
}
