//! Substring search over attempts, steps and text captures.

mod index;
mod indexes;
mod newest;
mod numbers;
mod postings;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use testlake_lake::{Kind, RowGroup};
use testlake_proto::{Filter, Needle, Page, Problem, Scope, Search, TextTest};

use crate::cells;
use crate::engine::Session;
use crate::evidence::{self, STEP_COLUMNS};
use crate::keys::Keys;
use crate::page::{Window, parsed};
use crate::questions::ATTEMPT_COLUMNS;
use crate::scan::{Rows, Sieve, each_group};
use index::Matches;
use indexes::ask_index;
pub(crate) use indexes::{Indexes, Indexing, keep_holding};

const ATTEMPT_TEXT: [&str; 8] = ["test_name", "suite", "story", "condition", "error", "stack", "stdout", "stderr"];
const STEP_TEXT: [&str; 5] = ["label", "locator", "value", "url", "error"];
const CAPTURE_TEXT: [&str; 2] = ["name", "text"];
const STEP_PLACE: [&str; 11] =
    ["project", "package", "run_id", "source", "commit", "branch", "test_id", "suite", "test_name", "variant", "retry"];
const CONCURRENT_READS: usize = 16;

pub(crate) async fn search(
    session: &Session,
    asked: &Search,
    filter: &Filter,
    window: Window,
) -> Result<Page, Problem> {
    if asked.scope == Scope::Steps {
        let mut sieve = Sieve {
            text: holding(&asked.query, &STEP_TEXT),
            ..Sieve::of(filter)?.with("status", filter.known_status()?)
        };
        sieve.tests.extend(filter.of_steps());
        let groups = counted(session, Kind::Step, &sieve).await?;
        return newest::page(groups, Vec::new(), sieve, [&STEP_PLACE[..], &STEP_COLUMNS].concat(), window).await;
    }
    let (sieve, evidence) = attempt_sieve(session, &asked.query, filter).await?;
    let groups = counted(session, Kind::Attempt, &sieve).await?;
    let page = newest::page(groups, session.interrupted(&sieve).await?, sieve, ATTEMPT_COLUMNS.into(), window).await?;
    if evidence.is_empty() {
        return Ok(page);
    }
    let attempts = parsed(&page)?;
    evidence::nest(session, page, &attempts, &evidence).await
}

fn holding(text: &str, columns: &'static [&'static str]) -> Option<(Needle, &'static [&'static str])> {
    (!text.is_empty()).then(|| (Needle::new(text), columns))
}

/// For the attempts that hold `text`; and for their steps and captures that do.
pub(crate) async fn attempt_sieve(
    session: &Session,
    text: &str,
    filter: &Filter,
) -> Result<(Sieve, Vec<(Kind, Sieve)>), Problem> {
    let sieve = Sieve::of(filter)?.with("status", filter.known_status()?);
    let mut sieve = Sieve { text: holding(text, &ATTEMPT_TEXT), required: with_steps(session, filter).await?, ..sieve };
    let Some((needle, _)) = &sieve.text else { return Ok((sieve, Vec::new())) };
    let (place, mut large, mut found) = (Sieve::of_runs(filter), Sieve::of_runs(filter), Keys::default());
    let digests = large_captures(session, &place, needle).await?;
    let mut evidence = vec![
        (Kind::Step, Sieve { text: holding(text, &STEP_TEXT), ..place.clone() }),
        (Kind::Capture, Sieve { text: holding(text, &CAPTURE_TEXT), ..place }),
    ];
    if !digests.is_empty() {
        large.tests.push(("digest", TextTest::among(digests)));
        evidence.push((Kind::Capture, large));
    }
    for (kind, sieve) in &evidence {
        add_keys(session, *kind, sieve, &mut found).await?;
    }
    sieve.found_elsewhere = found.into();
    Ok((sieve, evidence))
}

/// Newest first.
pub(crate) async fn captures(session: &Session, filter: &Filter, window: Window) -> Result<Page, Problem> {
    let sieve = Sieve { required: with_steps(session, filter).await?, ..Sieve::of(filter)? };
    let columns = [&STEP_PLACE[..], &["started_at"], &evidence::CAPTURE_COLUMNS].concat();
    newest::page(counted(session, Kind::Capture, &sieve).await?, Vec::new(), sieve, columns, window).await
}

