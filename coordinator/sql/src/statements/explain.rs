//! `EXPLAIN [ANALYZE]`: the plan, a row for each line, and what each worker did.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result as DfResult;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::sql::sqlparser::ast::Query;
use datafusion_distributed::{
    DISTRIBUTED_DATAFUSION_TASK_ID_LABEL as TASK, DistributedMetricsFormat, NetworkBoundaryExt,
    rewrite_distributed_plan_with_metrics,
};
use futures::TryStreamExt;

use crate::change::statement;
use crate::parse::Change;
use crate::query::Planner;
use crate::run::{Attempt, Site, route};
use crate::{Engine, Result, Session, seal};

/// Of the many figures that operators keep, those that tell a user where rows and time went.
const FIGURES: [&str; 11] = [
    "output_rows",
    "elapsed_compute",
    "bytes_read",
    "tasks_skipped",
    "row_groups_kept",
    "row_groups_skipped",
    "row_groups_cached",
    "pages_skipped",
    "delete_files_read",
    "bytes_transferred",
    "spilled_bytes",
];

pub(crate) fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("plan", DataType::Utf8, true)]))
}

fn rows(lines: Vec<String>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(schema(), vec![Arc::new(StringArray::from(lines))])?)
}

pub(crate) async fn run(
    engine: &Engine,
    session: &Session,
    query: &Query,
    analyze: bool,
    parameters: Option<&RecordBatch>,
) -> Result<RecordBatch> {
    let started = Instant::now();
    let planner = Planner::new(engine, session).await?;
    let planned = planner.plan(&planner.bind(query).await?, parameters.map(|batch| (batch, 0)))?;
    let mut attempt = Attempt::first(engine, session, planner.state.clone()).await?;
    if seal::has_seal(&planned.plan)? {
        return sealed(&attempt, &planned.plan, analyze).await;
    }
    attempt.is_analyzed = analyze;
    let placed = attempt.place(attempt.physical(&planned.plan).await?).await?;
    let planning = started.elapsed();

    let mut lines = Vec::new();
    if analyze {
        let rows = placed.start().await?.try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) }).await?;
        let running = started.elapsed() - planning;
        let measured = rewrite_distributed_plan_with_metrics(placed.plan, DistributedMetricsFormat::PerTask).await?;
        describe(&measured, &attempt.site, 0, true, &mut lines)?;
        lines.push(format!("{rows} rows; planned in {planning:.1?}, ran in {running:.1?}"));
    } else {
        describe(&placed.plan, &attempt.site, 0, false, &mut lines)?;
    }
    rows(lines)
}

pub(crate) async fn change(
    engine: &Engine,
    session: &Session,
    change: &Change,
    parameters: Option<&RecordBatch>,
) -> Result<RecordBatch> {
    let planner = Planner::new(engine, session).await?;
    let attempt = Attempt::first(engine, session, planner.state.clone()).await?;
    let query = statement::query(&planner, change, parameters.map(|batch| (batch, 0))).await?;
    if seal::has_seal(&query)? {
        return sealed(&attempt, &query, false).await;
    }
    let plan = statement::plan(&planner, &attempt, change, parameters.map(|batch| (batch, 0))).await?;
    let mut lines = Vec::new();
    describe(&attempt.place(plan).await?.plan, &attempt.site, 0, false, &mut lines)?;
    rows(lines)
}

/// The physical plan has figures of files and rows, and the text of what hides them.
async fn sealed(attempt: &Attempt<'_>, plan: &LogicalPlan, analyze: bool) -> Result<RecordBatch> {
    let mut lines = Vec::new();
    seal::describe(&attempt.optimized(plan).await?, 0, &mut lines);
    if analyze {
        let rows = attempt.start(plan).await?.try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) });
        lines.push(format!("{} rows", rows.await?));
    }
    rows(lines)
}

fn describe(
    node: &Arc<dyn ExecutionPlan>,
    site: &Site,
    depth: usize,
    measured: bool,
    lines: &mut Vec<String>,
) -> DfResult<()> {
    let indent = "  ".repeat(depth);
    let text = datafusion::physical_plan::displayable(node.as_ref()).one_line().to_string();
    let figures = node.metrics().filter(|_| measured).map(|metrics| figures(&metrics, &FIGURES)).unwrap_or_default();
    lines.push(format!("{indent}{}{figures}", text.trim_end().trim_start_matches("DistributedLeafExec: ")));

    if let Some(boundary) = node.as_network_boundary()
        && let Some(stage) = boundary.input_stage().local_plan()
    {
        for (task, worker) in route(site, stage, boundary.input_stage().task_count()).enumerate() {
            let work = if measured { work_of(stage, task)? } else { String::new() };
            lines.push(format!(
                "{indent}  stage {}, task {task}: worker {}{work}",
                boundary.input_stage().num(),
                worker.address
            ));
        }
    }
    node.children().into_iter().try_for_each(|child| describe(child, site, depth + 1, measured, lines))
}

/// What one task of a stage read, fetched and computed.
fn work_of(stage: &Arc<dyn ExecutionPlan>, task: usize) -> DfResult<String> {
    let (mut own, task) = (MetricsSet::new(), task.to_string());
    stage.apply(|node| {
        for metric in node.metrics().unwrap_or_default().iter() {
            if metric.labels().iter().any(|label| label.name() == TASK && label.value() == task) {
                own.push(Arc::clone(metric));
            }
        }
        Ok(if node.is_network_boundary() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    })?;
    Ok(figures(&own, &["bytes_read", "bytes_transferred", "elapsed_compute"]))
}

fn figures(metrics: &MetricsSet, names: &[&str]) -> String {
    let mut text = String::new();
    for name in names {
        match metrics.sum(|metric| metric.value().name() == *name) {
            Some(value) if *name == "spilled_bytes" && value.as_usize() == 0 => (),
            Some(value) if matches!(*name, "elapsed_compute" | "bytes_transferred") => {
                _ = write!(text, ", {name}={value}")
            }
            Some(value) => _ = write!(text, ", {name}={}", value.as_usize()),
            None => (),
        }
    }
    text
}
