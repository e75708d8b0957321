//! Deletes what was dropped, once it can no longer be restored.

use std::time::Duration;

use calve_proto::store::catalog_object::Kind;
use calve_proto::store::pipeline_object::Part;
use calve_proto::store::{self as pb, UpkeepRun};
use calve_storage::Removal;
use calve_store::Entry;
use futures::TryStreamExt;

use super::reach::{Doomed, Found, Gaps, Reach};
use super::{Kept, PATIENCE, expire, log, waits_for_readers};
use crate::objects::{buried, bury, collects, forget, is_picked, remove_tombstone, reserve_id, table_mut, table_part};
use crate::parameters::Inherited;
use crate::records::{
    Edit, NAMES, NO_PARENT, OBJECT, OLD_TOMBSTONES, ORIGIN, PURGED, PURGES, Reader, TOMBSTONE, TOMBSTONES, UNFINISHED,
    UNFINISHED_CLONES, child_added_key, kind_of, names_prefix, object_key, origin_key, purged_key, shelf,
    tombstone_key, types_for,
};
use crate::{
    Catalog, Error, ObjectId, ObjectKind, ObjectPath, Principal, Privileges, Result, TablePath, Ties, pins, pipelines,
};

/// No clone takes this long.
const ABANDONED_MS: i64 = 24 * 3600 * 1000;

impl Catalog {
    /// Purges every table, schema and database whose retention has passed. With `grace`, it is the scheduler that
    /// asks: that spares what was dropped within that time, and what has upkeep turned off.
    pub async fn purge_dropped(
        &self,
        principal: &Principal,
        grace: Option<Duration>,
        run: &mut UpkeepRun,
    ) -> Result<()> {
        self.authorize(principal, Privileges::ADMIN).await?;
        if self.has_connections() && self.may_delete_files().await? {
            self.remove_private_files().await?;
        }
        // A schema's end frees its tables, and a clone's its source.
        loop {
            if !self.may_delete_files().await? {
                run.note = Some(Kept::TurnedOff.to_string());
                return Ok(());
            }
            let (mut failure, mut kept) = (self.condemn_unfinished_clones().await, Vec::new());
            for prefix in [TOMBSTONES, OLD_TOMBSTONES] {
                for entry in self.store().list_all(prefix, None).await?.entries {
                    let id = entry.key.strip_prefix(prefix).unwrap_or_default();
                    failure = failure.and(self.condemn(id, grace).await.map(|reason| kept.extend(reason)));
                }
            }
            run.note = kept.first().map(|first| match kept.len() - 1 {
                0 => first.clone(),
                others => format!("{first}; so do {others} more"),
            });
            let mut condemned = self.store().list_all(PURGES, None).await?.entries;
            let Some(newest) = condemned.iter().map(|entry| entry.revision).max() else { return failure };
            let oldest_read = self.outwait_readers(newest, PATIENCE).await?;
            condemned.retain(|entry| entry.revision <= oldest_read);
            for entry in &condemned {
                failure = failure.and(self.purge(entry, run).await);
            }
            if oldest_read < newest {
                run.note = waits_for_readers("the files of dropped tables stay");
                return failure;
            }
            failure?;
        }
    }

    /// Takes away the tombstone of an object that is due, so that no longer retention can bring it back. Of a
    /// table that is due and must stay, it says why.
    async fn condemn(&self, id: &str, grace: Option<Duration>) -> Result<Option<String>> {
        let admin = Principal::admin();
        let condemned = self.edit(&admin, |mut edit| async move {
            let Some((mut object, dropped_ms)) = buried(&edit.before, id).await? else { return Ok((edit, None)) };
            let is_recent = grace.is_some_and(|it| self.now_ms().saturating_sub(dropped_ms) < it.as_millis() as i64);
            if is_recent
                // An earlier Calve left the tombstone of a table that was registered again.
                || edit.before.entry(&object_key(id)).await?.is_some()
                || self.may_come_back(&edit.before, &object).await?
            {
                return Ok((edit, None));
            }
            let is_automatic = match &mut object.kind {
                Some(Kind::Table(record)) if record.roots.is_empty() => true,
                // Its volume was dropped after it, so its files are out of reach.
                Some(Kind::Table(record)) if self.has_lost_volume(record) => {
                    record.roots.clear();
                    true
                }
                Some(Kind::Table(record)) => {
                    // Spark purges a table by dropping it, and then deleting its files.
                    let table = Gaps::PassMissing.allow(self.holding(&edit.before, id).await)?.flatten();
                    let Some(table) = table else { return Ok((edit, None)) };
                    let is_wanted = edit.get(&TOMBSTONE, &tombstone_key(id)).await?.is_some_and(|it| it.keeps_files);
                    let kept = table.kept.or(table.is_cloned.then_some(Kept::Cloned));
                    if let Some(reason) = kept.or((is_wanted && grace.is_some()).then_some(Kept::Unpurged)) {
                        return Ok((edit, Some(format!("the dropped table {} keeps its files: {reason}", table.name))));
                    }
                    record.roots.retain(|root| table.folders.contains(&root.location));
                    table.inherited.has_upkeep(Some(&table.metadata))
                }
                Some(Kind::Schema(_) | Kind::Database(_)) => {
                    let mut inherited = Inherited::above(&edit.before, &object).await?;
                    inherited.descend(&object);
                    inherited.has_upkeep(None)
                }
                Some(Kind::Pipeline(pb::PipelineObject { part: Some(Part::Stage(_)) })) => {
                    Inherited::above(&edit.before, &object).await?.has_upkeep(None)
                }
                _ => return Ok((edit, None)),
            };
            if is_automatic || grace.is_none() {
                reserve_id(&mut edit, id).await?;
                remove_tombstone(&mut edit, id);
                hand_over(&mut edit, object, dropped_ms).await?;
            }
            Ok((edit, None))
        });
        condemned.await
    }

