//! Scan planning on the server, from the manifests that it has in memory.
//!
//! A plan is complete at once. Each page leads to the next by a plan task that holds the whole request, with its
//! snapshot, so a coordinator that has not kept the plan makes it again.

mod filter;
mod page;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use calve_catalog::{Privileges, ScanPlan, Table, TableState};
use calve_iceberg::{FileContent, Predicate, Version};
use moka::future::Cache;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::task::spawn_blocking;
use uuid::Uuid;

use self::filter::Columns;
use crate::call::Call;
use crate::reply::Reply;
use crate::storage::{self, STORAGE_CREDENTIALS};
use crate::{Error, Result, tables};

const KEPT_BYTES: u64 = 128 << 20;
const KEPT_FOR: Duration = Duration::from_mins(5);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Request {
    snapshot_id: Option<i64>,
    select: Option<Vec<String>>,
    filter: Option<Value>,
    case_sensitive: Option<bool>,
    use_snapshot_schema: Option<bool>,
    start_snapshot_id: Option<i64>,
    end_snapshot_id: Option<i64>,
    stats_fields: Option<Vec<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Task {
    plan_id: Uuid,
    table_id: String,
    /// Its snapshot is never left open.
    request: Request,
    schema_id: i32,
    /// How many files the pages before have had.
    offset: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct FetchTasks {
    plan_task: String,
}

struct Planned {
    first: Task,
    state: TableState,
    plan: ScanPlan,
    /// The ids of the columns whose statistics are asked for.
    stats: Vec<i32>,
}

pub(crate) struct Plans(Cache<Uuid, Arc<Planned>>);

impl Default for Plans {
    fn default() -> Self {
        // A plan keeps its manifests in memory, and the figure for a file allows for that.
        let weigh = |_: &Uuid, kept: &Arc<Planned>| {
            let filter = kept.first.request.filter.as_ref().map_or(0, |filter| 8 * filter.to_string().len());
            u32::try_from((64 << 10) + filter + 256 * kept.plan.files.len()).unwrap_or(u32::MAX)
        };
        let cache = Cache::builder().max_capacity(KEPT_BYTES).eviction_policy(moka::policy::EvictionPolicy::lru());
        Self(cache.time_to_idle(KEPT_FOR).weigher(weigh).build())
    }
}

pub(crate) async fn submit(call: &Call) -> Result<Reply> {
    let view = call.view().await?;
    let table = tables::open(call, &view, &call.table(), Privileges::SELECT).await?;
    let mut request: Request = call.json().await?;
    let newest = match (request.snapshot_id, request.start_snapshot_id, request.end_snapshot_id) {
        (Some(id), None, None) | (None, _, Some(id)) => Some(id),
        (None, None, None) => table.metadata.current_snapshot().map(|snapshot| snapshot.snapshot_id),
        _ => return Err(Error::bad("give snapshot-id, or end-snapshot-id with or without start-snapshot-id")),
    };
    let schema = match request.use_snapshot_schema.filter(|yes| *yes).and(newest) {
        Some(id) => state(&table, id)?.schema,
        None => table.metadata.current_schema().clone(),
    };
    request.snapshot_id = newest.filter(|_| request.end_snapshot_id.is_none());
    let first =
        Task { plan_id: Uuid::new_v4(), table_id: table.id.to_string(), request, schema_id: schema.id(), offset: 0 };
    let mut reply = completed(plan(call, &table, first).await?).await?;
    let credentials = storage::for_table(call, &view, &table).await?.storage_credentials;
    reply.extend(credentials.map(|all| (STORAGE_CREDENTIALS.to_owned(), json!(all))));
    Ok(Reply::Json(reply.into()))
}

pub(crate) async fn fetch(call: &Call) -> Result<Reply> {
    Ok(Reply::Json(completed(kept(call).await?).await?.into()))
}

pub(crate) async fn cancel(call: &Call) -> Result<Reply> {
    call.rest.plans.0.invalidate(&kept(call).await?.first.plan_id).await;
    Ok(Reply::Empty)
}

pub(crate) async fn tasks(call: &Call) -> Result<Reply> {
    let table = tables::open(call, &call.view().await?, &call.table(), Privileges::SELECT).await?;
    let FetchTasks { plan_task } = call.json().await?;
    let task = BASE64.decode(plan_task).ok().and_then(|json| serde_json::from_slice::<Task>(&json).ok());
    let task = task.filter(|task| task.table_id == table.id.as_str());
    let task =
        task.ok_or_else(|| Error::missing("NoSuchPlanTaskException", "the plan task is not one of this table's"))?;
    let offset = task.offset;
    let planned = match call.rest.plans.0.get(&task.plan_id).await.filter(|kept| kept.first.table_id == task.table_id) {
        Some(kept) => kept,
        None => plan(call, &table, Task { offset: 0, ..task }).await?,
    };
    Ok(Reply::Json(spawn_blocking(move || page::render(&planned, offset)).await??.into()))
}

async fn completed(planned: Arc<Planned>) -> Result<Map<String, Value>> {
    let id = planned.first.plan_id.to_string();
    let mut page = spawn_blocking(move || page::render(&planned, 0)).await??;
    page.extend([("status".to_owned(), "completed".into()), ("plan-id".to_owned(), id.into())]);
    Ok(page)
}

/// The plan in the path.
async fn kept(call: &Call) -> Result<Arc<Planned>> {
    let table = tables::open(call, &call.view().await?, &call.table(), Privileges::SELECT).await?;
    let kept = call.rest.plans.0.get(&call.value(2).parse::<Uuid>().unwrap_or_default()).await;
    let missing =
        || Error::missing("NoSuchPlanIdException", "this coordinator keeps no such plan; plan the scan again");
    kept.filter(|kept| kept.first.table_id == table.id.as_str()).ok_or_else(missing)
}

fn state(table: &Table, snapshot_id: i64) -> Result<TableState> {
    Ok(table.located().state(Some(Version::Snapshot(snapshot_id)))?)
}

async fn plan(call: &Call, table: &Table, first: Task) -> Result<Arc<Planned>> {
    let (request, metadata) = (&first.request, &table.metadata);
    let schema =
        metadata.schema(first.schema_id).cloned().ok_or_else(|| Error::bad("the scan's schema was removed"))?;
    let columns = Columns { metadata, schema: &schema, in_any_case: request.case_sensitive == Some(false) };
    for name in request.select.iter().flatten().filter(|name| *name != "*" && !name.starts_with('_')) {
        columns.find(name)?;
    }
    let stats = request.stats_fields.iter().flatten().filter_map(|name| columns.find(name).transpose());
    let stats = stats.map(|field| Ok(field?.id)).collect::<Result<Vec<_>>>()?;
    let predicate = request.filter.as_ref().map_or(Ok(Predicate::True), |filter| columns.predicate(filter, false))?;
    let snapshot = request.snapshot_id.or(request.end_snapshot_id).map(|id| state(table, id)).transpose()?;
    let state = TableState { snapshot: snapshot.and_then(|it| it.snapshot), schema, ..table.located().state(None)? };
    let plan = match request.end_snapshot_id {
        None => call.catalog().plan_scan(&state, &predicate).await?,
        Some(end) => appended(call, table, request.start_snapshot_id, end).await?,
    };
    call.principal
        .trace
        .note_scanned(plan.files.iter().map(|file| file.file().size.unsigned_abs()).fold(0, u64::saturating_add));
    let planned = Arc::new(Planned { first, state, plan, stats });
    call.rest.plans.0.insert(planned.first.plan_id, planned.clone()).await;
    Ok(planned)
}

/// The files of the appends after `start`, up to `end`. As in Iceberg's own incremental scan, other snapshots add none.
async fn appended(call: &Call, table: &Table, start: Option<i64>, end: i64) -> Result<ScanPlan> {
    let line: Vec<_> = table.metadata.line_of(end).take_while(|it| Some(it.snapshot_id) != start).collect();
    if line.last().is_some_and(|oldest| oldest.parent_snapshot_id != start) {
        return Err(Error::bad("the snapshots that are kept do not lead from start-snapshot-id to end-snapshot-id"));
    }
    let mut plan = ScanPlan::default();
    for snapshot in line.into_iter().rev().filter(|snapshot| snapshot.operation() == Some("append")) {
        let id = snapshot.snapshot_id;
        let files = call.catalog().added_by(&state(table, id)?).await?;
        plan.files.extend(files.into_iter().filter(|file| file.file().content == FileContent::Data));
    }
    Ok(plan)
}
