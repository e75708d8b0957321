//! Publishes how far back this process still reads, so that no file is deleted under a running statement.
//!
//! What is published is a floor: no statement here reads an earlier revision, now or later. It may therefore lag,
//! and a statement costs no write.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use calve_proto::store as pb;
use calve_store::{Lease, LeaseId, Op, Outcome, Revision, Store, Txn};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::records::{READER, READERS};
use crate::{Catalog, Result};

const LEASE_TTL: Duration = Duration::from_secs(30);

pub(crate) struct Readers {
    state: Mutex<State>,
    published: tokio::sync::Mutex<Option<Published>>,
}

#[derive(Default)]
struct State {
    /// A revision that the store has reached, so every later statement reads this one or a newer.
    reached: Revision,
    running: BTreeMap<Revision, usize>,
}

struct Published {
    lease: Lease,
    floor: Revision,
    written_at: Revision,
}

/// Holds this process's floor down for as long as a statement runs.
pub(crate) struct Running {
    readers: Arc<Readers>,
    revision: Revision,
}

impl Readers {
    /// The floor is in the store when this returns, and is raised every `interval` until the result is dropped.
    pub(crate) async fn start(store: Arc<dyn Store>, io: &Handle, interval: Duration) -> Result<Arc<Self>> {
        let readers = Arc::new(Self { state: Mutex::default(), published: tokio::sync::Mutex::default() });
        readers.publish(&store, io).await?;
        io.spawn(keep_publishing(Arc::downgrade(&readers), store, interval));
        Ok(readers)
    }

    /// Call this before reading the statement's revision, or the floor could pass it in between.
    pub(crate) fn enter(self: &Arc<Self>) -> Running {
        self.enter_at(Revision::MAX)
    }

    /// For a statement of a transaction, which reads `revision` and may outlast the transaction's own floor.
    pub(crate) fn enter_at(self: &Arc<Self>, revision: Revision) -> Running {
        let mut state = self.state.lock();
        let revision = state.reached.min(revision);
        *state.running.entry(revision).or_default() += 1;
        Running { readers: self.clone(), revision }
    }

    async fn publish(&self, store: &Arc<dyn Store>, io: &Handle) -> Result<()> {
        let mut published = self.published.lock().await;
        let reached = store.revision().await?;
        let floor = {
            let mut state = self.state.lock();
            state.reached = reached;
            state.running.keys().next().map_or(reached, |oldest| reached.min(*oldest))
        };
        published.take_if(|published| published.lease.is_lost());
        let published = match &mut *published {
            // Nothing has happened but our own last write.
            Some(last) if floor == last.floor || (floor == last.written_at && floor == last.floor + 1) => return Ok(()),
            Some(last) => last,
            none => none.insert(Published {
                lease: Lease::acquire(store.clone(), LEASE_TTL, io).await?,
                floor: 0,
                written_at: 0,
            }),
        };
        let put = self::floor(published.lease.id(), floor);
        if let Outcome::Applied(written_at) = store.commit(Txn::new([], [put])).await? {
            (published.floor, published.written_at) = (floor, written_at);
        }
        Ok(())
    }
}

/// Holds the floor down to `revision` while the lease lasts. Each process has one, and so has each open transaction.
pub(crate) fn floor(lease: LeaseId, revision: Revision) -> Op {
    Op::put_leased(format!("{READERS}{:x}", lease.0), READER.encode(&pb::OldestReader { revision }), lease)
}

async fn keep_publishing(readers: Weak<Readers>, store: Arc<dyn Store>, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        let Some(readers) = readers.upgrade() else { return };
        if let Err(error) = readers.publish(&store, &Handle::current()).await {
            tracing::warn!(%error, "cannot publish the oldest running statement");
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut state = self.readers.state.lock();
        match state.running.get_mut(&self.revision) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(state.running.remove(&self.revision)),
        }
    }
}

impl Catalog {
    /// No statement of any live process, and no open transaction, reads the catalog at an earlier revision than this.
    pub async fn oldest_read_revision(&self) -> Result<Revision> {
        let page = self.store().list_all(READERS, None).await?;
        page.entries.iter().try_fold(page.revision, |oldest, entry| Ok(oldest.min(READER.decode(entry)?.revision)))
    }
}
