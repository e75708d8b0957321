//! Expires snapshots and removes orphans. The catalog decides what may go; this says from what age.

use std::time::Duration;

use calve_catalog::{Orphan, Table, UpkeepRun};
use calve_iceberg::upkeep::Retention;
use futures::future::BoxFuture;

use super::{Upkeep, millis};
use crate::change::Waits;
use crate::{Engine, Error, Result};

/// A statement may ask for orphans as young as this, or as the server's own age if that is less.
const LEAST_ORPHAN_AGE: Duration = Duration::from_hours(24);

impl Upkeep<'_> {
    /// Without an age, the table's retention holds.
    pub(crate) fn expire<'b>(&'b self, age: Option<Duration>, run: &'b mut UpkeepRun) -> BoxFuture<'b, Result<()>> {
        Box::pin(async move {
            let Self { engine, session, path, .. } = self;
            let least_ms = self.background.map_or(0, |_| millis(engine.schedule.grace()));
            let attempt = || -> BoxFuture<'b, _> {
                Box::pin(async move {
                    let ((planner, table), mut run) = (self.load().await?, UpkeepRun::default());
                    let age_ms =
                        age.map_or_else(|| table.inherited.retention_ms(&table.metadata).max(least_ms), millis);
                    let retention =
                        Retention { now_ms: engine.catalog.now_ms(), age_ms, covers_time_travel: age.is_none() };
                    if age.is_some()
                        && let Some(shield) = planner.shield(&table, &table.located().state(None)?).await?
                        && shield.filters_rows()
                    {
                        return Err(shield.refusal("expiring its history early"));
                    }
                    engine.catalog.expire(&session.principal, &table, retention, &mut run).await?;
                    Ok(run)
                })
            };
            let expired = engine.redo(session, std::slice::from_ref(path), Waits::AfterLosing, &attempt).await?;
            (run.snapshots_expired, run.refs_expired) = (expired.snapshots_expired, expired.refs_expired);
            run.note = expired.note;
            self.delete_expired(run).await
        })
    }

    pub(super) async fn delete_expired(&self, run: &mut UpkeepRun) -> Result<()> {
        let Engine { catalog, schedule, .. } = self.engine;
        let before_ms = self.background.map_or(i64::MAX, |_| catalog.now_ms() - millis(schedule.grace()));
        Ok(catalog.delete_expired(&self.id, before_ms, self.patience(), run).await?)
    }

    pub(crate) fn check_orphan_age(&self, age: Option<Duration>) -> Result<()> {
        let least = LEAST_ORPHAN_AGE.min(self.engine.schedule.orphan_age);
        if age.is_some_and(|age| age < least) {
            let least = humantime::format_duration(least);
            let reason = format!("give at least '{least}': a younger file may belong to a write that is still running");
            return Err(Error::option("retention_threshold", reason));
        }
        Ok(())
    }

    pub(crate) fn find_orphans(&self, age: Option<Duration>) -> BoxFuture<'_, Result<(Table, Vec<Orphan>)>> {
        Box::pin(async move {
            let (catalog, (_planner, table)) = (&self.engine.catalog, self.load().await?);
            let before_ms = catalog.now_ms() - millis(age.unwrap_or(self.engine.schedule.orphan_age));
            let orphans =
                catalog.find_orphans(&self.session.principal, &table, before_ms, self.background.is_some()).await?;
            Ok((table, orphans))
        })
    }

    pub(crate) fn remove_orphans<'b>(
        &'b self,
        age: Option<Duration>,
        run: &'b mut UpkeepRun,
    ) -> BoxFuture<'b, Result<()>> {
        Box::pin(async move {
            let (table, orphans) = self.find_orphans(age).await?;
            Ok(self.engine.catalog.remove_orphans(&table, orphans, self.patience(), run).await?)
        })
    }
}
