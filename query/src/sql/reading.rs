//! Reading the rows that pass a scan, with no column that its answer can do without.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use datafusion::common::Result;

use super::cache::Stretch;
use super::codes::Codes;
use super::column::{Column, Entries};
use super::extremes::extremes;
use super::scan::Scan;
use super::term::truths;
use super::top::Leaders;
use crate::engine::external;

/// The rows of one row group that passed.
pub(super) struct Passed {
    pub(super) columns: Vec<Option<Column>>,
    pub(super) rows: usize,
}

/// One partition's run of a scan.
pub(super) struct Reading {
    pub(super) scan: Scan,
    pub(super) leaders: Option<Leaders>,
}

impl Reading {
    pub(super) async fn stretch(self: Arc<Self>, entry: String, first: usize, count: usize) -> Result<Vec<Passed>> {
        // Nothing else here yields when all is in the cache.
        tokio::task::coop::consume_budget().await;
        let (mut stretch, mut passed) =
            (self.scan.open(&entry, first..first + count).await.map_err(external)?, Vec::new());
        for number in 0..count {
            passed.extend(self.group(&mut stretch, number).await?);
        }
        Ok(passed)
    }

    async fn group(&self, stretch: &mut Stretch, number: usize) -> Result<Option<Passed>> {
        let (Scan { subject, filters, grouping, table, .. }, group) = (&self.scan, stretch.groups[number].clone());
        let extremes = |column: usize| extremes(&group, table.field(subject.projection[column]).name());
        let is_empty = |rows: &BooleanBuffer| rows.count_set_bits() == 0;
        if let Some(leaders) = &self.leaders
            && let Some(ends) = extremes(leaders.top.column)
            && is_empty(&leaders.unbeaten(&ends)?)
        {
            return Ok(None);
        }
        let (mut columns, rows, mut chosen) = (vec![None; table.fields().len()], group.rows(), None);
        for filter in filters.iter() {
            let passes = match filter.settled(&group) {
                Some(flag) if !is_empty(&truths(&flag)?) => continue,
                Some(_) => return Ok(None),
                None => {
                    stretch.load(number, &filter.columns, &mut columns).await.map_err(external)?;
                    filter.holds(&columns, rows, chosen.as_ref())?
                }
            };
            if is_empty(chosen.insert(passes)) {
                return Ok(None);
            }
        }
        if let Some(leaders) = &self.leaders {
            let place = subject.projection[leaders.top.column];
            stretch.load(number, &[place], &mut columns).await.map_err(external)?;
            let admitted =
                leaders.admit(&columns[place].as_ref().expect("it was loaded").values()?, chosen.as_ref())?;
            if is_empty(chosen.insert(admitted)) {
                return Ok(None);
            }
        }
        for (column, place) in subject.projection.iter().enumerate() {
            // A row group is of one day, so for a count by day any of its times stands for all.
            if let Some(grouping) = grouping
                && let Some(ends) = extremes(column)
                && grouping.is_indifferent_to(column, &group)
            {
                columns[*place] = Some(Column::Coded(Codes::Same(0, rows), Entries::own(ends.slice(0, 1))));
            }
        }
        stretch.load(number, &subject.projection, &mut columns).await.map_err(external)?;
        let chosen = chosen.filter(|chosen| chosen.count_set_bits() < rows).map(|chosen| {
            let filter = FilterBuilder::new(&BooleanArray::from(chosen));
            filter.optimize().build()
        });
        let column = |place: &usize| match (&columns[*place], &chosen) {
            (Some(column), Some(chosen)) => column.filter(chosen).map(Some),
            (column, _) => Ok(column.clone()),
        };
        let columns = subject.projection.iter().map(column).collect::<Result<_, _>>()?;
        Ok(Some(Passed { columns, rows: chosen.map_or(rows, |chosen| chosen.count()) }))
    }
}
