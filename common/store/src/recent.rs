//! Remembers what was read at a revision, which cannot change, so that busy readers share their reads.
//!
//! A revision that this process made itself changed only the keys that it wrote, so what is known of the others still
//! holds there. Any other revision may have changed them all.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{Entry, LeaseId, Op, Outcome, Page, Result, Revision, Store, Txn};

const MOST_BYTES: usize = 8 << 20;
const MOST_TRANSACTIONS: usize = 64;

/// A store that is as current as the one that it wraps: only reads that name their revision are answered from memory.
pub struct RecentReads {
    store: Arc<dyn Store>,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    entries: HashMap<String, Known>,
    bytes: usize,
    /// The keys that each of this process's latest transactions wrote.
    own: BTreeMap<Revision, Vec<String>>,
    newest: Revision,
}

/// What a key held at each revision from one to another.
struct Known {
    entry: Option<Entry>,
    from: Revision,
    until: Revision,
}

impl RecentReads {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, recent: Mutex::default() }
    }
}

impl Recent {
    fn recall(&mut self, key: &str, revision: Revision) -> Option<Option<Entry>> {
        let known = self.entries.get_mut(key).filter(|known| known.from <= revision)?;
        while known.until < revision {
            self.own.get(&(known.until + 1)).filter(|written| written.iter().all(|it| it != key))?;
            known.until += 1;
        }
        Some(known.entry.clone())
    }

    fn remember(&mut self, key: &str, revision: Revision, entry: Option<Entry>) {
        if self.bytes > MOST_BYTES {
            (self.entries, self.bytes) = (HashMap::new(), 0);
        }
        self.newest = self.newest.max(revision);
        if self.entries.get(key).is_none_or(|known| known.until < revision) {
            let size = |entry: &Option<Entry>| 160 + 2 * key.len() + entry.as_ref().map_or(0, |it| it.value.len());
            self.bytes += size(&entry);
            let earlier = self.entries.insert(key.to_owned(), Known { entry, from: revision, until: revision });
            self.bytes -= earlier.map_or(0, |known| size(&known.entry));
        }
    }

    fn note_own(&mut self, revision: Revision, ops: Vec<Op>) {
        // Deletes alone may have changed nothing, and the revision is then that of another's transaction.
        if !ops.iter().any(|op| matches!(op, Op::Put { .. })) {
            return;
        }
        for op in &ops {
            if let Op::Put { key, value, lease } = op
                && self.entries.contains_key(key)
            {
                let entry = Entry { key: key.clone(), value: value.clone(), revision, is_leased: lease.is_some() };
                self.remember(key, revision, Some(entry));
            }
        }
        self.newest = self.newest.max(revision);
        self.own.insert(revision, ops.iter().map(|op| op.key().to_owned()).collect());
        if self.own.len() > MOST_TRANSACTIONS {
            self.own.pop_first();
        }
    }
}

impl fmt::Debug for RecentReads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}

#[async_trait]
impl Store for RecentReads {
    async fn revision(&self) -> Result<Revision> {
        let seen = self.recent.lock().newest;
        let revision = self.store.revision().await?;
        // The store was put back to an earlier state, and will use the same numbers for other changes.
        if revision < seen {
            *self.recent.lock() = Recent::default();
        }
        Ok(revision)
    }

    async fn get(&self, key: &str, at: Option<Revision>) -> Result<Option<Entry>> {
        let Some(revision) = at else { return self.store.get(key, None).await };
        if let Some(known) = self.recent.lock().recall(key, revision) {
            return Ok(known);
        }
        let entry = self.store.get(key, at).await?;
        self.recent.lock().remember(key, revision, entry.clone());
        Ok(entry)
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize, at: Option<Revision>) -> Result<Page> {
        self.store.list(prefix, after, limit, at).await
    }

    async fn commit(&self, txn: Txn) -> Result<Outcome> {
        let ops = txn.ops.clone();
        let outcome = self.store.commit(txn).await?;
        if let Outcome::Applied(revision) = outcome {
            self.recent.lock().note_own(revision, ops);
        }
        Ok(outcome)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        self.store.grant(ttl).await
    }

    async fn renew(&self, lease: LeaseId) -> Result<()> {
        self.store.renew(lease).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.store.revoke(lease).await
    }

    async fn changed(&self, prefix: &str, after: Revision) -> Result<()> {
        self.store.changed(prefix, after).await
    }
}
