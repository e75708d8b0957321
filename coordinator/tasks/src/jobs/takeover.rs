//! What nobody asks for: taking over jobs whose owner is gone, and removing what is no longer needed.

use std::sync::{Arc, Weak};
use std::time::Duration;

use calve_catalog::{Principal, RoleChoice};
use calve_proto::v1::{Job, JobState};
use calve_sql::Session;
use calve_store::Compare;
use tokio::time::sleep;

use super::{Claim, JOB_LIFETIME, Jobs, ledger};
use crate::ingest::staging::Staging;
use crate::{Error, Result};

const TAKEOVER_INTERVAL: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

/// A job that ends its coordinators must not go on to end them for ever.
const MAX_ATTEMPTS: u32 = 10;

impl Jobs {
    pub(super) fn start_watching(self: &Arc<Self>) {
        self.io.spawn(every(
            TAKEOVER_INTERVAL,
            Arc::downgrade(self),
            |jobs| async move { jobs.settle_orphans().await },
        ));
        self.io.spawn(every(SWEEP_INTERVAL, Arc::downgrade(self), |jobs| async move { jobs.sweep().await }));
    }

    pub(super) async fn settle_orphans(self: &Arc<Self>) -> Result<()> {
        for id in self.ledger.running().await? {
            if !self.ledger.has_owner(&id).await? {
                self.settle_orphan(&id).await?;
            }
        }
        Ok(())
    }

    /// Runs a job again whose owner is gone or, if its caller went with the owner, marks it as failed. That caller
    /// was told of no success, and may well load the same rows again under another id.
    pub(super) async fn settle_orphan(self: &Arc<Self>, id: &str) -> Result<()> {
        let Some(found) = self.ledger.find(id).await?.filter(|found| found.is_running()) else { return Ok(()) };
        let orphaned = vec![found.unchanged(), Compare::Absent(ledger::owner_key(id))];
        let (job, record) = (found.job, found.record);
        let staging = Staging::named(self.catalog(), &record.staging);
        if !record.detached || job.attempts.saturating_sub(record.handovers) >= MAX_ATTEMPTS {
            let error = if record.detached { Error::GivenUp(job.attempts) } else { Error::Interrupted };
            if self
                .ledger
                .write(orphaned, ledger::ending(&record, job, JobState::Failed, Some(&error)))
                .await?
                .is_some()
            {
                staging.remove().await;
            }
        } else if self.is_server && !self.leaving.soon.is_cancelled() {
            let lease = self.lease().await?;
            let job = Job { attempts: job.attempts + 1, rows: 0, data_files: 0, data_bytes: 0, ..job };
            if let Some(since) = self.ledger.write(orphaned, ledger::starting(&record, job.clone(), lease.id())).await?
            {
                tracing::info!(job = id, "taking over a job whose coordinator is gone");
                let mut session = Session::new(Principal::named(&job.user));
                session.principal.roles = RoleChoice { primary: record.role.clone(), is_alone: record.has_one_role };
                self.run(Claim::new(self, lease, record, job, since, staging), session, None);
            }
        }
        Ok(())
    }

    pub(super) async fn sweep(&self) -> Result<()> {
        // A folder is reserved before anything is put in it, so the folders are listed first.
        let folders = Staging::all(self.catalog()).await?;
        let in_use = self.ledger.folders_in_use().await?;
        for folder in folders.iter().filter(|folder| !in_use.contains(&folder.name)) {
            folder.remove().await;
        }

        let oldest = chrono::Utc::now().timestamp_millis() - JOB_LIFETIME.as_millis() as i64;
        let mut after = None;
        loop {
            let (page, more) = self.ledger.page(after.as_deref(), 500).await?;
            for found in page.iter().filter(|found| found.job.finished_ms.is_some_and(|finished| finished < oldest)) {
                self.ledger.forget(found).await?;
            }
            match page.last() {
                Some(last) if more => after = Some(last.job.job_id.clone()),
                _ => return Ok(()),
            }
        }
    }
}

async fn every<F: Future<Output = Result<()>>>(interval: Duration, jobs: Weak<Jobs>, work: impl Fn(Arc<Jobs>) -> F) {
    let mut failing = false;
    while let Some(jobs) = jobs.upgrade() {
        let outcome = work(jobs).await;
        if let (Err(error), false) = (&outcome, failing) {
            tracing::warn!(%error, "cannot look after jobs");
        }
        failing = outcome.is_err();
        sleep(interval).await;
    }
}
