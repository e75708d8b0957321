//! The names that objects used to have, which lead to dropped objects and to what a parent held at a time.

use calve_proto::store as pb;
use calve_store::Revision;

use crate::Result;
use crate::records::{
    Edit, OBJECT, OLD_TOMBSTONES, PAST_NAME, Reader, TOMBSTONE, object_key, old_tombstone_key, past_names_prefix,
    tombstone_key,
};

pub(super) struct Past {
    /// None where only a tombstone from an older Calve tells of it.
    pub(super) key: Option<String>,
    pub(super) record: pb::PastName,
    revision: Revision,
}

/// The names that a parent's children have given up, newest first: all, or those that are `name` in any letter case.
pub(super) async fn names(reader: &Reader, parent_id: &str, name: Option<&str>) -> Result<Vec<Past>> {
    let mut found = Vec::new();
    for entry in reader.list(&past_names_prefix(parent_id, name), None).await? {
        found.push(Past { record: PAST_NAME.decode(&entry)?, revision: entry.revision, key: Some(entry.key) });
    }
    // Nothing indexes these, but only an older Calve adds to them.
    for entry in reader.list(OLD_TOMBSTONES, None).await? {
        let pb::Tombstone { object, dropped_ms: until_ms, .. } = TOMBSTONE.decode(&entry)?;
        if let Some(object) = object.filter(|object| object.parent_id == parent_id) {
            let record = pb::PastName { name: object.name, object_id: object.id, since_ms: 0, until_ms, dropped: true };
            found.push(Past { key: None, record, revision: entry.revision });
        }
    }
    found.retain(|past| name.is_none_or(|name| name.to_lowercase() == past.record.name.to_lowercase()));
    // The store knows the order better than the clocks of several processes. Within a revision the keys have it.
    found.sort_by_key(|past| past.revision);
    found.reverse();
    Ok(found)
}

/// A dropped object, and when it was dropped.
pub(crate) async fn buried(reader: &Reader, id: &str) -> Result<Option<(pb::CatalogObject, i64)>> {
    let tombstone = match reader.get(&TOMBSTONE, &tombstone_key(id)).await? {
        None => reader.get(&TOMBSTONE, &old_tombstone_key(id)).await?,
        found => found,
    };
    Ok(tombstone.and_then(|tombstone| Some((tombstone.object?, tombstone.dropped_ms))))
}

/// An object that is not purged, and if it was dropped, when.
pub(crate) async fn live_or_buried(reader: &Reader, id: &str) -> Result<Option<(pb::CatalogObject, Option<i64>)>> {
    Ok(match reader.get(&OBJECT, &object_key(id)).await? {
        Some(object) => Some((object, None)),
        None => buried(reader, id).await?.map(|(object, dropped_ms)| (object, Some(dropped_ms))),
    })
}

pub(crate) fn remove_tombstone(edit: &mut Edit, id: &str) {
    edit.delete(tombstone_key(id));
    edit.delete(old_tombstone_key(id));
}

/// The names and ids of a parent's children: now, or at a time. Those that were created after that time are among
/// them, since only an object's own record says when it was.
pub(super) async fn children(reader: &Reader, parent_id: &str, at_ms: Option<i64>) -> Result<Vec<(String, String)>> {
    let live = reader.children(parent_id, None).await?.into_iter();
    let live = live.filter(|entry| at_ms.is_none_or(|ms| entry.since_ms <= ms));
    let mut children = Vec::new();
    if let Some(ms) = at_ms {
        let past = names(reader, parent_id, None).await?.into_iter().rev().map(|past| past.record);
        let held = past.filter(|past| (past.since_ms..past.until_ms).contains(&ms));
        children.extend(held.map(|past| (past.name, past.object_id)));
    }
    children.extend(live.map(|entry| (entry.name, entry.object_id)));
    Ok(children)
}
