//! A store that fails before and after its writes, answers ambiguously, and stalls its callers while time passes.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use chrono::DateTime;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::clock::{Clock, MINUTE_MS};

#[derive(Clone, Debug)]
pub(super) struct Unreliable(Arc<State>);

#[derive(Debug)]
struct State {
    objects: InMemory,
    written_at: Mutex<HashMap<Path, i64>>,
    now_ms: AtomicI64,
    dice: Mutex<fastrand::Rng>,
    /// One request in this many fails.
    odds: usize,
    is_healed: AtomicBool,
}

impl Unreliable {
    pub(super) fn new(mut dice: fastrand::Rng, now_ms: i64) -> Self {
        let (objects, written_at, is_healed) = Default::default();
        Self(Arc::new(State {
            objects,
            written_at,
            now_ms: now_ms.into(),
            odds: dice.usize(30..300),
            dice: dice.into(),
            is_healed,
        }))
    }

    pub(super) fn heal(&self) {
        self.0.is_healed.store(true, Ordering::Relaxed);
    }

    pub(super) fn pass(&self, span_ms: i64) {
        self.0.now_ms.fetch_add(span_ms, Ordering::Relaxed);
    }

    fn roll(&self, sides: usize) -> usize {
        self.0.dice.lock().unwrap().usize(..sides)
    }

    /// Lets the others run first: for a moment, or now and then for long enough to clean the log behind the caller.
    async fn fails(&self) -> bool {
        if self.0.is_healed.load(Ordering::Relaxed) {
            return false;
        }
        let is_stalled = self.roll(200) == 0;
        for turn in 0..self.roll(if is_stalled { 1500 } else { 4 }) {
            self.pass(if is_stalled && turn % 150 == 149 { 6 * MINUTE_MS } else { 1 });
            tokio::task::yield_now().await;
        }
        self.roll(self.0.odds) == 0
    }

    async fn risk(&self) -> Result<()> {
        if self.fails().await { Err(Error::Generic { store: "unreliable", source: "outage".into() }) } else { Ok(()) }
    }

    fn note_written(&self, path: &Path) {
        self.0.written_at.lock().unwrap().insert(path.clone(), self.now_ms());
    }

    fn dated(&self, object: ObjectMeta) -> ObjectMeta {
        let written_at = self.0.written_at.lock().unwrap()[&object.location];
        ObjectMeta { last_modified: DateTime::from_timestamp_millis(written_at).unwrap(), ..object }
    }
}

#[async_trait::async_trait]
impl Clock for Unreliable {
    fn now_ms(&self) -> i64 {
        self.0.now_ms.load(Ordering::Relaxed)
    }

    async fn stagger(&self) {
        self.fails().await;
    }
}

impl fmt::Display for Unreliable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("unreliable")
    }
}

#[async_trait::async_trait]
impl ObjectStore for Unreliable {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let is_create = options.mode == PutMode::Create;
        let ambiguous = async || match is_create && self.fails().await {
            true => Err(Error::AlreadyExists { path: path.to_string(), source: "ambiguous".into() }),
            false => self.risk().await,
        };
        ambiguous().await?;
        let landed = self.0.objects.put_opts(path, payload, options).await?;
        self.note_written(path);
        ambiguous().await.map(|()| landed)
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.risk().await?;
        let found = self.0.objects.get_opts(path, options).await;
        let found = found.map(|found| GetResult { meta: self.dated(found.meta.clone()), ..found });
        self.risk().await.and(found)
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.0.objects.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = async |store: Self, path: Path| {
            store.risk().await?;
            store.0.objects.delete(&path).await?;
            store.risk().await.map(|()| path)
        };
        paths.and_then(move |path| delete(store.clone(), path)).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix) = (self.clone(), prefix.cloned());
        let listing = async move {
            store.risk().await?;
            let objects: Vec<_> =
                store.0.objects.list(prefix.as_ref()).map_ok(|object| store.dated(object)).collect().await;
            store.risk().await.map(|()| stream::iter(objects))
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.risk().await?;
        self.0.objects.copy_opts(from, to, options).await?;
        self.note_written(to);
        self.risk().await
    }
}
