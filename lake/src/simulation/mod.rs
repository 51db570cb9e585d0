//! The real commit loop, with rival writers, upkeep and purges, on an unreliable store. A seed fixes all of it.
//!
//! `SEEDS=0..10000 cargo test -p testlake-lake simulation` runs more seeds than CI does.

mod store;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::util::display::array_value_to_string;
use futures::future::join_all;
use serde_json::json;
use testlake_proto::{Batch, Timestamp, content_digest};
use testlake_redact::{Eraser, Recall, Redactor};

use crate::captures::{Address, addresses};
use crate::clock::{Clock, DAY_MS};
use crate::files::Fetched;
use crate::{
    Advance, Committer, Effort, Extent, Kind, Lake, LakeError, Mending, Metrics, Position, Reject, Retention,
    RowsBuilder, Store, Target, Upkeep,
};
use store::Unreliable;

const PARTITION: &str = "testlake/cluster/topic/0";
const NOW_MS: i64 = 1_780_000_000_000;
const TESTS: usize = 3;
const LEAK: &str = "quokka-wombat";
/// Id, project and age in days. `brief` keeps 30 days, and the run `purged` is.
const RUNS: [(&str, &str, i64); 5] = [
    ("kept", "lasting", 40),
    ("today", "lasting", 0),
    ("purged", "brief", 2),
    ("expired", "brief", 40),
    ("young", "brief", 2),
];
const GONE: [&str; 2] = ["purged", "expired"];

thread_local! {
    /// The fault that shows that the simulation can fail.
    pub(crate) static IGNORES_OFFSETS: Cell<bool> = const { Cell::new(false) };
}

/// A run and one of its tests, or garbage.
type Message = Option<(usize, usize)>;

/// Runs share it, so that one run's rows come to need what another's release.
fn capture_text(run: usize, test: usize) -> String {
    if test == 0 { format!("only in {}", RUNS[run].0) } else { format!("shared {test}") }
}

fn add(rows: &mut RowsBuilder, redactor: &mut Redactor, offset: usize, message: Message) {
    let Some((run, test)) = message else { return rows.reject(&Reject { offset: offset as i64, ..Reject::default() }) };
    let (id, project, age_days) = RUNS[run];
    let label = if id == "today" { LEAK } else { "click" };
    let attempt = json!({
        "test": {"name": format!("t{test}")}, "steps": [{"label": label}, {}], "captures": [{"text": capture_text(run, test)}],
        "result": {"status": "passed"},
    });
    let started_at = Timestamp::from_micros((NOW_MS - age_days * DAY_MS) * 1000);
    let batch =
        json!({"run": {"id": id, "project": project, "batch": test, "started_at": started_at}, "attempts": [attempt]});
    rows.add(redactor.redact(Batch::from_json(batch.to_string().as_bytes()).unwrap()));
}

/// As a process that is started again after each failure.
async fn persist(store: &Store, mut work: impl AsyncFnMut(Lake) -> Result<(), LakeError>) {
    while let Err(error) = async { work(Lake::open(store.clone()).await?).await }.await {
        assert!(matches!(error, LakeError::Unavailable { .. } | LakeError::Fenced(_)), "{error}");
    }
}

/// Works as a processor does. All of them believe that the partition is theirs.
async fn process(store: &Store, topic: &[Message], mut dice: fastrand::Rng) {
    let mut redactor = Redactor::new(Recall::Nothing);
    let lifetime = async |lake: Lake| {
        let mut from = lake.snapshot().await?.position(PARTITION);
        let mut committer = Committer::new(lake, Metrics::default());
        while let start = from.map_or(0, |from| from.offset as usize)
            && start < topic.len()
        {
            let (end, mut rows) = (topic.len().min(start + dice.usize(1..4)), RowsBuilder::default());
            (start..end).for_each(|offset| add(&mut rows, &mut redactor, offset, topic[offset]));
            let to = Position { offset: end as i64, mark: 1 };
            committer.commit(vec![rows.finish()], &[Advance { partition: PARTITION.into(), from, to }]).await?;
            from = Some(to);
        }
        Ok(())
    };
    persist(store, lifetime).await;
}

