//! The tests that choose files, row groups and rows. Each distinct text of a row group is tested once.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Int32Type, TimestampMicrosecondType};
use testlake_lake::{DataFile, RowGroup, Snapshot, run_tag};
use testlake_proto::{Filter, Needle, Problem, TextTest, Timestamp};

use super::{Rows, entries};
use crate::conditions::ATTEMPT_KEY;
use crate::keys::{KeyHash, Keys};

/// What a row must meet.
#[derive(Clone, Default)]
pub(crate) struct Sieve {
    pub(crate) window: [Option<i64>; 2],
    pub(crate) tests: Vec<(&'static str, TextTest)>,
    /// One of these columns holds it, unless the row's attempt is one of `found_elsewhere`.
    pub(crate) text: Option<(Needle, &'static [&'static str])>,
    pub(crate) found_elsewhere: Arc<Keys>,
    /// The row's attempt is in each of these.
    pub(crate) required: Vec<Arc<Keys>>,
}

fn rows_with(column: &ArrayRef, is_hit: &[bool]) -> BooleanBuffer {
    let codes = column.as_dictionary::<Int32Type>().keys();
    if !is_hit.contains(&true) {
        return BooleanBuffer::new_unset(codes.len());
    }
    let values = codes.values();
    let hits = match is_hit.iter().zip(0..).filter(|(is_hit, _)| **is_hit).take(2).collect::<Vec<_>>()[..] {
        // A comparison has vector instructions, and a look-up has none.
        [(_, only)] => BooleanArray::from_unary(codes, |code| code == only).into_parts().0,
        _ => BooleanBuffer::collect_bool(codes.len(), |row| is_hit.get(values[row] as usize) == Some(&true)),
    };
    codes.nulls().map_or(hits.clone(), |nulls| &hits & nulls.inner())
}

fn holding(column: &ArrayRef, needle: &Needle) -> BooleanBuffer {
    let texts = entries(column);
    let mut is_hit = vec![false; texts.len()];
    if texts.is_ascii() {
        needle.find_all(
            &texts.value_data().to_ascii_lowercase(),
            texts.value_offsets(),
            |bound| bound as usize,
            |entry| is_hit[entry] = true,
        );
    } else {
        is_hit.iter_mut().zip(texts).for_each(|(is_hit, text)| *is_hit = needle.is_in(text.unwrap_or_default()));
    }
    rows_with(column, &is_hit)
}

fn passing(column: &ArrayRef, test: &TextTest) -> BooleanBuffer {
    let Some(lists) = column.as_list_opt::<i32>() else {
        return rows_with(
            column,
            &Vec::from_iter(entries(column).iter().map(|text| test.takes(text.unwrap_or_default()))),
        );
    };
    let (texts, bounds) = (lists.values().as_string::<i32>(), lists.value_offsets());
    BooleanBuffer::collect_bool(lists.len(), |row| {
        (bounds[row]..bounds[row + 1]).any(|text| test.takes(texts.value(text as usize)))
    })
}

impl Sieve {
    /// For the steps and captures of attempts, which can start outside the window and can have come before a tag did.
    pub(crate) fn of_runs(filter: &Filter) -> Self {
        Self { tests: filter.of_runs(), ..Self::default() }
    }

    /// The filters on runs, tests and time.
    pub(crate) fn of(filter: &Filter) -> Result<Self, Problem> {
        let tests = [filter.of_runs(), filter.of_tests()].concat();
        Ok(Self { window: filter.window()?.map(|time| time.map(Timestamp::micros)), tests, ..Self::default() })
    }

    pub(crate) fn with(mut self, column: &'static str, text: Option<&str>) -> Self {
        self.tests.extend(text.map(|text| (column, TextTest::Is(text.into()))));
        self
    }

    fn exact(&self, wanted: &str) -> Option<&str> {
        self.tests.iter().find_map(|(column, test)| test.exact().filter(|_| *column == wanted))
    }

    fn takes_times(&self, times: std::ops::Range<i64>) -> Option<bool> {
        let (since, until) = (self.window[0].unwrap_or(i64::MIN), self.window[1].unwrap_or(i64::MAX));
        if times.end <= since || times.start >= until {
            Some(false)
        } else {
            (times.start >= since && times.end <= until).then_some(true)
        }
    }

