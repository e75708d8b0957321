//! Looks up and cancels jobs, whichever process runs them.

use std::cmp::Reverse;
use std::sync::Arc;

use calve_catalog::{Catalog, Principal, Privileges};
use calve_proto::v1::{Job, JobState, ListRequest, ListResponse};
use calve_sql::JobDesk;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use super::ledger::{self, Found, Ledger};
use crate::ingest::staging::Staging;
use crate::{Error, Result};

const MOST_IN_PAGE: u32 = 1000;
const MOST_SHOWN: usize = 10_000;

pub struct Desk {
    catalog: Arc<Catalog>,
    ledger: Ledger,
}

impl Desk {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { ledger: Ledger(catalog.store().clone()), catalog }
    }

    /// Another user's job needs these privileges on the account.
    pub(super) async fn find(&self, principal: &Principal, needed: Privileges, id: &str) -> Result<Found> {
        let found = self.ledger.find(id).await?.ok_or_else(|| Error::NoJob(id.to_owned()))?;
        if found.job.user != principal.name() {
            self.catalog.authorize(principal, needed).await?;
        }
        Ok(found)
    }

    pub async fn get(&self, principal: &Principal, id: &str) -> Result<Job> {
        Ok(self.find(principal, Privileges::MONITOR, id).await?.job)
    }

    pub async fn list(&self, principal: &Principal, request: ListRequest) -> Result<ListResponse> {
        let sees_all = self.catalog.view(principal).await?.monitors_account().await?;
        let limit = if request.page_size == 0 { 100 } else { request.page_size.min(MOST_IN_PAGE) };
        let after = Some(request.page_token.as_str()).filter(|token| !token.is_empty());
        let (page, more) = self.ledger.page(after, limit as usize).await?;
        let next_page_token = page.last().filter(|_| more).map(|last| last.job.job_id.clone()).unwrap_or_default();
        let jobs = page.into_iter().map(|found| found.job);
        Ok(ListResponse {
            jobs: jobs.filter(|job| sees_all || job.user == principal.name()).collect(),
            next_page_token,
        })
    }

    /// Ends a running job. Its owner can no longer commit, and stops when it next reports progress.
    pub async fn cancel(&self, principal: &Principal, id: &str) -> Result<Job> {
        loop {
            let found = self.find(principal, Privileges::ADMIN, id).await?;
            if !found.is_running() {
                return Ok(found.job);
            }
            let is_owned = self.ledger.has_owner(id).await?;
            let ending = ledger::ending(&found.record, found.job.clone(), JobState::Cancelled, None);
            if self.ledger.write(vec![found.unchanged()], ending).await?.is_some() && !is_owned {
                Staging::named(&self.catalog, &found.record.staging).remove().await;
            }
        }
    }

    /// Those that run, and then the newest.
    async fn newest(&self, principal: &Principal) -> Result<Vec<Job>> {
        let (mut jobs, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = self.list(principal, ListRequest { page_size: MOST_IN_PAGE, page_token }).await?;
            jobs.extend(page.jobs);
            jobs.sort_by_key(|job: &Job| (job.state() != JobState::Running, Reverse(job.submitted_ms)));
            jobs.truncate(MOST_SHOWN);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok(jobs);
            }
        }
    }
}

impl JobDesk for Desk {
    fn recent<'a>(&'a self, principal: &'a Principal) -> BoxFuture<'a, calve_sql::Result<Vec<Job>>> {
        self.newest(principal).map_err(for_sql).boxed()
    }

    fn cancel<'a>(&'a self, principal: &'a Principal, id: &'a str) -> BoxFuture<'a, calve_sql::Result<Job>> {
        Desk::cancel(self, principal, id).map_err(for_sql).boxed()
    }
}

fn for_sql(error: Error) -> calve_sql::Error {
    calve_sql::Error::Job { kind: error.kind(), message: error.to_string() }
}
