//! Lets background work rest while the process is scanning for anyone else.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// It rests so many times as long as it worked, and so takes a fifth of one thread.
const REST: u32 = 4;
/// Shorter work is added up, since a timer is no finer than a millisecond.
const LEAST_WORK: Duration = Duration::from_millis(2);
const MOST_REST: Duration = Duration::from_secs(1);
/// A query goes on after its scans, and is mostly followed by another.
const LINGER: Duration = Duration::from_secs(1);

/// Counts the streams of a process's scans.
#[derive(Debug, Default)]
pub(crate) struct Scans {
    all: Arc<Tally>,
    /// Those that feed a paced writer.
    paced: Arc<Tally>,
}

#[derive(Debug, Default)]
struct Tally {
    begun: AtomicUsize,
    open: AtomicUsize,
}

pub(crate) struct OpenScan(Arc<Tally>);

impl Tally {
    fn open(self: &Arc<Self>) -> OpenScan {
        self.begun.fetch_add(1, Relaxed);
        self.open.fetch_add(1, Relaxed);
        OpenScan(Arc::clone(self))
    }
}

impl Drop for OpenScan {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

impl Scans {
    pub(crate) fn open(&self) -> OpenScan {
        self.all.open()
    }

    /// How many that are not paced have begun, and are open.
    fn others(&self) -> (usize, usize) {
        let others = |count: fn(&Tally) -> &AtomicUsize| {
            count(&self.all).load(Relaxed).saturating_sub(count(&self.paced).load(Relaxed))
        };
        (others(|tally| &tally.begun), others(|tally| &tally.open))
    }
}

pub(crate) struct Pace {
    scans: Arc<Scans>,
    own: Option<OpenScan>,
    begun: usize,
    others_seen: Option<Instant>,
    working_since: Instant,
}

impl Pace {
    /// Call it once the work's own scan has begun.
    pub(crate) fn new(scans: Arc<Scans>) -> Self {
        let own = Some(scans.paced.open());
        Self { own, begun: scans.others().0, scans, others_seen: None, working_since: Instant::now() }
    }

    pub(crate) fn end_scan(&mut self) {
        self.own.take();
    }

    /// For between two batches.
    pub(crate) async fn rest(&mut self) {
        let worked = self.working_since.elapsed();
        if worked < LEAST_WORK {
            return;
        }
        let (begun, open) = self.scans.others();
        if std::mem::replace(&mut self.begun, begun) != begun || open > 0 {
            self.others_seen = Some(Instant::now());
        }
        match self.others_seen.filter(|seen| seen.elapsed() < LINGER) {
            Some(_) => tokio::time::sleep((REST * worked).min(MOST_REST)).await,
            None => tokio::task::yield_now().await,
        }
        self.working_since = Instant::now();
    }
}
