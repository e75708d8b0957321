//! Removes old snapshots from a table, and later deletes the files that only they led to.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use calve_iceberg::file_name::{last_part, metadata_number};
use calve_iceberg::upkeep::{Expiry, Retention};
use calve_iceberg::{Shortfall, TableMetadata, properties};
use calve_proto::store::{self as pb, UpkeepRun};
use calve_storage::FileInfo;
use calve_store::{Entry, Op, RecordType};
use futures::TryStreamExt;
use futures::future::ready;
use uuid::Uuid;

use super::reach::{Doomed, Found, Gaps, Reach};
use super::{Holding, Kept, is_metadata, waits_for_readers};
use crate::records::Reader;
use crate::{
    Catalog, Commit, Error, ObjectId, ObjectPath, Paths, Principal, Privileges, Result, Table, TableChange, Tidying,
    Token, pins,
};

pub(super) const EXPIRED: RecordType<pb::ExpiredSnapshots> = RecordType::new("expired", 1);
/// A metadata file stays so long after it was superseded, unless the retention is shorter. A backup may point to it.
const METADATA_LIFETIME_MS: i64 = 24 * 3600 * 1000;

pub(super) fn prefix(table_id: &str) -> String {
    format!("upkeep/expired/{table_id}/")
}

/// The key and the record that tell [`Catalog::delete_expired`] which snapshots a state of the table has lost.
pub(crate) fn note(
    table_id: &str,
    metadata_location: String,
    snapshot_ids: Vec<i64>,
    now_ms: i64,
    age_ms: i64,
) -> (String, bytes::Bytes) {
    let superseded_before_ms = now_ms - age_ms.min(METADATA_LIFETIME_MS);
    let record = pb::ExpiredSnapshots { metadata_location, snapshot_ids, superseded_before_ms, expired_ms: now_ms };
    (format!("{}{}", prefix(table_id), Uuid::now_v7()), EXPIRED.encode(&record))
}

/// The number below which metadata files are no longer in the log. Nothing if there are none, or they are to stay.
fn oldest_logged(metadata: &TableMetadata) -> Option<u32> {
    let oldest = metadata_number(&metadata.metadata_log().first()?.metadata_file).filter(|number| *number > 0);
    oldest.filter(|_| !properties::is_off(metadata.properties(), properties::DELETE_OLD_METADATA))
}

impl Catalog {
    /// Commits the expiry, and notes for [`Catalog::delete_expired`] what went.
    pub async fn expire(
        self: &Arc<Self>,
        principal: &Principal,
        table: &Table,
        retention: Retention,
        run: &mut UpkeepRun,
    ) -> Result<()> {
        self.guard_now(principal).await?.held_on_table(table, Privileges::ADMIN).await?;
        self.release_lapsed_readers(table).await?;
        let holding = self.holding(&Reader::newest(self.store()).await?, table.id.as_str()).await?;
        let holding = holding.ok_or_else(|| Error::Dropped(ObjectPath::Table(table.path())))?;
        let is_foreign = holding.kept == Some(Kept::Foreign);
        if is_foreign {
            run.note = Some(format!("no file is deleted: {}", Kept::Foreign));
        } else {
            holding.check_may_delete()?;
        }
        let plan =
            |kept: &[i64]| Expiry::of(&table.metadata, retention, kept).map_err(|it| Error::table(table.path(), it));
        let witnesses = self.witnesses(&table.metadata, &plan(&holding.pinned)?).await?;
        if !witnesses.is_empty() {
            let why = "another engine left wrong totals in their successors, which only they can explain";
            run.note = Some(format!("{} snapshots stay until Calve next writes to the table: {why}", witnesses.len()));
        }
        let expiry = plan(&[holding.pinned, witnesses].concat())?;
        let (before, lost) = (table.metadata_location.clone(), expiry.snapshot_ids.clone());
        let (key, note) = note(table.id.as_str(), before, lost, retention.now_ms, retention.age_ms);
        let note = Vec::from_iter((!is_foreign).then(|| Op::put(key, note)));
        let counts = (expiry.snapshot_ids.len() as u64, expiry.refs.len() as u64);
        if !expiry.is_empty() {
            let change = TableChange::alter(table.clone(), expiry.updates());
            let change = TableChange { tidying: Some(Tidying::History(expiry, retention)), ..change };
            self.commit(principal, Commit { records: note, ..Commit::new(Token::random(), vec![change]) }).await?;
        } else if !is_foreign && oldest_logged(&table.metadata).is_some() {
            self.write_keys(note).await?;
        }
        (run.snapshots_expired, run.refs_expired) = counts;
        Ok(())
    }

    /// The snapshots of an expiry without which one that stays could not be told from one whose list was cut short.
    async fn witnesses(&self, table: &Arc<TableMetadata>, expiry: &Expiry) -> Result<Vec<i64>> {
        let (mut going, mut witnesses) = (HashSet::<i64>::from_iter(expiry.snapshot_ids.clone()), Vec::new());
        let mut staying: Vec<_> = table.snapshots().iter().filter(|it| !going.contains(&it.snapshot_id)).collect();
        while let Some(snapshot) = staying.pop() {
            if let Some(parent) = snapshot.parent_snapshot_id.filter(|id| going.contains(id))
                && !Shortfall::of(snapshot, &self.files.manifests(table, snapshot, &Paths::default()).await?).is_empty()
            {
                going.remove(&parent);
                witnesses.push(parent);
                staying.extend(table.snapshot(parent));
            }
        }
        Ok(witnesses)
    }