    fn takes_by_footer(group: &RowGroup, (column, test): &(&str, TextTest)) -> Option<bool> {
        match test {
            TextTest::Is(text) => group.has(column, text),
            TextTest::OneOf(texts) => group.has_one_of(column, texts),
            _ => None,
        }
    }

    /// Those of a snapshot's files that the log does not rule out.
    pub(crate) fn may_take_of<'a>(
        &self,
        snapshot: &Snapshot,
        files: impl Iterator<Item = &'a Arc<DataFile>>,
    ) -> Vec<Arc<DataFile>> {
        let listed = self.tests.iter().filter(|(column, _)| *column == "run_id").find_map(|(_, test)| test.listed());
        let runs = listed.map(|runs| Vec::from_iter(runs.into_iter().map(run_tag)));
        let wants_failures = self.exact("status") == Some(testlake_proto::FAILED);
        let mut files = snapshot.files_with(files, self.exact("project"), runs.as_deref(), wants_failures);
        files.retain(|file| self.takes_times(file.times()) != Some(false));
        files
    }

    pub(crate) fn may_take(&self, group: &RowGroup) -> bool {
        self.takes_times(group.times()) != Some(false)
            && self.tests.iter().all(|test| Self::takes_by_footer(group, test) != Some(false))
    }

    /// Whether the footer shows that each row is in the window, and meets the tests of all but these columns.
    pub(crate) fn takes_all_but(&self, group: &RowGroup, columns: &[&str]) -> bool {
        self.takes_times(group.times()) == Some(true)
            && self
                .tests
                .iter()
                .all(|test| columns.contains(&test.0) || Self::takes_by_footer(group, test) == Some(true))
    }

    /// `None` when no row passes.
    pub(crate) fn select(&self, rows: &Rows, columns: &[&str]) -> Result<Option<RecordBatch>, Problem> {
        let chosen = self.choose(rows)?;
        (chosen.count_set_bits() > 0).then(|| rows.read(columns, Some(&chosen))).transpose()
    }

    /// It reads no further columns once no row is left.
    pub(crate) fn choose(&self, rows: &Rows) -> Result<BooleanBuffer, Problem> {
        let (mut chosen, group) = (
            BooleanBuffer::new_set(rows.len()),
            if let Rows::Stored(fetched) = rows { Some(fetched.group()) } else { None },
        );
        let column = |name: &str| rows.read(&[name], None).map(|rows| rows.column(0).clone());
        for test in
            self.tests.iter().filter(|test| group.and_then(|group| Self::takes_by_footer(group, test)) != Some(true))
        {
            chosen = &chosen & &passing(&column(test.0)?, &test.1);
            if chosen.count_set_bits() == 0 {
                return Ok(chosen);
            }
        }
        if self.window != [None; 2] && group.and_then(|group| self.takes_times(group.times())) != Some(true) {
            let times = column("started_at")?;
            let times = times.as_primitive::<TimestampMicrosecondType>().values();
            chosen = &chosen
                & &BooleanBuffer::collect_bool(rows.len(), |row| {
                    self.takes_times(times[row]..times[row] + 1) == Some(true)
                });
        }
        let needs_keys = !self.required.is_empty() || !self.found_elsewhere.is_empty();
        let hashes = if needs_keys { KeyHash::of_rows(&rows.read(&ATTEMPT_KEY, None)?) } else { Vec::new() };
        let among =
            |keys: &Keys| BooleanBuffer::collect_bool(rows.len(), |row| !keys.is_empty() && keys.contains(hashes[row]));
        chosen = self.required.iter().fold(chosen, |chosen, keys| &chosen & &among(keys));
        if let Some((needle, columns)) = &self.text {
            let texts = rows.read(columns, None)?;
            chosen = &chosen
                & &texts
                    .columns()
                    .iter()
                    .fold(among(&self.found_elsewhere), |hits, column| &hits | &holding(column, needle));
        }
        Ok(chosen)
    }
}
