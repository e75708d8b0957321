//! The store on an etcd cluster.

mod lookups;
mod members;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{Client, CompareOp, GetOptions, PutOptions, TxnOp, WatchOptions};
use lookups::Lookups;
pub use members::EtcdOptions;
use members::{Members, Resend, root_cause};

use crate::store::key_range;
use crate::{Entry, Error, LeaseId, Op, Outcome, Page, Result, Revision, Store, Txn};

pub struct EtcdStore {
    members: Arc<Members>,
    lookups: Lookups,
    prefix: String,
}

impl EtcdStore {
    pub async fn connect(endpoints: &[impl AsRef<str>]) -> Result<Self> {
        Self::connect_with(endpoints, EtcdOptions::default()).await
    }

    /// Connections run on the runtime that calls this, which should be the I/O runtime.
    pub async fn connect_with(endpoints: &[impl AsRef<str>], options: EtcdOptions) -> Result<Self> {
        let endpoints: Vec<&str> = endpoints.iter().map(|endpoint| endpoint.as_ref().trim()).collect();
        let (prefix, members) = (options.prefix.clone(), Arc::new(Members::new(&endpoints, options)?));
        let store = Self { lookups: Lookups::start(members.clone()), members, prefix };
        store.revision().await?;
        Ok(store)
    }

    /// Another prefix that has `key`, and lies within this one or holds it. It lists all keys of this store.
    pub async fn overlapping_prefix(&self, key: &str) -> Result<Option<String>> {
        let outer = self.prefix.match_indices('/').map(|(end, _)| &self.prefix[..=end]);
        for outer in outer.filter(|outer| (2..self.prefix.len()).contains(&outer.len())) {
            // A user may be denied all that is outside the prefix.
            let found = self.members.range([outer, key].concat().into(), GetOptions::new(), None).await;
            if found.is_ok_and(|found| !found.kvs().is_empty()) {
                return Ok(Some(outer.to_owned()));
            }
        }
        let own = self.list_all("", None).await?.entries;
        let inner = own.iter().find_map(|entry| entry.key.strip_suffix(key).filter(|inner| inner.ends_with('/')));
        Ok(inner.map(|inner| format!("{}{inner}", self.prefix)))
    }

    fn key(&self, key: impl AsRef<[u8]>) -> Vec<u8> {
        [self.prefix.as_bytes(), key.as_ref()].concat()
    }

    fn entry(&self, pair: etcd_client::KeyValue) -> Entry {
        let (revision, is_leased) = (pair.mod_revision(), pair.lease() != 0);
        let (key, value) = pair.into_key_value();
        let key = String::from_utf8_lossy(key.get(self.prefix.len()..).unwrap_or_default()).into_owned();
        Entry { key, value: value.into(), revision, is_leased }
    }

    fn to_etcd(&self, txn: &Txn) -> etcd_client::Txn {
        let compares = txn.compares.iter().map(|compare| {
            // etcd gives an absent key revision 0, which a comparison with a revision must therefore never match.
            let expected = compare.expected().map_or(0, |revision| if revision == 0 { -1 } else { revision });
            etcd_client::Compare::mod_revision(self.key(compare.key()), CompareOp::Equal, expected)
        });
        let ops = txn.ops.iter().map(|op| match op {
            Op::Put { key, value, lease } => {
                TxnOp::put(self.key(key), value.to_vec(), lease.map(|lease| PutOptions::new().with_lease(lease.0)))
            }
            Op::Delete { key } => TxnOp::delete(self.key(key), None),
        });
        etcd_client::Txn::new().when(compares.collect::<Vec<_>>()).and_then(ops.collect::<Vec<_>>())
    }
}

#[async_trait]
impl Store for EtcdStore {
    async fn revision(&self) -> Result<Revision> {
        Ok(self.lookups.get(self.key(""), None).await?.0)
    }

    async fn get(&self, key: &str, at: Option<Revision>) -> Result<Option<Entry>> {
        Ok(self.lookups.get(self.key(key), at).await?.1.map(|pair| self.entry(pair)))
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize, at: Option<Revision>) -> Result<Page> {
        let (start, end) = key_range(prefix, after);
        let limit = i64::try_from(limit.max(1)).unwrap_or(0);
        let options = GetOptions::new().with_range(self.key(end)).with_limit(limit);
        let mut response = self.members.range(self.key(start), options, at).await?;
        let revision = at.unwrap_or(self.members.revision_of(response.header())?);
        Ok(Page {
            more: response.more(),
            entries: response.take_kvs().into_iter().map(|pair| self.entry(pair)).collect(),
            revision,
        })
    }

    async fn commit(&self, txn: Txn) -> Result<Outcome> {
        txn.check()?;
        let txn = &txn;
        let response = self
            .members
            .call(Resend::Never, None, |mut member| async move { member.txn(self.to_etcd(txn)).await })
            .await?;
        if !response.succeeded() {
            return Ok(Outcome::Rejected);
        }
        let unknown = |error: Error| self.members.unknown(error.to_string());
        self.members.revision_of(response.header()).map(Outcome::Applied).map_err(unknown)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        let granted =
            self.members.call(Resend::Safe, None, |mut member| async move { member.lease_grant(seconds, None).await });
        Ok(LeaseId(granted.await?.id()))
    }

    async fn renew(&self, lease: LeaseId) -> Result<()> {
        // Opening the stream sends one renewal and waits for its answer.
        self.members
            .call(Resend::Safe, None, |mut member| async move { member.lease_keep_alive(lease.0).await.map(drop) })
            .await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        match self
            .members
            .call(Resend::Safe, None, |mut member| async move { member.lease_revoke(lease.0).await })
            .await
        {
            Ok(_) | Err(Error::LeaseLapsed) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn changed(&self, prefix: &str, after: Revision) -> Result<()> {
        let options = &WatchOptions::new().with_prefix().with_start_revision(after.saturating_add(1));
        let open = |mut member: Client| async move { member.watch(self.key(prefix), Some(options.clone())).await };
        let mut stream = self.members.call(Resend::Safe, None, open).await?;
        // A compaction at exactly the next revision erases a deletion there without cancelling the watch.
        self.members.range(self.key(""), GetOptions::new(), Some(after)).await?;
        while let Some(response) =
            stream.message().await.map_err(|error| self.members.unavailable(root_cause(&error)))?
        {
            if response.compact_revision() > 0 {
                return Err(Error::TooOld { revision: after });
            } else if response.canceled() {
                break;
            } else if !response.events().is_empty() {
                return Ok(());
            }
        }
        Err(self.members.unavailable("it ended a watch".into()))
    }
}

impl fmt::Debug for EtcdStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.members)
    }
}