    /// Whether an expiry has left files that are yet to be deleted.
    pub async fn has_expired_files(&self, table: &ObjectId) -> Result<bool> {
        Ok(!self.store().list(&prefix(table.as_str()), None, 1, None).await?.entries.is_empty())
    }

    /// Deletes the files of the expiries before which nothing reads any more. It can be cut off, and run again.
    /// Those after `before_ms` wait, for readers that the catalog does not know of.
    pub async fn delete_expired(
        &self,
        table: &ObjectId,
        before_ms: i64,
        patience: Duration,
        run: &mut UpkeepRun,
    ) -> Result<()> {
        let mut notes = self.store().list_all(&prefix(table.as_str()), None).await?.entries;
        notes.sort_by_key(|note| note.revision);
        let is_young = |note: &Entry| EXPIRED.decode(note).is_ok_and(|note| note.expired_ms > before_ms);
        notes.truncate(notes.iter().position(is_young).unwrap_or(notes.len()));
        let Some(newest) = notes.last() else { return Ok(()) };
        let oldest_read = self.outwait_readers(newest.revision, patience).await?;
        if oldest_read < newest.revision {
            run.note = waits_for_readers("the files of expired snapshots stay");
            notes.retain(|note| note.revision <= oldest_read);
        }
        if notes.is_empty() {
            return Ok(());
        }
        if let Some(holding) = self.holding(&Reader::newest(self.store()).await?, table.as_str()).await? {
            holding.check_may_delete()?;
            self.delete_noted(&holding, &notes, run).await?;
        }
        self.delete_keys(notes.into_iter().map(|note| note.key).collect()).await
    }

    async fn delete_noted(&self, table: &Holding, notes: &[Entry], run: &mut UpkeepRun) -> Result<()> {
        let (mut reach, mut doomed, mut borrows) = (Reach::new(self, &table.name), Doomed::default(), false);
        let mut look = |found: Found<'_>| borrows |= table.borrows(found.path);
        let notes = notes.iter().map(|note| EXPIRED.decode(note)).collect::<Result<Vec<_>, _>>()?;
        let walks = table.is_clone || notes.iter().any(|note| !note.snapshot_ids.is_empty());
        reach.add_snapshots(&table.metadata, |_| walks, Gaps::Fail, &mut look).await?;
        reach.add_log(&table.metadata, &table.metadata_location, &mut look);

        let mut old_metadata = None;
        for note in notes.into_iter().rev() {
            // Without the newest, nothing tells what running statements may read. Removing orphans finds the rest.
            let Some(before) = Gaps::PassDamaged.allow(self.files.metadata(&note.metadata_location).await)? else {
                break;
            };
            let expired: HashSet<i64> = note.snapshot_ids.into_iter().collect();
            if old_metadata.is_none() {
                // A running statement may read any snapshot that this expiry left, though the table has lost it since.
                reach
                    .add_snapshots(&before, |id| walks && !expired.contains(&id), Gaps::PassMissing, &mut |_| ())
                    .await?;
                old_metadata = Some(self.old_metadata(&before, note.superseded_before_ms).await?);
            }
            let mut doom = |found: Found<'_>| {
                if table.owns(found.path) {
                    doomed.add(&found);
                }
            };
            reach.add_snapshots(&before, |id| expired.contains(&id), Gaps::PassDamaged, &mut doom).await?;
        }
        let mut unlogged = Vec::new();
        for file in old_metadata.into_iter().flatten() {
            let is_unused = table.owns(&file.location) && !reach.has_name(last_part(&file.location));
            if is_unused && !self.is_of_another_table(table, &file.location).await? {
                unlogged.push((file.location, file.size));
            }
        }
        self.delete_files(&table.folders, doomed.weighed(self).await.into_iter().chain([unlogged]), run).await?;
        if table.is_clone && !borrows {
            self.release_source(&table.object.id).await?;
        }
        Ok(())
    }

    /// Those that the log no longer names, and that a newer file followed before the time.
    async fn old_metadata(&self, metadata: &TableMetadata, before_ms: i64) -> Result<Vec<FileInfo>> {
        let Some(oldest_logged) = oldest_logged(metadata) else { return Ok(Vec::new()) };
        let folder = metadata.metadata_file_location("");
        let numbered = |file: FileInfo| {
            let is_metadata =
                file.location.strip_prefix(&folder).is_some_and(|it| !it.contains('/') && is_metadata(it));
            ready(Ok(metadata_number(&file.location).filter(|_| is_metadata).map(|number| (number, file))))
        };
        let files: Vec<_> = self.storage().list(&folder).try_filter_map(numbered).try_collect().await?;
        let newest_old =
            files.iter().filter(|(_, file)| file.modified_ms <= before_ms).map(|(number, _)| *number).max();
        let below = newest_old.unwrap_or(0).min(oldest_logged);
        Ok(files.into_iter().filter(|(number, _)| *number < below).map(|(_, file)| file).collect())
    }

    /// A clone that has no file of its source left never gets one again, so it lets go of its pin.
    async fn release_source(&self, clone_id: &str) -> Result<()> {
        let admin = Principal::admin();
        let released = self.edit(&admin, |mut edit| async move {
            pins::release_source(&mut edit, clone_id).await?;
            Ok((edit, ()))
        });
        released.await
    }
}
