//! One dictionary for a column in all row groups of a package.
//!
//! A package's tests are the same from day to day. So their texts are held once, and a query tests and hashes them once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use foldhash::HashMap;
use testlake_lake::RowGroup;

use super::column::Entries;

/// The other columns mostly have new texts each day.
const REPEATING: [&str; 15] = [
    "project",
    "package",
    "source",
    "test_id",
    "suite",
    "test_name",
    "file",
    "variant",
    "story",
    "condition",
    "status",
    "reason",
    "type",
    "locator",
    "input_type",
];
/// A dictionary stops at so many times the most texts of one row group: there they do not repeat after all.
const MAX_GROWTH: usize = 8;
/// Beside its letters: a view, a place in the table, and an allocation.
const BYTES_PER_TEXT: usize = 80;
/// No UTF-8 has this byte.
const NULL: &[u8] = &[0xff];

pub(super) struct Dictionaries {
    /// By project, package and column.
    all: Mutex<HashMap<[String; 3], Arc<Dictionary>>>,
    /// Nothing is let go. Once this is used up, new texts stay with their row groups.
    spare_bytes: AtomicUsize,
}

/// It only grows, so a code keeps its meaning.
pub(super) struct Dictionary(Mutex<Texts>);

struct Texts {
    codes: HashMap<Box<[u8]>, u16>,
    values: ArrayRef,
    most_of_one_group: usize,
}

impl Dictionaries {
    pub(super) fn of_size(bytes: usize) -> Self {
        Self { all: Mutex::default(), spare_bytes: bytes.into() }
    }

    /// The codes of a row group's entries in a shared dictionary, if they can have one.
    pub(super) fn share(&self, group: &RowGroup, name: &str, own: &Entries) -> Option<(Vec<u16>, Arc<Dictionary>)> {
        let own = own.values.as_string_view_opt().filter(|_| REPEATING.contains(&name))?;
        let place = [group.only_text("project")?, group.only_text("package")?, name].map(String::from);
        let empty = || {
            let values = Arc::new(StringViewArray::new_null(0));
            Dictionary(Texts { codes: HashMap::default(), values, most_of_one_group: 0 }.into()).into()
        };
        let dictionary =
            self.all.lock().unwrap_or_else(PoisonError::into_inner).entry(place).or_insert_with(empty).clone();
        let codes = dictionary.0.lock().unwrap_or_else(PoisonError::into_inner).add(own, &self.spare_bytes)?;
        Some((codes, dictionary))
    }
}

impl Dictionary {
    pub(super) fn entries(&self) -> Entries {
        Entries { values: self.0.lock().unwrap_or_else(PoisonError::into_inner).values.clone(), is_shared: true }
    }
}

impl Texts {
    /// The code of each. `None`, with nothing added, if they do not fit.
    fn add(&mut self, texts: &StringViewArray, spare_bytes: &AtomicUsize) -> Option<Vec<u16>> {
        fn key(text: Option<&str>) -> &[u8] {
            text.map_or(NULL, str::as_bytes)
        }
        self.most_of_one_group = self.most_of_one_group.max(texts.len());
        if let Some(codes) = texts.iter().map(|text| self.codes.get(key(text)).copied()).collect() {
            return Some(codes);
        }
        let new = Vec::from_iter(texts.iter().filter(|text| !self.codes.contains_key(key(*text))));
        let (first, most) = (self.values.len(), (MAX_GROWTH * self.most_of_one_group).min(u16::MAX.into()));
        let bytes: usize = new.iter().map(|text| 2 * key(*text).len() + BYTES_PER_TEXT).sum();
        let taken = |spare: usize| spare.checked_sub(bytes).filter(|_| first + new.len() <= most);
        spare_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, taken).ok()?;
        self.codes.extend(new.iter().zip(first as u16..).map(|(text, code)| (key(*text).into(), code)));
        let values = StringViewArray::from_iter(self.values.as_string_view().iter().chain(new));
        self.values = Arc::new(values.gc());
        Some(texts.iter().map(|text| self.codes[key(text)]).collect())
    }
}
