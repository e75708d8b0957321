//! Reads records, and follows names to them, at one revision of the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_proto::store as pb;
use calve_store::{Compare, Entry, RecordType, Revision, Store};
use parking_lot::Mutex;

use super::{NAMES, NO_PARENT, OBJECT, names_key, names_prefix, object_key};
use crate::{Error, Ident, ObjectPath, Result};

pub(crate) struct Reader {
    store: Arc<dyn Store>,
    revision: Revision,
    /// Every key that was read, and what it held. A write compares them all.
    seen: Mutex<BTreeMap<String, Option<Entry>>>,
}

impl Reader {
    pub(crate) async fn newest(store: &Arc<dyn Store>) -> Result<Self> {
        Ok(Self { store: store.clone(), revision: store.revision().await?, seen: Mutex::default() })
    }

    pub(crate) fn revision(&self) -> Revision {
        self.revision
    }

    /// Comparisons that hold while nothing that was read has changed.
    pub(crate) fn unchanged(&self) -> Vec<Compare> {
        self.seen.lock().iter().map(|(key, entry)| Compare::unchanged(key, entry.as_ref())).collect()
    }

    pub(crate) async fn entry(&self, key: &str) -> Result<Option<Entry>> {
        if let Some(entry) = self.seen.lock().get(key) {
            return Ok(entry.clone());
        }
        let entry = self.store.get(key, Some(self.revision)).await?;
        self.seen.lock().insert(key.to_owned(), entry.clone());
        Ok(entry)
    }

    pub(crate) async fn get<M: prost::Message + Default>(&self, kind: &RecordType<M>, key: &str) -> Result<Option<M>> {
        Ok(self.entry(key).await?.map(|entry| kind.decode(&entry)).transpose()?)
    }

    /// The record behind a name entry, and the revision that last wrote it.
    pub(crate) async fn object(&self, id: &str) -> Result<(pb::CatalogObject, Revision)> {
        let key = object_key(id);
        let entry = self.entry(&key).await?.ok_or(Error::Inconsistent { key })?;
        Ok((OBJECT.decode(&entry)?, entry.revision))
    }

    /// The object, unless it or anything above it was dropped. Dropping a parent leaves its children's records.
    pub(crate) async fn live_object(&self, id: &str) -> Result<Option<pb::CatalogObject>> {
        let (mut object, mut next) = (None, id.to_owned());
        while next != NO_PARENT {
            let Some(level) = self.get(&OBJECT, &object_key(&next)).await? else { return Ok(None) };
            next.clone_from(&level.parent_id);
            object.get_or_insert(level);
        }
        Ok(object)
    }

    pub(crate) async fn child(&self, parent_id: &str, name: &Ident) -> Result<Option<pb::NameEntry>> {
        name.check_length()?;
        let group = self.get(&NAMES, &names_key(parent_id, &name.value)).await?.unwrap_or_default();
        Ok(name.pick(&group.entries, |entry| &entry.name)?.cloned())
    }

    /// The name entries from the database down to `path`. The error names the first level that is missing.
    pub(crate) async fn walk(&self, path: &ObjectPath) -> Result<Vec<pb::NameEntry>> {
        let mut entries: Vec<pb::NameEntry> = Vec::new();
        for level in path.levels() {
            let parent_id = entries.last().map_or(NO_PARENT, |parent| &parent.object_id);
            entries.push(self.child(parent_id, level.name()).await?.ok_or(Error::NotFound(level))?);
        }
        Ok(entries)
    }

    pub(crate) async fn id(&self, path: &ObjectPath) -> Result<String> {
        Ok(self.walk(path).await?.pop().map(|entry| entry.object_id).unwrap_or_default())
    }

    pub(crate) async fn parent_id(&self, path: &ObjectPath) -> Result<String> {
        match path.parent() {
            Some(parent) => self.id(&parent).await,
            None => Ok(NO_PARENT.to_owned()),
        }
    }

    /// Children in the order of their lower-case names: all, or at least the first `limit`. Not compared by a write.
    pub(crate) async fn children(&self, parent_id: &str, limit: Option<usize>) -> Result<Vec<pb::NameEntry>> {
        let (prefix, at) = (names_prefix(parent_id), Some(self.revision));
        let page = match limit {
            Some(limit) => self.store.list(&prefix, None, limit, at).await?,
            None => self.store.list_all(&prefix, at).await?,
        };
        let mut children = Vec::new();
        for entry in &page.entries {
            children.extend(NAMES.decode(entry)?.entries);
        }
        Ok(children)
    }
}
