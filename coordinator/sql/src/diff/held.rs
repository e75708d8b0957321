//! Intermediate results that are small enough to be kept, and used several times.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{BatchCoalescer, concat_batches, filter_record_batch};
use arrow::datatypes::{Field, FieldRef, Int64Type, Schema};
use calve_worker::functions::{Fingerprint, fingerprints};
use datafusion::catalog::MemTable;
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use itertools::Itertools;

use super::weighted::{self, fresh_name, project, renamed};
use crate::Result;
use crate::query::Planner;
use crate::statements::select;

/// They travel to the workers within a plan.
const MOST_BYTES: usize = 32 << 20;
const BATCH_ROWS: usize = 8192;

/// The rows of a plan whose types are settled, unless they are too many. Their columns are numbered.
pub(crate) async fn collect(planner: &Planner<'_>, plan: &LogicalPlan) -> Result<Option<RecordBatch>> {
    let numbered =
        |(at, field): (usize, &FieldRef)| Field::clone(field).with_name(format!("${at}")).with_nullable(true);
    let schema = Arc::new(Schema::new(plan.schema().fields().iter().enumerate().map(numbered).collect_vec()));
    let mut batches = select::start(planner.engine, planner.session, planner.state.clone(), plan).await?;
    // This also copies text out of the pages that it was read with.
    let (mut gathered, mut all, mut bytes) = (BatchCoalescer::new(Arc::clone(&schema), BATCH_ROWS), Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        gathered.push_batch(RecordBatch::try_new(Arc::clone(&schema), batch.columns().to_vec())?)?;
        while let Some(batch) = gathered.next_completed_batch() {
            bytes += batch.get_array_memory_size();
            all.push(batch);
        }
        if bytes > MOST_BYTES {
            return Ok(None);
        }
    }
    gathered.finish_buffered_batch()?;
    all.extend(gathered.next_completed_batch());
    Ok(Some(concat_batches(&schema, &all)?))
}

/// A plan of these rows, under the names of `like`.
pub(crate) fn plan(rows: &RecordBatch, like: &DFSchema) -> Result<LogicalPlan> {
    let starts = (0..rows.num_rows()).step_by(BATCH_ROWS);
    let batches = starts.map(|start| rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start))).collect();
    let source = provider_as_source(Arc::new(MemTable::try_new(rows.schema(), vec![batches])?));
    let scan = LogicalPlanBuilder::scan(TableReference::bare(fresh_name("$held")), source, None)?.build()?;
    let values = renamed(weighted::columns(&scan), like).collect_vec();
    project(scan, values)
}

/// Without the rows that cancel each other. The last column is the weight.
pub(crate) fn net(rows: &RecordBatch) -> Result<RecordBatch> {
    let Some((weights, values)) = rows.columns().split_last() else { return Ok(rows.clone()) };
    let weights = weights.as_primitive::<Int64Type>().values();
    let digests = if values.is_empty() { vec![Fingerprint::default(); weights.len()] } else { fingerprints(values)? };
    let mut sums = HashMap::<Fingerprint, i64>::new();
    digests.iter().zip(weights).for_each(|(digest, weight)| *sums.entry(*digest).or_default() += weight);
    let stays = |(digest, weight): (&Fingerprint, &i64)| {
        let left = sums.get_mut(digest).filter(|sum| **sum * weight > 0);
        Some(left.map(|sum| *sum -= weight).is_some())
    };
    Ok(filter_record_batch(rows, &digests.iter().zip(weights).map(stays).collect())?)
}