/// Works as a gateway does without Kafka: it lives on, and its client sends each message until that succeeds.
async fn ingest(store: &Store, messages: &[Message]) {
    let lifetime = async |lake| {
        let (mut committer, mut redactor) = (Committer::new(lake, Metrics::default()), Redactor::new(Recall::Nothing));
        for message in messages {
            let mut rows = || {
                let mut rows = RowsBuilder::default();
                add(&mut rows, &mut redactor, 0, *message);
                vec![rows.finish()]
            };
            while let Err(error) = committer.commit(rows(), &[]).await {
                assert!(matches!(error, LakeError::Unavailable { .. }), "{error}");
            }
        }
        Ok(())
    };
    persist(store, lifetime).await;
}

fn upkeep(grace_minutes: u64) -> Upkeep {
    let brief = Retention { attempts: Some(Duration::from_secs(30 * 86_400)), ..Retention::default() };
    Upkeep { grace: Duration::from_secs(60 * grace_minutes), retention: [("brief".into(), brief)].into() }
}

async fn keep_up(store: &Store, mut dice: fastrand::Rng) {
    for _ in 0..4 {
        idle(&mut dice).await;
        let (upkeep, effort) =
            (upkeep(dice.u64(..3)), if dice.bool() { Effort::Thorough } else { Effort::Due(Duration::MAX) });
        let round = async { Lake::open(store.clone()).await?.keep_up(&upkeep, effort).await };
        assert!(matches!(round.await, Ok(_) | Err(LakeError::Unavailable { .. })));
    }
}

async fn idle(dice: &mut fastrand::Rng) {
    for _ in 0..dice.usize(..1000) {
        tokio::task::yield_now().await;
    }
}

/// Each purge waits for what it is to take out, and later copies of that must stay out.
async fn purge(store: &Store, mut dice: fastrand::Rng, is_stored: impl AsyncFn(&str, usize) -> bool) {
    while !is_stored("purged", 1).await {
        idle(&mut dice).await;
    }
    let extent = Extent { run_id: Some("purged".into()), ..Extent::default() };
    persist(store, async |lake| lake.purge(Target::Runs, extent.clone(), false).await.map(drop)).await;
    while !is_stored("today", TESTS).await {
        idle(&mut dice).await;
    }
    let leak = || Target::Value { eraser: Eraser::new(LEAK).unwrap().into(), reads_all_images: false };
    persist(store, async |lake| lake.purge(leak(), Extent::default(), false).await.map(drop)).await;
}

