//! Saves the store's lasting records as of one revision, and puts them into another store.
//!
//! Tables' files are not copied: the records point to them.

mod file;

use std::path::Path;

use calve_proto::store as pb;
use calve_storage::{Marker, Storage, redact};
use calve_store::{
    CLUSTER_SECRET, Compare, Entry, MAX_TXN_BYTES, MAX_TXN_OPS, Op, Outcome, RecordType, Revision, SESSION_SECRET,
    Store, Txn,
};
use futures::{Stream, TryStreamExt, stream};

use self::file::{BackupReader, BackupWriter};
use crate::catalog::{MARKER_TRUST, is_same_place, marker_of, root_of};
use crate::records::{ROOT, ROOT_KEY};
use crate::{CatalogOptions, Result};

const PAGE: usize = 256;
/// While this is there, the store's other records are those of a restore that has not finished.
const RESTORING_KEY: &str = "catalog/restoring";
const RESTORING: RecordType<()> = RecordType::new("restoring", 1);

#[derive(Debug, Clone, thiserror::Error)]
pub enum BackupError {
    #[error("{0} holds no catalog")]
    NoCatalog(String),
    #[error("cannot write the backup {path}: {cause}")]
    Unwritable { path: String, cause: String },
    #[error("cannot restore {path}: {cause}")]
    Unreadable { path: String, cause: String },
    #[error(
        "{0} already holds a catalog, and a restore overwrites none; to go back to the backup for good, restore it into \
         an empty etcd or another --etcd-prefix, or move the embedded store's files out of the warehouse first"
    )]
    StoreInUse(String),
    #[error("the catalog is that of the warehouse {recorded}, not {given}; tables name their files by full path")]
    OtherWarehouse { recorded: String, given: String },
    #[error("the warehouse {warehouse} {found}, so it is not the one of this backup; put its files back first")]
    OtherMarker { warehouse: String, found: &'static str },
    #[error("another restore into {0} has started; let only one run")]
    Overtaken(String),
}

#[derive(Debug)]
pub struct BackupSummary {
    pub warehouse: String,
    pub records: u64,
}

/// What is under a lease belongs to a running process, a session or an open transaction.
fn lasting(store: &dyn Store, at: Revision) -> impl Stream<Item = Result<Entry>> + Unpin {
    let next = move |after: Option<Option<String>>| async move {
        let Some(after) = after else { return Result::<_>::Ok(None) };
        let page = store.list("", after.as_deref(), PAGE, Some(at)).await?;
        let next = page.more.then(|| page.entries.last().map(|entry| entry.key.clone()));
        let lasts = |entry: &Entry| !entry.is_leased && ![CLUSTER_SECRET, SESSION_SECRET].contains(&&*entry.key);
        Ok(Some((stream::iter(page.entries.into_iter().filter(lasts).map(Ok)), next)))
    };
    Box::pin(stream::try_unfold(Some(None), next).try_flatten())
}

async fn check_warehouse(recorded: &str, given: Option<&str>) -> Result<()> {
    match given.map(calve_storage::normalize) {
        Some(given) if !is_same_place(recorded, &given).await => {
            Err(BackupError::OtherWarehouse { recorded: redact(recorded), given: redact(&given) }.into())
        }
        _ => Ok(()),
    }
}

/// It only reads the store, so others may go on using that. It blocks on the file.
/// With `storage` it refuses a store that a restore has superseded, whose backup would bring back a frozen catalog.
pub async fn back_up(
    store: &dyn Store,
    storage: Option<&Storage>,
    warehouse: Option<&str>,
    path: &Path,
) -> Result<BackupSummary> {
    let revision = store.revision().await?;
    let root = root_of(store, Some(revision)).await?;
    check_warehouse(&root.warehouse, warehouse).await?;
    if let Some(storage) = storage {
        match Marker::verify(storage, &root.warehouse, &marker_of(&root)).await {
            Err(error @ calve_storage::Error::Superseded { .. }) => return Err(error.into()),
            Err(error) => tracing::warn!(%error, "cannot tell whether this store is still the warehouse's"),
            Ok(()) => {}
        }
    }

    let mut writer = BackupWriter::create(path, &root, (CatalogOptions::default().clock)())?;
    let (mut entries, mut records) = (lasting(store, revision), 0);
    while let Some(Entry { key, value, .. }) = entries.try_next().await? {
        writer.add(pb::BackupEntry { key, value: value.into() })?;
        records += 1;
    }
    writer.finish()?;
    Ok(BackupSummary { warehouse: root.warehouse, records })
}

