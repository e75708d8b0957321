//! Lets a process that keeps losing the race for a table go first.
//!
//! A busy process starts its next attempt the moment it wins, ahead of every loser's retry, so pauses alone would starve
//! the others. A turn is only a courtesy: nothing is unsafe when one is ignored, so errors here fail no commit.

use std::time::Duration;

use calve_proto::store as pb;
use calve_store::{MAX_TXN_OPS, Op, Store, Txn};
use uuid::Uuid;

use crate::ObjectId;
use crate::records::{TURN, turns_prefix};

/// After this long, those who asked for a turn are taken to have died.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Turn<'a> {
    store: &'a dyn Store,
    key: String,
    asked: bool,
}

impl<'a> Turn<'a> {
    /// Waits until those who have asked for a turn at the table have had it.
    pub(super) async fn wait(store: &'a dyn Store, table: &ObjectId) -> Self {
        let prefix = turns_prefix(table.as_str());
        let mut ahead = Vec::new();
        let all_gone = async {
            while let Ok(page) = store.list(&prefix, None, MAX_TXN_OPS, None).await {
                ahead = page.entries;
                if ahead.is_empty() || store.changed(&prefix, page.revision).await.is_err() {
                    break;
                }
            }
        };
        if tokio::time::timeout(LONGEST_WAIT, all_gone).await.is_err() && !ahead.is_empty() {
            write(store, ahead.into_iter().map(|entry| Op::delete(entry.key)).collect()).await;
        }
        Self { store, key: format!("{prefix}{}", Uuid::new_v4()), asked: false }
    }

    pub(super) async fn ask(&mut self) {
        self.asked = true;
        write(self.store, vec![Op::put(&self.key, TURN.encode(&pb::Turn {}))]).await;
    }

    pub(super) async fn end(self) {
        if self.asked {
            write(self.store, vec![Op::delete(self.key)]).await;
        }
    }
}

async fn write(store: &dyn Store, ops: Vec<Op>) {
    if let Err(error) = store.commit(Txn::new([], ops)).await {
        tracing::debug!(%error, "cannot record a turn to commit");
    }
}
