//! Reads and writes tables' metadata files. They never change, so the caches are never stale. Another system may use
//! their names again for a new table, so the keys hold the table's UUID.

use std::hash::Hash;
use std::slice;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use calve_iceberg::view::ViewMetadata;
use calve_iceberg::{
    ManifestEntry, ManifestFile, ManifestIndex, PartitionSpec, Shortfall, Snapshot, TableMetadata, read_live_paths,
    read_manifest, read_manifest_list,
};
use calve_storage::{Pool, Storage};
use futures::{StreamExt, TryStreamExt, stream};
use moka::future::Cache;
use moka::policy::EvictionPolicy;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use crate::{Error, Paths, Result};

static INDEXERS: LazyLock<Pool> = LazyLock::new(|| Pool::new("calve-index", 1));

pub(crate) const CONCURRENT_MANIFESTS: usize = 16;
const METADATA_BYTES: u64 = 64 << 20;
const VIEW_BYTES: u64 = 16 << 20;
const LIST_BYTES: u64 = 32 << 20;

/// Values with the bytes that they take.
pub(crate) type Weighed<K, V> = Cache<K, (Arc<V>, usize)>;

pub(crate) struct Files {
    storage: Storage,
    metadata: Weighed<String, TableMetadata>,
    views: Weighed<String, ViewMetadata>,
    /// By the locations read, and the snapshot that they were checked against.
    lists: Weighed<(Uuid, Vec<String>, i64), Vec<ManifestFile>>,
    indexes: Weighed<IndexKey, ManifestIndex>,
}

/// Where a manifest was read, since copies of a table record the same paths, and what its entries inherit. An upgrade
/// of the table assigns the first row id later.
#[derive(PartialEq, Eq, Hash)]
struct IndexKey {
    table: Uuid,
    location: String,
    added_snapshot_id: i64,
    sequence_number: i64,
    first_row_id: Option<i64>,
}

pub(crate) fn weighed<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static>(bytes: u64) -> Weighed<K, V> {
    Cache::builder()
        .max_capacity(bytes)
        // The newest file is the one that is wanted, however often its predecessors were.
        .eviction_policy(EvictionPolicy::lru())
        .weigher(|_, (_, size): &(Arc<V>, usize)| u32::try_from(*size).unwrap_or(u32::MAX))
        .build()
}

/// Loads a value once, however many ask for it at the same time.
async fn cached<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static>(
    cache: &Weighed<K, V>,
    key: K,
    load: impl Future<Output = Result<V>>,
    size: fn(&V) -> usize,
) -> Result<Arc<V>> {
    let load = Box::pin(load);
    let weigh = async move {
        let value = load.await?;
        let size = size(&value);
        Ok::<_, Error>((Arc::new(value), size))
    };
    Ok(cache.try_get_with(key, weigh).await.map_err(Arc::unwrap_or_clone)?.0)
}

fn list_size(manifests: usize) -> usize {
    512 * (manifests + 1)
}

/// An estimate. The file's size is no guide, since it may be compressed.
pub(crate) fn metadata_size(metadata: &TableMetadata) -> usize {
    let fields: usize = metadata.schemas().iter().map(|schema| schema.highest_field_id().unsigned_abs() as usize).sum();
    let properties: usize = metadata.properties().iter().map(|(name, value)| name.len() + value.len()).sum();
    let entries = metadata.snapshots().len() + metadata.statistics_blobs();
    4096 + properties + 256 * (fields.min(100_000) + metadata.metadata_log().len()) + 2048 * entries
}

impl Files {
    pub(crate) fn new(storage: Storage, index_bytes: u64) -> Self {
        Self {
            storage,
            metadata: weighed(METADATA_BYTES),
            views: weighed(VIEW_BYTES),
            lists: weighed(LIST_BYTES),
            indexes: weighed(index_bytes),
        }
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    /// As the caches weigh their entries.
    pub(crate) fn cached_bytes(&self) -> u64 {
        let Self { metadata, views, lists, indexes, .. } = self;
        metadata.weighted_size() + views.weighted_size() + lists.weighted_size() + indexes.weighted_size()
    }

    pub(crate) async fn read(&self, what: &'static str, location: &str) -> Result<Bytes> {
        self.storage.read(location).await.map_err(|error| match error {
            calve_storage::Error::NotFound { location } => Error::MissingFile { what, location },
            other => other.into(),
        })
    }

    /// Writes a file under a fresh name.
    pub(crate) async fn write(&self, location: &str, bytes: Bytes) -> Result<()> {
        Ok(self.storage.write_fresh(location, bytes).await?)
    }

    async fn fetch(&self, what: &'static str, location: &str, paths: &Paths) -> Result<Bytes> {
        match paths.in_memory(location) {
            Some(bytes) => Ok(bytes),
            None => self.read(what, location).await,
        }
    }

    /// Decodes off the async runtime.
    async fn load<V: Send + 'static>(
        &self,
        what: &'static str,
        (location, paths): (&str, &Paths),
        decode: impl FnOnce(&[u8]) -> calve_iceberg::Result<V> + Send + 'static,
    ) -> Result<V> {
        let bytes = self.fetch(what, location, paths).await?;
        spawn_blocking(move || decode(&bytes)).await?.map_err(|source| Error::file(location, source))
    }

