//! Lets a job that no caller waits for outlast a short outage of the workers, the store or a bucket.

use std::time::Duration;

use calve_catalog::Error::{Storage, Store};
use calve_catalog::ErrorKind;
use calve_sql::{Engine, Error as Sql};
use calve_store::Error::TooOld;
use calve_worker::{Directory, Outage};
use futures::future::BoxFuture;

use crate::jobs::Claim;
use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// How long the pauses since the last checkpoint may add up to. It covers a worker's drain and restart.
const PATIENCE: Duration = Duration::from_secs(60);
/// Where there never was a worker, the user should hear soon.
const FOR_A_FIRST_WORKER: Duration = Duration::from_secs(10);

pub(super) struct Patience<'a> {
    pub(super) claim: &'a Claim,
    pub(super) engine: &'a Engine,
}

impl Patience<'_> {
    /// Does a step until it succeeds, or fails for more than an outage.
    ///
    /// That is safe after a commit of unknown outcome too: one that landed has ended the job, and so fails the next.
    pub(super) async fn insist<'s, T>(&self, step: impl Fn() -> BoxFuture<'s, Result<T>>) -> Result<T> {
        let mut waited = Duration::ZERO;
        loop {
            let before = self.claim.record().checkpoints;
            let error = match step().await {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            if self.claim.record().checkpoints != before {
                waited = Duration::ZERO;
            }
            if waited >= self.worth(&error) {
                return Err(error);
            }
            self.claim.check_not_leaving()?;
            tracing::warn!(%error, "a job waits for an outage to pass");
            let pause = waited.clamp(FIRST_PAUSE, LONGEST_PAUSE);
            tokio::time::sleep(pause).await;
            waited += pause;
        }
    }

    fn worth(&self, error: &Error) -> Duration {
        let is_on_disk = calve_storage::local_path(self.engine.catalog().warehouse()).is_some();
        match error {
            // In one process there is only the disk to fail.
            _ if !self.claim.is_detached || !self.engine.is_distributed() => Duration::ZERO,
            Error::Sql(Sql::NoWorker) if !self.engine.workers().is_some_and(Directory::has_had_any) => {
                FOR_A_FIRST_WORKER
            }
            Error::Sql(error) if error.outage() == Some(Outage::Link) => PATIENCE,
            Error::Sql(Sql::Catalog(Store(TooOld { .. }))) | Error::Catalog(Store(TooOld { .. })) => PATIENCE,
            // A disk that fails is most likely full, which does not pass by itself.
            Error::Sql(Sql::Query(_) | Sql::Catalog(Storage(_))) | Error::Catalog(Storage(_)) if is_on_disk => {
                Duration::ZERO
            }
            _ if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown) => PATIENCE,
            _ => Duration::ZERO,
        }
    }
}
