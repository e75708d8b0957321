//! The statements that this process is running: each can be listed, waits its turn, and can be stopped.

mod activity;
mod admission;
mod board;
pub(crate) mod plan;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use calve_catalog::Catalog;
use calve_proto::store::{PlanStep, RunningStatement};
use parking_lot::Mutex;

pub(crate) use self::activity::Activity;
pub use self::activity::{Headway, Stop};
pub(crate) use self::admission::Lane;
use self::admission::{Admission, Slot};
use crate::{Result, Schedule, Session};

/// How late a timeout may be noticed.
const TICK: Duration = Duration::from_millis(100);
const MOST_TEXT_BYTES: usize = 1000;

#[derive(Debug, Clone)]
pub struct Limits {
    /// How many short statements run at once.
    pub max_queries: usize,
    /// How many that read much run beside them.
    pub max_bulk: usize,
    /// How many of either kind may wait.
    pub max_queued: usize,
    pub statement_timeout: Option<Duration>,
    pub upkeep: Schedule,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_queries: 32, max_bulk: 4, max_queued: 256, statement_timeout: None, upkeep: Schedule::default() }
    }
}

pub(crate) struct Running {
    catalog: Arc<Catalog>,
    /// What `SHOW QUERIES` calls this process.
    node: String,
    statement_timeout: Option<Duration>,
    admission: Arc<Admission>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    statements: HashMap<String, Arc<Activity>>,
    /// Whether a task is looking after them. An idle process has none.
    is_attended: bool,
}

/// Keeps a statement listed.
pub(crate) struct Listed {
    running: Arc<Running>,
    pub(crate) activity: Arc<Activity>,
}

impl Running {
    pub(crate) fn new(catalog: Arc<Catalog>, node: String, limits: &Limits) -> Arc<Self> {
        let (admission, statement_timeout) = (Arc::new(Admission::new(limits)), limits.statement_timeout);
        Arc::new(Self { catalog, node, statement_timeout, admission, state: Mutex::default() })
    }

    /// The session must be recording the statement.
    pub(crate) fn enter(self: &Arc<Self>, session: &Session, text: &str) -> Listed {
        let shown = RunningStatement {
            id: session.principal.trace.id(),
            started_ms: self.catalog.now_ms(),
            user: session.principal.name().to_owned(),
            text: text[..text.floor_char_boundary(MOST_TEXT_BYTES)].to_owned(),
            is_queued: false,
            node: self.node.clone(),
        };
        let timeout = [self.statement_timeout, session.statement_timeout()].into_iter().flatten().min();
        let activity = Arc::new(Activity::of_statement(Arc::clone(&self.admission), shown, timeout, session));
        let mut state = self.state.lock();
        state.statements.insert(activity.id().to_owned(), Arc::clone(&activity));
        if !std::mem::replace(&mut state.is_attended, true) {
            self.catalog.storage().io().spawn(Arc::clone(self).attend());
        }
        Listed { running: Arc::clone(self), activity }
    }

    /// That of the session's statement. Work that is none, as a job's, has no timeout and is never turned away.
    pub(crate) fn activity(&self, session: &Session) -> Arc<Activity> {
        let id = session.principal.trace.id();
        self.find(&id).unwrap_or_else(|| Arc::new(Activity::in_background(Arc::clone(&self.admission), id)))
    }

    /// Fails if work that cannot be turned away later would only lengthen a full queue.
    pub(crate) fn check_room(&self) -> Result<()> {
        self.admission.check_room()
    }

    pub(crate) fn headway(&self, user: &str, text: &str) -> Headway {
        let text = &text[..text.floor_char_boundary(MOST_TEXT_BYTES)];
        let same = self.all().into_iter().filter(|activity| activity.is(user, text));
        same.max_by_key(|activity| activity.started).map(|activity| activity.headway()).unwrap_or_default()
    }

    /// There are none for a statement of another process.
    pub(crate) fn steps(&self, id: &str) -> Vec<PlanStep> {
        self.find(id).and_then(|activity| activity.plan()).map(|plan| plan.steps()).unwrap_or_default()
    }

    pub(crate) async fn idle(&self) {
        while !self.all().is_empty() {
            tokio::time::sleep(TICK).await;
        }
    }

    fn find(&self, id: &str) -> Option<Arc<Activity>> {
        self.state.lock().statements.get(id).cloned()
    }

    fn all(&self) -> Vec<Arc<Activity>> {
        self.state.lock().statements.values().cloned().collect()
    }

    async fn attend(self: Arc<Self>) {
        let enforce = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.all().iter().for_each(|activity| activity.enforce());
            }
        };
        // A store that does not answer must not hold up timeouts.
        tokio::select! { () = self.publish_until_idle() => (), () = enforce => () }
    }

    /// Lets the attending task end, unless a statement is running.
    fn retire(&self) -> bool {
        let mut state = self.state.lock();
        state.is_attended = !state.statements.is_empty();
        !state.is_attended
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.running.state.lock().statements.remove(self.activity.id());
        self.activity.end();
    }
}
