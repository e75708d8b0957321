//! Workers join by writing a record under a lease, and leave when the lease ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use calve_proto::store::WorkerRecord;
use calve_store::{Entry, Lease, Op, RecordType, Result, Store, Txn};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::PLAN_VERSION;

const PREFIX: &str = "workers/";
const RECORD: RecordType<WorkerRecord> = RecordType::new("worker", 1);
const LEASE: Duration = Duration::from_secs(10);
const REJOIN_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: String,
    pub address: String,
    pub threads: usize,
    pub version: String,
    pub has_tls: bool,
    pub plan_version: u32,
}

impl Member {
    /// One that does not say is left to judge each plan itself.
    pub fn is_compatible(&self) -> bool {
        self.plan_version == 0 || self.plan_version == PLAN_VERSION
    }
}

/// The live workers, as a coordinator sees them.
#[derive(Debug, Clone)]
pub struct Directory {
    store: Arc<dyn Store>,
    entries: watch::Receiver<Vec<Entry>>,
    has_had_any: Arc<AtomicBool>,
}

impl Directory {
    pub async fn watch(store: Arc<dyn Store>) -> Result<Self> {
        let entries = calve_store::watch(Arc::clone(&store), PREFIX, &Handle::current()).await?;
        Ok(Self { store, entries, has_had_any: Arc::default() })
    }

    /// The workers as last heard of, at no cost unless there are none: one may have joined a moment ago.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let known = members(&self.entries.borrow())?;
        let known = if known.is_empty() { self.current_members().await? } else { known };
        self.has_had_any.fetch_or(!known.is_empty(), Ordering::Relaxed);
        Ok(known)
    }

    /// Whether a statement has ever found a worker here.
    pub fn has_had_any(&self) -> bool {
        self.has_had_any.load(Ordering::Relaxed)
    }

    pub fn count(&self) -> usize {
        members(&self.entries.borrow()).map_or(0, |members| members.len())
    }

    pub async fn current_members(&self) -> Result<Vec<Member>> {
        members(&self.store.list_all(PREFIX, None).await?.entries)
    }
}

fn members(entries: &[Entry]) -> Result<Vec<Member>> {
    let member = |entry: &Entry| {
        let WorkerRecord { address, threads, version, has_tls, plan_version } = RECORD.decode(entry)?;
        let id = entry.key.trim_start_matches(PREFIX).to_owned();
        Ok(Member { id, address, threads: threads as usize, version, has_tls, plan_version })
    };
    let mut members = entries.iter().rev().map(member).collect::<Result<Vec<_>>>()?;
    // A worker that restarts at its old address is listed twice until the old lease lapses. Ids grow with time.
    members.sort_by(|a, b| a.address.cmp(&b.address));
    members.dedup_by(|later, first| later.address == first.address);
    Ok(members)
}

/// A worker's place in the cluster.
#[derive(Debug)]
pub struct Registration {
    leave: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Registration {
    /// Joins, and joins again whenever the lease is lost, as after a pause or a partition.
    pub async fn start(
        store: Arc<dyn Store>,
        address: String,
        has_tls: bool,
        threads: usize,
        io: Handle,
    ) -> Result<Self> {
        let key = format!("{PREFIX}{}", Uuid::now_v7());
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let (threads, plan_version) = (threads as u32, PLAN_VERSION);
        let record = RECORD.encode(&WorkerRecord { address, threads, version, has_tls, plan_version });
        let runtime = io.clone();
        let join = move || {
            let (store, io, key, record) = (Arc::clone(&store), io.clone(), key.clone(), record.clone());
            async move {
                let lease = Lease::acquire(Arc::clone(&store), LEASE, &io).await?;
                // With nothing to compare, the transaction cannot be rejected.
                let _ = store.commit(Txn::new([], [Op::put_leased(key, record, lease.id())])).await?;
                Ok(lease)
            }
        };
        let first: Result<Lease> = join().await;
        let mut lease = first?;
        let (leave, left) = oneshot::channel();
        let task = runtime.spawn(async move {
            let stay = async {
                loop {
                    lease.lost().await;
                    match join().await {
                        Ok(new) => lease = new,
                        Err(error) => {
                            tracing::warn!("this worker lost its lease, and cannot join again yet: {error}");
                            tokio::time::sleep(REJOIN_DELAY).await;
                        }
                    }
                }
            };
            tokio::select! { _ = left => (), () = stay => () }
            if let Err(error) = lease.release().await {
                tracing::warn!("this worker stays listed until its lease lapses: {error}");
            }
        });
        Ok(Self { leave, task })
    }

    pub async fn leave(self) {
        drop(self.leave);
        let _ = self.task.await;
    }
}
