//! Lets a process that keeps losing the race for a table go first.
//!
//! A busy process starts its next attempt the moment it wins, ahead of every loser's retry, so pauses alone would starve
//! the others. A turn is only a courtesy: nothing is unsafe when one is ignored, so errors here fail no commit.

use std::collections::BTreeSet;
use std::time::Duration;

use calve_proto::store as pb;
use calve_store::{MAX_TXN_OPS, Op, Store, Txn};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use crate::ObjectId;
use crate::records::{TURN, turns_prefix};

/// After this long, those who asked for a turn are taken to have died.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Another engine cannot be rebased, and needs a moment after a conflict to prepare its commit again.
const RETRY_WAIT: Duration = Duration::from_millis(1500);
const RETRY: &str = "retry";

pub(super) struct Turn<'a> {
    store: &'a dyn Store,
    own: String,
    retry: String,
    /// The keys to remove afterwards.
    held: BTreeSet<String>,
}

impl<'a> Turn<'a> {
    /// Waits until those who have asked for a turn at the table have had it. Another engine takes the turn that was
    /// kept for one.
    pub(super) async fn wait(store: &'a dyn Store, table: &ObjectId, is_foreign: bool) -> Self {
        let (prefix, start) = (turns_prefix(table.as_str()), Instant::now());
        let (retry, mut held) = (format!("{prefix}{RETRY}"), BTreeSet::new());
        while let Ok(page) = store.list(&prefix, None, MAX_TXN_OPS, None).await {
            let mut ahead: Vec<String> = page.entries.into_iter().map(|entry| entry.key).collect();
            held = ahead.extract_if(.., |key| is_foreign && *key == retry).collect();
            if ahead.is_empty() {
                break;
            }
            let patience = if ahead == [retry.as_str()] { RETRY_WAIT } else { LONGEST_WAIT };
            match timeout_at(start + patience, store.changed(&prefix, page.revision)).await {
                Ok(Ok(())) => continue,
                Ok(Err(_)) => {}
                Err(_) => write(store, ahead.into_iter().map(Op::delete).collect()).await,
            }
            break;
        }
        Self { store, own: format!("{prefix}{}", Uuid::new_v4()), retry, held }
    }

    pub(super) async fn ask(&mut self) {
        self.held.insert(self.own.clone());
        write(self.store, vec![Op::put(&self.own, TURN.encode(&pb::Turn {}))]).await;
    }

    pub(super) async fn keep_for_retry(mut self) {
        self.held.remove(&self.retry);
        let put = Op::put(self.retry, TURN.encode(&pb::Turn {}));
        write(self.store, self.held.into_iter().map(Op::delete).chain([put]).collect()).await;
    }

    pub(super) async fn end(self) {
        if !self.held.is_empty() {
            write(self.store, self.held.into_iter().map(Op::delete).collect()).await;
        }
    }
}

async fn write(store: &dyn Store, ops: Vec<Op>) {
    if let Err(error) = store.commit(Txn::new([], ops)).await {
        tracing::debug!(%error, "cannot record a turn to commit");
    }
}
