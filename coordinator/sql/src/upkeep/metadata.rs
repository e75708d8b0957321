//! Rewrites a table's manifests, and keeps its statistics fresh.

use std::sync::Arc;

use calve_catalog::{Commit, TableChange, Tidying, Token, UpkeepRun};
use calve_iceberg::{DistinctCount, ManifestFile, Version, scattered_manifests};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::Upkeep;
use crate::Result;
use crate::run::Share;
use crate::statements::analyze;

/// The scheduler sketches a column again once the table has gained or lost one row in so many.
const STALE: u64 = 5;

fn count_and_bytes<'a>(manifests: impl Iterator<Item = &'a ManifestFile>) -> (u64, u64) {
    manifests.fold((0, 0), |(count, bytes), manifest| (count + 1, bytes + manifest.length.unsigned_abs()))
}

impl Upkeep<'_> {
    pub(crate) fn rewrite_manifests<'b>(&'b self, run: &'b mut UpkeepRun) -> BoxFuture<'b, Result<()>> {
        Box::pin(async move {
            let (catalog, (_planner, table)) = (&self.engine.catalog, self.load().await?);
            let (branch, is_thorough) = (self.session.writable_branch(&table)?.to_owned(), self.background.is_none());
            let manifests = catalog.manifests(&table.located().state(Some(Version::Ref(branch.clone())))?).await?;
            let scattered = scattered_manifests(&table.metadata, &manifests, is_thorough)?;
            if scattered.is_empty() || self.is_held_up(&table, run).await? {
                return Ok(());
            }
            let tidying = Some(Tidying::Manifests { is_thorough });
            let commit = Commit::new(
                Token::random(),
                vec![TableChange { branch, tidying, ..TableChange::alter(table, Vec::new()) }],
            );
            let committed = async { Ok(catalog.commit(&self.session.principal, commit).await?) };
            let committed = self.engine.in_turn(self.session, &self.path, committed).await?;
            (run.files_replaced, run.bytes_replaced) = count_and_bytes(scattered.iter().flatten());
            if let Some(id) = committed.tables.first().and_then(|table| table.snapshot_id)
                && let Ok(state) = self.load().await?.1.located().state(Some(Version::Snapshot(id)))
            {
                let manifests = catalog.manifests(&state).await?;
                (run.files_written, run.bytes_written) =
                    count_and_bytes(manifests.iter().filter(|it| it.added_snapshot_id == id));
            }
            Ok(())
        })
    }

    /// Only columns that have been analyzed before.
    pub(crate) fn refresh_statistics<'b>(&'b self, run: &'b mut UpkeepRun) -> BoxFuture<'b, Result<()>> {
        Box::pin(async move {
            let (mut planner, table) = self.load().await?;
            let state = match self.background {
                Some(_) => table.located().state(None)?,
                None => analyze::unrestricted(&planner, &table, "refresh_statistics").await?,
            };
            let Some(head) = &state.snapshot else { return Ok(()) };
            let is_stale = |count: &DistinctCount| match count.rows.zip(head.summary_count("total-records")) {
                _ if self.background.is_none() => true,
                Some((then, now)) => then.abs_diff(now) > then.unsigned_abs() / STALE,
                None => false,
            };
            let counts = table.metadata.distinct_counts(head.snapshot_id);
            let columns = state.schema.fields().iter().filter(|it| counts.get(&it.id).is_some_and(is_stale));
            let columns = columns.filter(|field| analyze::can_be_sketched(field)).collect_vec();
            if self.background.is_some() {
                planner.state.config_mut().set_extension(Arc::new(Share { is_background: true }));
            }
            if analyze::analyze_columns(&planner, &table, &state, &columns).await? {
                run.columns_analyzed = columns.len() as u64;
            }
            Ok(())
        })
    }
}
