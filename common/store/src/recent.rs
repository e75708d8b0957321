//! Remembers what was read at the newest revision, which cannot change, so that busy readers share their reads.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{Entry, LeaseId, Outcome, Page, Result, Revision, Store, Txn};

const MOST_BYTES: usize = 8 << 20;

/// A store that is as current as the one that it wraps: only reads that name their revision are answered from memory.
pub struct RecentReads {
    store: Arc<dyn Store>,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    revision: Revision,
    entries: HashMap<String, Option<Entry>>,
    bytes: usize,
}

impl RecentReads {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, recent: Mutex::default() }
    }

    fn recall(&self, key: &str, revision: Revision) -> Option<Option<Entry>> {
        let recent = self.recent.lock();
        recent.entries.get(key).filter(|_| recent.revision == revision).cloned()
    }

    fn remember(&self, key: &str, revision: Revision, entry: Option<Entry>) {
        let mut recent = self.recent.lock();
        if revision > recent.revision || (revision == recent.revision && recent.bytes > MOST_BYTES) {
            *recent = Recent { revision, ..Recent::default() };
        }
        if revision == recent.revision {
            recent.bytes += 128 + 2 * key.len() + entry.as_ref().map_or(0, |entry| entry.value.len());
            recent.entries.insert(key.to_owned(), entry);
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
        self.store.revision().await
    }

    async fn get(&self, key: &str, at: Option<Revision>) -> Result<Option<Entry>> {
        let Some(revision) = at else { return self.store.get(key, None).await };
        if let Some(known) = self.recall(key, revision) {
            return Ok(known);
        }
        let entry = self.store.get(key, at).await?;
        self.remember(key, revision, entry.clone());
        Ok(entry)
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize, at: Option<Revision>) -> Result<Page> {
        self.store.list(prefix, after, limit, at).await
    }

    async fn commit(&self, txn: Txn) -> Result<Outcome> {
        self.store.commit(txn).await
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
