//! Refreshes a derived table after the dynamic tables that it reads, all from one snapshot of the other tables.

use std::collections::BTreeSet;
use std::sync::Arc;

use calve_catalog::{Item, ObjectId, Principal, Privileges, View};
use calve_proto::store as pb;
use calve_proto::store::run::State;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::Heads;
use super::refresh::Owned;
use crate::{Engine, Error, Result, Session, change};

const MOST_TABLES: usize = 100;
/// A table that fails is tried again later each time, up to this.
const MOST_PAUSE_MS: i64 = 600_000;

/// Derived tables, each after those that it reads.
#[derive(Default)]
pub(super) struct Chain {
    links: Vec<Owned>,
    /// The other tables that they read.
    bases: BTreeSet<ObjectId>,
    is_current: bool,
    /// The name of a dynamic table in it that is suspended.
    suspended: Option<String>,
}

impl Chain {
    /// Adds the tables that a query reads. `above` are the derived tables that wait for them.
    pub(super) fn add<'a>(
        &'a mut self,
        engine: &'a Engine,
        view: &'a View,
        tables: Vec<ObjectId>,
        above: &'a [ObjectId],
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            for id in tables {
                match view.item_by_id(id.as_str(), Privileges::ANY).await?.filter(|item| item.info.derivation.is_some())
                {
                    _ if above.contains(&id) => return Err(Error::unsupported("a dynamic table that reads itself")),
                    _ if self.links.iter().any(|link| link.id == id) => {}
                    Some(item) => self.add_derived(engine, view, &item, above).await?,
                    None => _ = self.bases.insert(id),
                }
            }
            Ok(())
        })
    }

    async fn add_derived(&mut self, engine: &Engine, view: &View, item: &Item, above: &[ObjectId]) -> Result<()> {
        if self.links.len() + above.len() >= MOST_TABLES {
            return Err(Error::TooLarge(format!("it depends on more than {MOST_TABLES} dynamic tables")));
        }
        let (owned, derivation) =
            (Owned::of(view, item, view.trace()).await?, item.info.derivation.clone().unwrap_or_default());
        let within = |error: Error| {
            if above.is_empty() { error } else { Error::Within { name: item.path.to_string(), source: error.into() } }
        };
        let (sources, is_current) = {
            let planned = owned.plan(engine, &Arc::default()).await.map_err(within)?;
            (planned.query.sources.keys().cloned().collect_vec(), planned.query.is_at(&planned.stored.record))
        };
        self.is_current &= is_current;
        self.suspended = self.suspended.take().or(derivation.is_suspended.then(|| item.path.dotted()));
        // A materialized view equals its query, whatever state the dynamic tables in that are in.
        match derivation.is_view {
            true => self.bases.extend(sources),
            false => self.add(engine, view, sources, &[above, std::slice::from_ref(&item.info.id)].concat()).await?,
        }
        self.links.push(owned);
        Ok(())
    }

    /// Gives the heads of all its tables, and what was done to the last.
    pub(super) async fn refresh(
        &self,
        engine: &Engine,
        session: &Session,
        is_manual: bool,
    ) -> Result<(Heads, pb::Run)> {
        let (catalog, mut places) = (&engine.catalog, Vec::new());
        // Otherwise a chain that began earlier could take a shared table back in time.
        for id in self.links.iter().map(|link| &link.id).sorted() {
            places.push(engine.take_turn(session, id).await?);
        }
        let (as_of_ms, view, mut heads) = (catalog.now_ms(), catalog.view(&Principal::admin()).await?, Heads::new());
        for id in &self.bases {
            if let Some(table) = view.table_by_id(id).await? {
                heads.insert(id.clone(), table.located().state(None)?.snapshot.map(|it| it.snapshot_id));
            }
        }
        let mut last = pb::Run::default();
        for (at, link) in self.links.iter().enumerate() {
            let started_ms = catalog.now_ms();
            let refreshed = link.refresh(engine, &Arc::new(heads.clone()), as_of_ms).await;
            let done = refreshed.as_ref().map(|(_, run)| run.clone());
            let is_last = at + 1 == self.links.len();
            if is_last || done.is_ok() {
                last = log(engine, &link.id, (as_of_ms, started_ms), done, is_manual).await?;
            }
            let within = |error: Error| {
                if is_last {
                    error
                } else {
                    Error::Within { name: format!("dynamic table {}", link.path), source: error.into() }
                }
            };
            heads.insert(link.id.clone(), refreshed.map_err(within)?.0);
        }
        futures::future::join_all(places.into_iter().map(change::leave)).await;
        Ok((heads, last))
    }
}

