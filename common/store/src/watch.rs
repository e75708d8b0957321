//! Follows the set of entries under a prefix.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch::{Receiver, Sender, channel};

use crate::{Entry, Result, Revision, Store};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Gives the entries under `prefix` now, and keeps them current until every receiver is dropped.
///
/// Each change lists the prefix again, so no event can be missed, and a broken or compacted watch needs no other
/// repair. That suits small sets. While the store is unavailable the last set stays.
pub async fn watch(store: Arc<dyn Store>, prefix: impl Into<String>, io: &Handle) -> Result<Receiver<Vec<Entry>>> {
    let prefix = prefix.into();
    let first = store.list_all(&prefix, None).await?;
    let (sender, receiver) = channel(first.entries);
    io.spawn(async move {
        tokio::select! {
            () = follow(&*store, &prefix, first.revision, &sender) => {}
            () = sender.closed() => {}
        }
    });
    Ok(receiver)
}

async fn follow(store: &dyn Store, prefix: &str, mut seen: Revision, sender: &Sender<Vec<Entry>>) {
    loop {
        if let Err(error) = store.changed(prefix, seen).await {
            tracing::debug!(%error, prefix, "a watch broke");
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        match store.list_all(prefix, None).await {
            Ok(page) => {
                seen = page.revision;
                if *sender.borrow() != page.entries {
                    sender.send_replace(page.entries);
                }
            }
            Err(error) => {
                tracing::warn!(%error, prefix, "cannot list a watched prefix");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}
