//! Jobs: work that is recorded in the store, owned by one process at a time, and committed at most once.

mod claim;
mod desk;
mod ledger;
mod submission;
mod takeover;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use calve_catalog::{Catalog, ErrorKind, Principal, Privileges, Recording, TablePath};
use calve_proto::store::JobInput;
use calve_proto::v1::Job;
use calve_sql::{Engine, Session};
use calve_storage::{is_within, local_path, normalize};
use calve_store::Lease;
pub(crate) use claim::Claim;
pub use desk::Desk;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
pub use submission::Submission;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use self::ledger::{Found, Ledger};
use crate::ingest::load;
use crate::{Error, JobTarget, LocalFiles, Placement, Result};

/// How long a finished job is kept, and so how long its id protects against loading twice.
pub(crate) const JOB_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// How long a job waits for an owner that has died.
const LEASE_TTL: Duration = Duration::from_secs(10);

pub struct Jobs {
    engine: Arc<Engine>,
    pub desk: Desk,
    ledger: Ledger,
    io: Handle,
    /// The runtime on which jobs are run.
    work: Handle,
    tasks: TaskTracker,
    /// A server's jobs outlive their callers, and it takes over those of other servers.
    is_server: bool,
    leaving: Leaving,
}

/// How far this process is in stopping.
#[derive(Clone, Default)]
struct Leaving {
    /// It takes over no job, and gives each up at its next checkpoint.
    soon: CancellationToken,
    now: CancellationToken,
}

impl Jobs {
    /// For a server. Jobs run on the runtime that calls this.
    pub fn start(engine: Arc<Engine>, io: Handle) -> Arc<Self> {
        let jobs = Self::new(engine, io, true);
        jobs.start_watching();
        jobs
    }

    /// For a command, whose jobs end with its process and which runs nobody else's.
    pub async fn embedded(engine: Arc<Engine>, io: Handle) -> Result<Arc<Self>> {
        let jobs = Self::new(engine, io, false);
        jobs.settle_orphans().await?;
        jobs.sweep().await?;
        Ok(jobs)
    }

    fn new(engine: Arc<Engine>, io: Handle, is_server: bool) -> Arc<Self> {
        let (ledger, tasks) = (Ledger(engine.catalog().store().clone()), TaskTracker::new());
        tasks.close();
        let (desk, leaving) = (Desk::new(engine.catalog().clone()), Leaving::default());
        Arc::new(Self { engine, desk, ledger, io, work: Handle::current(), tasks, is_server, leaving })
    }

    /// From now on each job runs only to its next checkpoint, and is then left to another server.
    pub fn start_leaving(&self) {
        self.leaving.soon.cancel();
    }

    /// Ends once the server has been asked to stop.
    pub fn leaving(&self) -> impl Future<Output = ()> + use<> {
        self.leaving.soon.clone().cancelled_owned()
    }

    /// Leaves each job to another server at once, so that none has to wait for a lease to lapse.
    pub fn hand_over(&self) {
        self.leaving.now.cancel();
    }

    /// Waits until this process's jobs have ended and cleaned up.
    pub async fn idle(&self) {
        self.tasks.wait().await;
        self.catalog().flush_history().await;
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        self.engine.catalog()
    }

    async fn lease(&self) -> Result<Lease> {
        Ok(Lease::acquire(self.ledger.0.clone(), LEASE_TTL, &self.io).await?)
    }

    fn start_recording(&self, session: &mut Session, id: &str) -> Recording {
        self.catalog().start_recording(&mut session.principal, "job", &format!("ingest {id}"))
    }

    /// Without `input`, the job's own is read from its staging folder.
    fn run(&self, claim: Claim, mut session: Session, input: Option<JobInput>) -> JoinHandle<Result<u64>> {
        let (engine, recording) = (self.engine.clone(), self.start_recording(&mut session, &claim.id));
        let span = tracing::warn_span!(parent: None, "job", job_id = claim.id, query_id = recording.trace().id());
        let run = async move {
            let running = metrics::gauge!("calve_jobs_running");
            running.increment(1);
            let outcome = claim.carry_out(Box::pin(load::run(&engine, &session, input, &claim))).await;
            match &outcome {
                Ok(rows) => {
                    recording.trace().note_rows(*rows);
                    recording.succeed();
                }
                Err(Error::Cancelled(_) | Error::HandedOver) => drop(recording),
                Err(error) => recording.fail(error.kind(), error),
            }
            claim.release().await;
            running.decrement(1);
            outcome
        };
        self.tasks.spawn_on(run.instrument(span), &self.work)
    }

