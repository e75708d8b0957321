//! The local file system, with writes that survive a power cut.
//!
//! `object_store` never syncs, so a catalog pointer could otherwise outlive the contents of the files it names.

use std::collections::HashSet;
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::future::ok;
use futures::stream::{self, BoxStream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use parking_lot::Mutex;
use tokio_util::context::TokioContext;

use crate::Pool;

const MAX_REMEMBERED_DIRECTORIES: usize = 4096;
/// The caller of a longer read may want it as a stream.
const MOST_READ_AT_ONCE: u64 = 1 << 20;

static READERS: LazyLock<Pool> = LazyLock::new(|| Pool::new("calve-read", 2));

type SyncFn = dyn Fn(&std::path::Path) -> io::Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct DurableLocal {
    files: LocalFileSystem,
    sync: Arc<SyncFn>,
    /// Directories whose whole chain of parents this process has synced. That a directory exists proves nothing:
    /// another writer may just have made it.
    anchored: Arc<Mutex<HashSet<PathBuf>>>,
}

impl DurableLocal {
    pub(crate) fn new() -> Self {
        Self::with_sync(Arc::new(|path| File::open(path)?.sync_all()))
    }

    fn with_sync(sync: Arc<SyncFn>) -> Self {
        Self { files: LocalFileSystem::new(), sync, anchored: Arc::default() }
    }

    async fn make_durable(&self, location: &Path) -> Result<()> {
        let (this, file) = (self.clone(), self.files.path_to_filesystem(location)?);
        let synced = tokio::task::spawn_blocking(move || this.sync_upwards(&file)).await?;
        synced.map_err(|error| object_store::Error::Generic { store: "LocalFileSystem", source: error.into() })
    }

    fn sync_upwards(&self, file: &std::path::Path) -> io::Result<()> {
        (self.sync)(file)?;
        let Some(directory) = file.parent() else { return Ok(()) };
        (self.sync)(directory)?;

        let mut newly_anchored = Vec::new();
        for (child, parent) in directory.ancestors().zip(directory.ancestors().skip(1)) {
            if self.anchored.lock().contains(child) {
                break;
            }
            match (self.sync)(parent) {
                Ok(()) => {}
                // A directory that cannot be opened or synced at all, such as a container's root, is not one of ours.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::InvalidInput
                    ) => {}
                Err(error) => return Err(error),
            }
            newly_anchored.push(child.to_owned());
        }
        let mut anchored = self.anchored.lock();
        if anchored.len() >= MAX_REMEMBERED_DIRECTORIES {
            anchored.clear();
        }
        anchored.extend(newly_anchored);
        Ok(())
    }
}

impl fmt::Display for DurableLocal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("local disk")
    }
}

impl fmt::Debug for DurableLocal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DurableLocal")
    }
}

#[async_trait]
impl ObjectStore for DurableLocal {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let result = self.files.put_opts(location, payload, options).await?;
        self.make_durable(location).await?;
        Ok(result)
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let parts = self.files.put_multipart_opts(location, options).await?;
        Ok(Box::new(DurableUpload { parts, store: self.clone(), location: location.clone() }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let read = async {
            let is_head = options.head;
            let found = self.files.get_opts(location, options).await?;
            if is_head || found.range.end - found.range.start > MOST_READ_AT_ONCE {
                return Ok(found);
            }
            let (meta, range, attributes) = (found.meta.clone(), found.range.clone(), found.attributes.clone());
            let payload = GetResultPayload::Stream(stream::once(ok(found.bytes().await?)).boxed());
            Ok(GetResult { payload, meta, range, attributes })
        };
        TokioContext::new(read, READERS.handle()).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        TokioContext::new(self.files.get_ranges(location, ranges), READERS.handle()).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.copy_opts(from, to, options).await?;
        self.make_durable(to).await
    }
}

#[derive(Debug)]
struct DurableUpload {
    parts: Box<dyn MultipartUpload>,
    store: DurableLocal,
    location: Path,
}

#[async_trait]
impl MultipartUpload for DurableUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.parts.put_part(data)
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let result = self.parts.complete().await?;
        self.store.make_durable(&self.location).await?;
        Ok(result)
    }

    async fn abort(&mut self) -> Result<()> {
        self.parts.abort().await
    }
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;

    use super::*;

    #[tokio::test]
    async fn a_write_syncs_the_file_and_then_every_directory_that_may_be_new() {
        let root = tempfile::tempdir().unwrap();
        let synced = Arc::new(Mutex::new(Vec::new()));
        let log = synced.clone();
        let store = DurableLocal::with_sync(Arc::new(move |path| {
            assert!(path.exists());
            log.lock().push(path.to_owned());
            Ok(())
        }));
        let at = |name: &str| root.path().join(name);
        let key = |name: &str| Path::parse(at(name).to_str().unwrap()).unwrap();

        store.put(&key("t/metadata/1"), "x".into()).await.unwrap();
        let chain: Vec<_> = at("t/metadata/1").ancestors().map(PathBuf::from).collect();
        assert_eq!(std::mem::take(&mut *synced.lock()), chain);

        let mut upload = store.put_multipart(&key("t/data/2")).await.unwrap();
        upload.put_part("y".into()).await.unwrap();
        upload.complete().await.unwrap();
        assert_eq!(*synced.lock(), [at("t/data/2"), at("t/data"), at("t")]);
    }

    #[tokio::test]
    async fn a_failed_sync_fails_the_write() {
        let root = tempfile::tempdir().unwrap();
        let store = DurableLocal::with_sync(Arc::new(|_| Err(ErrorKind::StorageFull.into())));
        let key = Path::parse(root.path().join("f").to_str().unwrap()).unwrap();
        assert!(store.put(&key, "x".into()).await.is_err());
    }
}
