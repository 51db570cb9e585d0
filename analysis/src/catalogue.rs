//! What attempts have in common, kept once, so that an attempt is a few numbers.

use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::{Deref, Index};

use foldhash::HashMap;
use testlake_proto::{FAILED, PASSED};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::signature;

/// A text of the catalogue. The default is the empty one, which also stands for null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text(u32);

impl Text {
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Id<T>(u32, PhantomData<T>);

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> Id<T> {
    pub(crate) fn at(index: usize) -> Self {
        Self(index as u32, PhantomData)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// One source of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub project: Text,
    pub package: Text,
    pub run_id: Text,
    pub source: Text,
    pub commit: Text,
    pub branch: Text,
}

/// A test in a variant, as one attempt described it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    pub project: Text,
    pub package: Text,
    pub test_id: Text,
    pub variant: Text,
    pub suite: Text,
    pub name: Text,
    pub file: Text,
    pub story: Text,
    pub condition: Text,
    pub parameters: Text,
    /// One a line.
    pub tags: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Status {
    Skipped,
    Failed,
    Passed,
}

/// An error's type and masked message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Symptom {
    pub(crate) error_type: Text,
    pub(crate) message: Text,
}

/// How one try ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Outcome {
    pub(crate) retry: u32,
    pub(crate) status: Status,
    pub(crate) word: Text,
    pub(crate) reason: Text,
    pub(crate) error: Text,
    pub(crate) symptom: Symptom,
    pub(crate) frame: Text,
}

/// Whole microseconds, or else a place in the catalogue's list of other durations. That saves a sixth of an attempt.
#[derive(Clone, Copy)]
pub struct Duration(u32);

impl Duration {
    const FIRST_LISTED: u32 = 1 << 31;
    const UNKNOWN: Self = Self(u32::MAX);
}

#[derive(Clone, Copy)]
pub struct Attempt {
    /// In microseconds from 1970.
    pub started_at: i64,
    pub duration: Duration,
    pub origin: Id<Origin>,
    pub subject: Id<Subject>,
    pub outcome: Id<Outcome>,
}

#[derive(Clone, Copy, Hash)]
pub struct FailedStep {
    pub attempt: crate::AttemptKey,
    pub index: i64,
    pub is_nested: bool,
    pub label: Text,
    pub locator: Text,
    /// From [`Cataloguer::place`].
    pub place: Text,
}

pub struct Catalogue {
    letters: String,
    /// Where each text starts, and the last one ends.
    bounds: Vec<usize>,
    pub(crate) origins: Vec<Origin>,
    pub(crate) subjects: Vec<Subject>,
    pub(crate) outcomes: Vec<Outcome>,
    durations_ms: Vec<f64>,
}

impl Default for Catalogue {
    fn default() -> Self {
        Self {
            letters: String::new(),
            bounds: vec![0, 0],
            origins: Vec::new(),
            subjects: Vec::new(),
            outcomes: Vec::new(),
            durations_ms: Vec::new(),
        }
    }
}

impl Index<Text> for Catalogue {
    type Output = str;

    fn index(&self, Text(number): Text) -> &str {
        &self.letters[self.bounds[number as usize]..self.bounds[number as usize + 1]]
    }
}

macro_rules! index_by_id {
    ($($entry:ty => $list:ident),*) => {$(
        impl Index<Id<$entry>> for Catalogue {
            type Output = $entry;

            fn index(&self, id: Id<$entry>) -> &$entry {
                &self.$list[id.index()]
            }
        }
    )*};
}
index_by_id!(Origin => origins, Subject => subjects, Outcome => outcomes);

impl Catalogue {
    /// `None` for the empty text.
    pub(crate) fn given(&self, text: Text) -> Option<&str> {
        (!text.is_empty()).then(|| &self[text])
    }

    pub(crate) fn duration_ms(&self, attempt: &Attempt) -> Option<f64> {
        match attempt.duration.0.checked_sub(Duration::FIRST_LISTED) {
            None => Some(f64::from(attempt.duration.0) / 1000.0),
            Some(place) => self.durations_ms.get(place as usize).copied(),
        }
    }

    pub(crate) fn duration_micros(&self, attempt: &Attempt) -> Option<i64> {
        self.duration_ms(attempt).map(|ms| (ms * 1000.0) as i64)
    }

    pub(crate) fn lines(&self, text: Text) -> Vec<&str> {
        self[text].split_terminator('\n').collect()
    }
}

/// Adds to a catalogue. What it has given out stays valid.
#[derive(Default)]
pub struct Cataloguer {
    catalogue: Catalogue,
    /// By hash, so that no text is held twice. As bytes, which need no padding.
    texts: HashMap<[u8; 16], Text>,
    origins: HashMap<Origin, Id<Origin>>,
    subjects: HashMap<Subject, Id<Subject>>,
    /// By `test_id`. Comparing a few costs less than hashing one.
    latest_subjects: Vec<[Option<Id<Subject>>; 3]>,
    outcomes: HashMap<([Text; 3], u32, u64), Id<Outcome>>,
    /// By the hash of an error and a stack without their numbers.
    signatures: HashMap<u128, (Symptom, Text)>,
    places: HashMap<Text, Text>,
}

