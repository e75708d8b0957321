//! Decides when each table gets a [`visit`]: soon after a commit, and when its history or its orphans come of age.
//!
//! Every coordinator keeps such a plan, in memory. A lease gives a table to one of them at a time, and the table's log
//! tells the others what has been done.

mod threads;
mod visit;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use calve_catalog::{Census, ObjectId, Principal};
use calve_sql::{Engine, Session};
use calve_store::Revision;
use threads::Threads;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

/// A table that is never quiet is visited after so many delays.
const MOST_DELAYS: u32 = 2;
/// Visits spend most of their time waiting, for the store or for readers.
const MOST_VISITS: usize = 8;

struct Scheduler {
    engine: Arc<Engine>,
    census: Census,
    tables: HashMap<ObjectId, Planned>,
    /// Each gives the time until the table's next, unless a commit comes first.
    visits: JoinSet<Option<Duration>>,
    visiting: HashMap<tokio::task::Id, ObjectId>,
    /// The tables that were due at the last look, with those last that have been for longest.
    queue: Vec<ObjectId>,
    threads: Arc<Threads>,
    permits: usize,
}

#[derive(Default)]
struct Planned {
    /// Of the table, or of the parameters above it.
    revision: Revision,
    /// When the first and the last change were seen that no visit has followed.
    changed: Option<(Instant, Instant)>,
    /// When a visit is due without any.
    next: Option<Instant>,
}

impl Planned {
    fn due(&self, delay: Duration) -> Option<Instant> {
        let after_change = self.changed.map(|(first, last)| (last + delay).min(first + MOST_DELAYS * delay));
        after_change.into_iter().chain(self.next).min()
    }
}

/// Runs until it is dropped, which is safe at any moment.
pub async fn look_after_tables(engine: Arc<Engine>) {
    let mut scheduler = Scheduler {
        engine: engine.clone(),
        census: Census::default(),
        tables: HashMap::new(),
        visits: JoinSet::new(),
        visiting: HashMap::new(),
        threads: Arc::new(Threads::new()),
        queue: Vec::new(),
        permits: 0,
    };
    tokio::join!(scheduler.run(), visit::keep_purging(&engine));
}

impl Scheduler {
    async fn run(&mut self) {
        let (tick, mut is_failing) = (self.engine.schedule().delay / 3, false);
        loop {
            let next_look = Instant::now() + tick;
            let looked = self.look().await;
            if let (Err(error), false) = (&looked, is_failing) {
                tracing::warn!(%error, "cannot look after tables");
            }
            is_failing = looked.is_err();
            while Instant::now() < next_look {
                self.start_visits();
                tokio::select! {
                    () = sleep_until(next_look) => {}
                    Some(ended) = self.visits.join_next_with_id() => {
                        let (task, pause) = ended.unwrap_or_else(|error| (error.id(), Some(self.engine.schedule().grace())));
                        if let Some(id) = self.visiting.remove(&task) && let Some(table) = self.tables.get_mut(&id) {
                            table.next = pause.map(|pause| Instant::now() + pause);
                            self.queue.splice(..0, (pause == Some(Duration::ZERO)).then_some(id));
                        }
                    }
                }
            }
        }
    }

    async fn look(&mut self) -> calve_sql::Result<()> {
        self.engine.catalog().count_tables(&mut self.census).await?;
        let now = Instant::now();
        self.tables.retain(|id, _| self.census.tables.contains_key(id));
        for (id, revision) in &self.census.tables {
            let (table, revision) = (self.tables.entry(id.clone()).or_default(), self.census.parameters.max(*revision));
            if std::mem::replace(&mut table.revision, revision) != revision {
                table.changed = Some((table.changed.map_or(now, |(first, _)| first), now));
            }
        }
        let delay = self.engine.schedule().delay;
        let due = self.tables.iter().filter_map(|(id, table)| Some((table.due(delay).filter(|due| *due <= now)?, id)));
        self.queue = BTreeSet::from_iter(due).into_iter().rev().map(|(_, id)| id.clone()).collect();
        self.permits =
            self.threads.resize(self.permits, self.engine.total_threads(&Session::new(Principal::admin())).await?);
        Ok(())
    }

    fn start_visits(&mut self) {
        while self.visits.len() < MOST_VISITS + self.permits
            && let Some(id) = self.queue.pop()
        {
            if self.visiting.values().all(|visited| *visited != id) {
                self.tables.entry(id.clone()).and_modify(|table| (table.changed, table.next) = (None, None));
                let task = self.visits.spawn(visit::visit(self.engine.clone(), id.clone(), self.threads.clone()));
                self.visiting.insert(task.id(), id);
            }
        }
    }
}
