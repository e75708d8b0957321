//! One process's ownership of one job, from the first progress report to the job's end.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use calve_proto::store::Job as Record;
use calve_proto::v1::{Job, JobState, TableResult};
use calve_store::{Compare, Lease, Op, Revision};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::ledger::{self, Found, Ledger};
use super::{Jobs, Leaving};
use crate::ingest::staging::Staging;
use crate::{Error, Result};

/// How often progress is recorded, and so how soon a cancelled job stops.
const REPORT_INTERVAL: Duration = Duration::from_millis(400);

pub(crate) struct Claim {
    ledger: Ledger,
    lease: Lease,
    leaving: Leaving,
    record: Mutex<Record>,
    /// Whether the job goes on without its caller and this process.
    pub(crate) is_detached: bool,
    job: Mutex<Job>,
    pub(super) id: String,
    /// The revision at which this process wrote the owner key.
    since: Revision,
    pub(crate) staging: Staging,
}

impl Claim {
    pub(super) fn new(jobs: &Jobs, lease: Lease, record: Record, job: Job, since: Revision, staging: Staging) -> Self {
        let (ledger, leaving, id) = (jobs.ledger.clone(), jobs.leaving.clone(), job.job_id.clone());
        let (is_detached, record) = (record.detached, Mutex::new(record));
        Self { ledger, lease, leaving, record, is_detached, id, job: Mutex::new(job), since, staging }
    }

    /// The location of the newest checkpoint of one of the job's tables. Empty if it has none.
    pub(crate) fn checkpoint(&self, table: u32) -> String {
        self.record.lock().checkpoints.get(&table).cloned().unwrap_or_default()
    }

    /// It is stored with the next report of progress.
    pub(crate) fn note_checkpoint(&self, table: u32, location: String) {
        let checkpoints = &mut self.record.lock().checkpoints;
        if location.is_empty() {
            checkpoints.remove(&table)
        } else {
            checkpoints.insert(table, location)
        };
    }

    /// For the moments at which another server could take over without redoing anything.
    pub(crate) fn check_not_leaving(&self) -> Result<()> {
        if self.is_detached && self.leaving.soon.is_cancelled() { Err(Error::HandedOver) } else { Ok(()) }
    }

    pub(crate) fn record(&self) -> Record {
        self.record.lock().clone()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Job)) {
        change(&mut self.job.lock());
    }

    fn job(&self) -> Job {
        self.job.lock().clone()
    }

    fn guards(&self) -> Vec<Compare> {
        vec![Compare::Revision(ledger::owner_key(&self.id), self.since)]
    }

    /// What the job's commit must compare and write, so that the rows and the result land together.
    pub(crate) fn success(&self, tables: Vec<TableResult>) -> (Vec<Compare>, Vec<Op>) {
        let job = Job { deleted_rows: tables.iter().map(|table| table.deleted_rows).sum(), tables, ..self.job() };
        (self.guards(), ledger::ending(&self.record(), job, JobState::Succeeded, None))
    }

    pub(crate) async fn succeed_without_change(&self) -> Result<()> {
        self.update(|job| (job.rows, job.data_files, job.data_bytes) = (0, 0, 0));
        let (guards, records) = self.success(Vec::new());
        self.ledger.write(guards, records).await?.map(drop).ok_or(Error::Interrupted)
    }

    /// Does the work for as long as the job is this process's, records how it ended, and gives the rows committed.
    pub(super) async fn carry_out(&self, work: impl Future<Output = Result<()>>) -> Result<u64> {
        let outcome = tokio::select! {
            outcome = AssertUnwindSafe(work).catch_unwind() => outcome.unwrap_or(Err(Error::Panicked)),
            () = self.report() => Err(Error::Interrupted),
            () = self.leaving.now.cancelled(), if self.is_detached => Err(Error::HandedOver),
        };
        let Err(error) = outcome else {
            self.staging.remove().await;
            return Ok(self.job().rows);
        };
        let found = match self.settle(&error).await {
            Ok(found) => found.ok_or(Error::Interrupted)?,
            Err(cause) => return Err(Error::Unknown { job: self.id.clone(), cause: cause.into() }),
        };
        // Whoever took the job over needs its input.
        if !found.is_running() || found.record.staging != self.staging.name {
            self.staging.remove().await;
        }
        match found.job.state() {
            JobState::Succeeded => Ok(found.job.rows),
            JobState::Cancelled => Err(Error::Cancelled(self.id.clone())),
            _ => Err(error),
        }
    }

    /// Marks the job as failed, unless it has ended or changed hands. Either way a commit of this run that is still
    /// on its way can no longer land, so the record then tells the truth.
    async fn settle(&self, error: &Error) -> Result<Option<Found>> {
        // Losing the lease says nothing against the job, which another coordinator can still run.
        let ops = match error {
            Error::Interrupted | Error::HandedOver if self.is_detached => {
                let mut record = self.record();
                record.handovers += u32::from(matches!(error, Error::HandedOver));
                vec![Op::delete(ledger::owner_key(&self.id)), ledger::put(&record, self.job())]
            }
            _ => ledger::ending(&self.record(), self.job(), JobState::Failed, Some(error)),
        };
        self.ledger.write(self.guards(), ops).await?;
        self.ledger.find(&self.id).await
    }

    /// Records progress, and returns when the job is no longer this process's.
    async fn report(&self) {
        let mut recorded = (self.record(), self.job());
        while !self.lease.is_lost() {
            sleep(REPORT_INTERVAL).await;
            let now = (self.record(), self.job());
            let ops = Vec::from_iter((now != recorded).then(|| ledger::put(&now.0, now.1.clone())));
            match self.ledger.write(self.guards(), ops).await {
                Ok(Some(_)) => recorded = now,
                Ok(None) => return,
                Err(error) => tracing::debug!(%error, job = self.id, "cannot record progress"),
            }
        }
    }

    pub(super) async fn release(self) {
        if let Err(error) = self.lease.release().await {
            tracing::debug!(%error, job = self.id, "a lease is left to lapse");
        }
    }
}