/// These columns of each row, in order.
async fn stored(lake: &Lake, kind: Kind, columns: &[&str]) -> Result<Vec<String>, LakeError> {
    let mut lines = Vec::new();
    for file in lake.snapshot().await?.files().filter(|file| file.kind == kind) {
        for rows in Fetched::from(&lake.store, file).await?.all()? {
            let rows = rows?;
            let line = |row| {
                columns
                    .iter()
                    .map(|name| array_value_to_string(&rows[*name], row).unwrap())
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            lines.extend((0..rows.num_rows()).map(line));
            for address in (kind == Kind::Capture).then(|| addresses(&rows)).into_iter().flatten().flatten() {
                lake.content(&address).await?.ok_or(LakeError::Missing(address.0))?;
            }
        }
    }
    lines.sort();
    Ok(lines)
}

async fn simulate(seed: u64) {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut all: Vec<Message> = (0..RUNS.len() * TESTS).map(|number| Some((number / TESTS, number % TESTS))).collect();
    dice.shuffle(&mut all);
    let (mut topic, ingested) = ([&all[3..], &all[3..8], &[None; 3]].concat(), &all[..6]);
    dice.shuffle(&mut topic);

    let world = Unreliable::new(dice.fork(), NOW_MS);
    let mut store = Store::new("simulated", Arc::new(world.clone()));
    store.clock = Arc::new(world.clone());
    let is_stored = async |run_id: &str, attempts: usize| {
        let runs = async { stored(&Lake::open(store.clone()).await?, Kind::Attempt, &["run_id"]).await };
        runs.await.is_ok_and(|runs| runs.iter().filter(|run| *run == run_id).count() >= attempts)
    };
    let everyone = async {
        futures::join!(
            join_all([(); 3].map(|()| process(&store, &topic, dice.fork()))),
            join_all([(); 2].map(|()| ingest(&store, ingested))),
            join_all([(); 2].map(|()| keep_up(&store, dice.fork()))),
            purge(&store, dice.fork(), is_stored),
        )
    };
    // On the worst stores a purge seldom gets through. Once the faults end, everyone must finish.
    let stuck = async {
        while world.now_ms() < NOW_MS + 5 * DAY_MS {
            world.pass(1);
            tokio::task::yield_now().await;
        }
        world.heal();
        for _ in 0..100_000 {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! { biased; _ = everyone => {}, () = stuck => panic!("the writers made no progress") }

    world.heal();
    ingest(&store, &all).await;
    check(&Lake::open(store.clone()).await.unwrap(), &world, &topic).await;
}

async fn check(lake: &Lake, world: &Unreliable, topic: &[Message]) {
    let sorted = |mut lines: Vec<String>| {
        lines.sort();
        lines
    };
    let kept = || (0..RUNS.len()).filter(|run| !GONE.contains(&RUNS[*run].0));
    let attempts = || kept().flat_map(|run| (0..TESTS).map(move |test| (run, test)));
    let names: Vec<String> = sorted(attempts().map(|(run, test)| format!("{} t{test}", RUNS[run].0)).collect());
    // Past every grace, and the time for which a stray capture is spared.
    world.pass(8 * DAY_MS);
    lake.keep_up(&upkeep(0), Effort::Thorough).await.unwrap();

    let garbage = (0..topic.len()).filter(|offset| topic[*offset].is_none()).map(|offset| offset.to_string());
    assert_eq!(stored(lake, Kind::Reject, &["kafka_offset"]).await.unwrap(), sorted(garbage.collect()));
    assert_eq!(
        stored(lake, Kind::Run, &["run_id"]).await.unwrap(),
        sorted(kept().map(|run| RUNS[run].0.into()).collect())
    );
    for (kind, copies) in [(Kind::Attempt, 1), (Kind::Step, 2), (Kind::Capture, 1)] {
        let expected = sorted(std::iter::repeat_n(names.clone(), copies).flatten().collect());
        assert_eq!(stored(lake, kind, &["run_id", "test_name"]).await.unwrap(), expected, "{kind:?}");
    }
    assert!(!stored(lake, Kind::Step, &["label"]).await.unwrap().contains(&LEAK.into()));
    assert!(lake.verify(Mending::default()).await.unwrap().damage.is_empty());

    let address =
        |(run, test): (usize, usize)| Address::of(RUNS[run].1, &content_digest(capture_text(run, test).as_bytes()));
    assert_eq!(lake.stored_captures(None).await.unwrap(), attempts().map(address).collect());
    let on_store = lake.store.list(&"evidence".into()).await.unwrap().into_iter().map(|object| object.location);
    let on_store: BTreeSet<_> = on_store.filter(|path| !path.prefix_matches(&crate::log::folder())).collect();
    assert_eq!(on_store, lake.snapshot().await.unwrap().files().map(|file| file.path.clone()).collect());
}

fn holds(seed: u64) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(simulate(seed)))).is_ok()
}

#[test]
fn rivals_upkeep_purges_and_faults_lose_and_double_nothing() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..24".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..100");
    let failed: Vec<u64> =
        (first.parse().unwrap()..end.parse().unwrap()).filter(|seed| !holds(*seed)).take(5).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[test]
fn without_the_offset_check_it_fails() {
    IGNORES_OFFSETS.set(true);
    assert!((0..8).any(|seed| !holds(seed)));
}
