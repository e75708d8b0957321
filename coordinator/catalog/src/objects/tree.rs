//! The steps that every kind of object takes into, through and out of the tree of names.

use std::sync::Arc;

use calve_iceberg::Schema;
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;

use super::derivation_of;
use crate::access::{Guard, carry_over, save_access};
use crate::records::{
    CHILD_ADDED, Edit, NAMES, OBJECT, PAST_NAME, child_added_key, kind_of, names_key, new_past_name_key, object_key,
    schema_of, tombstone_key, types_for,
};
use crate::temporary::is_temporary;
use crate::{Catalog, CreateMode, Error, ObjectKind, ObjectPath, Principal, Privileges, Result, lake, pipelines};

/// Enters an object under its parent. The caller has read the parent in this edit, so a drop of it conflicts.
pub(crate) async fn add(edit: &mut Edit, object: &pb::CatalogObject) -> Result<()> {
    link(edit, object, 0).await
}

/// As [`add`], for an object that gets its name later than it was created.
pub(crate) async fn link(edit: &mut Edit, object: &pb::CatalogObject, since_ms: i64) -> Result<()> {
    lake::check_fits_parent(edit, object).await?;
    lake::note_ties(edit, object).await?;
    let key = names_key(&object.parent_id, &object.name);
    let mut group = edit.get(&NAMES, &key).await?.unwrap_or_default();
    let [is_view, is_stream] = [ObjectKind::View, ObjectKind::Stream].map(|kind| kind_of(object) == kind);
    group.entries.push(pb::NameEntry {
        name: object.name.clone(),
        object_id: object.id.clone(),
        since_ms,
        is_view,
        is_stream,
    });
    edit.put(&NAMES, key, &group);
    pipelines::enroll(edit, object);
    // Having read the key is how a transaction tells a record that it made from one whose pointer it only moved.
    edit.before.entry(&object_key(&object.id)).await?;
    put(edit, object);
    // Written without being read: creations do not conflict with each other, only with a drop that found no children.
    edit.put(&CHILD_ADDED, child_added_key(schema_of_shelf(object)), &pb::ChildAdded {});
    Ok(())
}

/// A temporary table does not keep its schema from being dropped.
fn schema_of_shelf(object: &pb::CatalogObject) -> &str {
    if is_temporary(object) { &object.parent_id } else { schema_of(&object.parent_id) }
}

pub(crate) fn put(edit: &mut Edit, object: &pb::CatalogObject) {
    edit.put(&types_for(object).0, object_key(&object.id), object);
}

/// Takes an object's name from it, and records for how long it had that name.
pub(crate) async fn unlink(edit: &mut Edit, object: &pb::CatalogObject, until_ms: i64, dropped: bool) -> Result<()> {
    let key = names_key(&object.parent_id, &object.name);
    let mut group = edit.get(&NAMES, &key).await?.unwrap_or_default();
    if let Some(entry) = group.entries.iter().find(|entry| entry.object_id == object.id && !is_temporary(object)) {
        let pb::NameEntry { name, object_id, since_ms, .. } = entry.clone();
        edit.put(&PAST_NAME, new_past_name_key(object), &pb::PastName { name, object_id, since_ms, until_ms, dropped });
    }
    group.entries.retain(|entry| entry.object_id != object.id);
    if group.entries.is_empty() {
        edit.delete(key);
    } else {
        edit.put(&NAMES, key, &group);
    }
    Ok(())
}

/// Drops an object, with everything below it.
pub(crate) async fn bury(edit: &mut Edit, object: pb::CatalogObject, by: &Principal, now_ms: i64) -> Result<()> {
    bury_keeping(edit, object, by, now_ms, false).await
}

pub(super) async fn bury_keeping(
    edit: &mut Edit,
    mut object: pb::CatalogObject,
    by: &Principal,
    now_ms: i64,
    keeps_files: bool,
) -> Result<()> {
    unlink(edit, &object, now_ms, true).await?;
    pipelines::retire(edit, &mut object).await?;
    Box::pin(lake::release_connection(edit, &mut object)).await?;
    edit.delete(object_key(&object.id));
    edit.delete(child_added_key(&object.id));
    if is_temporary(&object) {
        // Its files go when its session does, so it could not be restored.
        return Ok(());
    }
    let key = tombstone_key(&object.id);
    edit.put(
        &types_for(&object).1,
        key,
        &pb::Tombstone { object: Some(object), dropped_ms: now_ms, dropped_by: by.name().into(), keeps_files },
    );
    Ok(())
}

/// Takes an object out with no tombstone, so that it cannot be restored.
pub(crate) async fn forget(edit: &mut Edit, object: &mut pb::CatalogObject, now_ms: i64) -> Result<()> {
    reserve_id(edit, &object.id).await?;
    pipelines::retire(edit, object).await?;
    edit.delete(object_key(&object.id));
    unlink(edit, object, now_ms, false).await
}

/// Leaves an access record behind, so that no new table takes the id, and with it the location.
pub(crate) async fn reserve_id(edit: &mut Edit, id: &str) -> Result<()> {
    let access = edit.access(id).await?;
    save_access(edit, id, access)
}

/// The id of whatever has `path`'s name under `parent_id`.
pub(crate) async fn holder_of(edit: &Edit, parent_id: &str, path: &ObjectPath) -> Result<Option<String>> {
    let group = edit.get(&NAMES, &names_key(parent_id, &path.name().value)).await?.unwrap_or_default();
    Ok(path.name().pick(&group.entries, |entry| &entry.name)?.map(|entry| entry.object_id.clone()))
}

