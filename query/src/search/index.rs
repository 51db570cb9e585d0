//! What the steps or attempts of each row group say, which tells how many of them hold a text without reading them.
//!
//! Rows differ mostly by numbers and ids. With those taken out, a text is one of few templates, a row one of few shapes,
//! and an attempt's rows one of few scripts. So each template is searched once, and only a row group whose own numbers
//! could complete a match is read.

use std::sync::Arc;

use arrow::array::RecordBatch;
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use indexmap::IndexSet;
use testlake_lake::{DataFile, FetchedGroup, Kind, OpenFile, RowGroup, Snapshot};
use testlake_proto::{Needle, Problem, fold_into};

use super::numbers::Numbers;
use super::postings::Postings;
use super::{ATTEMPT_TEXT, Indexing, STEP_TEXT};
use crate::conditions::ATTEMPT_KEY;
use crate::keys::{KeyHash, Keys};
use crate::scan::{Rows, Sieve, decoded, each_group, entries, identity};

/// Stands for a number. No UTF-8 has this byte.
const HOLE: u8 = 0xff;

/// A template for each searched column, then the whole text of each trait.
type Shape = [u32; ATTEMPT_TEXT.len() + 1];

/// The searched columns, and the traits.
pub(super) fn columns(kind: Kind) -> [&'static [&'static str]; 2] {
    if kind == Kind::Step { [&STEP_TEXT, &["status", "type"]] } else { [&ATTEMPT_TEXT, &["status"]] }
}

/// Numbers each distinct item, from 0.
type Numbered<T> = IndexSet<T, foldhash::fast::RandomState>;

fn number_in<T: Clone + Eq + std::hash::Hash>(items: &mut Numbered<T>, item: &T) -> u32 {
    items.get_index_of(item).unwrap_or_else(|| items.insert_full(item.clone()).0) as u32
}

/// Each is kept once, and the empty one is number 0.
struct Texts {
    letters: Vec<u8>,
    bounds: Vec<u32>,
    numbers: HashMap<Box<[u8]>, u32>,
}

impl Default for Texts {
    fn default() -> Self {
        Self { letters: Vec::new(), bounds: vec![0, 0], numbers: HashMap::from_iter([(Box::default(), 0)]) }
    }
}

impl Texts {
    fn number(&mut self, text: &[u8]) -> u32 {
        self.numbers.get(text).copied().unwrap_or_else(|| {
            self.letters.extend_from_slice(text);
            self.bounds.push(self.letters.len() as u32);
            *self.numbers.entry(text.into()).or_insert(self.bounds.len() as u32 - 2)
        })
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.bounds.windows(2).map(|bounds| &self.letters[bounds[0] as usize..bounds[1] as usize])
    }
}

/// One row group, by numbers of its own.
#[derive(Default)]
struct Summary {
    templates: Texts,
    traits: Texts,
    shapes: Numbered<Shape>,
    /// For each shape.
    counts: Vec<u32>,
    scripts: Numbered<Vec<u32>>,
    roles: Vec<Role>,
    entry: Entry,
}

/// What is kept of a row group. That of a file which has left the lake is empty.
#[derive(Default)]
struct Entry {
    /// What was taken out.
    numbers: Numbers,
    /// For each row of attempts, or each attempt's neighbouring steps.
    roles: Vec<u32>,
    /// The rest of their keys: a source's hash, and how many neighbours have it.
    sources: Vec<(u64, usize)>,
}

/// What an attempt has in common with those of other runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Role {
    /// Of its key.
    test: u64,
    script: u32,
}

#[derive(Default)]
pub(crate) struct Index {
    templates: Texts,
    traits: Texts,
    shapes: Numbered<Shape>,
    /// For each shape.
    postings: Vec<Postings>,
    /// Each is a set of shapes.
    scripts: Numbered<Vec<u32>>,
    roles: Numbered<Role>,
    entries: Vec<Entry>,
    /// Each file, and the place of its first row group.
    files: HashMap<usize, (Arc<DataFile>, std::ops::Range<usize>)>,
    listed_bytes: usize,
    pruned_at: u64,
}

/// What the index tells of one sieve's text and traits.
pub(super) struct Matches<'a> {
    index: &'a Index,
    /// For each row group that need not be read: its entry, and how many of its rows match.
    pub(super) groups: Vec<Option<(usize, usize)>>,
    /// For each shape: whether it has the traits, and whether also the text.
    shapes: Vec<(bool, bool)>,
}

