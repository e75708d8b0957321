//! Shows a process's statements to the others, and takes their requests to cancel one, through the store.
//!
//! Only a statement that has run for a moment is published, so a quick one costs no write.

use std::sync::Arc;
use std::time::Duration;

use calve_proto::store::{CancellationRecord, RunningStatement, RunningStatements};
use calve_store::{Lease, Op, RecordType, Txn};
use itertools::Itertools;

use super::{Running, Stop};
use crate::Result;

const PUBLISHED: &str = "statements/running/";
const CANCELLED: &str = "statements/cancelled/";
const STATEMENTS: RecordType<RunningStatements> = RecordType::new("running-statements", 1);
const CANCELLATION: RecordType<CancellationRecord> = RecordType::new("cancellation", 1);

const INTERVAL: Duration = Duration::from_millis(250);
const SHOWN_AFTER: Duration = Duration::from_millis(500);
/// So many fit one record.
const MOST_PUBLISHED: usize = 500;
const LEASE_TTL: Duration = Duration::from_secs(10);

struct Published {
    lease: Lease,
    statements: Vec<RunningStatement>,
}

impl Running {
    /// The statements of every process, oldest first.
    pub(crate) async fn list(&self) -> Result<Vec<RunningStatement>> {
        let mut all = self.own(Duration::ZERO);
        for entry in self.catalog.store().list_all(PUBLISHED, None).await?.entries {
            let theirs = STATEMENTS.decode(&entry)?.statements;
            all.extend(theirs.into_iter().filter(|statement| statement.node != self.node));
        }
        Ok(all.into_iter().sorted_by(|a, b| a.id.cmp(&b.id)).collect())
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

    fn own(&self, least_age: Duration) -> Vec<RunningStatement> {
        let shown = self.all().into_iter().filter(|it| it.started.elapsed() >= least_age && !it.is_over());
        shown.map(|activity| activity.shown()).sorted_by(|a, b| a.id.cmp(&b.id)).collect()
    }

    pub(super) async fn publish_until_idle(&self) {
        let mut published = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let mut statements = self.own(SHOWN_AFTER);
            statements.truncate(MOST_PUBLISHED);
            if statements.is_empty() {
                published = None;
                if self.retire() {
                    return;
                }
            } else if let Err(error) = self.exchange(&mut published, statements).await {
                tracing::debug!(%error, "cannot publish the running statements");
            }
        }
    }

    async fn exchange(&self, published: &mut Option<Published>, statements: Vec<RunningStatement>) -> Result<()> {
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
                none.insert(Published { lease, statements: Vec::new() })
            }
        };
        if published.statements != statements {
            let (record, lease) = (RunningStatements { statements }, published.lease.id());
            let put = Op::put_leased(format!("{PUBLISHED}{:x}", lease.0), STATEMENTS.encode(&record), lease);
            let _ = store.commit(Txn::new([], [put])).await?;
            published.statements = record.statements;
        }
        Ok(())
    }
}
