//! `GROUP BY` on text columns, inside the scan. Rows are grouped by their dictionary codes, so a text is hashed once
//! for each row group and not once for each row. The aggregates, and the merging of partitions, stay DataFusion's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt16Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use foldhash::HashMap;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::column::{Codes, Column as Stored};
use super::scan::{Passed, Scan};
use super::term::Term;

/// With more groups, a partition hands on what it has. That bounds its memory.
const MAX_GROUPS: usize = 1 << 16;
/// Up to so many combinations of codes for each row go through a plain table.
const MAX_TABLE_PER_ROW: usize = 4;

#[derive(Debug)]
pub(super) struct GroupInScan;

pub(super) struct Grouping {
    /// The keys, then each aggregate's state.
    pub(super) schema: SchemaRef,
    keys: Vec<usize>,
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
}

impl PhysicalOptimizerRule for GroupInScan {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let fuse = |plan: Arc<dyn ExecutionPlan>| {
            let fused = plan
                .downcast_ref::<AggregateExec>()
                .and_then(|aggregate| aggregate.input().downcast_ref::<Scan>()?.grouped(Grouping::of(aggregate)?));
            Ok(fused.map_or(Transformed::no(plan), |scan| Transformed::yes(Arc::new(scan) as _)))
        };
        plan.transform_up(fuse).data()
    }

    fn name(&self) -> &str {
        "GroupInScan"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl Grouping {
    fn of(plan: &AggregateExec) -> Option<Self> {
        let (by, input) = (plan.group_expr(), plan.input().schema());
        let is_plain = *plan.mode() == AggregateMode::Partial
            && by.is_single()
            && !by.is_empty()
            && plan.limit_options().is_none();
        let keys = by.expr().iter().map(|(key, _)| {
            Some(key.downcast_ref::<Column>()?.index())
                .filter(|key| *input.field(*key).data_type() == DataType::Utf8View)
        });
        let aggregates = plan.aggr_expr().iter().zip(plan.filter_expr()).map(|(function, filter)| {
            (function.groups_accumulator_supported() && function.order_bys().is_empty()).then(|| Aggregate {
                function: function.clone(),
                arguments: function.expressions().into_iter().map(|argument| Term::new(argument, &input)).collect(),
                filter: filter.clone().map(|filter| Term::new(filter, &input)),
            })
        });
        is_plain.then_some(Self {
            schema: plan.schema(),
            keys: keys.collect::<Option<_>>()?,
            aggregates: aggregates.collect::<Option<_>>()?,
        })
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
        let keys = Vec::from_iter(self.keys.iter().filter_map(|key| match &columns[*key] {
            Some(Stored::Text(codes, entries)) => Some((codes, entries)),
            _ => None,
        }));
        let (combinations, possible) = combinations(&keys, *rows);
        // For each combination: first a row that has it, and then its group.
        let mut table = vec![usize::MAX; possible];
        combinations.iter().enumerate().for_each(|(row, combination)| table[*combination as usize] = row);
        let samples = Vec::from_iter(table.iter().copied().filter(|row| *row != usize::MAX));
        let distinct = keys.iter().map(|(codes, entries)| {
            take(entries, &UInt16Array::from_iter_values(samples.iter().map(|row| codes.at(*row))), None)
        });
        let mut of_sample = Vec::new();
        groups.keys.intern(&distinct.collect::<Result<Vec<_>, _>>()?, &mut of_sample)?;
        samples.iter().zip(of_sample).for_each(|(row, group)| table[combinations[*row] as usize] = group);
        let numbers = Vec::from_iter(combinations.iter().map(|combination| table[*combination as usize]));
        for (aggregate, state) in self.aggregates.iter().zip(&mut groups.states) {
            let filter = aggregate.filter.as_ref().map(|filter| filter.of(columns, *rows, None)).transpose()?;
            let filter = filter.as_ref().map(|filter| filter.as_boolean());
            let arguments: Vec<ArrayRef> = aggregate
                .arguments
                .iter()
                .map(|argument| argument.of(columns, *rows, filter))
                .collect::<Result<_>>()?;
            state.update_batch(&arguments, &numbers, filter, groups.keys.len())?;
        }
        Ok(())
    }
}

/// For each row, the number of its combination of codes; and a number that all are below.
fn combinations(keys: &[(&Codes, &ArrayRef)], rows: usize) -> (Vec<u32>, usize) {
    let (mut numbers, mut possible) = (Vec::new(), 1);
    for (codes, entries) in keys.iter().filter(|(_, entries)| entries.len() > 1) {
        if possible * entries.len() > u32::MAX as usize {
            possible = renumber(&mut numbers);
        }
        let earlier = std::mem::replace(&mut numbers, codes.map(u32::from));
        numbers.iter_mut().zip(earlier).for_each(|(number, earlier)| *number += earlier * entries.len() as u32);
        possible *= entries.len();
    }
    numbers.resize(rows, 0);
    if possible > MAX_TABLE_PER_ROW * rows {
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
