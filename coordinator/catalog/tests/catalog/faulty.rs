//! A store whose link fails in chosen ways.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use calve_store::{Entry, Error, LeaseId, Outcome, Page, Result, Revision, Store, Txn};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// What happens to one transaction that has comparisons.
#[derive(Debug)]
pub(crate) enum Fault {
    /// It arrives, and its reply does not.
    LoseReply,
    /// It times out, and stays on its way until [`Faulty::deliver_delayed`].
    Delay,
    /// The delayed ones arrive just before it.
    Overtake,
    Hold(oneshot::Sender<()>, oneshot::Receiver<()>),
}

#[derive(Debug)]
pub(crate) struct Faulty {
    inner: Arc<dyn Store>,
    script: Mutex<VecDeque<Fault>>,
    delayed: Mutex<Vec<Txn>>,
}

/// A transaction that waits just before it is sent, until this is dropped.
pub(crate) struct Held {
    reached: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

impl Held {
    pub(crate) async fn reached(&mut self) {
        (&mut self.reached).await.unwrap();
    }
}

impl Faulty {
    pub(crate) fn new(inner: Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self { inner, script: Mutex::default(), delayed: Mutex::default() })
    }

    /// Replaces what is left of the script.
    pub(crate) fn script(&self, faults: impl IntoIterator<Item = Fault>) {
        *self.script.lock() = faults.into_iter().collect();
    }

    pub(crate) fn hold_next(&self) -> Held {
        let ((arrive, reached), (release, released)) = (oneshot::channel(), oneshot::channel());
        self.script([Fault::Hold(arrive, released)]);
        Held { reached, _release: release }
    }

    /// Returns how many of them were applied.
    pub(crate) async fn deliver_delayed(&self) -> usize {
        let delayed = std::mem::take(&mut *self.delayed.lock());
        assert!(!delayed.is_empty());
        let mut applied = 0;
        for txn in delayed {
            applied += usize::from(self.inner.commit(txn).await.unwrap() != Outcome::Rejected);
        }
        applied
    }
}

#[async_trait]
impl Store for Faulty {
    async fn commit(&self, txn: Txn) -> Result<Outcome> {
        let fault = if txn.compares.is_empty() { None } else { self.script.lock().pop_front() };
        let timeout = Error::OutcomeUnknown { store: "the store".into(), cause: "timed out".into() };
        match fault {
            None => {}
            Some(Fault::LoseReply) => return self.inner.commit(txn).await.and(Err(timeout)),
            Some(Fault::Delay) => {
                self.delayed.lock().push(txn);
                return Err(timeout);
            }
            Some(Fault::Overtake) => assert_eq!(self.deliver_delayed().await, 1),
            Some(Fault::Hold(arrive, released)) => {
                arrive.send(()).unwrap();
                released.await.unwrap_err();
            }
        }
        self.inner.commit(txn).await
    }

    async fn revision(&self) -> Result<Revision> {
        self.inner.revision().await
    }

    async fn get(&self, key: &str, at: Option<Revision>) -> Result<Option<Entry>> {
        self.inner.get(key, at).await
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize, at: Option<Revision>) -> Result<Page> {
        self.inner.list(prefix, after, limit, at).await
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        self.inner.grant(ttl).await
    }

    async fn renew(&self, lease: LeaseId) -> Result<()> {
        self.inner.renew(lease).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.inner.revoke(lease).await
    }

    async fn changed(&self, prefix: &str, after: Revision) -> Result<()> {
        self.inner.changed(prefix, after).await
    }
}
