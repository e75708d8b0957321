//! Writes the manifests, the manifest list and the metadata file of a table's next state.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use calve_iceberg::{
    AddedFiles, DataFile, MAIN_BRANCH, ManifestFile, SnapshotDraft, TableChange as Updates, TableMetadata, TableUpdate,
};
use calve_storage::Storage;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::TableChange;
use super::swap::Base;
use super::thin::{self, Candidate};
use crate::{Catalog, Error, Paths, Result};

const CONCURRENT_READS: usize = 16;

/// An attempt holds a blocking thread while it waits for file writes, which need blocking threads too.
static THREADS: Semaphore = Semaphore::const_new(64);

/// Produces one table's next state, once for each attempt.
#[derive(Default)]
pub(super) struct Producer {
    /// Written by the first attempt. The entries inherit their place in history from each attempt's manifest list.
    appended: Option<Arc<Appended>>,
}

struct Appended {
    snapshot_id: i64,
    files: AddedFiles,
}

/// Every file that it names is durable.
pub(super) struct Produced {
    pub(super) metadata: Arc<TableMetadata>,
    pub(super) location: String,
    pub(super) snapshot_id: Option<i64>,
    /// What no other attempt can use.
    pub(super) attempt_files: Vec<String>,
}

impl Producer {
    /// Applies the updates of `first`, and then appends the files of all `changes` as one snapshot.
    pub(super) async fn produce(
        &mut self,
        catalog: &Arc<Catalog>,
        base: &Base,
        first: &TableChange,
        changes: &[&TableChange],
    ) -> Result<Produced> {
        let files = || changes.iter().flat_map(|change| &change.added);
        let appends = files().next().is_some();
        if let Some(location) = base.location.clone().filter(|_| !appends && first.updates.is_empty()) {
            return Ok(Produced {
                metadata: base.metadata.clone(),
                location,
                snapshot_id: None,
                attempt_files: vec![],
            });
        }
        let mut attempt = Attempt {
            catalog: catalog.clone(),
            table: first.target.path().to_string(),
            now_ms: catalog.now_ms(),
            base: base.clone(),
            updates: first.updates.clone(),
            appended: self.appended.clone(),
            unwritten: Vec::new(),
            attempt_files: Vec::new(),
        };
        let files: Vec<DataFile> = if self.appended.is_none() { files().cloned().collect() } else { Vec::new() };
        // Encoding and merging are too much work for a thread of the async runtime.
        let _thread = THREADS.acquire().await;
        let runtime = Handle::current();
        let work = move || runtime.block_on(attempt.run(&files)).map(|produced| (produced, attempt.appended));
        let (produced, appended) = spawn_blocking(work).await??;
        self.appended = appended;
        Ok(produced)
    }
}

struct Attempt {
    catalog: Arc<Catalog>,
    table: String,
    now_ms: i64,
    base: Base,
    updates: Vec<TableUpdate>,
    appended: Option<Arc<Appended>>,
    /// Written together at the end. Their order does not matter, since nothing points to them before the swap.
    unwritten: Vec<(String, Bytes)>,
    attempt_files: Vec<String>,
}

impl Attempt {
    async fn run(&mut self, new_files: &[DataFile]) -> Result<Produced> {
        let mut metadata = self.apply()?;
        if !new_files.is_empty() {
            let snapshot_id = metadata.new_snapshot_id();
            let files = AddedFiles::write(&metadata, snapshot_id, new_files, || manifest_location(&metadata));
            let mut files = files.map_err(|error| self.error(error))?;
            for manifest in &mut files.manifests {
                self.unwritten.push((manifest.file.path.clone(), std::mem::take(&mut manifest.bytes).into()));
            }
            self.appended = Some(Arc::new(Appended { snapshot_id, files }));
        }
        if let Some(appended) = self.appended.clone() {
            self.add_snapshot(&metadata, &appended).await?;
            metadata = self.apply()?;
        }
        let snapshot_ids = self.excess_snapshots(&metadata);
        if !snapshot_ids.is_empty() {
            self.updates.push(TableUpdate::RemoveSnapshots { snapshot_ids });
            metadata = self.apply()?;
        }

        let location = metadata.next_file_location(self.base.location.as_deref()).map_err(|error| self.error(error))?;
        let json = metadata.to_bytes().map_err(|error| self.error(error))?;
        self.attempt_files.push(location.clone());
        self.unwritten.push((location.clone(), json.into()));
        let storage = self.catalog.storage();
        try_join_all(self.unwritten.iter().map(|(location, bytes)| write(storage, location, bytes.clone()))).await?;
        Ok(Produced {
            metadata: Arc::new(metadata),
            location,
            snapshot_id: self.appended.as_ref().map(|appended| appended.snapshot_id),
            attempt_files: std::mem::take(&mut self.attempt_files),
        })
    }

