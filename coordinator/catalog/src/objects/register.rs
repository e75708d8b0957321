//! Takes existing tables into the catalog, and lets them go without deleting their files.

use calve_iceberg::TableMetadata;
use calve_iceberg::properties::GC_ENABLED;
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_storage::{is_within, normalize, redact};

use super::tree::{Newcomer, bury_keeping, forget, holder_of};
use super::{checked_comment, own_root, past, table_part};
use crate::access::save_access;
use crate::records::{Edit, OBJECT, access_key, object_key, purged_key};
use crate::{
    Catalog, CreateMode, Error, ObjectPath, Paths, Principal, Privileges, Result, TablePath, TableState, parameters,
    pins,
};

impl Catalog {
    /// Makes the table in a metadata file a managed one. Whoever wrote it until now must stop.
    pub async fn register_table(
        &self,
        principal: &Principal,
        path: &TablePath,
        metadata_location: &str,
        mode: CreateMode,
    ) -> Result<()> {
        let (guard, target) = (self.guard_now(principal).await?, &ObjectPath::Table(path.clone()));
        guard.parents_of_new(&guard.names, target).await?;
        guard.require_on_account(Privileges::USE_LOCATION).await?;
        target.check_new()?;
        let refusal = |reason| Error::Location { location: redact(metadata_location), reason };
        let state = async {
            let metadata = self.files.metadata(metadata_location).await?;
            let (name, location) = (path.to_string(), metadata_location.to_owned());
            let state = TableState::new(name, metadata, location, Paths::default(), &Default::default())?;
            self.manifests(&state).await.map(|_| state)
        };
        let metadata = &state.await.map_err(Error::unreadable)?.metadata;
        if !is_within(metadata_location, metadata.location()) {
            return Err(refusal("the metadata file lies outside the location that it names"));
        } else if metadata.uuid().is_nil() {
            return Err(refusal("the table has no UUID; commit to it once with a newer writer"));
        }
        calve_iceberg::properties::validate(metadata.properties()).map_err(|error| Error::table(path, error))?;
        parameters::check_table(metadata.properties())?;
        let id = &metadata.uuid().to_string();
        self.edit(principal, |mut edit| async move {
            let parent_id = edit.before.parent_id(target).await?;
            let taken = holder_of(&edit, &parent_id, target).await?;
            if taken.is_some() && mode != CreateMode::OrReplace {
                return Err(Error::AlreadyExists(target.clone()));
            }
            let earlier = match edit.before.get(&OBJECT, &object_key(id)).await? {
                Some(_) if taken.as_ref() != Some(id) => return Err(refusal("that table is in the catalog already")),
                None => past::buried(&edit.before, id).await?.map(|(object, _)| object),
                same => same,
            };
            let pinned = edit.before.pins(id).await?.pins;
            if pinned.iter().any(|pin| metadata.snapshot(pin.snapshot_id).is_none()) {
                return Err(refusal("it lacks a snapshot that a clone of the table needs"));
            }
            if edit.before.entry(&purged_key(id)).await?.is_some() {
                return Err(refusal("that table was dropped, and its files are being deleted"));
            }
            let swept_ms = earlier.iter().flat_map(table_part).map(|table| table.swept_ms).sum();
            let mut roots =
                earlier.iter().flat_map(table_part).flat_map(|table| table.roots.clone()).collect::<Vec<_>>();
            if !roots.iter().any(|root| root.owned && normalize(&root.location) == normalize(metadata.location())) {
                self.claim(&mut edit, metadata.location(), id).await?;
                roots.push(own_root(metadata.location()));
            }
            let object = pb::CatalogObject {
                id: id.clone(),
                parent_id,
                comment: checked_comment(metadata.properties().get("comment").cloned())?,
                kind: Some(Kind::Table(pb::TableObject {
                    metadata_location: metadata_location.to_owned(),
                    roots,
                    swept_ms,
                    ..Default::default()
                })),
                ..Default::default()
            };
            // What it had before is not handed to a new owner, except what protects it.
            let pb::Access { tags, masks, row_filter, .. } = edit.access(id).await?;
            edit.delete(access_key(id));
            let (protection, schema) =
                (pb::Access { tags, masks, row_filter, ..Default::default() }, metadata.current_schema());
            let table = Newcomer { path: target, mode, object, protection, schema: Some(schema) };
            self.enter_again(&mut edit, principal, table, taken.as_ref() == Some(id)).await?;
            past::remove_tombstone(&mut edit, id);
            Ok((edit, ()))
        })
        .await
    }

    /// A table that is registered over itself only points elsewhere.
    async fn enter_again(
        &self,
        edit: &mut Edit,
        principal: &Principal,
        new: Newcomer<'_>,
        is_same: bool,
    ) -> Result<()> {
        if !is_same {
            return self.enter(edit, principal, new).await;
        }
        let guard = self.guard(principal, &edit.before).await?;
        let object = guard.object(&edit.before, new.path, Privileges::ADMIN).await?;
        save_access(edit, &object.id, guard.access(&object.id).await?)?;
        super::put(edit, &pb::CatalogObject { comment: new.object.comment, kind: new.object.kind, ..object });
        Ok(())
    }

    /// Forgets a table, whose files Calve will then never delete. Gives its last metadata file.
    pub async fn unregister_table(&self, principal: &Principal, path: &TablePath) -> Result<String> {
        let target = &ObjectPath::Table(path.clone());
        self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let mut object = guard.object(&edit.before, target, Privileges::ADMIN).await?;
            let table = table_part(&object).map_err(|_| Error::ReadOnly(path.clone()))?;
            if table.upstream.is_some() {
                return Err(Error::InvalidCommit("a table that follows another cannot be unregistered"));
            } else if table.roots.iter().any(|root| !root.owned) || pins::is_cloned(&edit.before, &object.id).await? {
                return Err(Error::InvalidCommit("a table that shares files with a clone cannot be unregistered"));
            }
            let location = table.metadata_location.clone();
            Self::release(&mut edit, &object)?;
            forget(&mut edit, &mut object, self.now_ms()).await?;
            Ok((edit, location))
        })
        .await
    }

    /// Drops a table whose files the scheduler is to leave, since another catalog may take it.
    pub async fn drop_table_only(&self, principal: &Principal, path: &TablePath) -> Result<()> {
        let target = &ObjectPath::Table(path.clone());
        self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let object = guard.object(&edit.before, target, Privileges::ADMIN).await?;
            bury_keeping(&mut edit, object, principal, self.now_ms(), true).await.map(|()| (edit, ()))
        })
        .await
    }
}

/// Whether an engine may delete the files that the table no longer needs.
pub(crate) fn collects(metadata: &TableMetadata) -> bool {
    !calve_iceberg::properties::is_off(metadata.properties(), GC_ENABLED)
}
