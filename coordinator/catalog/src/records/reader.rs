//! Reads records, and follows names to them, at one revision of the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_proto::store as pb;
use calve_store::{Compare, Entry, RecordType, Revision, Store};
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::{
    NAMES, NO_PARENT, OBJECT, PINS, access_key, is_of_kind, kind_among_tables, kind_of, names_key, names_prefix,
    object_key, pins_key, schema_of, shelf, tombstone_key,
};
use crate::temporary::Temporary;
use crate::transaction::{Buffer, Stage};
use crate::{Catalog, Error, Ident, LEVEL_SEPARATOR, ObjectKind, ObjectPath, Principal, Result, TransactionError};

pub(crate) struct Reader {
    store: Arc<dyn Store>,
    revision: Revision,
    /// Every key that was read, and what it held in the store. A write compares them all.
    seen: Mutex<BTreeMap<String, Option<Entry>>>,
    /// A transaction's writes, which lie over the store.
    pub(super) buffer: Option<Buffer>,
    temporary: Option<Temporary>,
    has_plain_dots: bool,
}

impl Catalog {
    /// The catalog as `principal` sees it now: in a transaction, that is its snapshot with its own writes.
    pub(crate) fn reader<'a>(&'a self, principal: &'a Principal) -> BoxFuture<'a, Result<Reader>> {
        Box::pin(async move {
            let store = self.store();
            let within =
                async |id, at| Buffer::load(&**store, principal, id, at).await.map(|own| Reader::within(store, own));
            let reader = match principal.transaction.as_ref().map(|part| (part.id, &part.stage)) {
                None => Reader::newest(store).await?,
                Some((id, Stage::Open)) => within(id, None).await?,
                Some((id, Stage::AsOf(revision))) => within(id, Some(*revision)).await?,
                Some((id, Stage::Publishing(record))) => self.publishing_reader(id, record).await?,
            };
            Ok(Reader { temporary: principal.temporary, has_plain_dots: principal.has_plain_dots, ..reader })
        })
    }
}

impl Reader {
    pub(crate) async fn newest(store: &Arc<dyn Store>) -> Result<Self> {
        Ok(Self::at(store, store.revision().await?))
    }

    pub(crate) fn at(store: &Arc<dyn Store>, revision: Revision) -> Self {
        Self {
            store: store.clone(),
            revision,
            seen: Mutex::default(),
            buffer: None,
            temporary: None,
            has_plain_dots: false,
        }
    }

    pub(crate) fn within(store: &Arc<dyn Store>, buffer: Buffer) -> Self {
        Self::at(store, buffer.record.revision).under(buffer)
    }

    pub(crate) fn under(self, buffer: Buffer) -> Self {
        Self { buffer: Some(buffer), ..self }
    }

    /// The same state, for reads that a write need not compare.
    pub(crate) fn aside(&self) -> Self {
        let Self { temporary, has_plain_dots, .. } = *self;
        Self { buffer: self.buffer.clone(), temporary, has_plain_dots, ..Self::at(&self.store, self.revision) }
    }

    /// The same, or for a transaction the newest state beneath its writes.
    pub(crate) async fn brought_up_to_date(&self) -> Result<Self> {
        let revision = if self.buffer.is_some() { self.store.revision().await? } else { self.revision };
        Ok(Self { revision, ..self.aside() })
    }

    pub(crate) fn has_temporary_tables(&self) -> bool {
        self.temporary.is_some()
    }

    pub(crate) fn without_temporary_tables(&self) -> Self {
        Self { temporary: None, ..self.aside() }
    }

    /// Whether what is written on this state stays within a transaction.
    pub(crate) fn is_private(&self) -> bool {
        self.buffer.as_ref().is_some_and(Buffer::is_open)
    }

    /// Where the transaction has changed a table, the location of the metadata that it started from.
    pub(crate) fn beneath(&self, table_id: &str) -> Option<&str> {
        Some(&self.buffer.as_ref()?.record.written.get(table_id)?.metadata_location)
    }

    /// What the transaction is to commit under a mark's key.
    pub(crate) fn own_mark(&self, key: &str) -> Option<&pb::Mark> {
        self.buffer.as_ref()?.record.marks.get(key)
    }

