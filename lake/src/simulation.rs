//! The real commit loop, with rival writers, on a store that fails before and after its writes.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use testlake_proto::Batch;
use testlake_redact::{Recall, Redactor};

use crate::{Advance, Committer, Kind, Lake, LakeError, Metrics, Reject, RowsBuilder, Store};

const PARTITION: &str = "testlake/cluster/topic/0";
const RUNS: usize = 3;
const TESTS: usize = 4;

#[derive(Debug)]
struct Unreliable {
    objects: InMemory,
    dice: Mutex<fastrand::Rng>,
    is_healed: AtomicBool,
}

impl Unreliable {
    /// Also lets the other writers run for a while.
    async fn fails(&self) -> bool {
        let (turns, fails) = {
            let mut dice = self.dice.lock().unwrap();
            (dice.usize(..4), dice.usize(..25) == 0)
        };
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
        fails && !self.is_healed.load(Ordering::Relaxed)
    }
}

fn outage() -> Error {
    Error::Generic { store: "unreliable", source: "outage".into() }
}

impl fmt::Display for Unreliable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("unreliable")
    }
}

#[async_trait::async_trait]
impl ObjectStore for Unreliable {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let taken = || Error::AlreadyExists { path: path.to_string(), source: "ambiguous".into() };
        let is_create = options.mode == PutMode::Create;
        if self.fails().await {
            return Err(outage());
        } else if is_create && self.fails().await {
            return Err(taken());
        }
        let landed = self.objects.put_opts(path, payload, options).await?;
        if self.fails().await {
            Err(outage())
        } else if is_create && self.fails().await {
            Err(taken())
        } else {
            Ok(landed)
        }
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if self.fails().await { Err(outage()) } else { self.objects.get_opts(path, options).await }
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}

/// A run and one of its tests, or garbage.
type Message = Option<(usize, usize)>;

fn add(rows: &mut RowsBuilder, redactor: &mut Redactor, message: Message) {
    let Some((run, test)) = message else { return rows.reject(&Reject::default()) };
    let attempt = json!({"test": {"name": format!("t{test}")}, "steps": [{}, {}], "result": {"status": "passed"}});
    let batch = json!({"run": {"id": format!("r{run}"), "batch": test}, "attempts": [attempt]});
    rows.add(redactor.redact(Batch::from_json(batch.to_string().as_bytes()).unwrap()));
}

/// Works as a processor does, and starts afresh after every error. All of them believe the partition is theirs.
async fn process(store: Store, topic: &[Message], mut dice: fastrand::Rng) {
    let mut redactor = Redactor::new(Recall::Nothing);
    let mut lifetime = async || -> Result<(), LakeError> {
        let lake = Lake::open(store.clone()).await?;
        let mut from = lake.snapshot().await?.offset(PARTITION);
        let mut committer = Committer::new(lake, Metrics::default());
        while from != Some(topic.len() as i64) {
            let start = from.unwrap_or(0) as usize;
            let end = topic.len().min(start + dice.usize(1..4));
            let mut rows = RowsBuilder::default();
            topic[start..end].iter().for_each(|message| add(&mut rows, &mut redactor, *message));
            committer
                .commit(vec![rows.finish()], &[Advance { partition: PARTITION.into(), from, to: end as i64 }])
                .await?;
            from = Some(end as i64);
        }
        Ok(())
    };
    while let Err(error) = lifetime().await {
        assert!(matches!(error, LakeError::Unavailable { .. } | LakeError::Fenced(_)), "{error}");
    }
}

/// Works as `testlake ingest` does without Kafka: it sends each message until that succeeds.
async fn ingest(store: Store, messages: &[Message]) {
    let lake = loop {
        if let Ok(lake) = Lake::open(store.clone()).await {
            break lake;
        }
    };
    let (mut committer, mut redactor) = (Committer::new(lake, Metrics::default()), Redactor::new(Recall::Nothing));
    for message in messages.iter().filter(|message| message.is_some()) {
        loop {
            let mut rows = RowsBuilder::default();
            add(&mut rows, &mut redactor, *message);
            if committer.commit(vec![rows.finish()], &[]).await.is_ok() {
                break;
            }
        }
    }
}

async fn stored_rows(lake: &Lake, kind: Kind) -> usize {
    let mut rows = 0;
    for file in lake.snapshot().await.unwrap().files().filter(|file| file.kind == kind) {
        let content = lake.store.read(&file.path).await.unwrap().expect("a committed file exists");
        let reader = parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder::try_new(content).unwrap();
        rows += reader.metadata().file_metadata().num_rows() as usize;
    }
    rows
}

async fn simulate(seed: u64) -> [[usize; 4]; 2] {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut topic: Vec<Message> = (0..RUNS * TESTS).map(|number| Some((number / TESTS, number % TESTS))).collect();
    let mut also_ingested = topic.split_off(RUNS * TESTS - 2);
    also_ingested.extend(&topic[..3]);
    topic.extend_from_within(..5);
    topic.extend([None; 3]);
    dice.shuffle(&mut topic);

    let objects = Arc::new(Unreliable { objects: InMemory::new(), dice: dice.fork().into(), is_healed: false.into() });
    let store = Store::new("simulated", objects.clone());
    let processors = futures::future::join_all([(); 3].map(|()| process(store.clone(), &topic, dice.fork())));
    let all = async {
        tokio::join!(processors, ingest(store.clone(), &also_ingested), ingest(store.clone(), &also_ingested))
    };
    tokio::time::timeout(Duration::from_secs(120), all).await.expect("the writers make progress");

    objects.is_healed.store(true, Ordering::Relaxed);
    let lake = Lake::open(store).await.unwrap();
    let mut stored = [0; 4];
    for (count, kind) in stored.iter_mut().zip([Kind::Run, Kind::Attempt, Kind::Step, Kind::Reject]) {
        *count = stored_rows(&lake, kind).await;
    }
    [stored, [RUNS, RUNS * TESTS, RUNS * TESTS * 2, 3]]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 24, max_shrink_iters: 0, failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn rivals_crashes_and_ambiguous_answers_lose_and_double_nothing(seed: u64) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let [stored, sent] = runtime.block_on(simulate(seed));
        prop_assert_eq!(stored, sent, "runs, attempts, steps and rejects, with seed {}", seed);
    }
}
