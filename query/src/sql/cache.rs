//! Decoded columns of row groups, kept from one query to the next.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use testlake_lake::{FetchedGroup, OpenFile, RowGroup};
use testlake_proto::Problem;

use super::codes::{Codes, Runs};
use super::column::{Column, Entries};
use super::dictionaries::{Dictionaries, Dictionary};
use crate::engine::internal;

/// Of a usual column, which sizes the cache's tables.
const USUAL_BYTES: usize = 8 << 10;

/// The address of an open file, a row group, and a column.
type Key = (usize, usize, usize);

/// It keeps its file open, so that no other can have that address.
type Entry = Arc<(Arc<OpenFile>, Packed)>;

enum Packed {
    Whole(Column),
    Coded(PackedCodes, PackedEntries),
}

enum PackedCodes {
    Whole(Codes),
    Runs(Runs),
}

enum PackedEntries {
    Own(Entries),
    Shared(Arc<Dictionary>),
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Entry> for ByBytes {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        (2 * size_of::<(Key, Packed)>() + entry.1.bytes()) as u64
    }
}

struct Kept {
    columns: Cache<Key, Entry, ByBytes, foldhash::fast::RandomState>,
    dictionaries: Dictionaries,
}

#[derive(Clone, Default)]
pub(crate) struct Columns(Option<Arc<Kept>>);

/// Neighbouring row groups of one file. They are fetched, in one request, when the cache first lacks a column.
pub(super) struct Stretch {
    pub(super) groups: Vec<RowGroup>,
    fetched: Vec<FetchedGroup>,
    cache: Columns,
}

fn key(group: &RowGroup, place: usize) -> Key {
    (Arc::as_ptr(&group.file).addr(), group.number, place)
}

impl Packed {
    fn column(&self) -> Column {
        let (codes, entries) = match self {
            Self::Whole(column) => return column.clone(),
            Self::Coded(PackedCodes::Whole(codes), entries) => (codes.clone(), entries),
            Self::Coded(PackedCodes::Runs(runs), entries) => (runs.codes(), entries),
        };
        match entries {
            PackedEntries::Own(entries) => Column::Coded(codes, entries.clone()),
            PackedEntries::Shared(dictionary) => Column::Coded(codes, dictionary.entries()),
        }
    }

    fn bytes(&self) -> usize {
        let (codes, entries) = match self {
            Self::Whole(column) => return column.bytes(),
            Self::Coded(PackedCodes::Whole(codes), entries) => (codes.bytes(), entries),
            Self::Coded(PackedCodes::Runs(runs), entries) => (runs.bytes(), entries),
        };
        codes + if let PackedEntries::Own(entries) = entries { entries.bytes() } else { 0 }
    }
}

impl Columns {
    pub(crate) fn of_size(bytes: usize) -> Self {
        let (shared, own) = (bytes / 8, bytes - bytes / 8);
        let columns = Cache::with(own / USUAL_BYTES, own as u64, ByBytes, Default::default(), Default::default());
        Self(Some(Kept { columns, dictionaries: Dictionaries::of_size(shared) }.into()))
    }

    pub(super) fn stretch(&self, groups: Vec<RowGroup>) -> Stretch {
        Stretch { groups, fetched: Vec::new(), cache: self.clone() }
    }

    fn get(&self, group: &RowGroup, place: usize) -> Option<Column> {
        Some(self.0.as_ref()?.columns.get(&key(group, place))?.1.column())
    }

    /// Returns it as [`Columns::get`] will.
    fn keep(&self, group: &RowGroup, place: usize, name: &str, column: Column) -> Column {
        let Some(kept) = &self.0 else { return column };
        let packed = if let Column::Coded(codes, own) = column {
            let (codes, entries) = match kept.dictionaries.share(group, name, &own) {
                Some((new, dictionary)) => (codes.renumbered(&new), PackedEntries::Shared(dictionary)),
                None => (codes, PackedEntries::Own(own)),
            };
            Packed::Coded(Runs::of(&codes).map_or(PackedCodes::Whole(codes), PackedCodes::Runs), entries)
        } else {
            Packed::Whole(column)
        };
        let column = packed.column();
        kept.columns.insert(key(group, place), (group.file.clone(), packed).into());
        column
    }
}

impl Stretch {
    /// Puts the `wanted` columns of one row group in their places, unless they are there.
    pub(super) async fn load(
        &mut self,
        number: usize,
        wanted: &[usize],
        columns: &mut [Option<Column>],
    ) -> Result<(), Problem> {
        let (group, cache, mut missing) = (&self.groups[number], &self.cache, Vec::new());
        let schema = group.file.file.kind.schema();
        let name = |place: usize| schema.field(place).name().as_str();
        for &place in wanted {
            let from_footer = || {
                Some(cache.keep(
                    group,
                    place,
                    name(place),
                    Column::repeated(group.only_text(name(place))?, group.rows()),
                ))
            };
            columns[place] = columns[place].take().or_else(|| cache.get(group, place)).or_else(from_footer);
            missing.extend(columns[place].is_none().then_some(place));
        }
        if missing.is_empty() {
            return Ok(());
        } else if self.fetched.is_empty() {
            self.fetched = RowGroup::fetch_all(&self.groups).await?;
        }
        let rows = self.fetched[number].read(&Vec::from_iter(missing.iter().copied().map(name)), None)?;
        for (place, column) in missing.into_iter().zip(rows.into_parts().1) {
            columns[place] = Some(cache.keep(group, place, name(place), Column::of(column).map_err(internal)?));
        }
        Ok(())
    }
}
