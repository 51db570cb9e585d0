//! `GROUP BY` inside the scan. Rows are grouped by their codes, so a key is hashed once for each row group, or for each
//! package, and not once for each row. The aggregates, and the merging of partitions, stay DataFusion's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt16Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use foldhash::HashMap;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use testlake_lake::RowGroup;

use super::codes::Codes;
use super::column::{Column, Entries};
use super::reading::Passed;
use super::term::{MAX_REMEMBERED, Term};

/// With more groups, a partition hands on what it has. That bounds its memory.
const MAX_GROUPS: usize = 1 << 16;
/// Up to so many combinations of codes for each row go through a plain table.
const MAX_TABLE_PER_ROW: usize = 4;
/// Of a table that serves many row groups.
const MAX_SHARED_TABLE: usize = 1 << 16;
const UNKNOWN: u32 = u32::MAX;

pub(super) struct Grouping {
    /// The keys, then each aggregate's state.
    pub(super) schema: SchemaRef,
    keys: Vec<Term>,
    aggregates: Vec<Aggregate>,
}

struct Aggregate {
    function: Arc<AggregateFunctionExpr>,
    arguments: Vec<Term>,
    filter: Option<Term>,
}

/// The groups that one partition has met.
struct Groups {
    keys: Box<dyn GroupValues>,
    states: Vec<Box<dyn GroupsAccumulator>>,
    /// By the addresses of shared entries, which it holds: the group of each combination of their codes.
    tables: HashMap<Vec<usize>, (Vec<Entries>, Vec<u32>)>,
}

impl Grouping {
    pub(super) fn of(plan: &AggregateExec) -> Option<Self> {
        let (by, input) = (plan.group_expr(), plan.input().schema());
        let is_plain = *plan.mode() == AggregateMode::Partial
            && by.is_single()
            && !by.is_empty()
            && plan.limit_options().is_none();
        let aggregates = plan.aggr_expr().iter().zip(plan.filter_expr()).map(|(function, filter)| {
            (function.groups_accumulator_supported() && function.order_bys().is_empty()).then(|| Aggregate {
                function: function.clone(),
                arguments: function.expressions().into_iter().map(|argument| Term::new(argument, &input)).collect(),
                filter: filter.clone().map(|filter| Term::new(filter, &input)),
            })
        });
        is_plain.then_some(Self {
            schema: plan.schema(),
            keys: by.expr().iter().map(|(key, _)| Term::new(key.clone(), &input)).collect(),
            aggregates: aggregates.collect::<Option<_>>()?,
        })
    }

    /// Whether the footer shows that it makes no difference which value of this column a row has.
    pub(super) fn is_indifferent_to(&self, column: usize, group: &RowGroup) -> bool {
        let of_aggregates = self.aggregates.iter().flat_map(|own| own.arguments.iter().chain(&own.filter));
        let mut readers = self.keys.iter().chain(of_aggregates).filter(|term| term.columns.contains(&column));
        readers.all(|term| term.settled(group).is_some())
    }

    pub(super) fn aggregate(
        self: Arc<Self>,
        rows: BoxStream<'static, Result<Passed>>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let key_schema = Arc::new(self.schema.project(&Vec::from_iter(0..self.keys.len()))?);
        let next = move |mut rows: stream::Fuse<BoxStream<'static, Result<Passed>>>| {
            let (grouping, key_schema) = (self.clone(), key_schema.clone());
            async move {
                let states = grouping.aggregates.iter().map(|aggregate| aggregate.function.create_groups_accumulator());
                let mut groups = Groups {
                    keys: new_group_values(key_schema, &GroupClustering::None)?,
                    states: states.collect::<Result<_>>()?,
                    tables: HashMap::default(),
                };
                while groups.keys.len() < MAX_GROUPS
                    && let Some(passed) = rows.try_next().await?
                {
                    grouping.add(&passed, &mut groups)?;
                }
                if groups.keys.is_empty() {
                    return Ok(None);
                }
                let mut columns = groups.keys.emit(EmitTo::All)?;
                for state in &mut groups.states {
                    columns.extend(state.state(EmitTo::All)?);
                }
                Ok(Some((RecordBatch::try_new(grouping.schema.clone(), columns)?, rows)))
            }
        };
        Ok(stream::try_unfold(rows.fuse(), next).boxed())
    }

    fn add(&self, Passed { columns, rows }: &Passed, groups: &mut Groups) -> Result<()> {
        let key = |key: &Term| key.of(columns, *rows, None).map(Column::preferring_codes);
        let keys: Vec<Column> = self.keys.iter().map(key).collect::<Result<_>>()?;
        let numbers = groups.of_rows(&keys, *rows)?;
        for (aggregate, state) in self.aggregates.iter().zip(&mut groups.states) {
            let filter = aggregate.filter.as_ref().map(|filter| filter.holds(columns, *rows, None)).transpose()?;
            let argument = |argument: &Term| Ok(argument.of(columns, *rows, filter.as_ref())?.values()?);
            let arguments: Vec<ArrayRef> = aggregate.arguments.iter().map(argument).collect::<Result<_>>()?;
            state.update_batch(&arguments, &numbers, filter.map(BooleanArray::from).as_ref(), groups.keys.len())?;
        }
        Ok(())
    }
}

