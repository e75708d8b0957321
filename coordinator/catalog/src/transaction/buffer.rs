//! A transaction's record, as a layer over the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_proto::store as pb;
use calve_store::{Compare, Entry, LeaseId, Op, Revision, Store, Txn};

use super::{RECORD, TransactionError, WITHOUT_MARKS, ending, key};
use crate::records::object_key;
use crate::{Principal, Result, Token};

#[derive(Clone)]
pub(crate) struct Buffer {
    pub(super) id: Token,
    pub(crate) record: Arc<pb::Transaction>,
    /// The revision that wrote the record. None while it is being published.
    pub(super) stored: Option<Revision>,
}

impl Buffer {
    pub(super) async fn find(
        store: &dyn Store,
        user: &Principal,
        id: Token,
        at: Option<Revision>,
    ) -> Result<Option<Self>> {
        let Some(entry) = store.get(&key(id), at).await? else { return Ok(None) };
        let record = RECORD.decode(&entry)?;
        if record.user != user.name() {
            return Err(TransactionError::Foreign.into());
        }
        Ok(Some(Self { id, record: Arc::new(record), stored: Some(entry.revision) }))
    }

    pub(crate) async fn load(store: &dyn Store, user: &Principal, id: Token, at: Option<Revision>) -> Result<Self> {
        match Self::find(store, user, id, at).await? {
            Some(buffer) => Ok(buffer),
            None => Err(ending(store, id).await?.into()),
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.stored.is_some()
    }

    /// What the transaction has written to `key`, or else `beneath`.
    pub(crate) fn over(&self, key: &str, beneath: Option<Entry>) -> Option<Entry> {
        let Some(write) = self.record.writes.get(key) else { return beneath };
        let revision = self.stored.unwrap_or(self.record.revision);
        write.value.clone().map(|value| Entry { revision, ..Entry::unstored(key, value) })
    }

    pub(crate) fn keys<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a String> {
        self.record.writes.keys().filter(move |key| key.starts_with(prefix))
    }

    /// What an edit sends to the store. `moved` has the tables whose pointers it moves, by their ids.
    pub(crate) fn take(
        mut self,
        mut read: Vec<Compare>,
        mut writes: BTreeMap<String, Op>,
        moved: BTreeMap<String, pb::TableBase>,
        marks: Vec<pb::Mark>,
    ) -> Txn {
        if !self.is_open() {
            for (key, write) in &self.record.writes {
                let op = || write.value.clone().map_or_else(|| Op::delete(key), |value| Op::put(key, value));
                writes.entry(key.clone()).or_insert_with(op);
            }
            // Nobody else knows the id of an object that this creates, and the store allows few comparisons.
            let is_own = |id: &str| matches!(writes.get(&object_key(id)), Some(Op::Put { .. }));
            let absent = read.iter().filter(|read| read.expected().is_none()).map(Compare::key);
            let new: Vec<String> = absent
                .filter_map(|key| key.strip_prefix(&object_key("")).filter(|id| is_own(id)).map(str::to_owned))
                .collect();
            read.retain(|read| read.expected().is_some() || !new.iter().any(|id| read.key().ends_with(id)));
            return Txn::new(read, writes.into_values().chain([Op::delete(key(self.id))]));
        }
        if writes.is_empty() && marks.is_empty() {
            return Txn::new(self.unchanged(), []);
        }
        let record = Arc::make_mut(&mut self.record);
        // A pointer's move is made again on the newest state, so it depends on nothing that it read here.
        if writes.len() > moved.len() {
            record.depends_on.extend(read.iter().map(|read| (read.key().to_owned(), read.expected().unwrap_or(0))));
        }
        for (key, op) in writes {
            let value = if let Op::Put { value, .. } = op { Some(value.into()) } else { None };
            record.writes.insert(key, pb::BufferedWrite { value });
        }
        for (id, base) in moved {
            record.written.entry(id).or_insert(base);
        }
        for mut mark in marks {
            if let Some(earlier) = record.marks.remove(&mark.key) {
                mark.replaces = earlier.replaces;
            }
            record.marks.insert(mark.key.clone(), mark);
        }
        self.save()
    }

    pub(super) fn unchanged(&self) -> Option<Compare> {
        self.stored.map(|revision| Compare::Revision(key(self.id), revision))
    }

    pub(super) fn save(&self) -> Txn {
        let kind = if self.record.marks.is_empty() { WITHOUT_MARKS } else { RECORD };
        Txn::new(self.unchanged(), [Op::put_leased(key(self.id), kind.encode(&self.record), self.lease())])
    }

    pub(super) fn lease(&self) -> LeaseId {
        LeaseId(self.record.lease)
    }
}
