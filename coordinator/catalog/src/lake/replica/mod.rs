//! Replicas: whole copies of a table or a database on another volume, which follow their source until they are promoted.

mod copy;
mod database;

use std::sync::Arc;
use std::time::Duration;

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::upstream::Of;

use super::{Current, Followed, Refresh, Ties, refuse};
use crate::objects::{Newcomer, checked_comment, new_object, own_root, put, refs, table_mut, table_part};
use crate::records::Backoff;
use crate::{
    Catalog, CreateMode, Error, Item, ObjectId, ObjectInfo, ObjectKind, ObjectPath, Place, Principal, Privileges,
    Result, Table, TableDefinition, TablePath, View,
};

/// What a statement says of a new replica.
pub struct NewReplica<'a> {
    pub source: &'a ObjectPath,
    pub volume: &'a str,
    /// 0 if it is refreshed only by hand.
    pub interval_seconds: u32,
}

fn replica_mut(object: &mut pb::CatalogObject) -> Option<&mut pb::Replica> {
    match object.kind.as_mut()? {
        Kind::Database(database) => database.replica.as_mut(),
        Kind::Table(pb::TableObject {
            upstream: Some(pb::Upstream { of: Some(Of::Replica(replica)), .. }), ..
        }) => Some(replica),
        _ => None,
    }
}

impl Catalog {
    /// Makes the first copy too, unless IF NOT EXISTS finds the name taken. If that fails, a refresh goes on with it.
    pub async fn create_replica(
        self: &Arc<Self>,
        principal: &Principal,
        (path, mode): (&ObjectPath, CreateMode),
        NewReplica { source, volume, interval_seconds }: NewReplica<'_>,
    ) -> Result<Option<Followed>> {
        if principal.in_transaction() {
            return refuse("a replica cannot be created inside a transaction".to_owned());
        }
        let view = self.view(principal).await?;
        // The copy has every row, whatever policies hide.
        let source = view.info(source, Privileges::ADMIN).await?;
        let volume = self.usable(view.guard(), ObjectKind::ExternalVolume, volume).await?;
        self.writable_base(&volume)?;
        if view.reader().id(path).await.is_ok_and(|taken| taken == source.id.0) {
            return refuse(format!("{path} cannot be its own replica"));
        }
        let replica = pb::Replica {
            source_id: source.id.0.clone(),
            interval_seconds,
            volume_id: volume.id.clone(),
            ..Default::default()
        };
        let id = match path {
            ObjectPath::Table(path) => self.enter_replica(principal, &view, (path, mode), replica).await?,
            _ => {
                let kind = Kind::Database(pb::DatabaseObject { link: None, replica: Some(replica) });
                self.create_container_of(principal, (path, mode), kind, &Default::default()).await?
            }
        };
        let Some(id) = id else { return Ok(None) };
        let copied = self.logged(&id, true, self.refresh_upstream(&id, Refresh::Usual)).await;
        copied.map(Some).map_err(|error| Error::Lake {
            kind: error.kind(),
            reason: format!("{path} was created, but not copied whole; REFRESH goes on from there: {error}"),
        })
    }

    /// With the source's policies and tags, and no rows yet.
    async fn enter_replica(
        &self,
        principal: &Principal,
        view: &View,
        (path, mode): (&TablePath, CreateMode),
        replica: pb::Replica,
    ) -> Result<Option<String>> {
        let source = source_of(view, &replica).await?;
        let protection = &protection_of(view, &replica.source_id).await?;
        let definition = TableDefinition {
            schema: (**source.metadata.current_schema()).clone(),
            spec: calve_iceberg::PartitionSpec::unpartitioned(),
            sort_order: calve_iceberg::SortOrder::unsorted(),
            properties: Default::default(),
            // Any schema fits it. The first copy brings the source's own.
            format_version: calve_iceberg::FormatVersion::V3,
            place: Place::Beside(self.writable_base(&*self.connected(&replica.volume_id)?)?),
        };
        let Some(staged) = &self.stage_table(principal, path, definition, mode).await? else { return Ok(None) };
        let fault = |error| Error::table(path, error);
        let metadata_location = staged.metadata.next_file_location(None).map_err(fault)?;
        self.files.write(&metadata_location, staged.metadata.to_bytes().map_err(fault)?.into()).await?;
        let kind = Kind::Table(pb::TableObject {
            metadata_location,
            roots: vec![own_root(staged.metadata.location())],
            volume_id: replica.volume_id.clone(),
            upstream: Some(pb::Upstream { of: Some(Of::Replica(replica)), ..Default::default() }),
            ..Default::default()
        });
        let object = &pb::CatalogObject { id: staged.id.to_string(), ..new_object(kind, &staged.schema_id, None) };
        let (path, schema) = (&ObjectPath::Table(staged.path.clone()), Some(&**source.metadata.current_schema()));
        self.edit(principal, |mut edit| async move {
            edit.before.live_object(&object.parent_id).await?;
            let new = Newcomer { path, mode, object: object.clone(), protection: protection.clone(), schema };
            self.enter(&mut edit, principal, new).await.map(|()| (edit, Some(object.id.clone())))
        })
        .await
    }

    /// The view of a replica's owner, who must still be allowed to copy its source.
    async fn view_for(self: &Arc<Self>, id: &str) -> Result<(Principal, View)> {
        let owner = Principal::acting_as(self.guard_now(&Principal::admin()).await?.owner(id).await?);
        self.view(&owner).await.map(|view| (owner, view))
    }

