//! The contract that both back ends keep.

use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Outcome, Result, Txn};

const PAGE_SIZE: usize = 512;

/// Counts the store's changes: each transaction that changes something gets the next one. Always positive.
pub type Revision = i64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LeaseId(pub i64);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Bytes,
    /// The revision that last wrote this key.
    pub revision: Revision,
    /// Whether it ends with a lease.
    pub is_leased: bool,
}

impl Entry {
    /// A value that was not read from the store.
    pub fn unstored(key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        Self { key: key.into(), value: value.into(), revision: 0, is_leased: false }
    }
}

#[derive(Debug, Clone)]
pub struct Page {
    /// In the byte order of their keys.
    pub entries: Vec<Entry>,
    pub more: bool,
    /// The revision that was read. Pass it on to get the next page of the same state.
    pub revision: Revision,
}

/// Reads and transactions are linearizable. A read with `at` sees that revision, or fails as
/// [`crate::Error::TooOld`]; one without sees the newest.
#[async_trait]
pub trait Store: Debug + Send + Sync {
    async fn revision(&self) -> Result<Revision>;

    async fn get(&self, key: &str, at: Option<Revision>) -> Result<Option<Entry>>;

    /// Up to `limit` (at least one) entries under `prefix` whose keys come after `after`.
    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize, at: Option<Revision>) -> Result<Page>;

    async fn commit(&self, txn: Txn) -> Result<Outcome>;

    /// Starts a lease, whose keys are deleted unless it is renewed within `ttl`. See [`crate::Lease`].
    async fn grant(&self, ttl: Duration) -> Result<LeaseId>;

    async fn renew(&self, lease: LeaseId) -> Result<()>;

    /// Ends a lease and deletes its keys. Succeeds if it has lapsed already.
    async fn revoke(&self, lease: LeaseId) -> Result<()>;

    /// Waits until a key under `prefix` is written or deleted after revision `after`. See [`crate::watch`].
    async fn changed(&self, prefix: &str, after: Revision) -> Result<()>;

    /// Everything under `prefix` at one revision, read page by page.
    async fn list_all(&self, prefix: &str, at: Option<Revision>) -> Result<Page> {
        let mut all = self.list(prefix, None, PAGE_SIZE, at).await?;
        while all.more {
            let after = all.entries.last().map(|entry| entry.key.as_str());
            let page = self.list(prefix, after, PAGE_SIZE, Some(all.revision)).await?;
            all.entries.extend(page.entries);
            all.more = page.more;
        }
        Ok(all)
    }
}

/// The keys under `prefix` that come after `after`, as a half-open range of bytes.
pub(crate) fn key_range(prefix: &str, after: Option<&str>) -> (Vec<u8>, Vec<u8>) {
    let start = match after {
        Some(after) if after >= prefix => [after.as_bytes(), &[0]].concat(),
        _ => prefix.into(),
    };
    // UTF-8 never holds the byte 0xff.
    (start, [prefix.as_bytes(), &[0xff]].concat())
}