    /// The base with the updates so far. They need no requirements: the swap fails if the base is not the newest.
    fn apply(&self) -> Result<TableMetadata> {
        let updates = Updates { requirements: Vec::new(), updates: self.updates.clone() };
        self.base
            .metadata
            .apply(&updates, self.base.location.as_deref(), self.now_ms)
            .map_err(|error| self.error(error))
    }

    async fn add_snapshot(&mut self, metadata: &TableMetadata, appended: &Appended) -> Result<()> {
        let id = appended.snapshot_id;
        let parent = match metadata.current_snapshot() {
            Some(parent) => Arc::unwrap_or_clone(
                self.catalog.files.manifests(&self.base.metadata, parent, &Paths::default()).await?,
            ),
            None => Vec::new(),
        };
        let mut draft = SnapshotDraft::append(metadata, MAIN_BRANCH, id, parent).map_err(|error| self.error(error))?;
        draft.add(&appended.files).map_err(|error| self.error(error))?;
        for group in draft.plan_merges().map_err(|error| self.error(error))? {
            let contents = self.read_all(&group).await?;
            let merged =
                draft.merge(&group, &contents, manifest_location(metadata)).map_err(|error| self.error(error))?;
            // At once, so that only one group is in memory.
            write(self.catalog.storage(), &merged.file.path, merged.bytes.into()).await?;
            self.attempt_files.push(merged.file.path);
        }
        let list = metadata.metadata_file_location(&format!("snap-{id}-{}.avro", Uuid::new_v4()));
        let snapshot = draft.finish(list.clone(), BTreeMap::new(), self.now_ms).map_err(|error| self.error(error))?;
        self.updates.extend(snapshot.change.updates);
        self.attempt_files.push(list.clone());
        self.unwritten.push((list, snapshot.manifest_list.into()));
        Ok(())
    }

    async fn read_all(&self, manifests: &[ManifestFile]) -> Result<Vec<Bytes>> {
        let reads = manifests.iter().map(|manifest| self.catalog.files.read("manifest", &manifest.path));
        stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await
    }

    fn excess_snapshots(&self, metadata: &TableMetadata) -> Vec<i64> {
        let heads = metadata.refs().values().map(|head| head.snapshot_id);
        let held: HashSet<i64> = heads.chain(self.base.pinned.iter().copied()).collect();
        let candidates = metadata.snapshots().iter().map(|snapshot| Candidate {
            id: snapshot.snapshot_id,
            timestamp_ms: snapshot.timestamp_ms,
            held: held.contains(&snapshot.snapshot_id),
        });
        thin::excess(candidates.collect(), self.catalog.options.max_snapshots)
    }

    fn error(&self, source: calve_iceberg::Error) -> Error {
        Error::table(&self.table, source)
    }
}

fn manifest_location(metadata: &TableMetadata) -> String {
    metadata.metadata_file_location(&format!("{}-m.avro", Uuid::new_v4()))
}

async fn write(storage: &Storage, location: &str, bytes: Bytes) -> Result<()> {
    match storage.write_new(location, bytes).await {
        // The name is fresh, so what is there came from this very request, which was sent again after a lost reply.
        Ok(()) | Err(calve_storage::Error::AlreadyExists { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
