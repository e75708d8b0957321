//! A lease that renews itself for as long as it is held.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, LeaseId, Result, Store};

/// Dropping it revokes the lease in the background.
///
/// A lease says who should work. It cannot make a write safe, since a paused process learns too late that it lapsed:
/// compare the revision of a key held under it in the writing transaction.
#[derive(Debug)]
pub struct Lease {
    id: LeaseId,
    store: Arc<dyn Store>,
    lost: watch::Receiver<bool>,
}

impl Lease {
    /// Renewal runs on `io`, where busy query threads cannot starve it.
    pub async fn acquire(store: Arc<dyn Store>, ttl: Duration, io: &Handle) -> Result<Self> {
        let asked = Instant::now();
        let id = store.grant(ttl).await?;
        let (holder, lost) = watch::channel(false);
        let renewer = store.clone();
        io.spawn(async move {
            tokio::select! {
                () = renew_until_lost(&*renewer, id, ttl, asked) => drop(holder.send_replace(true)),
                () = holder.closed() => {}
            }
            if let Err(error) = renewer.revoke(id).await {
                tracing::debug!(%error, "a lease is left to lapse");
            }
        });
        Ok(Self { id, store, lost })
    }

    pub fn id(&self) -> LeaseId {
        self.id
    }

    /// Whether the lease lapsed, or went unconfirmed for so long that it may have. A lost lease stays lost.
    pub fn is_lost(&self) -> bool {
        *self.lost.borrow() || self.lost.has_changed().is_err()
    }

    /// Waits until the lease is lost.
    pub async fn lost(&self) {
        // An error means that the I/O runtime is gone, and the renewals with it.
        let _ = self.lost.clone().wait_for(|lost| *lost).await;
    }

    /// Ends the lease now, and waits until its keys are gone.
    pub async fn release(self) -> Result<()> {
        self.store.revoke(self.id).await
    }
}

/// `confirmed` is when the last successful request was sent, which is no later than when the store started counting.
async fn renew_until_lost(store: &dyn Store, id: LeaseId, ttl: Duration, mut confirmed: Instant) {
    let mut pause = ttl / 3;
    loop {
        sleep(pause).await;
        let asked = Instant::now();
        match timeout_at(confirmed + ttl, store.renew(id)).await {
            Ok(Ok(())) => (confirmed, pause) = (asked, ttl / 3),
            Ok(Err(Error::LeaseLapsed)) | Err(_) => return,
            Ok(Err(error)) => {
                tracing::warn!(%error, "cannot renew a lease");
                pause = ttl / 10;
                if Instant::now() + pause >= confirmed + ttl {
                    return;
                }
            }
        }
    }
}
