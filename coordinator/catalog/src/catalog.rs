//! Opens the catalog, and ties its store and its warehouse to each other on first use.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, slice};

use calve_proto::store as pb;
use calve_storage::{Marker, Removal, Storage, local_path, redact};
use calve_store::{Outcome, RecentReads, Revision, Store};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::commit::Queues;
use crate::external::LastOpened;
use crate::files::Files;
use crate::journal::Journal;
use crate::lake::Lake;
use crate::objects::add_first_database;
use crate::readers::Readers;
use crate::records::{Backoff, Edit, ROOT, ROOT_KEY, Reader};
use crate::{BackupError, Error, Result};

pub const DEFAULT_DATABASE: &str = "main";
/// The schema that every new database has.
pub const DEFAULT_SCHEMA: &str = "public";

/// How long commits go on without a look at the warehouse's marker.
pub(crate) const MARKER_TRUST: Duration = Duration::from_secs(1);

/// Milliseconds since the Unix epoch.
pub type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

#[derive(Clone)]
pub struct CatalogOptions {
    pub clock: Clock,
    /// Past this many snapshots in a table, a commit thins the older ones.
    pub max_snapshots: usize,
    /// How often the oldest running statement is published.
    pub publish_interval: Duration,
    /// The memory for the indexes of manifests.
    pub index_bytes: u64,
    /// Encrypts the secrets of volumes and catalog integrations. Without it, a file in the warehouse holds the key.
    pub secret_key: Option<String>,
}

impl Default for CatalogOptions {
    fn default() -> Self {
        let clock = || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64);
        Self {
            clock: Arc::new(clock),
            max_snapshots: 500,
            publish_interval: Duration::from_secs(30),
            index_bytes: 256 << 20,
            secret_key: None,
        }
    }
}

/// Holds only caches and queues, so any number of processes can open one catalog.
pub struct Catalog {
    store: Arc<dyn Store>,
    warehouse: String,
    marker: Marker,
    pub(crate) options: CatalogOptions,
    pub(crate) files: Files,
    pub(crate) opened: LastOpened,
    pub(crate) lake: Lake,
    pub(crate) queues: Queues,
    pub(crate) readers: Arc<Readers>,
    pub(crate) journal: Journal,
    pub(crate) last_sweep_ms: AtomicI64,
    marker_seen: Mutex<Instant>,
    /// Once a commit or a probe has found this out, reads fail too: they would be stale.
    pub(crate) superseded: OnceLock<calve_storage::Error>,
}

impl Catalog {
    pub async fn open(store: Arc<dyn Store>, storage: Storage, warehouse: String) -> Result<Arc<Self>> {
        Self::open_with(store, storage, warehouse, CatalogOptions::default()).await
    }

    /// Fails where [`Catalog::open`] would set up a new catalog. The warehouse is by default the one that it has.
    pub async fn open_existing(
        store: Arc<dyn Store>,
        storage: Storage,
        warehouse: Option<&str>,
        options: CatalogOptions,
    ) -> Result<Arc<Self>> {
        let recorded = root_of(&*store, None).await?.warehouse;
        Self::open_with(store, storage, warehouse.map_or(recorded, str::to_owned), options).await
    }

