//! The steps that every kind of object takes into, through and out of the tree of names.

use calve_proto::store as pb;

use crate::records::{
    CHILD_ADDED, Edit, NAMES, OBJECT, PAST_NAME, child_added_key, names_key, new_past_name_key, object_key,
    tombstone_key, types_for,
};
use crate::temporary::is_temporary;
use crate::{CreateMode, Error, Ident, ObjectPath, Principal, Result};

/// Enters an object under its parent. The caller has read the parent in this edit, so a drop of it conflicts.
pub(crate) async fn add(edit: &mut Edit, object: &pb::CatalogObject) -> Result<()> {
    link(edit, object, 0).await
}

/// As [`add`], for an object that gets its name later than it was created.
pub(super) async fn link(edit: &mut Edit, object: &pb::CatalogObject, since_ms: i64) -> Result<()> {
    let key = names_key(&object.parent_id, &object.name);
    let mut group = edit.get(&NAMES, &key).await?.unwrap_or_default();
    group.entries.push(pb::NameEntry { name: object.name.clone(), object_id: object.id.clone(), since_ms });
    edit.put(&NAMES, key, &group);
    // Having read the key is how a transaction tells a record that it made from one whose pointer it only moved.
    edit.before.entry(&object_key(&object.id)).await?;
    put(edit, object);
    // Written without being read: creations do not conflict with each other, only with a drop that found no children.
    edit.put(&CHILD_ADDED, child_added_key(&object.parent_id), &pb::ChildAdded {});
    Ok(())
}

pub(crate) fn put(edit: &mut Edit, object: &pb::CatalogObject) {
    edit.put(&types_for(object).0, object_key(&object.id), object);
}

/// Takes an object's name from it, and records for how long it had that name.
pub(super) async fn unlink(edit: &mut Edit, object: &pb::CatalogObject, until_ms: i64, dropped: bool) -> Result<()> {
    let key = names_key(&object.parent_id, &object.name);
    let mut group = edit.get(&NAMES, &key).await?.unwrap_or_default();
    if let Some(entry) = group.entries.iter().find(|entry| entry.object_id == object.id && !is_temporary(object)) {
        let pb::NameEntry { name, object_id, since_ms } = entry.clone();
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
pub(super) async fn bury(edit: &mut Edit, object: pb::CatalogObject, by: &Principal, now_ms: i64) -> Result<()> {
    unlink(edit, &object, now_ms, true).await?;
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
        &pb::Tombstone { object: Some(object), dropped_ms: now_ms, dropped_by: by.name().into() },
    );
    Ok(())
}

/// Frees `path`'s name under `parent_id`, or fails as [`Error::AlreadyExists`]. Returns the name for the new object,
/// which keeps the spelling of one that it replaces.
pub(crate) async fn make_room(
    edit: &mut Edit,
    parent_id: &str,
    path: &ObjectPath,
    mode: CreateMode,
    by: &Principal,
    now_ms: i64,
) -> Result<Ident> {
    let group = edit.get(&NAMES, &names_key(parent_id, &path.name().value)).await?.unwrap_or_default();
    match path.name().pick(&group.entries, |entry| &entry.name)? {
        None => Ok(path.name().clone()),
        Some(taken) if mode == CreateMode::OrReplace => {
            let key = object_key(&taken.object_id);
            let replaced = edit.get(&OBJECT, &key).await?.ok_or(Error::Inconsistent { key })?;
            bury(edit, replaced, by, now_ms).await?;
            Ok(Ident::exact(&taken.name))
        }
        Some(_) => Err(Error::AlreadyExists(path.clone())),
    }
}
