//! The views of `information_schema` that tell how tables fare, and what upkeep has done about it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_catalog::{
    ACCOUNT_LOG, Ident, ObjectInfo, ObjectKind, ObjectPath, Privileges, ScanFilter, Table, TablePath, Target,
    UpkeepLog, UpkeepRun, Usage, View,
};
use calve_iceberg::upkeep::{Aim, Goal};
use calve_iceberg::{Predicate, properties};
use datafusion::catalog::TableProvider;
use futures::{StreamExt, stream};
use itertools::Itertools;

use crate::Result;
use crate::statements::information_schema::{in_table, whole};
use crate::statements::lazy;
use crate::statements::listing::{self, FoundTable, Listing};
use crate::statements::narrowed::Asked;

/// The managed tables whose size the caller may know.
async fn tables(asked: &Asked) -> Result<Vec<FoundTable>> {
    let mut tables = listing::tables(&asked.view, &asked.schemas, |name| asked.has_table(name)).await?;
    tables.retain(|table| table.shows_size);
    Ok(tables)
}

/// A message may have the path of a file, and that the values of a partition.
fn shown(table: &Table, message: &str) -> String {
    let may_read = table.held.contains(Privileges::SELECT) && !table.protection.has_policies();
    if may_read {
        message.to_owned()
    } else {
        "(shown only for a table that you may read, and that has no policy)".to_owned()
    }
}

struct Health {
    table: Table,
    path: TablePath,
    /// Nothing if its manifests cannot be read.
    files: Option<Files>,
    /// Why upkeep does less than it might.
    limit: Option<String>,
    log: UpkeepLog,
    error: Option<String>,
}

struct Files {
    data: usize,
    bytes: u64,
    small: usize,
    to_rewrite: usize,
    deletes: usize,
    deleted_rows: u64,
    manifests: usize,
}

impl Health {
    async fn of(view: &View, path: TablePath) -> Result<Self> {
        let table = view.table_for(&path, Privileges::ANY).await?;
        let (files, log) = (Files::of(view, &table).await, view.catalog().upkeep_log(table.id.as_str()).await?);
        let limit = match view.keeps_files_of(&table).await? {
            _ if !table.inherited.has_upkeep(Some(&table.metadata)) => {
                Some("it is off: ENABLE_DATA_COMPACTION is false".to_owned())
            }
            kept => kept.map(|reason| format!("no file is deleted: {reason}")),
        };
        let failed = log.actions.iter().filter(|(_, action)| action.failures > 0).max_by_key(|(_, it)| it.started_ms);
        let failed = failed.map(|(name, action)| format!("{name}: {}", action.error));
        let error = files.as_ref().err().map(ToString::to_string).or(failed).map(|error| shown(&table, &error));
        Ok(Self { table, path, files: files.ok(), limit, log, error })
    }

    fn searched(&self) -> Option<String> {
        let schema = self.table.metadata.current_schema();
        let filters = properties::bloom_filters(self.table.metadata.properties(), schema);
        Some(filters.into_iter().filter_map(|(id, _)| schema.name_by_id(id)).join(", "))
            .filter(|names| !names.is_empty())
    }
}

impl Files {
    async fn of(view: &View, table: &Table) -> Result<Self> {
        let (catalog, state) = (view.catalog(), table.located().state(None)?);
        let plan = catalog.plan_scan(&state, ScanFilter::Live(&Predicate::True)).await?;
        let goal = Goal::new(&table.metadata, &Target::Existing(table.clone()).write_properties(), Aim::Thrifty)?;
        let jobs = tokio::task::block_in_place(|| goal.jobs(&plan.files, &plan.deletes));
        let deletes = plan.deletes.iter().flat_map(|set| &set.files);
        Ok(Self {
            data: plan.files.len(),
            bytes: plan.files.iter().map(|file| file.file().size.unsigned_abs()).fold(0, u64::saturating_add),
            small: plan.files.iter().filter(|file| goal.is_small(file)).count(),
            to_rewrite: jobs.iter().map(|job| job.files.len()).sum(),
            deletes: plan.counts.deletes_kept + plan.counts.deletes_skipped,
            deleted_rows: deletes.map(|file| file.file().record_count.unsigned_abs()).fold(0, u64::saturating_add),
            manifests: plan.counts.manifests_kept + plan.counts.manifests_skipped,
        })
    }
}

pub(in crate::statements) async fn health(asked: Asked) -> Result<Arc<dyn TableProvider>> {
    let (paths, view) = (tables(&asked).await?.into_iter().map(|table| table.path).collect_vec(), asked.view);
    lazy::table(health_rows(&[])?.schema(), move || {
        let each = stream::iter(paths.clone()).zip(stream::repeat(view.clone()));
        each.then(|(path, view)| async move { health_rows(&[Health::of(&view, path).await?]) }).boxed()
    })
}

