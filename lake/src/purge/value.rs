//! Purging one value from texts and captures. The rows stay, and so does each `test_id`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use foldhash::{HashMap, HashSet};
use testlake_proto::content_digest;
use testlake_redact::{Erased, Eraser};

use super::{Edit, Extent};
use crate::captures::{Address, addresses};
use crate::duplicates::with_column;
use crate::keys::{Key, Keys};
use crate::seals::PURGED;
use crate::{Kind, Lake, LakeError};

/// Hashes, and words of our own.
const NO_USER_TEXT: [&str; 3] = ["test_id", "digest", "status"];

/// What becomes of a capture's row.
#[derive(Clone)]
enum Content {
    Same,
    Unread,
    Moved { digest: String, size_bytes: i64 },
    Withheld(&'static str),
}

pub(super) struct ValuePurge {
    pub(super) eraser: Eraser,
    extent: Extent,
    reads_all_images: bool,
    is_rehearsal: bool,
    touched_runs: HashSet<Key>,
    /// By address, and whether images were read.
    contents: HashMap<(Address, bool), Content>,
}

impl ValuePurge {
    pub(super) fn new(eraser: Eraser, extent: Extent, reads_all_images: bool, is_rehearsal: bool) -> Self {
        Self {
            eraser,
            extent,
            reads_all_images,
            is_rehearsal,
            touched_runs: HashSet::default(),
            contents: HashMap::default(),
        }
    }

    /// For an edit that did not land: a sweep may have taken the content that it wrote.
    pub(super) fn forget_written(&mut self) {
        self.contents.retain(|_, content| !matches!(content, Content::Moved { .. }));
    }

    pub(super) fn unread_images(&self) -> usize {
        self.contents.values().filter(|content| matches!(content, Content::Unread)).count()
    }

    pub(super) async fn edit(
        &mut self,
        lake: &Lake,
        kind: Kind,
        rows: &RecordBatch,
        edit: &mut Edit,
    ) -> Result<RecordBatch, LakeError> {
        let (chosen, positions) = (self.extent.chooses(rows), Keys::positions(kind, rows));
        let (mut edited, mut changed) = (rows.clone(), vec![false; rows.num_rows()]);
        for (field, cells) in rows
            .schema()
            .fields()
            .iter()
            .zip(rows.columns())
            .filter(|(field, _)| !NO_USER_TEXT.contains(&field.name().as_str()))
        {
            if let Some(erased) = self.column(cells, &chosen, &mut changed) {
                edited = with_column(&edited, field.name(), erased).map_err(LakeError::encoding)?;
            }
        }
        if kind == Kind::Capture {
            // Texts first, which tell in which runs to read the images.
            for reads_images in [false, true] {
                edited = self.captures(lake, &edited, &positions, reads_images, &mut changed, edit).await?;
                self.note_runs(&positions, &changed);
            }
        }
        self.note_runs(&positions, &changed);
        for stretch in &positions.stretches {
            for row in stretch.rows.clone().filter(|row| changed[*row]) {
                edit.seals.add(stretch.scope, positions.rows[row], PURGED);
                edit.runs.insert(stretch.run_key);
            }
        }
        edit.rows += changed.iter().filter(|has_changed| **has_changed).count();
        Ok(edited)
    }

    fn note_runs(&mut self, positions: &Keys, changed: &[bool]) {
        let touched = positions.stretches.iter().filter(|stretch| changed[stretch.rows.clone()].contains(&true));
        self.touched_runs.extend(touched.map(|stretch| stretch.run_key));
    }

    fn column(&mut self, cells: &ArrayRef, chosen: &[bool], changed: &mut [bool]) -> Option<ArrayRef> {
        match cells.data_type() {
            DataType::Utf8 => self.texts(cells.as_string(), |cell| cell, chosen, changed),
            DataType::List(field) => {
                let lists = cells.as_list::<i32>();
                let row_of = |cell: usize| {
                    lists
                        .offsets()
                        .partition_point(|start| *start as usize <= cell)
                        .saturating_sub(1)
                        .min(lists.len() - 1)
                };
                let texts = self.texts(lists.values().as_string(), row_of, chosen, changed)?;
                Some(Arc::new(ListArray::new(field.clone(), lists.offsets().clone(), texts, lists.nulls().cloned())))
            }
            _ => None,
        }
    }