    /// Copies what the source has and the replica lacks, and then points the replica at it in one step.
    pub(super) async fn replicate(self: &Arc<Self>, id: &str, is_full: bool) -> Result<Followed> {
        let (mut backoff, mut followed) = (Backoff::default(), Followed::default());
        loop {
            // The record is read before the source, so a replica never goes back in time.
            let Current { mut edit, mut object, ties, .. } = self.current(id).await?;
            let Some(replica) = &ties.replica else { return Ok(followed) };
            let (_, view) = self.view_for(id).await?;
            let source = source_of(&view, replica).await?;
            if source.metadata_location == replica.copied_location && !is_full {
                return Ok(followed);
            }
            let before_location = table_part(&object)?.metadata_location.clone();
            let before = self.files.metadata(&before_location).await?;
            self.check_may_write(&ties, &before_location)?;
            let pinned = crate::pins::snapshots(&edit.pins(id).await?, &before);
            let (next, location) =
                copy::run(self, &source, (&before, &before_location), (&pinned, is_full), &mut followed).await?;

            object.comment = checked_comment(next.properties().get("comment").cloned())?;
            table_mut(&mut object)?.metadata_location = location;
            replica_mut(&mut object)
                .into_iter()
                .for_each(|it| it.copied_location.clone_from(&source.metadata_location));
            put(&mut edit, &object);
            super::protection::add(&mut edit, id, protection_of(&view, &replica.source_id).await?).await?;
            let lost = before.snapshots().iter().map(|it| it.snapshot_id).filter(|id| next.snapshot(*id).is_none());
            let (key, note) = crate::upkeep::expiry_note(id, before_location, lost.collect(), self.now_ms(), i64::MAX);
            edit.put_encoded(key, note);
            self.check_in_use().await?;
            if self.apply(edit).await? {
                drop(view);
                // Other engines may be reading what the replica had until now.
                let (id, before_ms) = (ObjectId(id.to_owned()), self.now_ms() - copy::LINGER_MS);
                if let Err(error) = self.delete_expired(&id, before_ms, Duration::ZERO, &mut Default::default()).await {
                    tracing::debug!(%error, "a replica keeps the files that its source has expired");
                }
                return Ok(Followed { has_changed: true, ..followed });
            }
            backoff.pause().await?;
        }
    }

    /// Makes a replica an ordinary table or database, as it was last copied. Its source is not asked. Gives the tables
    /// of a database that were never copied, and stay replicas.
    pub async fn promote(&self, principal: &Principal, path: &ObjectPath) -> Result<Vec<String>> {
        let principal = &principal.at_once();
        let guard = self.guard_now(principal).await?;
        let object = guard.object(&guard.names, path, Privileges::ADMIN).await?;
        let (mut ids, mut uncopied) = (vec![object.id.clone()], Vec::new());
        if path.kind() == ObjectKind::Database {
            for (name, table) in database::replicas_in(&guard.names, &object.id).await? {
                match Ties::of(&table).replica.is_some_and(|it| it.copied_location.is_empty()) {
                    true => uncopied.push(name.join(".")),
                    false => ids.push(table.id),
                }
            }
        }
        if let Some(database) = path.in_schema().map(|it| ObjectPath::Database(it.database.clone()))
            && Ties::of(&guard.names.object(&guard.names.id(&database).await?).await?.0).replica.is_some()
        {
            return refuse(format!("{path} is replicated with its database; promote that"));
        }
        match Ties::of(&object).replica {
            // The database's own record changes first, so this may be finishing what was cut off.
            None if ids.len() == 1 => return refuse(format!("{path} is not a replica")),
            Some(replica) if replica.copied_location.is_empty() && path.in_schema().is_some() => {
                return refuse(format!("{path} has never been copied whole, so it has nothing to promote"));
            }
            _ => {}
        }
        for id in &ids {
            let promoted = self.edit(principal, |mut edit| async move {
                let mut object = edit.before.object(id).await?.0;
                match &mut object.kind {
                    Some(Kind::Database(database)) => database.replica = None,
                    _ => table_mut(&mut object)?.upstream = None,
                }
                crate::pipelines::unschedule(&mut edit, id);
                put(&mut edit, &object);
                Ok((edit, ()))
            });
            promoted.await?;
        }
        Ok(uncopied)
    }

    pub async fn set_replication_interval(&self, principal: &Principal, path: &ObjectPath, seconds: u32) -> Result<()> {
        let principal = &principal.at_once();
        self.edit(principal, |mut edit| async move {
            let mut object =
                self.guard(principal, &edit.before).await?.object(&edit.before, path, Privileges::ADMIN).await?;
            let Some(replica) = replica_mut(&mut object) else { return refuse(format!("{path} is not a replica")) };
            replica.interval_seconds = seconds;
            put(&mut edit, &object);
            Ok((edit, ()))
        })
        .await
    }
}

const SOURCE_GONE: &str = "its source was dropped or replaced; the replica keeps what it has, and can be promoted";

async fn source_of(view: &View, replica: &pb::Replica) -> Result<Table> {
    let Some(Item { path: ObjectPath::Table(path), info, .. }) =
        view.item_by_id(&replica.source_id, Privileges::ADMIN).await?
    else {
        return refuse(SOURCE_GONE.to_owned());
    };
    if !is_copied(&info) {
        return refuse(format!("table {path} is temporary, external or a materialized view, and cannot be replicated"));
    }
    view.table(&path).await
}

async fn protection_of(view: &View, id: &str) -> Result<pb::Access> {
    let ids = view.reader().place_of(id).await?.map(|(ids, _)| ids).unwrap_or_default();
    view.guard().protection_for_copy(&refs(&ids)).await
}

fn is_copied(table: &ObjectInfo) -> bool {
    table.external.is_none() && !table.temporary && !table.derivation.as_ref().is_some_and(|it| it.is_view)
}
