//! One look at one table: which chores are due, and doing them under the table's lease.

use std::sync::Arc;
use std::time::Duration;

use calve_catalog::{ACCOUNT_LOG, ObjectId, Principal, Table, Target, UpkeepLog};
use calve_proto::store::UpkeepOwner;
use calve_sql::{Allowance, Chore, Engine, Left, Result, millis};
use calve_store::{Compare, Lease, Op, Outcome, RecordType, Txn};
use tokio::time::sleep;

use super::threads::Threads;

const OWNER: RecordType<UpkeepOwner> = RecordType::new("upkeep-owner", 1);
const LEASE_TTL: Duration = Duration::from_secs(10);
const HOUR_MS: i64 = 3600 * 1000;
/// After each failure in a row, a chore waits twice as long, up to so many times.
const MOST_DOUBLINGS: u32 = 8;
/// So often in a row, compaction waits for transactions that have only read the table.
const MOST_WAITS: u32 = 20;
const REWRITING: [Chore; 3] = [Chore::Optimize, Chore::RewriteManifests, Chore::RefreshStatistics];

/// Gives the time until the next visit. Without one, only a change to the table or its parameters brings it.
pub(super) async fn visit(engine: Arc<Engine>, id: ObjectId, threads: Arc<Threads>) -> Option<Duration> {
    do_what_is_due(&engine, &id, &threads).await.unwrap_or_else(|error| {
        tracing::warn!(%error, table = %id, "cannot look after a table");
        Some(engine.schedule().grace())
    })
}

/// A table, and when each of its chores is next due.
struct Agenda {
    table: Table,
    chores: Vec<(Chore, i64)>,
    is_courteous: bool,
}

/// All that decides whether a table needs rewriting.
fn digest(table: &Table) -> String {
    let properties = Target::Existing(table.clone()).write_properties();
    blake3::hash(format!("{} {properties:?}", table.metadata_location).as_bytes()).to_hex()[..32].to_owned()
}

impl Agenda {
    /// Nothing for a table that is gone, or has upkeep turned off.
    async fn read(engine: &Engine, id: &ObjectId) -> Result<Option<Self>> {
        let (catalog, schedule) = (engine.catalog(), engine.schedule());
        let view = catalog.view(&Principal::admin()).await?;
        let table = view.table_by_id(id).await?.filter(|table| table.inherited.has_upkeep(Some(&table.metadata)));
        let Some(table) = table else { return Ok(None) };
        let (log, delay_ms) = (catalog.upkeep_log(id.as_str()).await?, millis(schedule.delay));
        let last = |chore: Chore| log.actions.get(chore.name()).map_or(0, |action| action.started_ms);
        let mut chores =
            Vec::from_iter(REWRITING.into_iter().filter(|_| log.settled != digest(&table)).map(|it| (it, 0)));
        if view.keeps_files_of(&table).await?.is_none() {
            let (metadata, retention_ms) = (&table.metadata, table.inherited.retention_ms(&table.metadata));
            let window_ms = retention_ms.max(millis(schedule.grace()));
            let is_bare = metadata.snapshots().len() <= 1 && metadata.refs().len() <= 1;
            if !is_bare || last(Chore::ExpireSnapshots) < metadata.last_updated_ms().saturating_add(window_ms) {
                chores.push((
                    Chore::ExpireSnapshots,
                    last(Chore::ExpireSnapshots) + (window_ms / 10).min(HOUR_MS).max(delay_ms),
                ));
            }
            if catalog.has_expired_files(id).await? {
                chores.push((Chore::DeleteExpired, last(Chore::DeleteExpired) + 2 * delay_ms));
            }
            // A write that fails leaves no trace in the table, so even one that never changes is listed now and then.
            let age_ms = millis(schedule.orphan_age);
            let is_recent = last(Chore::RemoveOrphans) < metadata.last_updated_ms().saturating_add(2 * age_ms);
            chores.push((
                Chore::RemoveOrphans,
                last(Chore::RemoveOrphans) + if is_recent { age_ms / 3 } else { 2 * age_ms },
            ));
        }
        for (chore, due_ms) in &mut chores {
            let Some(last) = log.actions.get(chore.name()) else { continue };
            let again = |tries: u32| last.started_ms + (delay_ms << tries.min(MOST_DOUBLINGS));
            if last.failures > 0 {
                *due_ms = again(last.failures);
            } else if last.waits > 0 && *chore == Chore::RemoveOrphans {
                *due_ms = again(last.waits);
            }
        }
        let is_courteous = log.actions.get(Chore::Optimize.name()).is_none_or(|last| last.waits < MOST_WAITS);
        Ok(Some(Self { table, chores, is_courteous }))
    }