fn is_hex(word: &[u8]) -> bool {
    word.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_number(word: &[u8]) -> bool {
    is_hex(word) && word.iter().any(u8::is_ascii_digit)
}

/// Runs of letters and digits, and what lies between them.
fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|one, next| one.is_ascii_alphanumeric() == next.is_ascii_alphanumeric())
}

impl Summary {
    fn of(fetched: FetchedGroup, has_keys: bool) -> Result<Self, Problem> {
        let kind = fetched.group().file.file.kind;
        let [texts, traits] = self::columns(kind);
        let (stored, mut summary, mut numbers) =
            (Rows::Stored(fetched), Self::default(), HashSet::<Box<[u8]>>::default());
        let rows: RecordBatch = stored.read(&[texts, traits].concat(), None)?;
        let mut spaced = vec![b' '];
        let (mut folded, mut template, mut columns) = (String::new(), Vec::new(), Vec::new());
        for (place, column) in rows.columns().iter().enumerate() {
            let number = |text: Option<&str>| {
                if place >= texts.len() {
                    return summary.traits.number(text.unwrap_or_default().as_bytes());
                }
                folded.clear();
                template.clear();
                fold_into(text.unwrap_or_default(), &mut folded);
                for word in words(folded.as_bytes()) {
                    template.extend_from_slice(if is_number(word) { &[HOLE] } else { word });
                    if is_number(word) && !numbers.contains(word) && numbers.insert(word.into()) {
                        spaced.extend(word.iter().chain(b" "));
                    }
                }
                summary.templates.number(&template)
            };
            columns.push(decoded(column, &Vec::from_iter(entries(column).iter().map(number))));
        }
        summary.entry.numbers = Numbers::new(&spaced);
        let keys = if has_keys { KeyHash::of_rows(&stored.read(&ATTEMPT_KEY, None)?) } else { Vec::new() };
        let mut script = Vec::new();
        for row in 0..rows.num_rows() {
            let shape = number_in(
                &mut summary.shapes,
                &std::array::from_fn(|column| columns.get(column).map_or(0, |column| column[row])),
            );
            summary.counts.resize(summary.shapes.len(), 0);
            summary.counts[shape as usize] += 1;
            let Some(key) = keys.get(row) else { continue };
            script.push(shape);
            if kind == Kind::Attempt || keys.get(row + 1) != Some(key) {
                script.sort_unstable();
                script.dedup();
                summary.roles.push(Role { test: key.test, script: number_in(&mut summary.scripts, &script) });
                match summary.entry.sources.last_mut() {
                    Some((source, attempts)) if *source == key.source => *attempts += 1,
                    _ => summary.entry.sources.push((key.source, 1)),
                }
                script.clear();
            }
        }
        Ok(summary)
    }
}

/// One way for a text to lie across a template's holes.
struct Fit {
    pattern: Needle,
    /// What the row group's numbers must hold.
    numbers: Vec<Needle>,
}

/// A word inside the text is a hole if it is a number. One at either end may be a part of one.
fn fits(text: &[u8]) -> Vec<Fit> {
    let words: Vec<&[u8]> = words(text).collect();
    let fit = |ends_in_holes: [bool; 2]| {
        let (mut pattern, mut numbers) = (Vec::new(), Vec::new());
        for (place, word) in words.iter().enumerate() {
            let is_end = [place == 0, place + 1 == words.len()];
            let is_hole = if is_end[0] {
                ends_in_holes[0]
            } else if is_end[1] {
                ends_in_holes[1]
            } else {
                is_number(word)
            };
            if is_hole && !is_hex(word) {
                return None;
            }
            pattern.extend_from_slice(if is_hole { &[HOLE] } else { word });
            let [before, after] = is_end.map(|is_end| if is_end { &b""[..] } else { b" " });
            numbers.extend(is_hole.then(|| Needle::of_folded(&[before, word, after].concat())));
        }
        (!numbers.is_empty()).then(|| Fit { pattern: Needle::of_folded(&pattern), numbers })
    };
    [[false, false], [true, false], [false, true], [true, true]]
        .into_iter()
        .filter(|ends| words.len() > 1 || !ends[1])
        .filter_map(fit)
        .collect()
}

impl Index {
    fn bytes(&self) -> usize {
        2 * self.templates.letters.len()
            + 48 * self.templates.bounds.len()
            + 112 * self.shapes.len()
            + 48 * self.roles.len()
            + self.listed_bytes
    }

    pub(super) fn lacks(&self, file: &OpenFile) -> bool {
        !self.files.contains_key(&identity(&file.file))
    }

