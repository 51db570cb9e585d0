//! The folder or bucket under a lake. An object is written once, and is durable before it is visible.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use testlake_proto::with_causes;
use url::Url;

use crate::clock::{Clock, WallClock};
use crate::{LakeError, upkeep};

const SMALL_BYTES: u64 = 4 << 10;

#[derive(Clone, Debug)]
pub struct Store {
    name: Arc<str>,
    objects: Arc<dyn ObjectStore>,
    /// `LocalFileSystem` syncs nothing when a name is taken, so a folder is written to directly.
    folder: Option<PathBuf>,
    pub(crate) clock: Arc<dyn Clock>,
}

impl Store {
    /// `location` is a folder that exists, or a bucket's URL. A request that gets no answer fails after `timeout`.
    pub fn open(location: &str, timeout: Duration) -> Result<Self, LakeError> {
        let refused = |cause: &dyn Error| LakeError::Location(format!("cannot open the lake {location}: {cause}"));
        let Some(folder) = folder_of(location) else {
            let url = Url::parse(location).map_err(|cause| refused(&cause))?;
            let prefix = Path::from_url_path(url.path()).map_err(|cause| refused(&cause))?;
            // A store on plain HTTP must also open where the system has no certificates.
            let bucket = bucket(&url, timeout, true).or_else(|_| bucket(&url, timeout, false));
            let bucket = bucket.map_err(|cause| refused(&*cause))?;
            return Ok(Self::new(location, Arc::new(PrefixStore::new(bucket, prefix))));
        };
        if !folder.is_dir() {
            let hint = "run `testlake ingest` first, or name a lake with --lake; questions can also go to a --server";
            return Err(LakeError::Location(format!("there is no lake at {location}; {hint}")));
        }
        let objects = LocalFileSystem::new_with_prefix(&folder).map_err(|cause| refused(&cause))?;
        let folder = path::absolute(folder).map_err(|cause| refused(&cause))?;
        Ok(Self { folder: Some(folder), ..Self::new(location, Arc::new(objects)) })
    }

    /// As [`Store::open`], but makes a missing folder.
    pub fn open_or_create(location: &str, timeout: Duration) -> Result<Self, LakeError> {
        if let Some(folder) = folder_of(location) {
            path::absolute(folder)
                .and_then(|folder| create_folder(&folder))
                .map_err(|cause| LakeError::Location(format!("cannot create the lake {location}: {cause}")))?;
        }
        Self::open(location, timeout)
    }

    pub(crate) fn new(name: &str, objects: Arc<dyn ObjectStore>) -> Self {
        Self { name: name.into(), objects, folder: None, clock: Arc::new(WallClock) }
    }

    pub(crate) fn unavailable(&self, cause: &dyn Error) -> LakeError {
        self.refusal(with_causes(cause))
    }

