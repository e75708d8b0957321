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
use tokio::time::{Instant, sleep};

use crate::records::{READER, READERS, READERS_WANTED, READERS_WANTED_KEY};
use crate::{Catalog, Result};

const LEASE_TTL: Duration = Duration::from_secs(30);
/// How soon a process notices that another waits for its floor.
const NOTICE: Duration = Duration::from_secs(1);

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

    pub(crate) async fn leave(&self) {
        if let Some(published) = self.published.lock().await.take()
            && let Err(error) = published.lease.release().await
        {
            tracing::debug!(%error, "a reader's lease is left to lapse");
        }
    }

    /// Whether another process has asked for a floor that is higher than this one's.
    async fn is_wanted(&self, store: &dyn Store) -> bool {
        let Some(floor) = self.published.lock().await.as_ref().map(|published| published.floor) else { return false };
        store.get(READERS_WANTED_KEY, None).await.ok().flatten().is_some_and(|wanted| wanted.revision > floor)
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
    let mut last = Instant::now();
    loop {
        sleep(interval.min(NOTICE)).await;
        let Some(readers) = readers.upgrade() else { return };
        if last.elapsed() < interval && !readers.is_wanted(&*store).await {
            continue;
        }
        last = Instant::now();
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
    /// Waits until nothing reads the catalog before `revision`, and gives the oldest that is read by then. That is
    /// lower if `patience` ran out. The caller must hold no [`crate::View`], or it would wait for itself.
    pub(crate) async fn outwait_readers(&self, revision: Revision, patience: Duration) -> Result<Revision> {
        let (started, mut has_asked, mut pause) = (Instant::now(), false, Duration::from_millis(20));
        loop {
            self.readers.publish(self.store(), self.storage().io()).await?;
            let oldest = self.oldest_read_revision().await?;
            if oldest >= revision || started.elapsed() >= patience {
                return Ok(oldest);
            }
            if !std::mem::replace(&mut has_asked, true) {
                let wanted = Op::put(READERS_WANTED_KEY, READERS_WANTED.encode(&pb::ReadersWanted {}));
                self.write_keys(vec![wanted]).await?;
            }
            sleep(pause).await;
            pause = (2 * pause).min(NOTICE / 2);
        }
    }

    /// No statement of any live process, and no open transaction, reads the catalog at an earlier revision than this.
    pub async fn oldest_read_revision(&self) -> Result<Revision> {
        let page = self.store().list_all(READERS, None).await?;
        page.entries.iter().try_fold(page.revision, |oldest, entry| Ok(oldest.min(READER.decode(entry)?.revision)))
    }
}