    /// With the whole files of these row groups.
    pub(super) async fn catch_up(
        &mut self,
        snapshot: &Snapshot,
        groups: &[RowGroup],
        indexing: Indexing,
    ) -> Result<(), Problem> {
        self.prune(snapshot);
        let files = groups.chunk_by(|one, next| Arc::ptr_eq(&one.file, &next.file)).map(|groups| &groups[0].file);
        // What is being read takes memory too, so files are read in rounds, and a very large one is left out.
        let (room, mut round, mut bytes) = (indexing.max_bytes / 2, Vec::new(), 0);
        for file in Vec::from_iter(files.filter(|file| self.lacks(file) && file.unpacked_bytes() <= room)) {
            if bytes + file.unpacked_bytes() > room {
                self.read(std::mem::take(&mut round), indexing).await?;
                bytes = 0;
            }
            bytes += file.unpacked_bytes();
            round.extend(file.groups());
        }
        self.read(round, indexing).await
    }

    async fn read(&mut self, groups: Vec<RowGroup>, indexing: Indexing) -> Result<(), Problem> {
        let summaries = each_group(groups, move |fetched| {
            Ok((fetched.group().clone(), Summary::of(fetched, indexing.serves_search)?))
        });
        let mut summaries = std::pin::pin!(summaries);
        while self.bytes() < indexing.max_bytes
            && let Some((group, summary)) = summaries.try_next().await?
        {
            self.add(summary, columns(group.file.file.kind)[0].len());
            // Only a whole file counts, since the work can be dropped at any point.
            if group.file.groups().count() == group.number + 1 {
                let file = &group.file.file;
                self.files
                    .insert(identity(file), (file.clone(), self.entries.len() - group.number - 1..self.entries.len()));
            }
        }
        Ok(())
    }

    /// It starts again once most of it is of files that are gone.
    fn prune(&mut self, snapshot: &Snapshot) {
        if std::mem::replace(&mut self.pruned_at, snapshot.commits()) >= snapshot.commits() {
            return;
        }
        let live: HashSet<usize> = snapshot.files().map(identity).collect();
        for (_, (_, groups)) in self.files.extract_if(|file, _| !live.contains(file)) {
            self.entries[groups].fill_with(Entry::default);
        }
        if self.entries.len() > 4 * self.files.values().map(|(_, groups)| groups.len()).sum::<usize>() {
            *self = Self::default();
        }
    }

    fn add(&mut self, summary: Summary, searched_columns: usize) {
        let templates: Vec<u32> = summary.templates.iter().map(|template| self.templates.number(template)).collect();
        let traits: Vec<u32> = summary.traits.iter().map(|text| self.traits.number(text)).collect();
        let mut shapes = Vec::new();
        for (own, count) in summary.shapes.iter().zip(summary.counts) {
            let shape = std::array::from_fn(
                |column| if column < searched_columns { &templates } else { &traits }[own[column] as usize],
            );
            let number = number_in(&mut self.shapes, &shape);
            self.postings.resize_with(self.shapes.len(), Postings::default);
            self.postings[number as usize].push(self.entries.len() as u32, count);
            shapes.push(number);
        }
        let (mut entry, mut scripts, known_scripts) = (summary.entry, Vec::new(), self.scripts.len());
        for mut script in summary.scripts {
            script.iter_mut().for_each(|shape| *shape = shapes[*shape as usize]);
            script.sort_unstable();
            scripts.push(number_in(&mut self.scripts, &script));
        }
        let number = |role: &Role| number_in(&mut self.roles, &Role { script: scripts[role.script as usize], ..*role });
        entry.roles = summary.roles.iter().map(number).collect();
        entry.sources.shrink_to_fit();
        self.listed_bytes +=
            5 * shapes.len() + size_of_val(&*entry.roles) + size_of_val(&*entry.sources) + entry.numbers.bytes();
        self.listed_bytes += self.scripts[known_scripts..].iter().map(|script| 56 + 4 * script.len()).sum::<usize>();
        self.entries.push(entry);
    }

    /// Each attempt's key, with its script.
    fn attempts(&self, entry: usize) -> impl Iterator<Item = (KeyHash, usize)> {
        let (Entry { roles, sources, .. }, mut start) = (&self.entries[entry], 0);
        sources.iter().flat_map(move |(source, attempts)| {
            start += attempts;
            let roles = roles[start - attempts..start].iter().map(|role| self.roles[*role as usize]);
            roles.map(|Role { test, script }| (KeyHash { source: *source, test }, script as usize))
        })
    }