impl Deref for Cataloguer {
    type Target = Catalogue;

    fn deref(&self) -> &Catalogue {
        &self.catalogue
    }
}

fn entry<K: Hash + Eq, T>(ids: &mut HashMap<K, Id<T>>, list: &mut Vec<T>, key: K, value: T) -> Id<T> {
    *ids.entry(key).or_insert_with(|| {
        list.push(value);
        Id::at(list.len() - 1)
    })
}

impl Cataloguer {
    pub fn text(&mut self, text: &str) -> Text {
        if text.is_empty() {
            return Text::default();
        }
        *self.texts.entry(xxh3_128(text.as_bytes()).to_ne_bytes()).or_insert_with(|| {
            let Catalogue { letters, bounds, .. } = &mut self.catalogue;
            letters.push_str(text);
            bounds.push(letters.len());
            Text(bounds.len() as u32 - 2)
        })
    }

    pub fn origin(&mut self, origin: Origin) -> Id<Origin> {
        entry(&mut self.origins, &mut self.catalogue.origins, origin, origin)
    }

    pub fn subject(&mut self, subject: Subject) -> Id<Subject> {
        let test = subject.test_id.0 as usize;
        if self.latest_subjects.len() <= test {
            self.latest_subjects.resize(test + 1, [None; _]);
        }
        let latest = &mut self.latest_subjects[test];
        if let Some(known) = latest.iter().flatten().find(|known| self.catalogue[**known] == subject) {
            return *known;
        }
        latest.rotate_right(1);
        *latest[0].insert(entry(&mut self.subjects, &mut self.catalogue.subjects, subject, subject))
    }

    pub fn duration(&mut self, ms: Option<f64>) -> Duration {
        let Some(ms) = ms.filter(|ms| ms.is_finite()) else { return Duration::UNKNOWN };
        let micros = (ms * 1000.0 + 0.5) as u32;
        if micros < Duration::FIRST_LISTED && (f64::from(micros) / 1000.0).to_bits() == ms.to_bits() {
            return Duration(micros);
        }
        self.catalogue.durations_ms.push(ms);
        Duration(Duration::FIRST_LISTED + self.catalogue.durations_ms.len() as u32 - 1)
    }

    /// The stack is not kept.
    pub fn outcome(&mut self, retry: u32, [word, reason, error]: [Text; 3], stack: &str) -> Id<Outcome> {
        let key = ([word, reason, error], retry, if stack.is_empty() { 0 } else { xxh3_64(stack.as_bytes()) });
        if let Some(known) = self.outcomes.get(&key) {
            return *known;
        }
        let status = match &self.catalogue[word] {
            PASSED => Status::Passed,
            FAILED => Status::Failed,
            _ => Status::Skipped,
        };
        let (symptom, frame) = if status == Status::Failed { self.signature(error, stack) } else { Default::default() };
        entry(
            &mut self.outcomes,
            &mut self.catalogue.outcomes,
            key,
            Outcome { retry, status, word, reason, error, symptom, frame },
        )
    }

    fn signature(&mut self, error: Text, stack: &str) -> (Symptom, Text) {
        let (error, stack) = (signature::levelled(&self.catalogue[error]), signature::levelled(stack));
        let key = xxh3_128(error.as_bytes()) ^ xxh3_128(stack.as_bytes()).rotate_left(1);
        if let Some(known) = self.signatures.get(&key) {
            return *known;
        }
        let [error_type, message, frame] = signature::parts(&error, &stack).map(|part| self.text(&part));
        *self.signatures.entry(key).or_insert((Symptom { error_type, message }, frame))
    }

    /// A locator, with its variable parts masked.
    pub fn place(&mut self, locator: Text) -> Text {
        if let Some(known) = self.places.get(&locator) {
            return *known;
        }
        let place = self.text(&signature::masked(&self.catalogue[locator]));
        *self.places.entry(locator).or_insert(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_comes_back_bit_for_bit() {
        let mut names = Cataloguer::default();
        let known =
            [0.0, -0.0, 1.0, 0.001, 12.345, 0.0004, 1.0 / 3.0, 2_147_483.647, 2_147_483.648, 4_294_967.295, 1e300];
        for ms in known.map(Some).into_iter().chain([None]) {
            let duration = names.duration(ms);
            let attempt =
                Attempt { started_at: 0, duration, origin: Id::at(0), subject: Id::at(0), outcome: Id::at(0) };
            assert_eq!(names.duration_ms(&attempt).map(f64::to_bits), ms.map(f64::to_bits));
        }
    }
}