    fn texts(
        &mut self,
        cells: &StringArray,
        row_of: impl Fn(usize) -> usize,
        chosen: &[bool],
        changed: &mut [bool],
    ) -> Option<ArrayRef> {
        let mut erased: HashMap<&str, Option<String>> = HashMap::default();
        let chosen_texts =
            || cells.iter().enumerate().map(|(cell, text)| (cell, text.filter(|_| chosen[row_of(cell)])));
        for (cell, text) in chosen_texts() {
            if text.is_some_and(|text| erased.entry(text).or_insert_with(|| self.eraser.text(text)).is_some()) {
                changed[row_of(cell)] = true;
            }
        }
        let new_text = |((_, chosen), old): ((usize, Option<&str>), _)| {
            chosen.and_then(|text| erased.get(text)?.as_deref()).or(old)
        };
        erased
            .values()
            .any(Option::is_some)
            .then(|| Arc::new(chosen_texts().zip(cells).map(new_text).collect::<StringArray>()) as ArrayRef)
    }

    async fn captures(
        &mut self,
        lake: &Lake,
        rows: &RecordBatch,
        positions: &Keys,
        reads_images: bool,
        changed: &mut [bool],
        edit: &mut Edit,
    ) -> Result<RecordBatch, LakeError> {
        let texts = |column: &str| {
            rows[column].as_string::<i32>().iter().map(|text| text.map(String::from)).collect::<Vec<_>>()
        };
        let (mut digests, mut withheld, chosen) = (texts("digest"), texts("withheld"), self.extent.chooses(rows));
        let mut sizes: Vec<_> = rows["size_bytes"].as_primitive::<Int64Type>().iter().collect();
        let addresses: Vec<_> = addresses(rows).collect();
        for stretch in &positions.stretches {
            if reads_images && !self.reads_all_images && !self.touched_runs.contains(&stretch.run_key) {
                continue;
            }
            for row in stretch.rows.clone().filter(|row| chosen[*row]) {
                let Some(address) = &addresses[row] else { continue };
                match self.content(lake, address, reads_images).await? {
                    Content::Same | Content::Unread => continue,
                    Content::Moved { digest, size_bytes } => {
                        (digests[row], sizes[row]) = (Some(digest), Some(size_bytes))
                    }
                    Content::Withheld(why) => (digests[row], withheld[row]) = (None, Some(why.into())),
                }
                changed[row] = true;
                edit.change.released.insert(address.clone());
            }
        }
        let columns: [(&str, ArrayRef); 3] = [
            ("digest", Arc::new(StringArray::from(digests))),
            ("withheld", Arc::new(StringArray::from(withheld))),
            ("size_bytes", Arc::new(Int64Array::from(sizes))),
        ];
        columns
            .into_iter()
            .try_fold(rows.clone(), |rows, (name, cells)| with_column(&rows, name, cells))
            .map_err(LakeError::encoding)
    }

    async fn content(&mut self, lake: &Lake, address: &Address, reads_images: bool) -> Result<Content, LakeError> {
        let key = (address.clone(), reads_images);
        if let Some(known) = self.contents.get(&key) {
            return Ok(known.clone());
        }
        let content = match lake.content(address).await?.map(|content| self.eraser.content(&content, reads_images)) {
            None | Some(Erased::Untouched) => Content::Same,
            Some(Erased::Unread) => Content::Unread,
            Some(Erased::Withheld(why)) => Content::Withheld(why),
            Some(Erased::Changed(erased)) => {
                let (digest, size_bytes) = (content_digest(&erased), erased.len() as i64);
                if !self.is_rehearsal {
                    lake.store.overwrite(&address.beside(&digest).0, erased).await?;
                }
                Content::Moved { digest, size_bytes }
            }
        };
        Ok(self.contents.entry(key).or_insert(content).clone())
    }

    /// Those that hold the value and that no row named: what a crash or an earlier try left.
    pub(super) async fn stray_captures(&mut self, lake: &Lake) -> Result<Vec<Address>, LakeError> {
        let mut strays = Vec::new();
        for address in lake.stored_captures(self.extent.project.as_deref()).await? {
            if !self.contents.contains_key(&(address.clone(), false))
                && let Some(content) = lake.content(&address).await?
                && matches!(self.eraser.content(&content, false), Erased::Changed(_))
            {
                strays.push(address);
            }
        }
        Ok(strays)
    }
}