/// A scheduled refresh that finds nothing to do only moves the time of the table's data.
pub(super) async fn log(
    engine: &Engine,
    id: &ObjectId,
    (as_of_ms, started_ms): (i64, i64),
    done: Result<pb::Run, &Error>,
    is_manual: bool,
) -> Result<pb::Run> {
    let mut run = pb::Run {
        scheduled_ms: as_of_ms,
        started_ms,
        finished_ms: Some(engine.catalog.now_ms()),
        attempt: 1,
        is_manual,
        ..done.clone().unwrap_or_default()
    };
    run.set_state(if done.is_ok() { State::Succeeded } else { State::Failed });
    run.error = done.as_ref().err().map(ToString::to_string);
    let note = |log: &mut pb::Runs| {
        if is_manual || run.action != "NO_DATA" {
            log.runs.push(run.clone());
        }
        (log.failures, log.checked_ms) =
            if done.is_ok() { (0, as_of_ms.max(log.checked_ms)) } else { (log.failures + 1, log.checked_ms) };
    };
    engine.catalog.change_runs(id, &note).await?;
    Ok(run)
}

/// Refreshes the table now. Without `is_manual`, not if it has a suspended table before it.
pub(crate) async fn refresh(engine: &Engine, session: &Session, item: &Item, is_manual: bool) -> Result<pb::Run> {
    let (catalog, id, mut admin) = (&engine.catalog, &item.info.id, Principal::admin());
    admin.trace = session.principal.trace.clone();
    let (started_ms, mut chain) = (catalog.now_ms(), Chain { is_current: true, ..Chain::default() });
    let refreshed = async {
        chain.add_derived(engine, &catalog.view(&admin).await?, item, &[]).await?;
        if let Some(name) = chain.suspended.as_ref().filter(|_| !is_manual) {
            return Err(Error::option("schedule", format!("dynamic table {name}, which it reads, is suspended")));
        } else if !chain.is_current {
            return Ok(chain.refresh(engine, session, is_manual).await?.1);
        }
        let mut run = pb::Run { action: "NO_DATA".to_owned(), ..pb::Run::default() };
        for link in &chain.links {
            run = log(engine, &link.id, (started_ms, started_ms), Ok(run), is_manual).await?;
        }
        Ok(run)
    };
    let refreshed = refreshed.await;
    // A failure of the table's own refresh has been noted already.
    if let Err(error) = &refreshed
        && catalog.runs(id).await?.runs.last().is_none_or(|last| last.started_ms < started_ms)
    {
        log(engine, id, (started_ms, started_ms), Err(error), is_manual).await?;
    }
    refreshed
}

/// Half of the lag is left for the refresh itself.
pub(crate) fn is_due(derivation: &pb::Derivation, log: &pb::Runs, now_ms: i64) -> bool {
    let Some(pause_ms) = derivation.lag_ms.filter(|_| !derivation.is_suspended).map(|lag_ms| lag_ms / 2) else {
        return false;
    };
    match log.runs.last().filter(|_| log.failures > 0) {
        Some(failed) => {
            now_ms >= failed.started_ms + pause_ms.saturating_mul(1 << log.failures.min(10)).min(MOST_PAUSE_MS)
        }
        None => now_ms >= log.checked_ms.saturating_add(pause_ms),
    }
}