/// An object that is about to get its name.
pub(crate) struct Newcomer<'a> {
    pub(crate) path: &'a ObjectPath,
    pub(crate) mode: CreateMode,
    /// Its name, owner and time are set as it enters.
    pub(crate) object: pb::CatalogObject,
    /// The policies and tags that it brings along.
    pub(crate) protection: pb::Access,
    /// Of a managed table.
    pub(crate) schema: Option<&'a Schema>,
}

impl<'a> Newcomer<'a> {
    pub(crate) fn new(path: &'a ObjectPath, mode: CreateMode, object: pb::CatalogObject) -> Self {
        Self { path, mode, object, protection: pb::Access::default(), schema: None }
    }
}

impl Catalog {
    /// Creates an object, or fails as [`Error::AlreadyExists`]. One that replaces another keeps its spelling, owner,
    /// grants, policies and tags. The caller has read the parent in this edit.
    pub(crate) async fn enter(&self, edit: &mut Edit, principal: &Principal, new: Newcomer<'_>) -> Result<()> {
        let Newcomer { path, mode, mut object, protection, schema } = new;
        let (guard, now_ms) = (self.guard(principal, &edit.before).await?, self.now_ms());
        let (mut ids, is_shared) = (Vec::new(), !is_temporary(&object));
        match guard.names.place_of(schema_of(&object.parent_id)).await? {
            Some((parents, parent)) => {
                let needed = if is_shared { Privileges::to_create(path.kind()) } else { Privileges::USAGE };
                guard.require(&refs(&parents), needed, &parent).await?;
                ids = parents;
            }
            None => match path.parent() {
                Some(parent) => return Err(Error::Dropped(parent)),
                None => guard.require_on_account(Privileges::to_create(path.kind())).await?,
            },
        }
        (object.name, object.created_ms, object.owner) = (path.name().stored(), now_ms, guard.rights.as_owner().name);
        match holder_of(edit, &object.parent_id, path).await? {
            None if is_shared => guard.endow(edit, &refs(&ids), (&object.id, path.kind()), protection).await?,
            None => {}
            Some(taken) if mode == CreateMode::OrReplace => {
                let key = object_key(&taken);
                let replaced = edit.get(&OBJECT, &key).await?.ok_or(Error::Inconsistent { key })?;
                ids.push(taken);
                guard.require(&refs(&ids), Privileges::ADMIN, path).await?;
                if kind_of(&replaced) != path.kind() {
                    return Err(Error::WrongKind { path: path.clone(), found: kind_of(&replaced) });
                }
                guard.require_owner(&replaced.id, path).await?;
                if derivation_of(&object).is_some() {
                    guard.require_acting_as_owner(&replaced.id, path).await?;
                }
                self.inherit(edit, &guard, &replaced, (&object.id, schema), protection).await?;
                (object.name, object.owner) = (replaced.name.clone(), replaced.owner.clone());
                bury(edit, replaced, principal, now_ms).await?;
            }
            Some(_) => return Err(Error::AlreadyExists(path.clone())),
        }
        add(edit, &object).await
    }

    async fn inherit(
        &self,
        edit: &mut Edit,
        guard: &Guard,
        replaced: &pb::CatalogObject,
        (id, schema): (&str, Option<&Schema>),
        brought: pb::Access,
    ) -> Result<()> {
        // Only a record that exists is compared, since the store allows few comparisons.
        let mut access = match guard.access(&replaced.id).await? == pb::Access::default() {
            true => pb::Access::default(),
            false => edit.access(&replaced.id).await?,
        };
        if access != pb::Access::default() {
            carry_over(&mut access, self.schema_of(replaced).await?.as_deref(), schema)?;
        }
        // Or a reader could put a mask of his own on a table, and replace it with a clone whose raw values it shows.
        if access.masks.iter().any(|mask| !brought.masks.contains(mask))
            || access.tags.iter().any(|tag| !brought.tags.contains(tag))
        {
            for policy in guard.resolve(vec![brought.clone()]).await?.policies() {
                guard.require_apply(policy.id.as_str()).await?;
            }
        }
        // A clone's own policies come first: its rows are the ones that they were meant for.
        let is_masked = |mask: &pb::PolicyUse| {
            let column = |mask: &pb::PolicyUse| mask.columns.first().map(|column| column.field_id);
            brought.masks.iter().any(|own| column(own) == column(mask))
        };
        access.masks.retain(|mask| !is_masked(mask));
        access.tags.retain(|tag| !brought.tags.iter().any(|own| own.tag_id == tag.tag_id && own.column == tag.column));
        access.masks.extend(brought.masks);
        access.tags.extend(brought.tags);
        access.row_filter = brought.row_filter.or(access.row_filter);
        if access == pb::Access::default() { Ok(()) } else { save_access(edit, id, access) }
    }

    /// The current schema of a managed table.
    pub(crate) async fn schema_of(&self, object: &pb::CatalogObject) -> Result<Option<Arc<Schema>>> {
        let Some(Kind::Table(table)) = &object.kind else { return Ok(None) };
        if table.metadata_location.is_empty() {
            return Ok(None);
        }
        Ok(match self.files.metadata(&table.metadata_location).await {
            // The files of another catalog's table may have gone with it. Policies then go by their columns' names.
            Err(_) if table.roots.is_empty() => None,
            metadata => Some(metadata?.current_schema().clone()),
        })
    }
}

pub(crate) fn refs(ids: &[String]) -> Vec<&str> {
    ids.iter().map(String::as_str).collect()
}