fn health_rows(tables: &[Health]) -> Result<RecordBatch> {
    let files = |count: fn(&Files) -> usize| move |it: &Health| Some(count(it.files.as_ref()?) as u64);
    in_table(Listing::of(tables), |it| &it.path)
        .count("data_files", files(|it| it.data))
        .count("data_bytes", |it| Some(it.files.as_ref()?.bytes))
        .count("small_files", files(|it| it.small))
        .count("delete_files", files(|it| it.deletes))
        .count("delete_rows", |it| Some(it.files.as_ref()?.deleted_rows))
        .count("files_to_rewrite", files(|it| it.to_rewrite))
        .count("manifests", files(|it| it.manifests))
        .count("snapshots", |it| Some(it.table.metadata.snapshots().len() as u64))
        .maybe_time("oldest_snapshot", |it| it.table.metadata.snapshots().iter().map(|it| it.timestamp_ms).min())
        .maybe_text("search_optimization", Health::searched)
        .maybe_time("last_upkeep", |it| it.log.actions.values().map(|action| action.started_ms).max())
        .maybe_text("upkeep_limit", |it| it.limit.as_ref())
        .maybe_text("last_error", |it| it.error.as_ref())
        .finish()
}

type Stored = (TablePath, ObjectInfo, Option<Usage>);

pub(in crate::statements) async fn storage(asked: Asked) -> Result<Arc<dyn TableProvider>> {
    let view = asked.view.clone();
    let mut all = tables(&asked).await?.into_iter().map(|table| (table.path, table.info)).collect_vec();
    // What protects a dropped table is not looked up, so those are for who monitors all.
    for schema in if view.monitors_account().await? { &asked.schemas[..] } else { &[] } {
        let dropped = view.unpurged(ObjectPath::Schema(schema.path())).await?;
        let managed = dropped.into_iter().filter(|info| info.external.is_none() && info.kind == ObjectKind::Table);
        let wanted = managed.filter(|info| asked.has_table(&info.name));
        all.extend(wanted.map(|info| (schema.path().table(Ident::exact(&info.name)), info)));
    }
    lazy::table(storage_rows(&[])?.schema(), move || {
        let each = stream::iter(all.clone()).zip(stream::repeat(view.clone()));
        let row = |((path, info), view): ((TablePath, ObjectInfo), View)| async move {
            let usage = view.usage(&info).await;
            let usage =
                usage.inspect_err(|error| tracing::warn!(%error, table = %path, "listed without its bytes")).ok();
            storage_rows(&[(path, info, usage)])
        };
        each.then(row).boxed()
    })
}

fn storage_rows(tables: &[Stored]) -> Result<RecordBatch> {
    let bytes = |part: fn(&Usage) -> u64| move |(.., usage): &Stored| usage.as_ref().map(part);
    in_table(Listing::of(tables), |(path, ..)| path)
        .text("id", |(_, info, _)| info.id.as_str())
        .count("active_bytes", bytes(|it| it.active))
        .count("time_travel_bytes", bytes(|it| it.time_travel))
        .count("retained_for_clone_bytes", bytes(|it| it.retained_for_clone))
        .count("reclaimable_bytes", bytes(|it| it.reclaimable))
        .count("borrowed_bytes", bytes(|it| it.borrowed))
        .count("manifest_bytes", bytes(|it| it.metadata))
        .time("table_created", |(_, info, _)| info.created_ms)
        .maybe_time("table_dropped", |(_, info, _)| info.dropped_ms)
        .finish()
}

pub(in crate::statements) async fn history(asked: Asked) -> Result<Arc<dyn TableProvider>> {
    let view = &asked.view;
    let mut runs: Vec<(Option<TablePath>, UpkeepRun)> = Vec::new();
    for found in tables(&asked).await? {
        let table = view.table_for(&found.path, Privileges::ANY).await?;
        for run in view.catalog().upkeep_log(table.id.as_str()).await?.runs {
            let error = run.error.as_ref().map(|error| shown(&table, error));
            runs.push((Some(found.path.clone()), UpkeepRun { error, ..run }));
        }
    }
    if view.monitors_account().await? {
        runs.extend(view.catalog().upkeep_log(ACCOUNT_LOG).await?.runs.into_iter().map(|run| (None, run)));
    }
    runs.sort_by_key(|(_, run)| run.started_ms);
    let rows = Listing::of(&runs)
        .maybe_text("table_catalog", |(path, _)| Some(&path.as_ref()?.database.value))
        .maybe_text("table_schema", |(path, _)| Some(&path.as_ref()?.schema.value))
        .maybe_text("table_name", |(path, _)| Some(&path.as_ref()?.table.value))
        .text("action", |(_, run)| &run.action)
        .maybe_text("user_name", |(_, run)| run.user.as_ref())
        .time("start_time", |(_, run)| run.started_ms)
        .number("total_elapsed_time", |(_, run)| Some(run.elapsed_ms))
        .count("files_replaced", |(_, run)| Some(run.files_replaced))
        .count("bytes_replaced", |(_, run)| Some(run.bytes_replaced))
        .count("files_written", |(_, run)| Some(run.files_written))
        .count("bytes_written", |(_, run)| Some(run.bytes_written))
        .count("snapshots_expired", |(_, run)| Some(run.snapshots_expired))
        .count("refs_expired", |(_, run)| Some(run.refs_expired))
        .count("files_deleted", |(_, run)| Some(run.files_deleted))
        .count("bytes_deleted", |(_, run)| Some(run.bytes_deleted))
        .count("columns_analyzed", |(_, run)| Some(run.columns_analyzed))
        .count("tables_purged", |(_, run)| Some(run.tables_purged))
        .maybe_text("note", |(_, run)| run.note.as_ref())
        .maybe_text("error_message", |(_, run)| run.error.as_ref());
    whole(rows.finish()?)
}
