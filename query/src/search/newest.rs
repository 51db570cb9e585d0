//! One page of the newest rows that pass a sieve, and their exact number.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::TimestampMicrosecondType;
use futures::TryStreamExt;
use testlake_lake::RowGroup;
use testlake_proto::{Page, Problem};

use crate::page::{self, Window};
use crate::scan::{Rows, Sieve, each_group, in_parallel};

/// With whether each descends. Complete, so that pages neither repeat nor skip a row.
const ORDER: [(&str, bool); 14] = [
    ("started_at", true),
    ("run_id", true),
    ("project", false),
    ("package", false),
    ("source", false),
    ("test_name", false),
    ("test_id", false),
    ("variant", false),
    ("retry", true),
    ("step_index", false),
    ("status", false),
    ("duration_ms", false),
    ("name", false),
    ("digest", false),
];
/// More would not fit one answer.
const MAX_ROWS: usize = 4_000_000;
const GROUPS_AT_ONCE: usize = 4;

/// The rows that passed.
struct Hits {
    rows: Rows,
    chosen: BooleanBuffer,
    times: Vec<i64>,
}

impl Hits {
    fn of(rows: Rows, sieve: &Sieve) -> Result<Self, Problem> {
        let chosen = sieve.choose(&rows)?;
        let times = rows.read(&["started_at"], None)?;
        let times = times.column(0).as_primitive::<TimestampMicrosecondType>().values();
        Ok(Self { times: chosen.set_indices().map(|row| times[row]).collect(), rows, chosen })
    }

    fn since(&self, time: i64, columns: &[&str]) -> Result<RecordBatch, Problem> {
        let mut wanted = vec![false; self.chosen.len()];
        self.chosen.set_indices().zip(&self.times).for_each(|(row, own)| wanted[row] = *own >= time);
        self.rows.read(columns, Some(&wanted.into()))
    }
}

/// Each row group comes with the number of its rows that pass, where that is known.
pub(super) async fn page(
    groups: Vec<(RowGroup, Option<usize>)>,
    computed: Vec<RecordBatch>,
    sieve: Sieve,
    columns: Vec<&'static str>,
    window: Window,
) -> Result<Page, Problem> {
    let (sieve, wanted) = (Arc::new(sieve), window.end());
    let mut hits: Vec<Hits> =
        computed.into_iter().map(|rows| Hits::of(Rows::Computed(rows), &sieve)).collect::<Result<_, _>>()?;
    let (mut counted, mut uncounted): (Vec<_>, Vec<_>) = groups.into_iter().partition(|(_, count)| count.is_some());
    if uncounted.len() <= GROUPS_AT_ONCE {
        hits.extend(find(uncounted.drain(..).map(|(group, _)| group).collect(), &sieve).await?);
    }
    let counting = sieve.clone();
    let count = move |fetched: testlake_lake::FetchedGroup| {
        Ok((fetched.group().clone(), Some(counting.choose(&Rows::Stored(fetched))?.count_set_bits())))
    };
    counted.extend(
        each_group(uncounted.into_iter().map(|(group, _)| group).collect(), count).try_collect::<Vec<_>>().await?,
    );
    let total =
        hits.iter().map(|hits| hits.times.len()).chain(counted.iter().filter_map(|(_, count)| *count)).sum::<usize>();
    if total.min(wanted) > MAX_ROWS {
        return Err(page::too_large(page::MAX_ANSWER_BYTES));
    }

    counted.retain(|(_, count)| *count != Some(0));
    counted.sort_by_cached_key(|(group, _)| group.times().end);
    let (mut times, mut at_once): (Vec<Reverse<i64>>, _) =
        (hits.iter().flat_map(|hits| &hits.times).copied().map(Reverse).collect(), 2);
    let oldest = loop {
        // No older row can be on the page.
        let oldest = if times.len() >= wanted { times.select_nth_unstable(wanted - 1).1.0 } else { i64::MIN };
        times.truncate(wanted);
        hits.retain(|hits| hits.times.iter().any(|time| *time >= oldest));
        let next = std::iter::from_fn(|| counted.pop_if(|(group, _)| group.times().end > oldest)).take(at_once);
        let more = find(next.map(|(group, _)| group).collect(), &sieve).await?;
        if more.is_empty() {
            break oldest;
        }
        times.extend(more.iter().flat_map(|hits| &hits.times).copied().map(Reverse));
        hits.extend(more);
        at_once += at_once / 2;
    };

    let names = Arc::new(columns);
    let reads = hits.into_iter().map(|hits| {
        let names = names.clone();
        async move { hits.since(oldest, &names) }
    });
    let batches: Vec<RecordBatch> = in_parallel(reads.collect(), GROUPS_AT_ONCE).try_collect().await?;
    let mut page = window.page_of(total, &names);
    if let Some(rows) = window.sorted(&batches, &ORDER)? {
        page.items = page::as_json(&rows)?;
    }
    Ok(page)
}

async fn find(groups: Vec<RowGroup>, sieve: &Arc<Sieve>) -> Result<Vec<Hits>, Problem> {
    let finds = groups.into_iter().map(|group| {
        let sieve = sieve.clone();
        async move { Hits::of(Rows::Stored(group.fetch().await?), &sieve) }
    });
    in_parallel(finds.collect(), 4 * GROUPS_AT_ONCE).try_collect().await
}
