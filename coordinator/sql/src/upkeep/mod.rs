//! The chores that keep a table healthy, for `ALTER TABLE ... EXECUTE` and for the scheduler alike.

mod clean;
mod compact;
mod metadata;

use std::time::Duration;

use calve_catalog::{ACCOUNT_LOG, ObjectId, PATIENCE, Principal, Privileges, Table, TablePath, UpkeepRun};
use calve_iceberg::Predicate;
use calve_iceberg::upkeep::Aim;
pub(crate) use compact::Compaction;
use futures::future::BoxFuture;

use crate::engine::without_panics;
use crate::query::Planner;
use crate::{Engine, Error, Result, Session};

/// For so many delays after its last commit, a branch is expected to be published.
const BRANCH_DELAYS: u32 = 120;

#[derive(Debug, Clone)]
pub struct Schedule {
    /// Whether this process looks after tables by itself.
    pub is_automatic: bool,
    /// How long a table is left alone after a write. The scheduler's other times are multiples of it.
    pub delay: Duration,
    /// No write of any engine is taken to last this long.
    pub orphan_age: Duration,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { is_automatic: false, delay: Duration::from_secs(30), orphan_age: Duration::from_hours(3 * 24) }
    }
}

impl Schedule {
    /// What the scheduler keeps whatever the retention. Nothing else tells that another engine is reading a table.
    pub fn grace(&self) -> Duration {
        10 * self.delay
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    // Alone, this letter is months in one case and minutes in the other.
    let text = if text.ends_with('M') { "" } else { &text.to_lowercase() };
    let duration = humantime::parse_duration(text).ok().filter(|it| *it <= Duration::from_hours(24 * 36_500));
    duration.ok_or("give a time such as '7d', '12h', '30m' or '10s', of up to 100 years")
}

pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Chore {
    Optimize,
    RewriteManifests,
    RefreshStatistics,
    ExpireSnapshots,
    /// The last step of an expiry, where that had to wait.
    DeleteExpired,
    RemoveOrphans,
}

impl Chore {
    /// That of its procedure, and in the log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Optimize => "optimize",
            Self::RewriteManifests => "rewrite_manifests",
            Self::RefreshStatistics => "refresh_statistics",
            Self::ExpireSnapshots => "expire_snapshots",
            Self::DeleteExpired => "delete_expired_files",
            Self::RemoveOrphans => "remove_orphan_files",
        }
    }
}

/// What a chore has left to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Left {
    /// It found nothing to do.
    Nothing,
    /// It did something, or had to wait.
    Later,
    /// It stopped so that other tables get their turn.
    More,
}

/// What the scheduler grants a chore.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    pub threads: usize,
    /// Larger jobs are left for later.
    pub most_job_bytes: u64,
    /// Whether it keeps out of the way of a transaction that has so far only read the table.
    pub is_courteous: bool,
}

/// Chores on one table. Each reads the catalog anew.
pub(crate) struct Upkeep<'a> {
    engine: &'a Engine,
    session: &'a Session,
    path: TablePath,
    id: ObjectId,
    /// Nothing for a statement.
    background: Option<Allowance>,
}

impl<'a> Upkeep<'a> {
    /// For a statement.
    pub(crate) async fn of(engine: &'a Engine, session: &'a Session, path: &TablePath) -> Result<Self> {
        let table = engine.catalog.view(&session.principal).await?.writable_table(path, Privileges::ADMIN).await?;
        Ok(Self { engine, session, path: table.path(), id: table.id, background: None })
    }

    /// While the planner is kept, none of the table's files is deleted.
    pub(crate) async fn load(&self) -> Result<(Planner<'a>, Table)> {
        let planner = Planner::new(self.engine, self.session).await?;
        let table = planner.view.writable_table(&self.path, Privileges::ADMIN).await?;
        if table.id != self.id {
            return Err(calve_catalog::Error::Dropped(calve_catalog::ObjectPath::Table(self.path.clone())).into());
        }
        Ok((planner, table))
    }

    async fn has_moved(&self) -> Result<bool> {
        let now = self.engine.catalog.view(&self.session.principal).await?.table_by_id(&self.id).await?;
        Ok(now.is_none_or(|table| table.path() != self.path))
    }

    pub(crate) async fn logged(
        &self,
        chore: Chore,
        work: impl AsyncFnOnce(&mut UpkeepRun) -> Result<()>,
    ) -> Result<UpkeepRun> {
        let user = self.background.is_none().then(|| self.session.principal.name().to_owned());
        self.engine.logged(self.id.as_str(), chore.name(), user, work).await
    }

