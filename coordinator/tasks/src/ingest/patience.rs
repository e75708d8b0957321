//! Lets a job that no caller waits for outlast a short outage of the workers, the store or a bucket.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use calve_catalog::ErrorKind;
use calve_sql::Engine;
use calve_worker::Outage;
use futures::future::BoxFuture;

use crate::jobs::Claim;
use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const FOR_A_SERVICE: Duration = Duration::from_secs(60);
/// Enough for a restart. Where there never was a worker, the user should hear soon.
const FOR_A_WORKER: Duration = Duration::from_secs(15);

pub(super) struct Patience<'a> {
    claim: &'a Claim,
    /// In one process there is only the disk to fail.
    applies: bool,
    is_on_disk: bool,
    /// Since when the job has failed without finishing a round, and its checkpoints then.
    failing: Option<(Instant, HashMap<u32, String>)>,
    pause: Duration,
}

impl<'a> Patience<'a> {
    pub(super) fn new(claim: &'a Claim, engine: &Engine) -> Self {
        let is_on_disk = calve_storage::local_path(engine.catalog().warehouse()).is_some();
        Self {
            claim,
            applies: claim.is_detached && engine.is_distributed(),
            is_on_disk,
            failing: None,
            pause: FIRST_PAUSE,
        }
    }

    /// Does a step until it succeeds, or fails for more than an outage.
    ///
    /// That is safe after a commit of unknown outcome too: one that landed has ended the job, and so fails the next.
    pub(super) async fn insist<'s, T>(&mut self, step: impl Fn() -> BoxFuture<'s, Result<T>>) -> Result<T> {
        (self.failing, self.pause) = (None, FIRST_PAUSE);
        loop {
            match step().await {
                Ok(done) => return Ok(done),
                Err(error) => self.wait_out(error).await?,
            }
        }
    }

    async fn wait_out(&mut self, error: Error) -> Result<()> {
        let rounds = self.claim.record().checkpoints;
        if self.failing.take_if(|(_, then)| *then != rounds).is_some() {
            self.pause = FIRST_PAUSE;
        }
        let since = self.failing.get_or_insert_with(|| (Instant::now(), rounds)).0;
        if !self.applies || since.elapsed() >= self.worth(&error) {
            return Err(error);
        }
        self.claim.check_not_leaving()?;
        tracing::warn!(%error, "a job waits for an outage to pass");
        tokio::time::sleep(self.pause).await;
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        Ok(())
    }

    fn worth(&self, error: &Error) -> Duration {
        use calve_catalog::Error::{Storage, Store};
        use calve_sql::Error as Sql;
        use calve_store::Error::TooOld;
        match error {
            Error::Sql(Sql::NoWorker | Sql::OtherRelease { .. } | Sql::WorkerLost { .. }) => FOR_A_WORKER,
            Error::Sql(error) if error.outage() == Some(Outage::Link) => FOR_A_WORKER,
            Error::Sql(Sql::Catalog(Store(TooOld { .. }))) | Error::Catalog(Store(TooOld { .. })) => FOR_A_SERVICE,
            // A disk that fails is most likely full, which does not pass by itself.
            Error::Sql(Sql::Query(_) | Sql::Catalog(Storage(_))) | Error::Catalog(Storage(_)) if self.is_on_disk => {
                Duration::ZERO
            }
            _ if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown) => FOR_A_SERVICE,
            _ => Duration::ZERO,
        }
    }
}
