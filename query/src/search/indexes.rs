//! When the index of steps or of attempts is asked, and when it grows.

use std::sync::LazyLock;

use testlake_lake::{Kind, RowGroup};
use testlake_proto::{Needle, Problem, TextTest};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::RwLock;

use super::index::{self, Index, Matches};
use crate::engine::Session;
use crate::scan::Sieve;

/// So few are read sooner than an index is made.
const UNINDEXED_GROUPS: usize = 2;

/// For indexing that no query waits for. On the queries' own threads, its many tasks would take most of the turns.
static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("index").enable_all().build().expect("threads can be started")
});

#[derive(Default)]
pub(crate) struct Indexes {
    steps: RwLock<Index>,
    attempts: RwLock<Index>,
}

#[derive(Clone, Copy)]
pub(crate) struct Indexing {
    /// Of each index. Past this, further files are not indexed, and each question reads them.
    pub(crate) max_bytes: usize,
    /// Only a search asks which attempt a row is of.
    pub(crate) serves_search: bool,
}

fn index_for<'a>(session: &'a Session, kind: Kind, groups: &[RowGroup]) -> Option<(&'a RwLock<Index>, Indexing)> {
    let indexing = session.queries.indexing.filter(|_| groups.len() > UNINDEXED_GROUPS)?;
    match kind {
        Kind::Step => Some((&session.queries.indexes.steps, indexing)),
        Kind::Attempt => Some((&session.queries.indexes.attempts, indexing)),
        _ => None,
    }
}

/// `None` where no index can tell anything.
pub(super) async fn ask_index<T>(
    session: &Session,
    kind: Kind,
    groups: &[RowGroup],
    sieve: &Sieve,
    work: impl FnOnce(Matches<'_>) -> T,
) -> Result<Option<T>, Problem> {
    let Some((index, indexing)) = index_for(session, kind, groups) else { return Ok(None) };
    let mut settled = index::columns(kind)[1].to_vec();
    let by_url = sieve
        .tests
        .iter()
        .find_map(|test| if let ("url", TextTest::Holds(needle)) = test { Some(needle) } else { None });
    let text: Option<(&Needle, &[&str])> = match (&sieve.text, by_url) {
        (Some((needle, columns)), _) => Some((needle, columns)),
        (None, Some(needle)) => {
            settled.push("url");
            Some((needle, &["url"]))
        }
        (None, None) if sieve.required.is_empty() && sieve.tests.iter().all(|(column, _)| *column != "type") => {
            return Ok(None);
        }
        (None, None) => None,
    };
    let mut known = index.read().await;
    if groups.iter().any(|group| known.lacks(&group.file)) {
        drop(known);
        let mut growing = index.write().await;
        growing.catch_up(&session.snapshot, groups, indexing).await?;
        known = growing.downgrade();
    }
    let mut matches = known.find(kind, groups, sieve, text);
    if !sieve.found_elsewhere.is_empty() || !sieve.required.is_empty() {
        matches.recount(sieve);
    }
    for (known, group) in matches.groups.iter_mut().zip(groups) {
        known.take_if(|(_, count)| *count > 0 && !sieve.takes_all_but(group, &settled));
    }
    Ok(Some(work(matches)))
}

/// Leaves out the row groups where no row holds one of these texts in its column. Reading one column takes much less
/// time than indexing them all, so it does not wait: what the index lacks is kept, and is indexed for later queries.
pub(crate) fn keep_holding(
    session: &Session,
    kind: Kind,
    groups: &mut Vec<RowGroup>,
    sieve: &Sieve,
    texts: &[(&str, Needle)],
) {
    let is_searched = texts.iter().all(|(column, _)| index::columns(kind)[0].contains(column));
    let index = index_for(session, kind, groups).filter(|_| is_searched);
    let Some(known) = index.and_then(|(index, _)| index.try_read().ok()) else { return };
    let mut may_hold = vec![false; groups.len()];
    for (column, needle) in texts {
        let found = known.find(kind, groups, sieve, Some((needle, &[column]))).groups;
        may_hold.iter_mut().zip(found).for_each(|(may, found)| *may |= found.is_none_or(|(_, count)| count > 0));
    }
    if groups.iter().any(|group| known.lacks(&group.file)) {
        let (session, groups) = (session.clone(), groups.clone());
        BACKGROUND.spawn(async move {
            let (index, indexing) = index_for(&session, kind, &groups)?;
            // A file that cannot be read fails the queries that need it.
            index.write().await.catch_up(&session.snapshot, &groups, indexing).await.ok()
        });
    }
    let mut may_hold = may_hold.into_iter();
    groups.retain(|_| may_hold.next() == Some(true));
}