/// For each filter on steps, the attempts that have such a step.
pub(crate) async fn with_steps(session: &Session, filter: &Filter) -> Result<Vec<Arc<Keys>>, Problem> {
    let mut required = Vec::new();
    for test in filter.of_steps() {
        let (mut keys, mut sieve) = (Keys::default(), Sieve::of_runs(filter));
        sieve.tests.push(test);
        add_keys(session, Kind::Step, &sieve, &mut keys).await?;
        required.push(keys.into());
    }
    Ok(required)
}

async fn add_keys(session: &Session, kind: Kind, sieve: &Sieve, keys: &mut Keys) -> Result<(), Problem> {
    let mut groups = session.groups(kind, sieve).await?;
    let from_index = |matches: Matches<'_>| {
        let known = matches.groups.iter().flatten().filter(|(_, count)| *count > 0);
        matches.add_keys(&Vec::from_iter(known.map(|(entry, _)| *entry)), keys);
        matches.groups
    };
    if let Some(known) = ask_index(session, kind, &groups, sieve, from_index).await? {
        groups = groups.into_iter().zip(known).filter(|(_, known)| known.is_none()).map(|(group, _)| group).collect();
    }
    keys.add_passing(groups, sieve).await
}

/// The row groups that may have such rows, each with their number where the footer or the index tells it.
async fn counted(session: &Session, kind: Kind, sieve: &Sieve) -> Result<Vec<(RowGroup, Option<usize>)>, Problem> {
    let groups = session.groups(kind, sieve).await?;
    let counts: Vec<Option<usize>> = match ask_index(session, kind, &groups, sieve, |matches| matches.groups).await? {
        Some(known) => known.into_iter().map(|known| known.map(|(_, count)| count)).collect(),
        None => groups
            .iter()
            .map(|group| {
                (sieve.text.is_none() && sieve.required.is_empty() && sieve.takes_all_but(group, &[]))
                    .then(|| group.rows())
            })
            .collect(),
    };
    Ok(groups.into_iter().zip(counts).collect())
}

/// The digests of the text captures that hold it and are too large to be in their rows.
async fn large_captures(session: &Session, place: &Sieve, needle: &Needle) -> Result<BTreeSet<String>, Problem> {
    let (groups, sieve) = (session.groups(Kind::Capture, place).await?, Arc::new(place.clone()));
    let candidates = move |fetched| {
        let rows = Rows::Stored(fetched);
        let in_row = rows.read(&["text"], None)?.column(0).logical_nulls().map(|nulls| !nulls.inner());
        let Some(chosen) = in_row.map(|absent| sieve.choose(&rows).map(|chosen| &chosen & &absent)).transpose()? else {
            return Ok(Vec::new());
        };
        let rows = [rows.read(&["project", "digest", "capture_kind", "media_type"], Some(&chosen))?];
        let texts = cells::rows(&rows).filter(|row| may_be_text(row.text("capture_kind"), row.text("media_type")));
        Ok(texts.map(|row| ["project", "digest"].map(|column| row.text(column).to_owned())).collect())
    };
    let candidates: BTreeSet<[String; 2]> = each_group(groups, candidates).try_concat().await?.into_iter().collect();
    let read = |[project, digest]: [String; 2]| async move {
        let content = session.queries.lake.read_capture(&project, &digest).await?.unwrap_or_default();
        Ok::<_, Problem>(str::from_utf8(&content).is_ok_and(|content| needle.is_in(content)).then_some(digest))
    };
    stream::iter(candidates)
        .map(read)
        .buffer_unordered(CONCURRENT_READS)
        .try_filter_map(|hit| std::future::ready(Ok(hit)))
        .try_collect()
        .await
}

fn may_be_text(capture_kind: &str, media_type: &str) -> bool {
    let is_binary = ["video/", "audio/", "image/", "zip", "pdf"].iter().any(|part| media_type.contains(part))
        && !media_type.contains("svg");
    !is_binary && !["screenshot", "video", "trace"].contains(&capture_kind)
}