    pub(crate) fn refusal(&self, cause: impl ToString) -> LakeError {
        LakeError::Unavailable { lake: self.name.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn now_ms(&self) -> i64 {
        self.clock.now_ms()
    }

    /// Some stores that speak S3 ignore the condition, and would let two writers take one version.
    pub async fn check_refuses_second_create(&self) -> Result<(), LakeError> {
        let (path, name) = (Path::from_iter([upkeep::FOLDER, "probe"]), &self.name);
        if self.folder.is_none()
            && self.create(&path, "probe".into()).await?
            && self.create(&path, "probe".into()).await?
        {
            return Err(LakeError::Location(format!(
                "the store of {name} lets an object be created twice, so two writers would overwrite each other's commits; \
                 use one that honours conditional writes (If-None-Match)"
            )));
        }
        Ok(())
    }

    fn unless_absent<T>(&self, answer: object_store::Result<T>) -> Result<Option<T>, LakeError> {
        match answer {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            answer => answer.map(Some).map_err(|cause| self.unavailable(&cause)),
        }
    }

    pub(crate) async fn read(&self, path: &Path) -> Result<Option<Bytes>, LakeError> {
        // Each question reads its token and asks for the next commit, and a change of threads takes longer than that.
        if let Some(file) = self.folder.as_ref().map(|folder| folder.join(path.as_ref())) {
            match file.metadata() {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
                Ok(known)
                    if known.len() <= SMALL_BYTES
                        && let Ok(content) = fs::read(file) =>
                {
                    return Ok(Some(content.into()));
                }
                _ => {}
            }
        }
        self.unless_absent(async { self.objects.get(path).await?.bytes().await }.await)
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.folder.is_some()
    }

    pub(crate) async fn read_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes, LakeError> {
        if self.is_folder() {
            return Ok(self.read_in_folder(path, &[range])?.swap_remove(0));
        }
        self.unless_absent(self.objects.get_range(path, range).await)?.ok_or_else(|| LakeError::Missing(path.clone()))
    }

    /// It blocks, as the decoding after it does.
    pub(crate) fn read_in_folder(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, LakeError> {
        let folder = self.folder.as_ref().ok_or_else(|| self.refusal("it is no folder"))?;
        let parts = File::open(folder.join(path.as_ref()))
            .and_then(|file| ranges.iter().map(|range| read_part(&file, range)).collect());
        parts.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => LakeError::Missing(path.clone()),
            _ => self.unavailable(&cause),
        })
    }

    pub(crate) async fn head(&self, path: &Path) -> Result<Option<ObjectMeta>, LakeError> {
        self.unless_absent(self.objects.head(path).await)
    }

    pub(crate) async fn exists(&self, path: &Path) -> Result<bool, LakeError> {
        Ok(self.head(path).await?.is_some())
    }

    /// Whether there was anything to copy.
    pub(crate) async fn copy(&self, from: &Path, to: &Path) -> Result<bool, LakeError> {
        Ok(self.unless_absent(self.objects.copy(from, to).await)?.is_some())
    }

    pub(crate) async fn list_after(&self, folder: &Path, offset: &Path) -> Result<Vec<ObjectMeta>, LakeError> {
        let paths = self.objects.list_with_offset(Some(folder), offset).try_collect();
        paths.await.map_err(|cause| self.unavailable(&cause))
    }

    pub(crate) async fn list(&self, folder: &Path) -> Result<Vec<ObjectMeta>, LakeError> {
        let paths = self.objects.list(Some(folder)).try_collect();
        paths.await.map_err(|cause| self.unavailable(&cause))
    }

    /// Writes unless `path` is taken. `false` does not prove that it is, nor that another writer took it.
    pub(crate) async fn create(&self, path: &Path, content: Bytes) -> Result<bool, LakeError> {
        self.write(path, content, PutMode::Create).await
    }

    pub(crate) async fn overwrite(&self, path: &Path, content: Bytes) -> Result<(), LakeError> {
        self.write(path, content, PutMode::Overwrite).await.map(drop)
    }

    pub(crate) async fn delete(&self, path: &Path) -> Result<(), LakeError> {
        self.unless_absent(self.objects.delete(path).await).map(drop)
    }

    pub(crate) async fn delete_all(&self, paths: Vec<Path>) -> Result<(), LakeError> {
        let mut answers = self.objects.delete_stream(futures::stream::iter(paths).map(Ok).boxed());
        while let Some(answer) = answers.next().await {
            self.unless_absent(answer)?;
        }
        Ok(())
    }

    /// For a file that no commit names. One that stays behind is harmless.
    pub(crate) async fn discard(&self, path: &Path) {
        if let Err(error) = self.delete(path).await {
            tracing::debug!(%path, %error, "an unused file was not deleted");
        }
    }

    async fn write(&self, path: &Path, content: Bytes, mode: PutMode) -> Result<bool, LakeError> {
        let Some(folder) = &self.folder else {
            return match self.objects.put_opts(path, content.into(), mode.into()).await {
                Ok(_) => Ok(true),
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                Err(cause) => Err(self.unavailable(&cause)),
            };
        };
        let file = folder.join(path.as_ref());
        let written = tokio::task::spawn_blocking(move || write_synced(&file, &content, &mode)).await;
        written.map_err(io::Error::from).flatten().map_err(|cause| self.unavailable(&cause))
    }
}

pub(crate) fn modified_ms(object: &ObjectMeta) -> i64 {
    object.last_modified.timestamp_millis()
}

fn folder_of(location: &str) -> Option<PathBuf> {
    match location.split_once("://") {
        None => Some(location.into()),
        Some(("file", _)) => Url::parse(location).ok()?.to_file_path().ok(),
        Some(_) => None,
    }
}

fn bucket(url: &Url, timeout: Duration, has_certificates: bool) -> Result<Arc<dyn ObjectStore>, Box<dyn Error>> {
    let backoff = BackoffConfig { max_backoff: timeout / 8, init_backoff: timeout / 300, base: 2.0 };
    let retry = RetryConfig { backoff, max_retries: 10, retry_timeout: timeout };
    let without = (!has_certificates).then(|| (ClientConfigKey::NoSystemCertificates, "true".to_owned()));
    let settings = without.into_iter().chain([(ClientConfigKey::Timeout, format!("{}ms", timeout.as_millis()))]);
    let url = url.as_str();
    Ok(match url.split_once(':').unwrap_or_default().0 {
        "s3" => {
            let builder = AmazonS3Builder::from_env().with_url(url).with_retry(retry);
            Arc::new(
                settings
                    .fold(builder, |all, (key, value)| all.with_config(AmazonS3ConfigKey::Client(key), value))
                    .build()?,
            )
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_url(url).with_retry(retry);
            Arc::new(
                settings
                    .fold(builder, |all, (key, value)| all.with_config(GoogleConfigKey::Client(key), value))
                    .build()?,
            )
        }
        "az" => {
            let builder = MicrosoftAzureBuilder::from_env().with_url(url).with_retry(retry);
            Arc::new(
                settings
                    .fold(builder, |all, (key, value)| all.with_config(AzureConfigKey::Client(key), value))
                    .build()?,
            )
        }
        _ => return Err("a lake is a folder, or an s3://, gs:// or az:// URL; a server's URL goes in --server".into()),
    })
}

fn read_part(mut file: &File, range: &Range<u64>) -> io::Result<Bytes> {
    let mut content = Vec::with_capacity((range.end - range.start) as usize);
    file.seek(io::SeekFrom::Start(range.start))?;
    file.take(range.end - range.start).read_to_end(&mut content)?;
    Ok(content.into())
}

fn write_synced(file: &path::Path, content: &[u8], mode: &PutMode) -> io::Result<bool> {
    let folder = file.parent().unwrap_or(file);
    create_folder(folder)?;
    // `File::create_new` gives the usual permissions, where a temporary file would be private.
    let mut staged = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    staged.write_all(content)?;
    staged.as_file().sync_all()?;
    let placed = if *mode == PutMode::Create { staged.persist_noclobber(file) } else { staged.persist(file) };
    // Also when the name is taken: its writer may not have synced the folder yet.
    File::open(folder)?.sync_all()?;
    match placed {
        Ok(_) => Ok(true),
        Err(refusal) if refusal.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(refusal) => Err(refusal.error),
    }
}

fn create_folder(folder: &path::Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    fs::create_dir_all(folder)?;
    File::open(parent)?.sync_all()
}
