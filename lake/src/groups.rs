//! Reading one row group of a file at a time, for a reader that knows which ones it wants.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use parquet::arrow::arrow_reader::RowSelection;
use testlake_proto::Projects;

use crate::chunks::Chunks;
use crate::footer::{self, Bounds, GroupFooter, Layout};
use crate::visibility::{Visible, without_unused_texts};
use crate::{DataFile, Lake, LakeError, Store};

/// Reading past so few bytes costs less than a second read.
const MAX_GAP_BYTES: u64 = 4 << 10;

/// A file whose footer has been read.
pub struct OpenFile {
    pub file: Arc<DataFile>,
    store: Store,
    groups: Vec<Group>,
}

/// A row group that its reader may see some of.
struct Group {
    footer: Arc<GroupFooter>,
    times: Range<i64>,
    rows: usize,
    /// `None` is all.
    visible: Option<BooleanBuffer>,
}

#[derive(Clone)]
pub struct RowGroup {
    pub file: Arc<OpenFile>,
    /// Among those that can be seen.
    pub number: usize,
}

/// A row group whose columns can be read without waiting.
#[derive(Clone)]
pub struct FetchedGroup {
    group: RowGroup,
    /// `None` in a folder, where each column is read when it is wanted.
    fetched: Option<Part>,
}

/// Some bytes of a file.
#[derive(Clone)]
struct Part {
    start: u64,
    content: Bytes,
}

impl Lake {
    /// It shows the rows of these projects, as if there were no others.
    pub async fn open_file(&self, file: Arc<DataFile>, projects: &Projects) -> Result<Arc<OpenFile>, LakeError> {
        let all_of = |footer: GroupFooter| Group {
            times: footer.times.clone(),
            rows: footer.rows,
            visible: None,
            footer: footer.into(),
        };
        let groups = footer::read(&self.store, &file).await?.into_iter().map(all_of).collect();
        let whole = Arc::new(OpenFile { file, store: self.store.clone(), groups });
        let Projects::Only(projects) = projects else { return Ok(whole) };
        let mut groups = Vec::new();
        for group in whole.groups() {
            let (rows, times, visible) = match Visible::of(&group, projects).await? {
                Visible::Nothing => continue,
                Visible::All => (group.rows(), group.times(), None),
                Visible::Rows(visible, times) => (visible.count_set_bits(), times, Some(visible)),
            };
            groups.push(Group { footer: group.entry().footer.clone(), times, rows, visible });
        }
        Ok(OpenFile { file: whole.file.clone(), store: self.store.clone(), groups }.into())
    }
}

impl OpenFile {
    /// About what its columns take in memory, with text as dictionaries.
    pub fn unpacked_bytes(&self) -> usize {
        self.groups.iter().flat_map(|group| &group.footer.chunks).map(|chunk| chunk.unpacked_bytes).sum()
    }

    pub fn groups(self: &Arc<Self>) -> impl Iterator<Item = RowGroup> {
        (0..self.groups.len()).map(|number| RowGroup { file: self.clone(), number })
    }
}

impl RowGroup {
    fn entry(&self) -> &Group {
        &self.file.groups[self.number]
    }

    pub fn rows(&self) -> usize {
        self.entry().rows
    }

    /// What the column takes once it is decompressed, which tells about how long it takes to read.
    pub fn unpacked_bytes(&self, column: &str) -> usize {
        let place = Layout::of(self.file.file.kind).coded.fields().find(column);
        place.map_or(0, |(place, _)| self.entry().footer.chunks[place].unpacked_bytes)
    }

    /// Of `started_at`, in microseconds.
    pub fn times(&self) -> Range<i64> {
        self.entry().times.clone()
    }

    /// The least and the greatest `duration_ms`, where the footer shows that each row has one.
    pub fn durations(&self) -> Option<[f64; 2]> {
        self.entry().footer.durations.filter(|_| self.entry().visible.is_none())
    }

    fn bounds(&self, column: &str) -> Option<&Bounds> {
        self.entry().footer.bounds(column).filter(|_| self.entry().visible.is_none())
    }

    /// The text that all rows have in the column, if the footer shows one.
    pub fn only_text(&self, column: &str) -> Option<&str> {
        self.entry().footer.only_text(column).filter(|_| self.entry().visible.is_none())
    }

    /// Whether all rows have this text in the column, or none has. `None` when the footer does not tell.
    pub fn has(&self, column: &str, text: &str) -> Option<bool> {
        self.has_from(column, |_| Some(text))
    }