    /// For the rows that hold the text, if there is one, in one of its columns, and have the sieve's traits.
    pub(super) fn find(
        &self,
        kind: Kind,
        groups: &[RowGroup],
        sieve: &Sieve,
        text: Option<(&Needle, &[&str])>,
    ) -> Matches<'_> {
        let (needle, searched) = text.unzip();
        // Bit 0 is a match whatever the numbers are, and each further bit a fit.
        let (fits, mut matches) =
            (needle.map_or_else(Vec::new, |needle| fits(needle.folded())), vec![0_u8; self.templates.bounds.len() - 1]);
        let place = |group: &RowGroup| Some(self.files.get(&identity(&group.file.file))?.1.start + group.number);
        let possible = |place: usize| {
            let is_possible = |fit: &Fit| fit.numbers.iter().all(|number| self.entries[place].numbers.hold(number));
            fits.iter().zip(1..).filter(|(fit, _)| is_possible(fit)).map(|(_, bit)| 1 << bit).sum::<u8>()
        };
        let places: Vec<Option<(usize, u8)>> =
            groups.iter().map(|group| place(group).map(|place| (place, possible(place)))).collect();
        // Counting the rows of a fit costs more than reading one or two row groups.
        let has_many_fits = places.iter().flatten().filter(|(_, fits)| *fits != 0).count() > 2;
        for (pattern, bit) in
            needle.into_iter().chain(fits.iter().filter(|_| has_many_fits).map(|fit| &fit.pattern)).zip(0..)
        {
            pattern.find_all(
                &self.templates.letters,
                &self.templates.bounds,
                |bound| bound as usize,
                |template| matches[template] |= 1 << bit,
            );
        }
        let [texts, traits] = columns(kind);
        let searched =
            Vec::from_iter((0..texts.len()).filter(|column| searched.unwrap_or_default().contains(&texts[*column])));
        let takes = Vec::from_iter(traits.iter().map(|column| {
            let tests = || sieve.tests.iter().filter(move |(own, _)| own == column);
            Vec::from_iter(
                self.traits.iter().map(|text| tests().all(|(_, test)| test.takes(&String::from_utf8_lossy(text)))),
            )
        }));
        let tested = Vec::from_iter((texts.len()..).zip(takes).filter(|(_, takes)| takes.contains(&false)));
        let mut found = vec![(0, if has_many_fits { 0 } else { u8::MAX }); self.entries.len()];
        let mut shapes = vec![(false, false); self.shapes.len()];
        let may_match = needle.is_none() || matches.iter().any(|bits| *bits != 0) || !sieve.found_elsewhere.is_empty();
        for (number, shape) in self.shapes.iter().enumerate().take_while(|_| may_match) {
            if tested.iter().any(|(column, takes)| !takes[shape[*column] as usize]) {
                continue;
            }
            let bits = searched
                .iter()
                .fold(u8::from(needle.is_none()), |bits, column| bits | matches[shape[*column] as usize]);
            shapes[number] = (true, bits & 1 == 1);
            for (group, count) in self.postings[number].iter().take_while(|_| bits != 0) {
                let (certain, fits) = &mut found[group];
                if bits & 1 == 1 { *certain += count } else { *fits |= bits }
            }
        }
        let group =
            |(place, possible): (usize, u8)| (found[place].1 & possible == 0).then_some((place, found[place].0));
        Matches { index: self, groups: places.into_iter().map(|place| place.and_then(group)).collect(), shapes }
    }
}

impl Matches<'_> {
    /// For each script, whether `takes` takes one of its shapes.
    fn scripts(&self, takes: impl Fn((bool, bool)) -> bool) -> Vec<bool> {
        self.index.scripts.iter().map(|script| script.iter().any(|shape| takes(self.shapes[*shape as usize]))).collect()
    }

    /// Adds the attempts that have a matching step in these entries.
    pub(super) fn add_keys(&self, entries: &[usize], keys: &mut Keys) {
        let scripts = self.scripts(|(_, matches)| matches);
        for entry in entries {
            let matching = self.index.attempts(*entry).filter(|(_, script)| scripts[*script]);
            keys.add(&Vec::from_iter(matching.map(|(key, _)| key)));
        }
    }

    /// Counts the attempts again, with what the sieve asks of their keys.
    pub(super) fn recount(&mut self, sieve: &Sieve) {
        let (has_traits, matches) = (self.scripts(|(has_traits, _)| has_traits), self.scripts(|(_, matches)| matches));
        let passes = |(key, script): &(KeyHash, usize)| {
            has_traits[*script]
                && (matches[*script] || sieve.found_elsewhere.contains(*key))
                && sieve.required.iter().all(|keys| keys.contains(*key))
        };
        for (entry, count) in self.groups.iter_mut().flatten() {
            *count = self.index.attempts(*entry).filter(passes).count();
        }
    }
}