    pub async fn open_with(
        store: Arc<dyn Store>,
        storage: Storage,
        warehouse: String,
        options: CatalogOptions,
    ) -> Result<Arc<Self>> {
        let store: Arc<dyn Store> = Arc::new(RecentReads::new(store));
        let given = calve_storage::normalize(&warehouse);
        let mut backoff = Backoff::default();
        let root = loop {
            match set_up(&store, &storage, &given, &options).await? {
                Some(root) => break root,
                None => backoff.pause().await?,
            }
        };
        Ok(Arc::new(Self {
            readers: Readers::start(store.clone(), storage.io(), options.publish_interval).await?,
            store,
            marker: marker_of(&root),
            warehouse: root.warehouse,
            files: Files::new(storage, options.index_bytes),
            options,
            opened: LastOpened::default(),
            lake: Lake::default(),
            queues: Queues::default(),
            journal: Journal::default(),
            last_sweep_ms: AtomicI64::new(0),
            marker_seen: Mutex::new(Instant::now()),
            superseded: OnceLock::new(),
        }))
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    pub fn storage(&self) -> &Storage {
        self.files.storage()
    }

    /// An estimate of the memory that the caches of metadata files and manifests take.
    pub fn cached_memory(&self) -> u64 {
        self.files.cached_bytes()
    }

    /// As it was spelled at first use, which is how every table's location starts.
    pub fn warehouse(&self) -> &str {
        &self.warehouse
    }

    pub fn marker(&self) -> &Marker {
        &self.marker
    }

    /// Whether the warehouse can be read, and still belongs to this store.
    pub async fn check_storage(&self) -> Result<()> {
        let verdict = Marker::verify(self.storage(), &self.warehouse, &self.marker).await;
        if let Err(error @ calve_storage::Error::Superseded { .. }) = &verdict {
            self.superseded.get_or_init(|| error.clone());
        }
        Ok(verdict?)
    }

    /// Deletes only in the warehouse, and only while that belongs to this store.
    pub(crate) async fn remove(&self, what: Removal) -> Result<()> {
        self.remove_within(slice::from_ref(&self.warehouse), what).await
    }

    /// The same in a table's own folders. Every file that the catalog deletes goes through here.
    pub(crate) async fn remove_within(&self, folders: &[String], what: Removal) -> Result<()> {
        Ok(self.storage().remove_within(folders, &self.warehouse, &self.marker, what).await?)
    }

    /// A process that was left running through a restore would go on committing to a store that nobody reads.
    pub(crate) async fn check_in_use(&self) -> Result<()> {
        let now = Instant::now();
        if now.duration_since(*self.marker_seen.lock()) >= MARKER_TRUST {
            self.check_storage().await?;
            *self.marker_seen.lock() = now;
        }
        Ok(())
    }

    /// For a command that has no more to do. Otherwise others would wait for its statements until its lease lapses.
    pub async fn close(self: &Arc<Self>) {
        if self.lake.has_changed.load(Ordering::Relaxed)
            && let Err(error) = self.publish_all().await
        {
            tracing::warn!(%error, "tables are published once a later command or a server gets through");
        }
        self.flush_history().await;
        self.readers.leave().await;
    }

    pub fn now_ms(&self) -> i64 {
        (self.options.clock)()
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catalog").field("store", &self.store).field("warehouse", &self.warehouse).finish()
    }
}

pub(crate) async fn root_of(store: &dyn Store, at: Option<Revision>) -> Result<pb::CatalogRoot> {
    let root = store.get(ROOT_KEY, at).await?.map(|entry| ROOT.decode(&entry)).transpose()?;
    Ok(root.filter(|root| !root.warehouse.is_empty()).ok_or_else(|| BackupError::NoCatalog(format!("{store:?}")))?)
}

pub(crate) fn marker_of(root: &pb::CatalogRoot) -> Marker {
    Marker { catalog_id: root.catalog_id.clone(), epoch: root.epoch }
}

/// Takes first use one step further, and returns the root once it is complete.
///
/// The steps are: the store gets an id; the warehouse gets a marker with that id; the store gets the warehouse's name
/// and `main.public`. Any process can finish what another began, and a warehouse that cannot be written binds nothing.
async fn set_up(
    store: &Arc<dyn Store>,
    storage: &Storage,
    given: &str,
    options: &CatalogOptions,
) -> Result<Option<pb::CatalogRoot>> {
    // The marker is read first: whoever wrote it had stored the id before.
    let mut marker = Marker::read(storage, given).await?;
    let mut edit = Edit::on(Reader::newest(store).await?);
    let root = edit.get(&ROOT, ROOT_KEY).await?;
    if let Some(root) = &root {
        if root.warehouse.is_empty() {
            marker = Some(marker_of(root).create(storage, given).await?);
        } else if !is_same_place(&root.warehouse, given).await {
            let (store, recorded) = (format!("{store:?}"), root.warehouse.clone());
            return Err(Error::ForeignStore { store, recorded, given: redact(given) });
        } else if marker.is_none() {
            marker = Marker::read(storage, given).await?;
        }
    }
    let next = match (root, marker) {
        (None, None) => pb::CatalogRoot { catalog_id: Uuid::new_v4().to_string(), epoch: 1, ..Default::default() },
        // To a restored catalog, all that was written since its backup looks like leftovers.
        (Some(root), Some(marker)) if marker == marker_of(&root) && root.epoch > root.guarded_epoch.max(1) => {
            crate::parameters::forbid_deletion(&mut edit).await?;
            pb::CatalogRoot { guarded_epoch: root.epoch, ..root }
        }
        (Some(root), Some(marker)) if marker == marker_of(&root) => {
            if !root.warehouse.is_empty() {
                return Ok(Some(root));
            }
            add_first_database(&mut edit, (options.clock)()).await?;
            pb::CatalogRoot { warehouse: given.to_owned(), ..root }
        }
        (Some(root), Some(marker)) if marker.catalog_id == root.catalog_id && marker.epoch > root.epoch => {
            let (warehouse, epoch, newer) = (redact(given), root.epoch, marker.epoch);
            return Err(calve_storage::Error::Superseded { warehouse, epoch, newer }.into());
        }
        (_, Some(marker)) => {
            let marker = format!("{} (epoch {})", marker.catalog_id, marker.epoch);
            return Err(Error::ForeignWarehouse { warehouse: redact(given), marker, store: format!("{store:?}") });
        }
        (Some(_), None) => return Err(Error::MarkerMissing { warehouse: redact(given) }),
    };
    edit.put(&ROOT, ROOT_KEY.to_owned(), &next);
    // The next round sees whether this step was taken, here or by another process.
    let _: Outcome = store.commit(edit.into_txn()).await?;
    Ok(None)
}

/// Two spellings of a local directory may differ by a symbolic link.
pub(crate) async fn is_same_place(recorded: &str, given: &str) -> bool {
    let real = async |location| tokio::fs::canonicalize(local_path(location)?).await.ok();
    recorded == given || real(recorded).await.zip(real(given).await).is_some_and(|(a, b)| a == b)
}
