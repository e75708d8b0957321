//! Shows a process's statements to the others, and takes their requests to cancel one, through the store.
//!
//! Only a statement that has run for a moment is published, so a quick one costs no write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use calve_proto::store::{CancellationRecord, RunningStatement};
use calve_store::{Lease, MAX_TXN_OPS, Op, RecordType, Txn};

use super::{Running, Stop};
use crate::Result;

const PUBLISHED: &str = "statements/running/";
const CANCELLED: &str = "statements/cancelled/";
const STATEMENT: RecordType<RunningStatement> = RecordType::new("running-statement", 1);
const CANCELLATION: RecordType<CancellationRecord> = RecordType::new("cancellation", 1);

const INTERVAL: Duration = Duration::from_millis(250);
const SHOWN_AFTER: Duration = Duration::from_millis(500);
const LEASE_TTL: Duration = Duration::from_secs(10);

/// By their ids, which grow with time.
type Statements = BTreeMap<String, RunningStatement>;

struct Published {
    lease: Lease,
    statements: Statements,
}

impl Running {
    /// The statements of every process, oldest first.
    pub(crate) async fn list(&self) -> Result<Vec<RunningStatement>> {
        let mut all = self.own(Duration::ZERO);
        for entry in self.catalog.store().list_all(PUBLISHED, None).await?.entries {
            let theirs = Some(STATEMENT.decode(&entry)?).filter(|statement| statement.node != self.node);
            all.extend(theirs.map(|statement| (statement.id.clone(), statement)));
        }
        Ok(all.into_values().collect())
    }

    pub(crate) async fn cancel(&self, id: &str) -> Result<()> {
        if let Some(own) = self.find(id) {
            own.stop(Stop::Cancelled);
            return Ok(());
        }
        let store = self.catalog.store();
        let (key, lease) = (format!("{CANCELLED}{id}"), store.grant(LEASE_TTL).await?);
        let _ = store
            .commit(Txn::new([], [Op::put_leased(key, CANCELLATION.encode(&CancellationRecord {}), lease)]))
            .await?;
        Ok(())
    }

    fn own(&self, least_age: Duration) -> Statements {
        let shown = self.all().into_iter().filter(|it| it.started.elapsed() >= least_age && !it.is_over());
        shown.map(|activity| (activity.id().to_owned(), activity.shown())).collect()
    }

    pub(super) async fn publish_until_idle(&self) {
        let mut published = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let statements = self.own(SHOWN_AFTER);
            if statements.is_empty() {
                published = None;
                if self.retire() {
                    return;
                }
            } else if let Err(error) = self.exchange(&mut published, statements).await {
                // What was written is not known, and goes with the lease.
                published = None;
                tracing::debug!(%error, "cannot publish the running statements");
            }
        }
    }

    async fn exchange(&self, published: &mut Option<Published>, mut statements: Statements) -> Result<()> {
        let store = self.catalog.store();
        for entry in store.list_all(CANCELLED, None).await?.entries {
            if let Some(own) = entry.key.strip_prefix(CANCELLED).and_then(|id| self.find(id)) {
                own.stop(Stop::Cancelled);
            }
        }
        published.take_if(|published| published.lease.is_lost());
        let published = match published {
            Some(published) => published,
            none => {
                let lease = Lease::acquire(Arc::clone(store), LEASE_TTL, self.catalog.storage().io()).await?;
                none.insert(Published { lease, statements: Statements::new() })
            }
        };
        // A key for each, since the store keeps every revision of a value: a list would be written whole, again and again.
        let key = |id: &str| format!("{PUBLISHED}{id}");
        let ended = published.statements.keys().filter(|id| !statements.contains_key(*id));
        let changed = statements.iter().filter(|(id, now)| published.statements.get(*id) != Some(now));
        let due: Vec<_> = ended.chain(changed.map(|(id, _)| id)).take(MAX_TXN_OPS).cloned().collect();
        let write = |id: &String| match statements.get(id) {
            Some(statement) => Op::put_leased(key(id), STATEMENT.encode(statement), published.lease.id()),
            None => Op::delete(key(id)),
        };
        if !due.is_empty() {
            let _ = store.commit(Txn::new([], due.iter().map(write))).await?;
        }
        for id in due {
            match statements.remove(&id) {
                Some(statement) => published.statements.insert(id, statement),
                None => published.statements.remove(&id),
            };
        }
        Ok(())
    }
}
