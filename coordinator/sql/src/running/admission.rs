//! Lets a bounded number of plans run, and a bounded number wait, each in the order of their coming.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use calve_worker::scan::ScanExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use metrics::{Gauge, gauge};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Limits;
use crate::{Error, Result};

/// A plan whose files have more bytes than this is bulk work.
const BULK_BYTES: u64 = 64 << 20;

/// Each has slots and a queue of its own, so that bulk work cannot keep short statements waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Short,
    Bulk,
}

impl Lane {
    /// None for a plan that only shows values which it has already, as a health check's `SELECT 1` does.
    pub(crate) fn of(plan: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        fn bytes(node: &Arc<dyn ExecutionPlan>) -> Option<u64> {
            let is_given = node.is::<PlaceholderRowExec>() || node.is::<EmptyExec>() || node.is::<DataSourceExec>();
            match node.downcast_ref::<ScanExec>() {
                Some(exec) => Some(exec.scan().bytes()),
                None if node.children().is_empty() => (!is_given).then_some(0),
                None => {
                    let writes = node.is::<calve_worker::write::WriteExec>().then_some(0);
                    node.children().into_iter().filter_map(bytes).chain(writes).reduce(u64::saturating_add)
                }
            }
        }
        bytes(plan).map(|bytes| if bytes > BULK_BYTES { Self::Bulk } else { Self::Short })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Short => "short",
            Self::Bulk => "bulk",
        }
    }
}

pub(super) struct Admission {
    queues: [Queue; 2],
    max_queued: usize,
}

struct Queue {
    slots: Arc<Semaphore>,
    waiting: AtomicUsize,
    queued: Gauge,
    running: Gauge,
}

pub(super) struct Slot {
    pub(super) lane: Lane,
    _permit: OwnedSemaphorePermit,
    running: Gauge,
}

struct Waiting<'a>(&'a Queue);

impl Admission {
    pub(super) fn new(limits: &Limits) -> Self {
        let queue = |(lane, slots): (Lane, usize)| Queue {
            slots: Arc::new(Semaphore::new(slots)),
            waiting: AtomicUsize::new(0),
            queued: gauge!("calve_statements_queued", "lane" => lane.name()),
            running: gauge!("calve_statements_running", "lane" => lane.name()),
        };
        let queues = [(Lane::Short, limits.max_queries), (Lane::Bulk, limits.max_bulk)].map(queue);
        Self { queues, max_queued: limits.max_queued }
    }

    /// Waits for a slot. With `may_refuse`, it fails rather than wait in a full queue.
    pub(super) async fn admit(&self, lane: Lane, may_refuse: bool) -> Result<Slot> {
        let queue = &self.queues[lane as usize];
        let permit = match Arc::clone(&queue.slots).try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                let (ahead, _waiting) = Waiting::join(queue);
                if may_refuse && ahead >= self.max_queued {
                    return Err(self.busy(lane));
                }
                Arc::clone(&queue.slots).acquire_owned().await.map_err(|_| self.busy(lane))?
            }
        };
        queue.running.increment(1);
        Ok(Slot { lane, _permit: permit, running: queue.running.clone() })
    }

    pub(super) fn check_room(&self) -> Result<()> {
        let is_full = |&lane: &Lane| {
            let queue = &self.queues[lane as usize];
            queue.slots.available_permits() == 0 && queue.waiting.load(Ordering::Relaxed) >= self.max_queued
        };
        [Lane::Short, Lane::Bulk].into_iter().find(is_full).map_or(Ok(()), |lane| Err(self.busy(lane)))
    }

    fn busy(&self, lane: Lane) -> Error {
        metrics::counter!("calve_statements_refused_total").increment(1);
        Error::Busy(format!("its queue for {} statements is full (--max-queued is {})", lane.name(), self.max_queued))
    }
}

impl<'a> Waiting<'a> {
    /// Also says how many were waiting before.
    fn join(queue: &'a Queue) -> (usize, Self) {
        queue.queued.increment(1);
        (queue.waiting.fetch_add(1, Ordering::Relaxed), Self(queue))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.queued.decrement(1);
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.running.decrement(1);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_bulk_lane_turns_bulk_work_away_and_no_other() {
        let admission = Admission::new(&Limits { max_queries: 1, max_bulk: 1, max_queued: 1, ..Limits::default() });
        let running = admission.admit(Lane::Bulk, true).await.unwrap();
        let mut waiting = admission.admit(Lane::Bulk, true).boxed();
        assert!((&mut waiting).now_or_never().is_none());
        assert!(matches!(admission.admit(Lane::Bulk, true).await, Err(Error::Busy(_))));
        assert!(admission.check_room().is_err());
        assert!(admission.admit(Lane::Bulk, false).now_or_never().is_none());
        assert!(admission.admit(Lane::Short, true).now_or_never().is_some_and(|slot| slot.is_ok()));
        drop(running);
        assert!(waiting.await.is_ok() && admission.check_room().is_ok());
    }
}
