//! `ALTER TABLE ... EXECUTE` for the procedures of upkeep, and what shows a table's health.

pub(crate) mod clustering;
pub(super) mod views;

use arrow::array::RecordBatch;
use calve_catalog::{Error::NotFound, ObjectPath, Orphan, TablePath, UpkeepRun};
use calve_iceberg::Predicate;
use calve_iceberg::upkeep::Aim;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Expr;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::analyze;
use super::listing::Listing;
use crate::outcome::{counted, missing, unchanged};
use crate::parse::{self, Procedure};
use crate::query::syntax;
use crate::upkeep::{Compaction, Upkeep, is_idle};
use crate::{Chore, Engine, Error, Outcome, Result, Session, table};

pub(crate) fn run<'a>(
    engine: &'a Engine,
    session: &'a Session,
    statement: &'a parse::Upkeep,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        if session.principal.in_transaction() {
            return Err(Error::unsupported("upkeep inside a transaction"));
        }
        let parse::Upkeep::Table { name, if_exists, procedure } = statement else {
            return Ok(Outcome::done(report(&engine.purge_dropped(Some(session)).await?)));
        };
        let path = session.table(name)?;
        match Upkeep::of(engine, session, &path).await {
            Err(Error::Catalog(NotFound(ObjectPath::Table(_)))) if *if_exists => Ok(match statement.is_dry_run() {
                true => Outcome::Rows(orphan_rows(&[])?.into()),
                false => Outcome::done(missing(format!("table {path}"))),
            }),
            upkeep => execute(&upkeep?, procedure).await,
        }
    })
}

async fn execute(upkeep: &Upkeep<'_>, procedure: &Procedure) -> Result<Outcome> {
    let run = match *procedure {
        Procedure::Optimize { small_size, ref filter } => {
            let within = match filter {
                Some(filter) => files_for(upkeep, filter).await?,
                None => Predicate::True,
            };
            compact(upkeep, &Compaction { aim: Aim::Thorough, small_size, within }).await
        }
        Procedure::RewriteManifests => {
            upkeep.logged(Chore::RewriteManifests, async |run| upkeep.rewrite_manifests(run).await).await
        }
        Procedure::RefreshStatistics => {
            upkeep.logged(Chore::RefreshStatistics, async |run| upkeep.refresh_statistics(run).await).await
        }
        Procedure::ExpireSnapshots { age } => {
            upkeep.logged(Chore::ExpireSnapshots, async |run| upkeep.expire(age, run).await).await
        }
        Procedure::RemoveOrphans { age, is_dry_run } => {
            upkeep.check_orphan_age(age)?;
            if is_dry_run {
                // A path has the values of its partition.
                let (planner, table) = upkeep.load().await?;
                analyze::unrestricted(&planner, &table, "a list of its files").await?;
                return Ok(Outcome::Rows(orphan_rows(&upkeep.find_orphans(age).await?.1)?.into()));
            }
            upkeep.logged(Chore::RemoveOrphans, async |run| upkeep.remove_orphans(age, run).await).await
        }
    };
    Ok(Outcome::done(report(&run?)))
}

async fn compact(upkeep: &Upkeep<'_>, compaction: &Compaction) -> Result<UpkeepRun> {
    upkeep.logged(Chore::Optimize, async |run| upkeep.compact(compaction, run).await.map(drop)).await
}

/// The last step of `ADD SEARCH OPTIMIZATION`: it writes the old files again, unless the scheduler will.
pub(super) fn add_filters<'a>(
    engine: &'a Engine,
    session: &'a Session,
    path: &'a TablePath,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        let upkeep = Upkeep::of(engine, session, path).await?;
        let (planner, table) = upkeep.load().await?;
        let is_temporary = planner.view.table_info(path).await?.temporary;
        let is_scheduled =
            engine.schedule.is_automatic && !is_temporary && table.inherited.has_upkeep(Some(&table.metadata));
        let rest = if is_scheduled || session.principal.in_transaction() {
            "older files get their filters when it is next compacted".to_owned()
        } else {
            match compact(&upkeep, &Compaction { aim: Aim::Filters, small_size: None, within: Predicate::True }).await {
                Ok(run) if is_idle(&run) => "no file lacks its filters".to_owned(),
                Ok(run) => report(&run),
                // The table has changed, so the statement must not seem to have failed.
                Err(error) => format!("EXECUTE optimize must give older files their filters, which failed: {error}"),
            }
        };
        Ok(Outcome::done(format!("table {path} has search optimization; {rest}")))
    })
}

/// What the statistics of a file must allow for it to hold a row for which the condition is true.
async fn files_for(upkeep: &Upkeep<'_>, filter: &Expr) -> Result<Predicate> {
    let (planner, table) = upkeep.load().await?;
    let state = analyze::unrestricted(&planner, &table, "a WHERE in optimize").await?;
    let name = [&table.database, &table.schema, &table.name].map(syntax::exact).into();
    let query =
        syntax::query("SELECT 1 FROM source WHERE $1", Some(syntax::table(name, None)), std::slice::from_ref(filter))?;
    let mut predicates = Vec::new();
    if !syntax::contains(filter, syntax::is_subquery) {
        let plan = planner.plan(&planner.bind(&query).await?, None)?.plan;
        planner.state.optimizer().optimize(plan, &planner.state, |_, _| ())?.apply(|node| {
            match node {
                LogicalPlan::TableScan(scan) => {
                    predicates.extend(scan.filters.iter().map(|it| table::matching(it, &state.schema)))
                }
                LogicalPlan::EmptyRelation(_) => predicates.push(Predicate::False),
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    if predicates.is_empty() || predicates.contains(&Predicate::True) {
        let reason = "it picks whole files by their partitions and bounds, so it must compare columns with constants";
        return Err(Error::option("WHERE of optimize", reason));
    }
    Ok(Predicate::and(predicates))
}

pub(crate) fn orphan_rows(orphans: &[Orphan]) -> Result<RecordBatch> {
    Listing::of(orphans)
        .text("file_path", |file| &file.location)
        .number("file_size_in_bytes", |file| file.size.try_into().ok())
        .time("last_modified", |file| file.modified_ms)
        .finish()
}

fn report(run: &UpkeepRun) -> String {
    let noun = if run.action == Chore::RewriteManifests.name() { "manifest" } else { "file" };
    let files = |count: u64, bytes: u64| format!("{} ({})", counted(count, noun), counted(bytes, "byte"));
    let (replaced, written) =
        (files(run.files_replaced, run.bytes_replaced), files(run.files_written, run.bytes_written));
    let done = [
        (run.files_replaced, format!("{replaced} replaced by {written}")),
        (run.refs_expired, format!("{} expired", counted(run.refs_expired, "ref"))),
        (run.snapshots_expired, format!("{} expired", counted(run.snapshots_expired, "snapshot"))),
        (run.tables_purged, format!("{} purged", counted(run.tables_purged, "table"))),
        (run.files_deleted, format!("{} deleted", files(run.files_deleted, run.bytes_deleted))),
        (run.columns_analyzed, format!("{} analyzed", counted(run.columns_analyzed, "column"))),
    ];
    let mut parts = done.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text).chain(run.note.clone());
    if is_idle(run) { unchanged("there was nothing to do") } else { parts.join("; ") }
}