    pub(crate) fn revision(&self) -> Revision {
        self.revision
    }

    /// Comparisons that hold while nothing that was read has changed.
    pub(crate) fn unchanged(&self) -> Vec<Compare> {
        self.seen.lock().iter().map(|(key, entry)| Compare::unchanged(key, entry.as_ref())).collect()
    }

    /// Saves reading a key that is all but certain not to exist. A write still compares it.
    pub(crate) fn presume_absent(&self, key: String) {
        self.seen.lock().entry(key).or_insert(None);
    }

    pub(crate) async fn entry(&self, key: &str) -> Result<Option<Entry>> {
        let known = self.seen.lock().get(key).cloned();
        let entry = match known {
            Some(entry) => entry,
            None => self.store.get(key, Some(self.revision)).await.map_err(|error| self.explain(error))?,
        };
        self.seen.lock().insert(key.to_owned(), entry.clone());
        Ok(match &self.buffer {
            Some(buffer) => buffer.over(key, entry),
            None => entry,
        })
    }

    /// The entries under `prefix`, in the order of their keys: all, or at least the first `limit`. Not compared by a
    /// write.
    pub(crate) async fn list(&self, prefix: &str, limit: Option<usize>) -> Result<Vec<Entry>> {
        let own: Vec<_> = self.buffer.iter().flat_map(|buffer| buffer.keys(prefix)).collect();
        let page = match limit {
            Some(limit) => self.store.list(prefix, None, limit + own.len(), Some(self.revision)).await,
            None => self.store.list_all(prefix, Some(self.revision)).await,
        };
        let mut entries = page.map_err(|error| self.explain(error))?.entries;
        if let Some(buffer) = &self.buffer {
            entries.retain(|entry| !own.contains(&&entry.key));
            entries.extend(own.iter().filter_map(|key| buffer.over(key, None)));
            entries.sort_by(|a, b| a.key.cmp(&b.key));
        }
        Ok(entries)
    }

    fn explain(&self, error: calve_store::Error) -> Error {
        match error {
            calve_store::Error::TooOld { .. } if self.is_private() => TransactionError::TooOld.into(),
            other => other.into(),
        }
    }

    pub(crate) async fn get<M: prost::Message + Default>(&self, kind: &RecordType<M>, key: &str) -> Result<Option<M>> {
        Ok(self.entry(key).await?.map(|entry| kind.decode(&entry)).transpose()?)
    }

    pub(crate) async fn pins(&self, table_id: &str) -> Result<pb::TablePins> {
        Ok(self.get(&PINS, &pins_key(table_id)).await?.unwrap_or_default())
    }

    /// The record behind a name entry, and the revision that last wrote it.
    pub(crate) async fn object(&self, id: &str) -> Result<(pb::CatalogObject, Revision)> {
        let key = object_key(id);
        let entry = self.entry(&key).await?.ok_or(Error::Inconsistent { key })?;
        Ok((OBJECT.decode(&entry)?, entry.revision))
    }

    /// Whether an object has this id, or had it. One that was purged or unregistered leaves only its access record.
    pub(crate) async fn has_known(&self, id: &str) -> Result<bool> {
        Ok(self.entry(&object_key(id)).await?.is_some()
            || self.entry(&tombstone_key(id)).await?.is_some()
            || self.aside().entry(&access_key(id)).await?.is_some())
    }

    /// The object, unless it or anything above it was dropped. Dropping a parent leaves its children's records.
    pub(crate) async fn live_object(&self, id: &str) -> Result<Option<pb::CatalogObject>> {
        Ok(self.live_line(id).await?.and_then(|line| line.into_iter().next()))
    }

    /// The names of a live object and of all above it.
    pub(crate) async fn live_names(&self, id: &str) -> Result<Option<Vec<String>>> {
        Ok(self.live_line(id).await?.map(|line| line.into_iter().map(|level| level.name).collect()))
    }