    pub(crate) async fn metadata(&self, location: &str) -> Result<Arc<TableMetadata>> {
        let paths = Paths::default();
        let load = self.load("metadata file", (location, &paths), TableMetadata::from_bytes);
        cached(&self.metadata, location.to_owned(), load, metadata_size).await
    }

    pub(crate) async fn view(&self, location: &str) -> Result<Arc<ViewMetadata>> {
        let paths = Paths::default();
        let load = self.load("metadata file", (location, &paths), ViewMetadata::from_bytes);
        cached(&self.views, location.to_owned(), load, |view| 4 * view.to_bytes().map_or(0, |json| json.len())).await
    }

    pub(crate) async fn remember_metadata(&self, location: String, metadata: Arc<TableMetadata>) {
        let size = metadata_size(&metadata);
        self.metadata.insert(location, (metadata, size)).await;
    }

    /// For a snapshot that this process has made, which the next commit will build on.
    pub(crate) async fn remember_manifests(&self, metadata: &TableMetadata, snapshot_id: i64, list: Vec<ManifestFile>) {
        if let Some(location) = metadata.snapshot(snapshot_id).and_then(|snapshot| snapshot.manifest_list.clone()) {
            let size = list_size(list.len());
            self.lists.insert((metadata.uuid(), vec![location], snapshot_id), (Arc::new(list), size)).await;
        }
    }

    /// The manifests of a snapshot, checked against its summary.
    pub(crate) async fn manifests(
        &self,
        metadata: &Arc<TableMetadata>,
        snapshot: &Snapshot,
        paths: &Paths,
    ) -> Result<Arc<Vec<ManifestFile>>> {
        let sources = snapshot.manifest_list.as_ref().map(slice::from_ref).or(snapshot.manifests.as_deref());
        let sources: Vec<String> = sources.unwrap_or_default().iter().map(|path| paths.locate(path).into()).collect();
        let load = async {
            let list = self.unchecked_manifests(metadata, snapshot, paths).await?;
            let shortfall = Shortfall::of(snapshot, &list);
            if shortfall.is_empty() {
                return Ok(list);
            }
            if let Some(parent) = snapshot.parent_snapshot_id.and_then(|id| metadata.snapshot(id))
                && let Ok(earlier) = self.unchecked_manifests(metadata, parent, paths).await
                && shortfall.is_explained_by(&Shortfall::of(parent, &earlier))
            {
                return Ok(list);
            }
            let suspects = sources.iter().take(5).map(String::as_str).collect::<Vec<_>>().join(" or ");
            Err(Error::file(&suspects, calve_iceberg::Error::CorruptManifest(shortfall.to_string())))
        };
        cached(&self.lists, (metadata.uuid(), sources.clone(), snapshot.snapshot_id), load, |list| {
            list_size(list.len())
        })
        .await
    }

    async fn unchecked_manifests(
        &self,
        metadata: &Arc<TableMetadata>,
        snapshot: &Snapshot,
        paths: &Paths,
    ) -> Result<Vec<ManifestFile>> {
        if let Some(list) = &snapshot.manifest_list {
            return self.load("manifest list", (&paths.locate(list), paths), read_manifest_list).await;
        }
        let describe = |path: String| async move {
            let (location, metadata, id) = (paths.locate(&path).into_owned(), metadata.clone(), snapshot.snapshot_id);
            self.load("manifest", (&location, paths), move |bytes| {
                ManifestFile::from_manifest(&path, bytes, id, &metadata)
            })
            .await
        };
        let embedded = snapshot.manifests.clone().unwrap_or_default();
        stream::iter(embedded).map(describe).buffered(CONCURRENT_MANIFESTS).try_collect().await
    }

    pub(crate) async fn entries(
        &self,
        manifest: &ManifestFile,
        spec: &Arc<PartitionSpec>,
        paths: &Paths,
    ) -> Result<Vec<ManifestEntry>> {
        let (listed, spec) = (manifest.clone(), spec.clone());
        self.load("manifest", (&paths.locate(&manifest.path), paths), move |bytes| read_manifest(bytes, &listed, &spec))
            .await
    }

    /// Passes by the cache of indexes, which the manifests of old snapshots would only flood.
    pub(crate) async fn live_paths(
        &self,
        manifest: &ManifestFile,
        spec: &Arc<PartitionSpec>,
    ) -> Result<Vec<(String, i64)>> {
        let (listed, spec) = (manifest.clone(), spec.clone());
        self.load("manifest", (&manifest.path, &Paths::default()), move |bytes| read_live_paths(bytes, &listed, &spec))
            .await
    }

    pub(crate) async fn index(
        &self,
        table: Uuid,
        manifest: &ManifestFile,
        spec: &Arc<PartitionSpec>,
        paths: &Paths,
    ) -> Result<Arc<ManifestIndex>> {
        let location = paths.locate(&manifest.path);
        let load = async {
            let (listed, spec) = (manifest.clone(), spec.clone());
            let bytes = self.fetch("manifest", &location, paths).await?;
            let index = INDEXERS.handle().spawn_blocking(move || ManifestIndex::new(&bytes, &listed, &spec)).await?;
            index.map_err(|source| Error::file(&location, source))
        };
        let ManifestFile { added_snapshot_id, sequence_number, first_row_id, .. } = *manifest;
        let key = IndexKey { table, location: location.to_string(), added_snapshot_id, sequence_number, first_row_id };
        cached(&self.indexes, key, load, ManifestIndex::memory_size).await
    }
}