/// Fills a store that holds no catalog, and starts a new epoch, in which no other store can be used with the
/// warehouse. The root record comes last, so a restore that is cut off leaves no catalog, and can be run again.
pub async fn restore(
    store: &dyn Store,
    storage: &Storage,
    warehouse: Option<&str>,
    path: &Path,
) -> Result<BackupSummary> {
    let mut checking = BackupReader::open(path)?;
    while checking.next()?.is_some() {}
    let pb::BackupHeader { catalog_id, epoch, warehouse: recorded, .. } = checking.header;
    check_warehouse(&recorded, warehouse).await?;
    let other = |found| BackupError::OtherMarker { warehouse: redact(&recorded), found };
    let found = Marker::read(storage, &recorded).await?.ok_or_else(|| other("has no marker"))?;
    if found.catalog_id != catalog_id {
        return Err(other("has the marker of another catalog").into());
    }

    let mut batch = Batch::begin(store).await?;
    if epoch < found.epoch {
        tracing::warn!("this backup is older than the warehouse's last restore; what was committed since is not in it");
    }
    let (mut reader, mut records) = (BackupReader::open(path)?, 0);
    while let Some(pb::BackupEntry { key, value }) = reader.next()? {
        records += 1;
        if key != ROOT_KEY {
            let bytes = key.len() + value.len();
            batch.add(Op::put(key, value), bytes).await?;
        }
    }
    batch.send().await?;

    let marker = Marker { catalog_id, epoch: epoch.max(found.epoch) + 1 };
    marker.replace(storage, &recorded).await?;
    // By then no process of the earlier store starts a commit.
    tokio::time::sleep(MARKER_TRUST).await;
    let root =
        pb::CatalogRoot { catalog_id: marker.catalog_id, epoch: marker.epoch, warehouse: recorded, guarded_epoch: 0 };
    batch.ops = vec![Op::put(ROOT_KEY, ROOT.encode(&root)), Op::delete(RESTORING_KEY)];
    batch.send().await?;
    Ok(BackupSummary { warehouse: root.warehouse, records })
}

/// Writes to a store for as long as this restore is the newest there.
struct Batch<'a> {
    store: &'a dyn Store,
    since: Revision,
    ops: Vec<Op>,
    bytes: usize,
}

impl<'a> Batch<'a> {
    /// Claims the store, and clears what an unfinished restore has left.
    async fn begin(store: &'a dyn Store) -> Result<Self> {
        let (revision, in_use) = (store.revision().await?, || BackupError::StoreInUse(format!("{store:?}")));
        let unfinished = store.get(RESTORING_KEY, Some(revision)).await?;
        if unfinished.is_none() && lasting(store, revision).try_next().await?.is_some() {
            return Err(in_use().into());
        }
        let compares = [Compare::Absent(ROOT_KEY.into()), Compare::unchanged(RESTORING_KEY, unfinished.as_ref())];
        let claimed = store.commit(Txn::new(compares, [Op::put(RESTORING_KEY, RESTORING.encode(&()))])).await?;
        let Outcome::Applied(since) = claimed else { return Err(in_use().into()) };

        let (mut batch, mut left) = (Self { store, since, ops: Vec::new(), bytes: 0 }, lasting(store, since));
        while let Some(Entry { key, .. }) = left.try_next().await? {
            if key != RESTORING_KEY {
                let bytes = key.len();
                batch.add(Op::delete(key), bytes).await?;
            }
        }
        batch.send().await?;
        Ok(batch)
    }

    async fn add(&mut self, op: Op, bytes: usize) -> Result<()> {
        if self.ops.len() == MAX_TXN_OPS || self.bytes + bytes > MAX_TXN_BYTES / 2 {
            self.send().await?;
        }
        self.ops.push(op);
        self.bytes += bytes;
        Ok(())
    }

    async fn send(&mut self) -> Result<()> {
        self.bytes = 0;
        let txn = Txn::new([Compare::Revision(RESTORING_KEY.into(), self.since)], std::mem::take(&mut self.ops));
        match self.store.commit(txn).await? {
            Outcome::Applied(_) => Ok(()),
            Outcome::Rejected => Err(BackupError::Overtaken(format!("{:?}", self.store)).into()),
        }
    }
}
