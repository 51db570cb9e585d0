//! What the steps of each row group say, which tells how many of them hold a text without reading them.
//!
//! Steps differ mostly by numbers and ids. With those taken out, a text is one of few templates, and a step one of few
//! shapes. So each template is searched once, and only a row group whose own numbers could complete a match is read.

use std::sync::Arc;

use arrow::array::RecordBatch;
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use testlake_lake::{DataFile, FetchedGroup, OpenFile, RowGroup, Snapshot};
use testlake_proto::{Needle, Problem, fold_into};

use super::STEP_TEXT;
use crate::scan::{Rows, Sieve, decoded, each_group, entries, identity};

/// Past this, further files are not indexed, and each search reads them.
const MAX_BYTES: usize = 512 << 20;
/// Stands for a number. No UTF-8 has this byte.
const HOLE: u8 = 0xff;
/// The other columns of a shape, whose texts are kept whole.
pub(super) const TRAITS: [&str; 2] = ["status", "type"];

/// A template for each of [`STEP_TEXT`], then each of [`TRAITS`].
type Shape = [u32; 7];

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
    shapes: HashMap<Shape, u32>,
    /// What was taken out, with a space around each.
    numbers: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Index {
    templates: Texts,
    traits: Texts,
    shapes: Vec<Shape>,
    shape_numbers: HashMap<Shape, u32>,
    /// For each shape: a row group, and how many of its steps have it.
    counts: Vec<Vec<(u32, u32)>>,
    /// For each row group. Those of a file that has left the lake are empty.
    numbers: Vec<Box<[u8]>>,
    /// Each file, and the place of its first row group.
    files: HashMap<usize, (Arc<DataFile>, std::ops::Range<usize>)>,
    listed_bytes: usize,
    pruned_at: u64,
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
    fn of(fetched: FetchedGroup) -> Result<Self, Problem> {
        let rows: RecordBatch = Rows::Stored(fetched).read(&[&STEP_TEXT[..], &TRAITS].concat(), None)?;
        let (mut summary, mut numbers) =
            (Self { numbers: vec![b' '], ..Self::default() }, HashSet::<Box<[u8]>>::default());
        let (mut folded, mut template, mut columns) = (String::new(), Vec::new(), Vec::new());
        for (place, column) in rows.columns().iter().enumerate() {
            let number = |text: Option<&str>| {
                if place >= STEP_TEXT.len() {
                    return summary.traits.number(text.unwrap_or_default().as_bytes());
                }
                folded.clear();
                template.clear();
                fold_into(text.unwrap_or_default(), &mut folded);
                for word in words(folded.as_bytes()) {
                    template.extend_from_slice(if is_number(word) { &[HOLE] } else { word });
                    if is_number(word) && !numbers.contains(word) && numbers.insert(word.into()) {
                        summary.numbers.extend(word.iter().chain(b" "));
                    }
                }
                summary.templates.number(&template)
            };
            columns.push(decoded(column, &Vec::from_iter(entries(column).iter().map(number))));
        }
        (0..rows.num_rows()).for_each(|row| {
            *summary.shapes.entry(std::array::from_fn(|column| columns[column][row])).or_default() += 1
        });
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
            + 128 * self.shapes.len()
            + self.listed_bytes
    }

    pub(super) fn lacks(&self, file: &OpenFile) -> bool {
        !self.files.contains_key(&identity(&file.file))
    }

    pub(super) async fn catch_up(&mut self, snapshot: &Snapshot, files: Vec<Arc<OpenFile>>) -> Result<(), Problem> {
        self.prune(snapshot);
        let groups: Vec<RowGroup> = files.iter().filter(|file| self.lacks(file)).flat_map(OpenFile::groups).collect();
        let summaries = each_group(groups, |fetched| Ok((fetched.group().clone(), Summary::of(fetched)?)));
        let mut summaries = std::pin::pin!(summaries);
        while self.bytes() < MAX_BYTES
            && let Some((group, summary)) = summaries.try_next().await?
        {
            self.add(summary);
            // Only a whole file counts, since the work can be dropped at any point.
            if group.file.groups().count() == group.number + 1 {
                let file = &group.file.file;
                self.files
                    .insert(identity(file), (file.clone(), self.numbers.len() - group.number - 1..self.numbers.len()));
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
            self.numbers[groups].fill(Box::default());
        }
        if self.numbers.len() > 4 * self.files.values().map(|(_, groups)| groups.len()).sum::<usize>() {
            *self = Self::default();
        }
    }

    fn add(&mut self, summary: Summary) {
        let templates: Vec<u32> = summary.templates.iter().map(|template| self.templates.number(template)).collect();
        let traits: Vec<u32> = summary.traits.iter().map(|text| self.traits.number(text)).collect();
        self.listed_bytes += 12 * summary.shapes.len() + summary.numbers.len();
        for (own, count) in summary.shapes {
            let shape = std::array::from_fn(
                |column| if column < STEP_TEXT.len() { &templates } else { &traits }[own[column] as usize],
            );
            let number = *self.shape_numbers.entry(shape).or_insert_with(|| {
                self.shapes.push(shape);
                self.counts.push(Vec::new());
                self.shapes.len() as u32 - 1
            });
            self.counts[number as usize].push((self.numbers.len() as u32, count));
        }
        self.numbers.push(summary.numbers.into());
    }

    /// For each row group, how many of its steps hold the sieve's text and have its traits. `None` when it must be read.
    pub(super) fn count(&self, groups: &[RowGroup], sieve: &Sieve, needle: &Needle) -> Vec<Option<usize>> {
        // Bit 0 is a match whatever the numbers are, and each further bit a fit.
        let (fits, mut matches) = (fits(needle.folded()), vec![0_u8; self.templates.bounds.len() - 1]);
        let place = |group: &RowGroup| Some(self.files.get(&identity(&group.file.file))?.1.start + group.number);
        let possible = |place: usize| {
            let is_possible = |fit: &Fit| fit.numbers.iter().all(|number| number.is_in_folded(&self.numbers[place]));
            fits.iter().zip(1..).filter(|(fit, _)| is_possible(fit)).map(|(_, bit)| 1 << bit).sum::<u8>()
        };
        let places: Vec<Option<(usize, u8)>> =
            groups.iter().map(|group| place(group).map(|place| (place, possible(place)))).collect();
        // Counting the steps of a fit costs more than reading one or two row groups.
        let has_many_fits = places.iter().flatten().filter(|(_, fits)| *fits != 0).count() > 2;
        for (pattern, bit) in
            [needle].into_iter().chain(fits.iter().filter(|_| has_many_fits).map(|fit| &fit.pattern)).zip(0..)
        {
            pattern.find_all(
                &self.templates.letters,
                &self.templates.bounds,
                |bound| bound as usize,
                |template| matches[template] |= 1 << bit,
            );
        }
        let takes = TRAITS.map(|column| {
            let tests = || sieve.tests.iter().filter(move |(own, _)| *own == column);
            Vec::from_iter(
                self.traits.iter().map(|text| tests().all(|(_, test)| test.takes(&String::from_utf8_lossy(text)))),
            )
        });
        let mut found = vec![(0, if has_many_fits { 0 } else { u8::MAX }); self.numbers.len()];
        let shapes = if matches.iter().any(|bits| *bits != 0) { &self.shapes[..] } else { &[] };
        for (shape, counts) in shapes.iter().zip(&self.counts) {
            let (templates, traits) = shape.split_at(STEP_TEXT.len());
            let bits = templates.iter().fold(0, |bits, template| bits | matches[*template as usize]);
            if bits != 0 && takes.iter().zip(traits).all(|(takes, own)| takes[*own as usize]) {
                for (group, count) in counts {
                    let (certain, fits) = &mut found[*group as usize];
                    if bits & 1 == 1 { *certain += *count as usize } else { *fits |= bits }
                }
            }
        }
        places
            .into_iter()
            .map(|place| place.and_then(|(place, possible)| (found[place].1 & possible == 0).then_some(found[place].0)))
            .collect()
    }
}
