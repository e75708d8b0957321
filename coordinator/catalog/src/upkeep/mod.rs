//! The only code that deletes a table's files because it no longer names them.
//!
//! Each way takes the same steps. The catalog first lets go of something, in one transaction. Then it waits until no
//! statement reads an earlier state. Then it finds what the table can still [`reach`], and deletes others of its files,
//! only in folders that are the table's own.

mod census;
mod expire;
mod log;
mod orphans;
mod purge;
mod reach;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use calve_iceberg::TableMetadata;
use calve_proto::store::{self as pb, UpkeepRun};
use calve_storage::{Removal, is_within, normalize};
pub use census::Census;
pub(crate) use expire::note as expiry_note;
pub use log::ACCOUNT_LOG;
pub use orphans::Orphan;
use reach::Gaps;
pub use usage::Usage;

use crate::objects::{collects, is_picked, live_or_buried, table_part};
use crate::parameters::Inherited;
use crate::records::{CLAIM, Reader, claim_key};
use crate::{Catalog, Error, Result, Table, Ties, View};

/// The marker is read again after so many deletions.
const BATCH: usize = 1000;

/// How long a statement waits for others before it leaves a deletion for later. An idle process answers within a second.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// Why a table keeps all of its files and snapshots.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Kept {
    #[error(
        "ENABLE_FILE_DELETION is false, as it is after a restore; once nothing that was written since the backup is \
         wanted, run ALTER ACCOUNT SET ENABLE_FILE_DELETION = TRUE"
    )]
    TurnedOff,
    #[error("its property 'gc.enabled' is false")]
    Shared,
    #[error("its files are another catalog's, and Calve deletes only its own")]
    Foreign,
    #[error("it lies outside the warehouse and the volumes that allow writes, or where another table does now")]
    Elsewhere,
    #[error("a clone reads them")]
    Cloned,
    #[error("a client dropped it without a purge; ALTER ACCOUNT EXECUTE purge_dropped deletes them")]
    Unpurged,
    #[error("its folder also holds the metadata of another table")]
    NotAlone,
}

/// A managed table, live or dropped, with all that decides which of its files may go.
struct Holding {
    /// For messages.
    name: String,
    object: pb::CatalogObject,
    dropped_ms: Option<i64>,
    metadata: Arc<TableMetadata>,
    metadata_location: String,
    /// Those in which it may delete.
    folders: Vec<String>,
    is_clone: bool,
    pinned: Vec<i64>,
    /// Whether some of those are for clones.
    is_cloned: bool,
    inherited: Inherited,
    kept: Option<Kept>,
}

impl Holding {
    fn owns(&self, path: &str) -> bool {
        self.folders.iter().any(|folder| is_within(path, folder))
    }

    /// Whether it is a clone, and the file is not its own.
    fn borrows(&self, path: &str) -> bool {
        self.is_clone && !self.owns(path)
    }

    fn check_may_delete(&self) -> Result<()> {
        self.kept.map_or(Ok(()), |reason| Err(Error::FilesKept { table: self.name.clone(), reason }))
    }
}

impl Catalog {
    /// Nothing for a table that was purged or unregistered.
    async fn holding(&self, reader: &Reader, id: &str) -> Result<Option<Holding>> {
        let Some((object, dropped_ms)) = live_or_buried(reader, id).await? else { return Ok(None) };
        self.registry_at(&reader.aside()).await?;
        let record = table_part(&object)?;
        let ((metadata, metadata_location), ties) = (self.open_table(&object).await?, Ties::of(&object));
        let mut folders = Vec::new();
        for root in record.roots.iter().filter(|root| self.may_delete_in(&ties, root)) {
            let claim = reader.get(&CLAIM, &claim_key(&normalize(&root.location))).await?;
            folders.extend(claim.is_none_or(|claim| claim.object_id == id).then(|| root.location.clone()));
        }
        let inherited = Inherited::above(reader, &object).await?;
        // A clone has the property only to keep other engines from deleting what it borrows.
        let is_clone = record.roots.iter().any(|root| !root.owned);
        let kept = [
            (!inherited.deletes_files(), Kept::TurnedOff),
            (!collects(&metadata) && !is_clone, Kept::Shared),
            (record.roots.is_empty(), Kept::Foreign),
            (folders.is_empty(), Kept::Elsewhere),
        ];
        let pins = reader.pins(id).await?;
        Ok(Some(Holding {
            name: object.name.clone(),
            metadata_location,
            pinned: crate::pins::snapshots(&pins, &metadata),
            is_cloned: !pins.pins.is_empty(),
            kept: kept.into_iter().find_map(|(holds, reason)| holds.then_some(reason)),
            object,
            dropped_ms,
            metadata,
            folders,
            is_clone,
            inherited,
        }))
    }

    /// A folder that a user chose may once have been another table's, which can be restored or registered again.
    async fn is_of_another_table(&self, table: &Holding, location: &str) -> Result<bool> {
        if !is_metadata(location) || table.folders.iter().any(|it| is_picked(it) && is_within(location, it)) {
            return Ok(false);
        }
        let metadata = Gaps::PassDamaged.allow(self.files.metadata(location).await)?;
        Ok(metadata.is_some_and(|it| it.uuid() != table.metadata.uuid()))
    }

    /// Deletes in the order given, so that whatever leads to a file can outlast it.
    async fn delete_files(
        &self,
        folders: &[String],
        stages: impl IntoIterator<Item = Vec<(String, u64)>>,
        run: &mut UpkeepRun,
    ) -> Result<()> {
        for files in stages {
            for batch in files.chunks(BATCH) {
                let paths = Removal::Files(batch.iter().map(|(path, _)| path.clone()).collect());
                self.remove_within(folders, paths).await?;
                run.files_deleted += batch.len() as u64;
                run.bytes_deleted += batch.iter().map(|(_, size)| size).sum::<u64>();
            }
        }
        Ok(())
    }
}

impl View {
    /// Why nothing of the table is expired or deleted, if that is so.
    pub async fn keeps_files_of(&self, table: &Table) -> Result<Option<Kept>> {
        Ok(self.catalog().holding(self.reader(), table.id.as_str()).await?.and_then(|holding| holding.kept))
    }
}

fn is_metadata(location: &str) -> bool {
    location.ends_with(".metadata.json")
}

fn waits_for_readers(what: &str) -> Option<String> {
    Some(format!("{what} until every statement and transaction that began earlier has ended"))
}