    /// Within something that is itself dropped, it shares that one's fate: a restore may bring back a longer retention,
    /// and after a purge no name leads to it.
    async fn may_come_back(&self, reader: &Reader, object: &pb::CatalogObject) -> Result<bool> {
        let mut parent_id = object.parent_id.clone();
        while parent_id != NO_PARENT {
            match reader.get(&OBJECT, &object_key(&parent_id)).await? {
                Some(parent) => parent_id = parent.parent_id,
                None => return Ok(buried(reader, &parent_id).await?.is_some()),
            }
        }
        Ok(self.restorable(reader, &object.id).await?.is_some())
    }

    /// The clone of a schema or database enters its children one by one, and a crash leaves them, with their pins.
    async fn condemn_unfinished_clones(&self) -> Result<()> {
        let admin = Principal::admin();
        for entry in self.store().list_all(UNFINISHED_CLONES, None).await?.entries {
            let (key, dropped_ms) = (&entry.key, UNFINISHED.decode(&entry)?.started_ms);
            if self.now_ms().saturating_sub(dropped_ms) < ABANDONED_MS {
                continue;
            }
            let condemned = self.edit(&admin, |mut edit| async move {
                if edit.before.entry(key).await?.is_some() {
                    let id = key.strip_prefix(UNFINISHED_CLONES).unwrap_or_default();
                    let object = pb::CatalogObject { id: id.to_owned(), ..Default::default() };
                    edit.put(&PURGED, purged_key(id), &pb::Purged { object: Some(object), dropped_ms });
                    edit.delete(key.clone());
                }
                Ok((edit, ()))
            });
            condemned.await?;
        }
        Ok(())
    }