    /// Says so if the scheduler must not commit to the table now. A transaction cannot be run again, as a statement
    /// can, and other engines refuse to fast-forward `main` once it has moved.
    async fn is_held_up(&self, table: &Table, run: &mut UpkeepRun) -> Result<bool> {
        let (Some(allowance), catalog) = (self.background, &self.engine.catalog) else { return Ok(false) };
        let since_ms = catalog.now_ms() - millis(BRANCH_DELAYS * self.engine.schedule.delay);
        let cause = match table.metadata.branch_ahead_of_main(since_ms) {
            Some(branch) => format!("the branch '{branch}' to be published"),
            None if catalog.is_in_transaction(&table.id, allowance.is_courteous).await? => {
                "an open transaction".to_owned()
            }
            None => return Ok(false),
        };
        run.note = Some(format!("it waits for {cause}"));
        Ok(true)
    }

    /// How long a deletion waits for statements that might still read the files.
    fn patience(&self) -> Duration {
        if self.background.is_some() { self.engine.schedule.delay.max(PATIENCE) } else { PATIENCE }
    }
}

/// Whether a run has neither done anything nor anything to say.
pub(crate) fn is_idle(run: &UpkeepRun) -> bool {
    let UpkeepRun { action, user, started_ms, elapsed_ms, .. } = run.clone();
    *run == UpkeepRun { action, user, started_ms, elapsed_ms, ..UpkeepRun::default() }
}

impl Engine {
    /// Does a chore for the scheduler, and logs how it went.
    pub fn do_chore<'a>(&'a self, table: &'a Table, chore: Chore, allowance: Allowance) -> BoxFuture<'a, Result<Left>> {
        without_panics(async move {
            let (session, mut left) = (Session::new(Principal::admin()), Left::Nothing);
            let (path, id) = (table.path(), table.id.clone());
            let upkeep = Upkeep { engine: self, session: &session, path, id, background: Some(allowance) };
            let compaction = Compaction { aim: Aim::Thrifty, small_size: None, within: Predicate::True };
            let run = upkeep.logged(chore, async |run| {
                let outcome = match chore {
                    Chore::Optimize => upkeep.compact(&compaction, run).await.map(|rest| left = rest),
                    Chore::RewriteManifests => upkeep.rewrite_manifests(run).await,
                    Chore::RefreshStatistics => upkeep.refresh_statistics(run).await,
                    Chore::ExpireSnapshots => upkeep.expire(None, run).await,
                    Chore::DeleteExpired => upkeep.delete_expired(run).await,
                    Chore::RemoveOrphans => upkeep.remove_orphans(None, run).await,
                };
                // That change brings another visit.
                if outcome.is_err() && upkeep.has_moved().await? {
                    left = Left::Later;
                    return Ok(());
                }
                outcome
            });
            Ok(if is_idle(&run.await?) { left } else { left.max(Left::Later) })
        })
    }

    /// Purges what was dropped and is past its retention, for a session or else for the scheduler.
    pub fn purge_dropped<'a>(&'a self, session: Option<&'a Session>) -> BoxFuture<'a, Result<UpkeepRun>> {
        Box::pin(async move {
            let principal = &session.map_or_else(Principal::admin, |session| session.principal.clone());
            self.catalog.authorize(principal, Privileges::ADMIN).await?;
            let (user, grace) =
                (session.map(|_| principal.name().to_owned()), session.is_none().then(|| self.schedule.grace()));
            let purge = async |run: &mut UpkeepRun| Ok(self.catalog.purge_dropped(principal, grace, run).await?);
            self.logged(ACCOUNT_LOG, "purge_dropped", user, purge).await
        })
    }

    async fn logged(
        &self,
        log: &str,
        action: &str,
        user: Option<String>,
        work: impl AsyncFnOnce(&mut UpkeepRun) -> Result<()>,
    ) -> Result<UpkeepRun> {
        let started_ms = self.catalog.now_ms();
        let mut run = UpkeepRun { action: action.to_owned(), user, started_ms, ..UpkeepRun::default() };
        let outcome = work(&mut run).await;
        (run.elapsed_ms, run.error) =
            (self.catalog.now_ms() - started_ms, outcome.as_ref().err().map(Error::to_string));
        metrics::counter!("calve_upkeep_written_bytes_total").increment(run.bytes_written);
        metrics::counter!("calve_upkeep_deleted_bytes_total").increment(run.bytes_deleted);
        metrics::counter!("calve_upkeep_failures_total").increment(outcome.is_err().into());
        if let Err(error) = self.catalog.log_upkeep(log, run.clone(), is_idle(&run)).await {
            tracing::warn!(%error, action, "cannot log upkeep");
        }
        outcome.map(|()| run)
    }
}