    fn due(&self, now_ms: i64) -> Vec<Chore> {
        self.chores.iter().filter(|(_, due_ms)| *due_ms <= now_ms).map(|(chore, _)| *chore).collect()
    }

    fn pause(&self, engine: &Engine) -> Option<Duration> {
        let left_ms = self.chores.iter().map(|(_, due_ms)| due_ms - engine.catalog().now_ms()).min()?;
        Some(Duration::from_millis(left_ms.try_into().unwrap_or(0)).max(engine.schedule().delay))
    }
}

async fn do_what_is_due(engine: &Engine, id: &ObjectId, threads: &Threads) -> Result<Option<Duration>> {
    let catalog = engine.catalog();
    let Some(agenda) = Agenda::read(engine, id).await? else { return Ok(None) };
    if agenda.due(catalog.now_ms()).is_empty() {
        return Ok(agenda.pause(engine));
    }
    let Some(lease) = claim(engine, id.as_str()).await? else { return Ok(Some(engine.schedule().delay)) };
    // Another coordinator may just have done it.
    let Some(agenda) = Agenda::read(engine, id).await? else { return Ok(None) };
    let left = tokio::select! {
        left = agenda.work(engine, threads) => left?,
        () = lease.lost() => Left::Later,
    };
    lease.release().await?;
    match left {
        Left::More => Ok(Some(Duration::ZERO)),
        _ => Ok(Agenda::read(engine, id).await?.and_then(|agenda| agenda.pause(engine))),
    }
}

impl Agenda {
    async fn work(&self, engine: &Engine, threads: &Threads) -> Result<Left> {
        let (mut settled, mut most_left) = (0, Left::Nothing);
        for chore in self.due(engine.catalog().now_ms()) {
            let rewrites = REWRITING.contains(&chore);
            let (permit, most_job_bytes) = match chore {
                Chore::Optimize => threads.for_any_jobs().await,
                Chore::RefreshStatistics if let Some(permit) = threads.if_free() => (Some(permit), 0),
                Chore::RefreshStatistics => continue,
                _ => (None, 0),
            };
            let threads = permit.as_ref().map_or(1, |permit| permit.num_permits());
            let allowance = Allowance { threads, most_job_bytes, is_courteous: self.is_courteous };
            let left = engine.do_chore(&self.table, chore, allowance).await.unwrap_or_else(|error| {
                tracing::warn!(%error, table = %self.table.path(), action = chore.name(), "upkeep failed");
                Left::Later
            });
            settled += usize::from(rewrites && left == Left::Nothing);
            most_left = most_left.max(left);
        }
        if settled == REWRITING.len() {
            let digest = digest(&self.table);
            let settle = |log: &mut UpkeepLog| log.settled.clone_from(&digest);
            engine.catalog().change_upkeep_log(self.table.id.as_str(), settle).await?;
        }
        Ok(most_left)
    }
}

/// It only spares work: a commit or a deletion is safe without it.
async fn claim(engine: &Engine, id: &str) -> Result<Option<Lease>> {
    let (store, key) = (engine.catalog().store(), format!("upkeep/owners/{id}"));
    if store.get(&key, None).await?.is_some() {
        return Ok(None);
    }
    let lease = Lease::acquire(store.clone(), LEASE_TTL, engine.catalog().storage().io()).await?;
    let put = Op::put_leased(&key, OWNER.encode(&UpkeepOwner {}), lease.id());
    Ok((store.commit(Txn::new([Compare::Absent(key)], [put])).await? != Outcome::Rejected).then_some(lease))
}

pub(super) async fn keep_purging(engine: &Engine) {
    loop {
        sleep(engine.schedule().grace()).await;
        let purged = async {
            let Some(lease) = claim(engine, ACCOUNT_LOG).await? else { return Ok(()) };
            engine.purge_dropped(None).await?;
            Ok::<_, calve_sql::Error>(lease.release().await?)
        };
        if let Err(error) = purged.await {
            tracing::warn!(%error, "cannot purge what was dropped");
        }
    }
}
