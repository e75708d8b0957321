//! Shares the pipes, tasks and derived tables out among the coordinators, each of which looks at its own in turn.
//!
//! A lease only keeps two from doing the same work. What makes it count once is committed with the rows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use calve_catalog::ObjectId;
use calve_proto::store as pb;
use calve_sql::{Engine, Result, Tending};
use calve_store::{Compare, Lease, Op, Outcome, RecordType, Txn};
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

const OWNERS: &str = "scheduled-owners/";
const OWNER: RecordType<pb::ScheduledOwner> = RecordType::new("scheduled-owner", 1);
const TTL: Duration = Duration::from_secs(5);
/// The pause between two looks at an object. It grows with their number, so that the store's load does not.
const PAUSE: Duration = Duration::from_millis(250);
const PAUSE_PER_OBJECT: Duration = Duration::from_millis(10);
/// Of pipes, tasks and refreshes together.
const MOST_AT_ONCE: usize = 8;

struct Scheduler {
    engine: Arc<Engine>,
    lease: Option<Lease>,
    owned: HashMap<ObjectId, AbortOnDropHandle<()>>,
    permits: Arc<Semaphore>,
    pause: watch::Sender<Duration>,
}

/// Runs until it is dropped, which is safe at any moment.
pub async fn run_pipelines(engine: Arc<Engine>) {
    let (permits, pause) = (Arc::new(Semaphore::new(MOST_AT_ONCE)), watch::Sender::new(PAUSE));
    let (mut scheduler, mut is_failing) =
        (Scheduler { engine, lease: None, owned: HashMap::new(), permits, pause }, false);
    loop {
        let claimed = scheduler.claim().await;
        if let (Err(error), false) = (&claimed, is_failing) {
            tracing::warn!(%error, "cannot look for pipes, tasks and dynamic tables");
        }
        is_failing = claimed.is_err();
        let pause = *scheduler.pause.borrow();
        sleep(4 * pause).await;
    }
}

impl Scheduler {
    /// Takes on the objects that have no owner.
    async fn claim(&mut self) -> Result<()> {
        if self.lease.take_if(|lease| lease.is_lost()).is_some() {
            self.owned.clear();
        }
        let (catalog, store) = (self.engine.catalog(), self.engine.catalog().store());
        let mut ids: HashSet<ObjectId> = catalog.scheduled().await?.into_iter().collect();
        for (id, _) in self.owned.extract_if(|id, _| !ids.contains(id)).collect::<Vec<_>>() {
            let _ = store.commit(Txn::new([], [Op::delete(format!("{OWNERS}{id}"))])).await?;
        }
        ids.retain(|id| !self.owned.contains_key(id));
        if ids.is_empty() {
            return Ok(());
        }
        let lease = match &self.lease {
            Some(lease) => lease.id(),
            None => self.lease.insert(Lease::acquire(Arc::clone(store), TTL, catalog.storage().io()).await?).id(),
        };
        let taken: HashSet<String> =
            store.list_all(OWNERS, None).await?.entries.into_iter().map(|entry| entry.key).collect();
        for (key, id) in ids.into_iter().map(|id| (format!("{OWNERS}{id}"), id)).filter(|(key, _)| !taken.contains(key))
        {
            let claim = Txn::new(
                [Compare::unchanged(&key, None)],
                [Op::put_leased(key.clone(), OWNER.encode(&pb::ScheduledOwner {}), lease)],
            );
            match store.commit(claim).await {
                Ok(Outcome::Rejected) => {}
                Ok(_) => {
                    let looking = tokio::spawn(look_after(
                        self.engine.clone(),
                        id.clone(),
                        self.permits.clone(),
                        self.pause.subscribe(),
                    ));
                    self.owned.insert(id, AbortOnDropHandle::new(looking));
                }
                // The claim may have gone through, and then only the end of the lease frees the object.
                Err(error) => {
                    (self.lease, self.owned) = (None, HashMap::new());
                    return Err(error.into());
                }
            }
        }
        self.pause.send_replace(PAUSE.max(PAUSE_PER_OBJECT.saturating_mul(self.owned.len() as u32)));
        Ok(())
    }
}

async fn look_after(engine: Arc<Engine>, id: ObjectId, permits: Arc<Semaphore>, pause: watch::Receiver<Duration>) {
    let (mut tending, mut is_failing) = (Tending::default(), false);
    loop {
        let has_more = engine.tend(&id, &mut tending, &permits).await;
        if let (Err(error), false) = (&has_more, is_failing) {
            tracing::warn!(%error, %id, "cannot run a pipe, a task or a refresh");
        }
        is_failing = has_more.is_err();
        if !has_more.unwrap_or(false) {
            let pause = *pause.borrow();
            sleep(pause).await;
        }
    }
}