    /// As [`RowGroup::has`], for any of these.
    pub fn has_one_of(&self, column: &str, texts: &BTreeSet<String>) -> Option<bool> {
        self.has_from(column, |least| {
            texts.range::<str, _>((Bound::Included(least), Bound::Unbounded)).next().map(String::as_str)
        })
    }

    /// `first_from` gives the first text that may be at or after the column's least.
    fn has_from<'a>(&self, column: &str, first_from: impl FnOnce(&str) -> Option<&'a str>) -> Option<bool> {
        let Bounds { least, most, is_single } = self.bounds(column)?;
        if first_from(least).is_none_or(|text| !(least.as_bytes()..=&**most).contains(&text.as_bytes())) {
            return Some(false);
        }
        is_single.then_some(true)
    }

    pub async fn fetch(&self) -> Result<FetchedGroup, LakeError> {
        let mut fetched = Self::fetch_all(std::slice::from_ref(self)).await?;
        Ok(fetched.swap_remove(0))
    }

    /// In one request. They must be of one file.
    pub async fn fetch_all(groups: &[Self]) -> Result<Vec<FetchedGroup>, LakeError> {
        let (OpenFile { file, store, .. }, mut fetched) = (&*groups[0].file, None);
        if !store.is_folder() {
            let chunks = groups.iter().flat_map(|group| &group.entry().footer.chunks);
            let span = chunks.map(|chunk| chunk.bytes.clone()).reduce(spanning).unwrap_or_default();
            fetched = Some(Part { start: span.start, content: store.read_range(&file.path, span).await? });
        }
        Ok(groups.iter().map(|group| FetchedGroup { group: group.clone(), fetched: fetched.clone() }).collect())
    }
}

fn spanning(one: Range<u64>, other: Range<u64>) -> Range<u64> {
    one.start.min(other.start)..one.end.max(other.end)
}

impl Part {
    fn get(&self, range: &Range<u64>) -> Option<Bytes> {
        let (start, end) = (range.start.checked_sub(self.start)? as usize, (range.end - self.start) as usize);
        (end <= self.content.len()).then(|| self.content.slice(start..end))
    }
}

impl FetchedGroup {
    pub fn group(&self) -> &RowGroup {
        &self.group
    }

    /// These columns of the `chosen` rows, or of all. A text column is a dictionary.
    pub fn read(&self, columns: &[&str], chosen: Option<&BooleanBuffer>) -> Result<RecordBatch, LakeError> {
        let (file, Group { footer, visible, rows, .. }) = (&self.group.file.file, self.group.entry());
        let (layout, damaged) = (Layout::of(file.kind), |cause| LakeError::damaged(&file.path, cause));
        let places: Vec<usize> =
            columns.iter().map(|column| layout.coded.index_of(column)).collect::<Result<_, _>>().map_err(damaged)?;
        let selection = [visible.as_ref(), chosen.filter(|chosen| chosen.count_set_bits() < chosen.len())]
            .into_iter()
            .flatten()
            .map(|rows| RowSelection::from_filters(&[rows.clone().into()]))
            .reduce(|visible, chosen| visible.and_then(&chosen));
        let (chunks, rows) = (
            Chunks { layout, footer, contents: self.contents(&places)? },
            chosen.map_or(*rows, BooleanBuffer::count_set_bits),
        );
        let rows = chunks.decode(&places, selection, rows);
        if visible.is_some() { rows.and_then(without_unused_texts) } else { rows }.map_err(damaged)
    }

    /// For each column, with nothing for those that are not at these places.
    fn contents(&self, places: &[usize]) -> Result<Vec<Bytes>, LakeError> {
        let (OpenFile { file, store, .. }, chunks) = (&*self.group.file, &self.group.entry().footer.chunks);
        let mut parts = Vec::from_iter(self.fetched.clone());
        if parts.is_empty() {
            let mut ranges = Vec::from_iter(places.iter().map(|place| chunks[*place].bytes.clone()));
            ranges.sort_unstable_by_key(|range| range.start);
            ranges.dedup_by(|next, kept| {
                let is_near = next.start <= kept.end + MAX_GAP_BYTES;
                kept.end = if is_near { kept.end.max(next.end) } else { kept.end };
                is_near
            });
            let read = ranges.iter().zip(store.read_in_folder(&file.path, &ranges)?);
            parts.extend(read.map(|(range, content)| Part { start: range.start, content }));
        }
        let mut contents = vec![Bytes::new(); chunks.len()];
        for place in places {
            let content = parts.iter().find_map(|part| part.get(&chunks[*place].bytes));
            contents[*place] = content.ok_or_else(|| LakeError::damaged(&file.path, "it is cut short"))?;
        }
        Ok(contents)
    }
}