impl Groups {
    /// The number of each row's group.
    fn of_rows(&mut self, keys: &[Column], rows: usize) -> Result<Vec<usize>> {
        let mut numbers = Vec::new();
        let Some(coded) = keys.iter().map(Column::coded).collect::<Option<Vec<_>>>() else {
            self.keys.intern(&keys.iter().map(Column::values).collect::<Result<Vec<_>, _>>()?, &mut numbers)?;
            return Ok(numbers);
        };
        let entries = || coded.iter().map(|(_, entries)| *entries);
        let is_shared = entries().all(|entries| entries.is_shared)
            && entries().map(|entries| entries.values.len()).fold(1, usize::saturating_mul) <= MAX_SHARED_TABLE;
        let (combinations, possible) = combinations(&coded, rows, is_shared);
        if self.tables.len() >= MAX_REMEMBERED {
            self.tables.clear();
        }
        let table = if is_shared {
            let known = self.tables.entry(entries().map(Entries::address).collect());
            &mut known.or_insert_with(|| (entries().cloned().collect(), vec![UNKNOWN; possible])).1
        } else {
            &mut vec![UNKNOWN; possible]
        };
        let look_up = |table: &[u32]| Vec::from_iter(combinations.iter().map(|own| table[*own as usize] as usize));
        // After a package's first days, few row groups have a new combination.
        if let Some(known) = is_shared.then(|| look_up(table)).filter(|known| is_all_known(known)) {
            return Ok(known);
        }
        // A row of each new combination.
        let mut samples = Vec::new();
        for (row, combination) in combinations.iter().enumerate() {
            if table[*combination as usize] == UNKNOWN {
                table[*combination as usize] = 0;
                samples.push(row);
            }
        }
        if !samples.is_empty() {
            let distinct = coded.iter().map(|(codes, entries)| {
                take(&entries.values, &UInt16Array::from_iter_values(samples.iter().map(|row| codes.at(*row))), None)
            });
            self.keys.intern(&distinct.collect::<Result<Vec<_>, _>>()?, &mut numbers)?;
            samples.iter().zip(numbers).for_each(|(row, group)| table[combinations[*row] as usize] = group as u32);
        }
        Ok(look_up(table))
    }
}

/// No group's number has the top bit of [`UNKNOWN`]. Without an early exit, the loop has vector instructions.
fn is_all_known(groups: &[usize]) -> bool {
    groups.iter().fold(0, |bits, group| bits | group) < UNKNOWN as usize
}

/// For each row, the number of its combination of codes; and a number that all are below.
///
/// Where `is_shared`, a combination has the same number in each row group with these entries.
fn combinations(keys: &[(&Codes, &Entries)], rows: usize, is_shared: bool) -> (Vec<u32>, usize) {
    let (mut numbers, mut possible) = (vec![0; rows], 1);
    for (codes, entries) in keys.iter().filter(|(codes, _)| is_shared || !matches!(codes, Codes::Same(..))) {
        let base = entries.values.len();
        if possible * base > u32::MAX as usize {
            possible = renumber(&mut numbers);
        }
        if base > 1 {
            codes.append_to(&mut numbers, base as u32);
            possible *= base;
        }
    }
    if !is_shared && possible > MAX_TABLE_PER_ROW * rows {
        possible = renumber(&mut numbers);
    }
    (numbers, possible)
}

/// From 0. Returns how many differ.
fn renumber(numbers: &mut [u32]) -> usize {
    let mut new = HashMap::default();
    for number in numbers {
        let next = new.len() as u32;
        *number = *new.entry(*number).or_insert(next);
    }
    new.len()
}
