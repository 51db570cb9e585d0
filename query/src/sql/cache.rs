//! Decoded columns of row groups, kept from one query to the next.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use testlake_lake::{FetchedGroup, OpenFile, RowGroup};
use testlake_proto::Problem;

use super::column::Column;
use crate::engine::internal;

/// Of a usual column, which sizes the cache's tables.
const USUAL_BYTES: u64 = 8 << 10;

/// The address of an open file, a row group, and a column.
type Key = (usize, usize, usize);
/// It keeps its file open, so that no other can have that address.
type Entry = (Arc<OpenFile>, Column);

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Entry> for ByBytes {
    fn weight(&self, _: &Key, (_, column): &Entry) -> u64 {
        (size_of::<(Key, Entry)>() + column.bytes()) as u64
    }
}

#[derive(Clone, Default)]
pub(crate) struct Columns(Option<Arc<Cache<Key, Entry, ByBytes, foldhash::fast::RandomState>>>);

/// Neighbouring row groups of one file. They are fetched, in one request, when the cache first lacks a column.
pub(super) struct Stretch {
    pub(super) groups: Vec<RowGroup>,
    fetched: Vec<FetchedGroup>,
    cache: Columns,
}

impl Columns {
    pub(crate) fn of_size(bytes: u64) -> Self {
        let entries = (bytes / USUAL_BYTES) as usize;
        Self(Some(Cache::with(entries, bytes, ByBytes, Default::default(), Default::default()).into()))
    }

    pub(super) fn stretch(&self, groups: Vec<RowGroup>) -> Stretch {
        Stretch { groups, fetched: Vec::new(), cache: self.clone() }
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
        let (group, mut missing) = (&self.groups[number], Vec::new());
        let schema = group.file.file.kind.schema();
        let key = |column: usize| (Arc::as_ptr(&group.file).addr(), group.number, column);
        for place in wanted {
            let from_footer = || Some(Column::repeated(group.only_text(schema.field(*place).name())?, group.rows()));
            let cached = || Some(self.cache.0.as_ref()?.get(&key(*place))?.1);
            columns[*place] = columns[*place].take().or_else(from_footer).or_else(cached);
            missing.extend(columns[*place].is_none().then_some(*place));
        }
        if missing.is_empty() {
            return Ok(());
        } else if self.fetched.is_empty() {
            self.fetched = RowGroup::fetch_all(&self.groups).await?;
        }
        let rows = self.fetched[number]
            .read(&Vec::from_iter(missing.iter().map(|place| schema.field(*place).name().as_str())), None)?;
        for (place, column) in missing.into_iter().zip(rows.into_parts().1) {
            let column = Column::of(column).map_err(internal)?;
            if let Some(cache) = &self.cache.0 {
                cache.insert(key(place), (group.file.clone(), column.clone()));
            }
            columns[place] = Some(column);
        }
        Ok(())
    }
}