    /// The ids from its database down to a live object, and its path.
    pub(crate) async fn place_of(&self, id: &str) -> Result<Option<(Vec<String>, ObjectPath)>> {
        let line = self.live_line(id).await?.unwrap_or_default();
        let path = |object| ObjectPath::from_names(kind_of(object), line.iter().rev().map(|level| &level.name));
        Ok(line.first().map(|object| (line.iter().rev().map(|level| level.id.clone()).collect(), path(object))))
    }

    async fn live_line(&self, id: &str) -> Result<Option<Vec<pb::CatalogObject>>> {
        let (mut line, mut next) = (Vec::new(), id.to_owned());
        while next != NO_PARENT {
            let Some(level) = self.get(&OBJECT, &object_key(&next)).await? else { return Ok(None) };
            next = schema_of(&level.parent_id).to_owned();
            line.push(level);
        }
        Ok(Some(line))
    }

    pub(crate) async fn child(&self, parent_id: &str, name: &Ident) -> Result<Option<pb::NameEntry>> {
        name.check_length()?;
        let group = self.get(&NAMES, &names_key(parent_id, &name.value)).await?.unwrap_or_default();
        Ok(name.pick(&group.entries, |entry| &entry.name)?.cloned())
    }

    /// A session's temporary table hides a permanent one.
    async fn table(&self, schema_id: &str, name: &Ident) -> Result<Option<pb::NameEntry>> {
        if let Some(temporary) = &self.temporary {
            let own = self.child(&temporary.parent_id(schema_id), name).await?;
            if own.is_some() || temporary.hides_all() {
                return Ok(own);
            }
        }
        self.child(schema_id, name).await
    }

    /// Dots stand for the levels of a nested namespace, unless a schema has that very name.
    async fn schema(&self, database_id: &str, name: &Ident) -> Result<Option<pb::NameEntry>> {
        match self.child(database_id, name).await? {
            None if !self.has_plain_dots && name.value.contains('.') => {
                let value = name.value.replace('.', LEVEL_SEPARATOR.encode_utf8(&mut [0]));
                self.child(database_id, &Ident { value, quoted: name.quoted }).await
            }
            found => Ok(found),
        }
    }

    /// The name entries from the database down to `path`. The error names the first level that is missing.
    pub(crate) async fn walk(&self, path: &ObjectPath) -> Result<Vec<pb::NameEntry>> {
        let mut entries: Vec<pb::NameEntry> = Vec::new();
        for level in path.levels() {
            let parent_id = entries.last().map_or(NO_PARENT, |parent| &parent.object_id);
            let entry = match level.kind() {
                ObjectKind::Schema => self.schema(parent_id, level.name()).await?,
                ObjectKind::Table | ObjectKind::View | ObjectKind::Stream => {
                    self.table(parent_id, level.name()).await?
                }
                kind => self.child(&shelf(parent_id, kind), level.name()).await?,
            };
            let Some(entry) = entry else { return Err(Error::NotFound(level)) };
            if !is_of_kind(&entry, level.kind()) {
                return Err(Error::WrongKind { path: level, found: kind_among_tables(&entry) });
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    pub(crate) async fn id(&self, path: &ObjectPath) -> Result<String> {
        Ok(self.walk(path).await?.pop().map(|entry| entry.object_id).unwrap_or_default())
    }

    pub(crate) async fn parent_id(&self, path: &ObjectPath) -> Result<String> {
        match path.parent() {
            Some(parent) => Ok(shelf(&self.id(&parent).await?, path.kind())),
            None => Ok(shelf(NO_PARENT, path.kind())),
        }
    }

    pub(crate) async fn children_of_kind(&self, parent_id: &str, kind: ObjectKind) -> Result<Vec<pb::NameEntry>> {
        let mut children = self.children(&shelf(parent_id, kind), None).await?;
        children.retain(|child| is_of_kind(child, kind));
        Ok(children)
    }

    /// Children in the order of their lower-case names: all, or at least the first `limit`. Not compared by a write.
    pub(crate) async fn children(&self, parent_id: &str, limit: Option<usize>) -> Result<Vec<pb::NameEntry>> {
        let mut children = Vec::new();
        for entry in &self.list(&names_prefix(parent_id), limit).await? {
            children.extend(NAMES.decode(entry)?.entries);
        }
        Ok(children)
    }
}