    /// Loads a stream of batches in one commit, and gives the number of rows. If the stream fails, or this future is
    /// dropped, the job is cancelled.
    pub async fn ingest_stream<E: Display>(
        self: &Arc<Self>,
        session: &Session,
        table: TablePath,
        target: JobTarget,
        placement: Placement,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<u64> {
        let input = submission::input(table, target, placement)?;
        let mut submission = Submission::new(self, session, String::new(), input).await?;
        submission.is_repeatable = false;
        if !submission.check_table().await? {
            return Ok(0);
        }
        submission.stage_arrow(schema, batches).await?;

        let (caller, gone) = tokio::sync::oneshot::channel::<()>();
        let (jobs, principal) = (self.clone(), session.principal.clone());
        let follow = async move {
            let (job, run) = submission.start(false).await?;
            let mut run = run.ok_or(Error::Interrupted)?;
            let rows = tokio::select! {
                rows = &mut run => rows,
                _ = gone => {
                    jobs.desk.cancel(&principal, &job.job_id).await?;
                    run.await
                }
            }??;
            // Nobody knows this job's id, and a busy client would fill the store with such records.
            if let Ok(Some(found)) = jobs.ledger.find(&job.job_id).await
                && let Err(error) = jobs.ledger.forget(&found).await
            {
                tracing::debug!(%error, "a job's record is left to expire");
            }
            Ok(rows)
        };
        let rows = self.tasks.spawn_on(follow, &self.io).await?;
        drop(caller);
        rows
    }

    /// The job now and after each change, until it has finished.
    pub fn watch(self: &Arc<Self>, principal: &Principal, id: &str) -> BoxStream<'static, Result<Job>> {
        let (jobs, principal, id) = (self.clone(), principal.clone(), id.to_owned());
        let next = move |seen: Option<i64>| {
            let (jobs, principal, id) = (jobs.clone(), principal.clone(), id.clone());
            async move {
                let Some(seen) = seen else { return Ok(None) };
                let found = jobs.next_change(&principal, &id, seen).await?;
                let seen = found.is_running().then_some(found.revision);
                Ok(Some((found.job, seen)))
            }
        };
        stream::try_unfold(Some(0), next).boxed()
    }

    async fn next_change(self: &Arc<Self>, principal: &Principal, id: &str, seen: i64) -> Result<Found> {
        loop {
            let has_left = self.leaving.soon.is_cancelled() && self.tasks.is_empty();
            let now = self.ledger.0.revision().await?;
            let found = self.desk.find(principal, Privileges::MONITOR, id).await?;
            if has_left && found.is_running() {
                return Err(Error::HandedOver);
            } else if found.revision != seen {
                return Ok(found);
            }
            let key = ledger::record_key(id);
            // A lease lapses without a write to the record.
            match tokio::time::timeout(Duration::from_secs(1), self.ledger.0.changed(&key, now)).await {
                Ok(Ok(())) => {}
                // The next round lists the record again, and fails if the store is really gone.
                Ok(Err(_)) => tokio::time::sleep(Duration::from_millis(200)).await,
                Err(_) if self.ledger.has_owner(id).await? => {}
                Err(_) if found.record.detached && !self.is_server => return Err(Error::Interrupted),
                Err(_) => self.settle_orphan(id).await?,
            }
        }
    }

    /// The [`LocalFiles::identity`] of these paths, if a job could read them in place.
    pub async fn identify(&self, principal: &Principal, sources: &[String]) -> Result<Option<Vec<u8>>> {
        match self.catalog().authorize(principal, Privileges::USE_LOCATION).await {
            // The client then sends the files, which takes no such privilege.
            Err(error) if error.kind() == ErrorKind::Denied => return Ok(None),
            checked => checked?,
        }
        let mut paths = Vec::new();
        for source in sources {
            let location = normalize(source);
            // Of this machine's disks, workers are known to share only the warehouse.
            let is_shared = !self.engine.is_distributed() || is_within(&location, self.catalog().warehouse());
            let Some(path) = local_path(&location).filter(|_| is_shared) else { return Ok(None) };
            paths.push(path);
        }
        Ok(LocalFiles::find(paths).await.ok().map(|files| files.identity()))
    }
}
