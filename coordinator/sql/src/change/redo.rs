//! Plans and runs a statement again when it loses a race for its table.
//!
//! A loser gets in line, through the store, and while there is a line every such statement joins it. So contenders take
//! turns rather than all redo their work for one to win. The line is only a courtesy: the commit keeps a change safe.

use std::sync::Arc;
use std::time::Duration;

use calve_catalog::TablePath;
use calve_proto::store as pb;
use calve_store::{Entry, Lease, Op, RecordType, Txn};
use futures::future::BoxFuture;
use uuid::Uuid;

use crate::{Engine, Error, Result, Session};

const MOST_ATTEMPTS: u32 = 10;
/// How long the place of a process that died holds up the others.
const PLACE_TTL: Duration = Duration::from_secs(5);
const PLACE: RecordType<pb::Turn> = RecordType::new("place-in-line", 1);

/// When a statement joins the line for its table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waits {
    WhileOthersDo,
    /// For one that seldom loses, as an append.
    AfterLosing,
}

impl Engine {
    /// Runs `attempt`, which must read the catalog anew each time, until it commits or fails for another reason.
    pub async fn until_committed<'a, T>(
        &self,
        session: &Session,
        table: &TablePath,
        attempt: &(dyn Fn() -> BoxFuture<'a, Result<T>> + Sync),
    ) -> Result<T> {
        self.redo(session, table, Waits::WhileOthersDo, attempt).await
    }

    pub(crate) async fn redo<'a, T>(
        &self,
        session: &Session,
        table: &TablePath,
        waits: Waits,
        attempt: &(dyn Fn() -> BoxFuture<'a, Result<T>> + Sync),
    ) -> Result<T> {
        // A transaction reads one state throughout, and meets its conflicts when it commits.
        if session.principal.in_transaction() {
            return attempt().await;
        }
        let name = [&table.database, &table.schema, &table.table].map(|part| part.value.to_lowercase()).join("\0");
        let line = format!("lines/{}/", blake3::hash(name.as_bytes()).to_hex());
        let mut place = None;
        let mut must_wait =
            waits == Waits::WhileOthersDo && !self.catalog.store().list(&line, None, 1, None).await?.entries.is_empty();
        let mut attempts = 1;
        let outcome = loop {
            if must_wait && place.is_none() {
                place = Some(self.running.activity(session).unless_stopped(self.wait_in(&line)).await?);
            }
            match attempt().await {
                Err(Error::Catalog(cause)) if cause.is_conflict() && attempts == MOST_ATTEMPTS => {
                    break Err(Error::Contended { attempts, cause });
                }
                Err(Error::Catalog(cause)) if cause.is_conflict() => (must_wait, attempts) = (true, attempts + 1),
                outcome => break outcome,
            }
        };
        if let Some(place) = place
            && let Err(error) = place.release().await
        {
            tracing::debug!(%error, "a place in line is left to lapse");
        }
        outcome
    }

    /// Takes a place, and waits until those who took one before have left.
    async fn wait_in(&self, line: &str) -> Result<Lease> {
        let store = self.catalog.store();
        let lease = Lease::acquire(Arc::clone(store), PLACE_TTL, self.runtime.storage().io()).await?;
        let key = format!("{line}{}", Uuid::new_v4());
        let _ =
            store.commit(Txn::new([], [Op::put_leased(key.clone(), PLACE.encode(&pb::Turn {}), lease.id())])).await?;
        loop {
            let page = store.list_all(line, None).await?;
            let own = page.entries.iter().find(|entry| entry.key == key);
            let is_ahead = |entry: &&Entry| own.is_some_and(|own| entry.revision < own.revision);
            match page.entries.iter().filter(is_ahead).max_by_key(|entry| entry.revision) {
                Some(ahead) => store.changed(&ahead.key, page.revision).await?,
                None => return Ok(lease),
            }
        }
    }
}