    /// Drops a table for good, and deletes its files. Where a clone reads those, they lie outside the warehouse, or the
    /// table forbids it, it is only dropped.
    pub async fn purge_table(&self, principal: &Principal, path: &TablePath) -> Result<()> {
        let target = &ObjectPath::Table(path.clone());
        let condemned = self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let mut object = guard.object(&edit.before, target, Privileges::ADMIN).await?;
            let mut owned = table_part(&object).map(|table| table.roots.clone()).unwrap_or_default();
            owned.retain(|root| root.owned);
            let is_clone = edit.get(&ORIGIN, &origin_key(&object.id)).await?.is_some();
            if owned.is_empty()
                || owned.iter().any(|root| root.is_adopted || !self.may_delete_in(&Ties::of(&object), root))
                || pins::is_cloned(&edit.before, &object.id).await?
                || (!is_clone && !collects(&*self.files.metadata(&table_part(&object)?.metadata_location).await?))
            {
                bury(&mut edit, object, principal, self.now_ms()).await?;
                return Ok((edit, None));
            }
            forget(&mut edit, &mut object, self.now_ms()).await?;
            table_mut(&mut object)?.roots = owned;
            let id = object.id.clone();
            hand_over(&mut edit, object, self.now_ms()).await?;
            Ok((edit, Some(id)))
        });
        if let Some(id) = condemned.await?
            && let Err(error) = self.purge_soon(&id).await
        {
            tracing::warn!(%error, table = %path, "the files of a purged table are left to upkeep");
        }
        Ok(())
    }

    /// What cannot be deleted now is left to [`Self::purge_dropped`].
    async fn purge_soon(&self, id: &str) -> Result<()> {
        if let Some(entry) = self.store().get(&purged_key(id), None).await?
            && self.may_delete_files().await?
            && self.outwait_readers(entry.revision, PATIENCE).await? >= entry.revision
        {
            self.purge(&entry, &mut UpkeepRun::default()).await?;
        }
        Ok(())
    }

    pub(crate) async fn may_delete_files(&self) -> Result<bool> {
        Ok(Inherited::read(&Reader::newest(self.store()).await?, &[]).await?.deletes_files())
    }

    async fn purge(&self, entry: &Entry, run: &mut UpkeepRun) -> Result<()> {
        let pb::Purged { object, dropped_ms } = PURGED.decode(entry)?;
        let object = object.ok_or_else(|| Error::Inconsistent { key: entry.key.clone() })?;
        if table_part(&object).is_ok() {
            self.delete_table(&object, run).await?;
            self.delete_prefix(&expire::prefix(&object.id)).await?;
            self.forget_progress(&object.id).await?;
            run.tables_purged += 1;
        } else if kind_of(&object) == ObjectKind::Stage {
            let folder = Removal::Folder(self.stage_folder(&ObjectId(object.id.clone())));
            self.remove(folder).await?;
        } else {
            self.drop_children(&object, dropped_ms).await?;
        }
        self.delete_keys(vec![entry.key.clone(), log::key(&object.id)]).await
    }

    /// A folder that a user chose may hold other files, so only those that the table names go from there.
    async fn delete_table(&self, object: &pb::CatalogObject, run: &mut UpkeepRun) -> Result<()> {
        let (table, ties) = (table_part(object)?, Ties::of(object));
        let roots = table.roots.iter().filter(|root| self.may_delete_in(&ties, root));
        let (picked, chosen): (Vec<_>, Vec<_>) = roots.partition(|root| is_picked(&root.location) && !root.is_adopted);
        let chosen: Vec<String> = chosen.into_iter().map(|root| root.location.clone()).collect();
        if !chosen.is_empty()
            && let Some(metadata) = Gaps::PassDamaged.allow(self.files.metadata(&table.metadata_location).await)?
        {
            let mut doomed = Doomed::default();
            let mut doom = |found: Found<'_>| {
                if chosen.iter().any(|folder| calve_storage::is_within(found.path, folder)) {
                    doomed.add(&found);
                }
            };
            Reach::new(self, &object.name)
                .add_table(&metadata, &table.metadata_location, Gaps::PassDamaged, &mut doom)
                .await?;
            self.delete_files(&chosen, doomed.weighed(self).await, run).await?;
        }
        for folder in picked.into_iter().map(|root| &root.location) {
            let count = async |(files, bytes), file: calve_storage::FileInfo| Ok((files + 1, bytes + file.size));
            let (files, bytes) = self.storage().list(folder).try_fold((0, 0), count).await?;
            self.remove_within(std::slice::from_ref(folder), Removal::Folder(folder.clone())).await?;
            (run.files_deleted, run.bytes_deleted) = (run.files_deleted + files, run.bytes_deleted + bytes);
        }
        Ok(())
    }

    /// Gives each child a tombstone of its own, to which no name leads. Policies and tags may be in use
    /// elsewhere, and stay.
    async fn drop_children(&self, parent: &pb::CatalogObject, dropped_ms: i64) -> Result<()> {
        let admin = Principal::admin();
        let mut all = Vec::new();
        for kind in [ObjectKind::Table, ObjectKind::Stage, ObjectKind::FileFormat, ObjectKind::Pipe, ObjectKind::Task] {
            all.extend(self.store().list_all(&names_prefix(&shelf(&parent.id, kind)), None).await?.entries);
        }
        for names in all {
            let names = &names;
            let dropped = self.edit(&admin, |mut edit| async move {
                for child in edit.get(&NAMES, &names.key).await?.unwrap_or_default().entries {
                    if let Some(mut object) = edit.get(&OBJECT, &object_key(&child.object_id)).await? {
                        pipelines::retire(&mut edit, &mut object).await?;
                        let (record, id) = (types_for(&object).1, &child.object_id);
                        let tombstone = pb::Tombstone { object: Some(object), dropped_ms, ..Default::default() };
                        edit.put(&record, tombstone_key(id), &tombstone);
                        edit.delete(object_key(id));
                        edit.delete(child_added_key(id));
                    }
                }
                edit.delete(names.key.clone());
                Ok((edit, ()))
            });
            dropped.await?;
        }
        Ok(())
    }
}

/// Leaves an object that has no other record to [`Catalog::purge`]. A clone no longer holds on to its source.
async fn hand_over(edit: &mut Edit, object: pb::CatalogObject, dropped_ms: i64) -> Result<()> {
    if pins::release_source(edit, &object.id).await? {
        edit.delete(origin_key(&object.id));
    }
    edit.put(&PURGED, purged_key(&object.id), &pb::Purged { object: Some(object), dropped_ms });
    Ok(())
}
