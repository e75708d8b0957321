//! The one place where a location is resolved, and whole-object operations whose errors name it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use calve_proto::store::S3Access;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3;
use object_store::client::HttpClient;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

use crate::local::DurableLocal;
use crate::location::{Bucket, Location, redact};
use crate::mount::Mounts;
use crate::remote::{self, Web};
use crate::{Error, Result, StorageOptions};

/// Access to every location that this process can name. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Storage(Arc<Inner>);

struct Inner {
    options: StorageOptions,
    io: Handle,
    local: Arc<dyn ObjectStore>,
    buckets: Mutex<HashMap<String, Arc<AmazonS3>>>,
    web: Mutex<Option<Web>>,
    others: Mutex<HashMap<Option<S3Access>, Storage>>,
    mounts: RwLock<Mounts>,
}

/// Connections are kept for so many other sets of keys.
const MOST_OTHERS: usize = 64;

/// The stores are left out, since they would print their credentials.
impl std::fmt::Debug for Inner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.options.fmt(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileInfo {
    pub location: String,
    pub size: u64,
    pub modified_ms: i64,
    pub etag: Option<String>,
}

impl FileInfo {
    fn new(location: String, meta: &ObjectMeta) -> Self {
        Self { location, size: meta.size, modified_ms: meta.last_modified.timestamp_millis(), etag: meta.e_tag.clone() }
    }
}

impl Storage {
    /// All HTTP runs on `io`, where busy query threads cannot starve it.
    pub fn new(options: StorageOptions, io: Handle) -> Self {
        let local = Arc::new(DurableLocal::new());
        Self(Arc::new(Inner {
            options,
            io,
            local,
            buckets: Mutex::default(),
            web: Mutex::default(),
            others: Mutex::default(),
            mounts: RwLock::default(),
        }))
    }

    /// Storage for users' own files, which knows of no volume. It reaches S3 with a stage's keys or endpoint, if given.
    pub fn with_access(&self, access: Option<&S3Access>) -> Self {
        if access.is_none() && self.0.mounts.read().is_empty() {
            return self.clone();
        }
        let mut others = self.0.others.lock();
        if others.len() >= MOST_OTHERS {
            others.clear();
        }
        let options = || access.map_or_else(|| self.0.options.clone(), |access| self.0.options.with_access(access));
        others.entry(access.cloned()).or_insert_with(|| Self::new(options(), self.0.io.clone())).clone()
    }

    /// The I/O runtime.
    pub fn io(&self) -> &Handle {
        &self.0.io
    }

    pub fn resolve(&self, location: &str) -> Result<(Arc<dyn ObjectStore>, Path)> {
        match Location::parse(location)? {
            Location::Local(path) => Ok((self.0.local.clone(), path)),
            Location::Cloud { key, .. } if let Some(mount) = self.mount_of(location) => Ok((mount.store(self)?, key)),
            Location::Cloud { bucket: Bucket::Gcs(_) | Bucket::Azure { .. }, .. } => {
                Err(Error::NoVolume { location: redact(location) })
            }
            Location::Cloud { .. } if !self.0.options.has_credentials() => {
                Err(Error::NoCredentials { location: redact(location) })
            }
            Location::Cloud { bucket: Bucket::S3(bucket), key } => {
                // `object_store` panics on the first request to an endpoint that is not a URL.
                if let Some(endpoint) = self.0.options.endpoint()
                    && !matches!(Location::parse(endpoint), Ok(Location::Http(_)) if !endpoint.contains(' '))
                {
                    return Err(Error::invalid(location, "AWS_ENDPOINT_URL must be an http:// or https:// URL"));
                }
                Ok((self.bucket(bucket).map_err(|error| Error::invalid(location, error))? as Arc<dyn ObjectStore>, key))
            }
            Location::Http(url) => {
                self.web().and_then(|web| web.open(url)).map_err(|error| Error::invalid(location, error))
            }
        }
    }

    pub fn options(&self) -> &StorageOptions {
        &self.0.options
    }

    pub(crate) fn mounts(&self) -> &RwLock<Mounts> {
        &self.0.mounts
    }

    /// A client whose requests run on the I/O runtime. The caller limits their time.
    pub fn http(&self) -> object_store::Result<HttpClient> {
        self.web().map(|web| web.0)
    }

    /// Names the location, and the volume that it lies in, in an error of the store that [`Self::resolve`] gave.
    pub fn explain(&self, location: &str, error: &object_store::Error) -> Error {
        match self.mount_of(location) {
            Some(mount) => Error::at(location, error).through(&mount.name),
            None => Error::at(location, error),
        }
    }

    pub(crate) fn bucket(&self, name: &str) -> object_store::Result<Arc<AmazonS3>> {
        let mut buckets = self.0.buckets.lock();
        if let Some(store) = buckets.get(name) {
            return Ok(store.clone());
        }
        let store = remote::s3(name, &self.0.options, &self.0.io)?;
        buckets.insert(name.to_owned(), store.clone());
        Ok(store)
    }

    pub(crate) fn web(&self) -> object_store::Result<Web> {
        let mut web = self.0.web.lock();
        match &*web {
            Some(web) => Ok(web.clone()),
            None => Ok(web.insert(Web::new(&self.0.io)?).clone()),
        }
    }

    fn resolve_writable(&self, location: &str) -> Result<(Arc<dyn ObjectStore>, Path)> {
        match Location::parse(location)? {
            Location::Http(_) => Err(Error::ReadOnly { location: redact(location) }),
            _ => self.resolve(location),
        }
    }

    fn resolve_directory(&self, directory: &str) -> Result<(Arc<dyn ObjectStore>, Path)> {
        match Location::parse(directory)? {
            Location::Http(_) => Err(Error::invalid(directory, "a URL cannot be listed; name each file")),
            _ => self.resolve(directory),
        }
    }

    /// Reads a whole object into memory.
    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let (store, path) = self.resolve(location)?;
        async { store.get(&path).await?.bytes().await }.await.map_err(|error| self.explain(location, &error))
    }

    pub async fn read_range(&self, location: &str, range: Range<u64>) -> Result<Bytes> {
        let (store, path) = self.resolve(location)?;
        store.get_range(&path, range).await.map_err(|error| self.explain(location, &error))
    }

    /// Writes an object durably, and never over one that exists.
    pub async fn write_new(&self, location: &str, bytes: Bytes) -> Result<()> {
        let (store, path) = self.resolve_writable(location)?;
        let written = store.put_opts(&path, bytes.into(), PutMode::Create.into()).await;
        written.map(drop).map_err(|error| self.explain(location, &error))
    }

    /// Writes an object under a name that nobody else uses.
    pub async fn write_fresh(&self, location: &str, bytes: Bytes) -> Result<()> {
        match self.write_new(location, bytes).await {
            // What is there came from this very request, which was sent again after a lost reply.
            Err(Error::AlreadyExists { .. }) => Ok(()),
            written => written,
        }
    }

    /// Writes an object durably, in the place of any that has the name.
    pub async fn replace(&self, location: &str, bytes: Bytes) -> Result<()> {
        let (store, path) = self.resolve_writable(location)?;
        store.put(&path, bytes.into()).await.map(drop).map_err(|error| self.explain(location, &error))
    }

    /// A directory is [`Error::NotFound`], as it is on S3.
    pub async fn head(&self, location: &str) -> Result<FileInfo> {
        let (store, path) = self.resolve(location)?;
        let meta = store.head(&path).await.map_err(|error| self.explain(location, &error))?;
        Ok(FileInfo::new(location.to_owned(), &meta))
    }

    /// Every file under a directory, at any depth and in no order, spelled as `directory` is.
    pub fn list(&self, directory: &str) -> BoxStream<'static, Result<FileInfo>> {
        let (store, prefix) = match self.resolve_directory(directory) {
            Ok(resolved) => resolved,
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        let base = directory.strip_suffix('/').unwrap_or(directory).to_owned();
        let (this, directory) = (self.clone(), directory.to_owned());
        store
            .list(Some(&prefix))
            .map_ok(move |meta| {
                let key = meta.location.as_ref();
                let relative = key.strip_prefix(prefix.as_ref()).unwrap_or(key).trim_start_matches('/');
                FileInfo::new(format!("{base}/{relative}"), &meta)
            })
            .map_err(move |error| this.explain(&directory, &error))
            .boxed()
    }

    /// The names of the files directly in a directory, in no order. One that does not exist has none.
    pub async fn file_names(&self, directory: &str) -> Result<Vec<String>> {
        let (store, prefix) = self.resolve_directory(directory)?;
        let listed = store.list_with_delimiter(Some(&prefix)).await.map_err(|error| self.explain(directory, &error))?;
        Ok(listed.objects.iter().filter_map(|file| file.location.filename()).map(str::to_owned).collect())
    }

    /// Within one bucket, or on disk. It replaces a file that has the new name.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let ((store, old), (_, new)) = (self.resolve_writable(from)?, self.resolve_writable(to)?);
        store.rename(&old, &new).await.map_err(|error| Error::at(to, &error))
    }

    /// An object's bytes, a piece at a time.
    pub async fn stream(&self, location: &str) -> Result<BoxStream<'static, Result<Bytes>>> {
        const PIECE_BYTES: u64 = 8 << 20;
        let ((store, path), size) = (self.resolve(location)?, self.head(location).await?.size);
        let place = Arc::new((store, path, location.to_owned()));
        let piece = move |start: u64| {
            let place = Arc::clone(&place);
            async move {
                let (store, path, location) = &*place;
                let read = store.get_range(path, start..size.min(start + PIECE_BYTES)).await;
                read.map_err(|error| Error::at(location, &error))
            }
        };
        Ok(stream::iter((0..size).step_by(PIECE_BYTES as usize)).map(piece).buffered(2).boxed())
    }

    /// Deleting what is not there succeeds.
    pub async fn delete(&self, location: &str) -> Result<()> {
        let (store, path) = self.resolve_writable(location)?;
        match store.delete(&path).await.map_err(|error| self.explain(location, &error)) {
            Err(Error::NotFound { .. }) => Ok(()),
            other => other,
        }
    }
}
