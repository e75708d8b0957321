//! Reads and writes tables' metadata files. They never change, so the caches are never stale.

use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;
use calve_iceberg::{ManifestFile, ManifestIndex, PartitionSpec, Snapshot, TableMetadata, read_manifest_list};
use calve_storage::Storage;
use moka::future::Cache;
use moka::policy::EvictionPolicy;
use tokio::task::spawn_blocking;

use crate::{Error, Result};

const METADATA_BYTES: u64 = 64 << 20;
const LIST_BYTES: u64 = 32 << 20;
const INDEX_BYTES: u64 = 256 << 20;

/// Values with the bytes that they take.
type Weighed<K, V> = Cache<K, (Arc<V>, usize)>;

pub(crate) struct Files {
    storage: Storage,
    metadata: Weighed<String, TableMetadata>,
    lists: Weighed<String, Vec<ManifestFile>>,
    /// By path and first row id, which the entries inherit, and which an upgrade of the table assigns later.
    indexes: Weighed<(String, Option<i64>), ManifestIndex>,
}

fn weighed<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static>(bytes: u64) -> Weighed<K, V> {
    Cache::builder()
        .max_capacity(bytes)
        // The newest file is the one that is wanted, however often its predecessors were.
        .eviction_policy(EvictionPolicy::lru())
        .weigher(|_, (_, size): &(Arc<V>, usize)| u32::try_from(*size).unwrap_or(u32::MAX))
        .build()
}

/// An estimate. The file's size is no guide, since it may be compressed.
fn metadata_size(metadata: &TableMetadata) -> usize {
    let fields: usize = metadata.schemas().iter().map(|schema| schema.highest_field_id().unsigned_abs() as usize).sum();
    let properties: usize = metadata.properties().iter().map(|(name, value)| name.len() + value.len()).sum();
    4096 + properties + 256 * (fields.min(100_000) + metadata.metadata_log().len()) + 2048 * metadata.snapshots().len()
}

/// Avro has no end mark, so a list that was cut between two blocks shows only in what its snapshot counted.
fn whole_list(bytes: &[u8], data_files: Option<i64>) -> calve_iceberg::Result<Vec<ManifestFile>> {
    let list = read_manifest_list(bytes)?;
    let listed = list.iter().try_fold(0i64, |sum, manifest| sum.checked_add(manifest.live_files()?));
    match listed.zip(data_files) {
        Some((listed, counted)) if listed < counted => Err(calve_iceberg::Error::CorruptManifest(format!(
            "it lists {listed} files, and its snapshot has {counted}"
        ))),
        _ => Ok(list),
    }
}

impl Files {
    pub(crate) fn new(storage: Storage) -> Self {
        Self { storage, metadata: weighed(METADATA_BYTES), lists: weighed(LIST_BYTES), indexes: weighed(INDEX_BYTES) }
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    pub(crate) async fn read(&self, what: &'static str, location: &str) -> Result<Bytes> {
        self.storage.read(location).await.map_err(|error| match error {
            calve_storage::Error::NotFound { location } => Error::MissingFile { what, location },
            other => other.into(),
        })
    }

    /// Decodes off the async runtime.
    async fn load<V: Send + 'static>(
        &self,
        what: &'static str,
        location: &str,
        decode: impl FnOnce(&[u8]) -> calve_iceberg::Result<V> + Send + 'static,
        size: fn(&V) -> usize,
    ) -> Result<(Arc<V>, usize)> {
        let bytes = self.read(what, location).await?;
        let decoded = spawn_blocking(move || decode(&bytes)).await?;
        let value = decoded.map_err(|source| Error::File { location: location.to_owned(), source: source.into() })?;
        let size = size(&value);
        Ok((Arc::new(value), size))
    }

    pub(crate) async fn metadata(&self, location: &str) -> Result<Arc<TableMetadata>> {
        let load = self.load("metadata file", location, TableMetadata::from_bytes, metadata_size);
        Ok(self.metadata.try_get_with_by_ref(location, Box::pin(load)).await.map_err(Arc::unwrap_or_clone)?.0)
    }

    pub(crate) async fn remember_metadata(&self, location: String, metadata: Arc<TableMetadata>) {
        let size = metadata_size(&metadata);
        self.metadata.insert(location, (metadata, size)).await;
    }

    pub(crate) async fn manifests(&self, table: &str, snapshot: &Snapshot) -> Result<Arc<Vec<ManifestFile>>> {
        let Some(location) = &snapshot.manifest_list else {
            let feature = "a snapshot without a manifest list".to_owned();
            return Err(Error::Unsupported { table: table.to_owned(), feature });
        };
        let data_files = snapshot.summary_count("total-data-files");
        let decode = move |bytes: &[u8]| whole_list(bytes, data_files);
        let load = self.load("manifest list", location, decode, |list| 512 * (list.len() + 1));
        Ok(self.lists.try_get_with_by_ref(location, Box::pin(load)).await.map_err(Arc::unwrap_or_clone)?.0)
    }

    pub(crate) async fn index(&self, manifest: &ManifestFile, spec: &Arc<PartitionSpec>) -> Result<Arc<ManifestIndex>> {
        let load = async {
            let (listed, spec) = (manifest.clone(), spec.clone());
            let decode = move |bytes: &[u8]| ManifestIndex::new(bytes, &listed, &spec);
            Box::pin(self.load("manifest", &manifest.path, decode, ManifestIndex::memory_size)).await
        };
        let key = (manifest.path.clone(), manifest.first_row_id);
        Ok(self.indexes.try_get_with(key, load).await.map_err(Arc::unwrap_or_clone)?.0)
    }
}
