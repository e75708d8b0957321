//! Removes the rows of the partitions that a load has files in.
//!
//! A file of the same partitioning lies wholly in or out. One of another may hold rows of both kinds, so it is read.

use std::collections::HashSet;

use calve_catalog::{ScanFilter, TableRead};
use calve_iceberg::{Datum, PrimitiveType};
use calve_worker::functions::{partition_key, partition_of};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use itertools::Itertools;

use super::{Load, column};
use crate::Result;
use crate::change::whole::live_rows;
use crate::change::{Changing, bug};
use crate::table::ReadOptions;

pub(super) async fn delete(changing: &mut Changing<'_>, load: &Load) -> Result<u64> {
    changing.refuse_hidden_rows("replacing partitions").await?;
    let spec = load.target.metadata().default_spec();
    if spec.is_unpartitioned() {
        return changing.delete_all().await;
    }
    let (planner, state) = (changing.planner, changing.state.clone());
    let mut arguments = Vec::new();
    for field in &spec.fields {
        arguments.extend([lit(field.transform.to_string()), column(&state, field.source_id)?]);
    }
    let types: Vec<_> = spec.fields.iter().map(|field| field.result_type(&state.schema)).try_collect()?;
    let replaced: HashSet<_> = load.files.iter().map(|file| promoted(&file.partition, &types)).try_collect()?;

    let filter = spec.cover(&state.schema, &replaced.iter().cloned().collect_vec());
    let mut plan = planner.engine.catalog.plan_scan(&state, ScanFilter::Live(&filter)).await?;
    changing.note_read(filter.clone());
    let read = TableRead { table: changing.table.clone(), branch: load.branch.clone(), filter };
    planner.engine.note_reads(planner.session, vec![read]).await?;

    let (mut deleted, mut to_read) = (0, Vec::new());
    for file in std::mem::take(&mut plan.files) {
        if file.spec.spec_id != spec.spec_id {
            to_read.push(file);
        } else if replaced.contains(&promoted(&file.file().partition, &types)?) {
            changing.remove(vec![file.clone()]);
            match live_rows(&file, &plan) {
                Some(rows) => deleted += rows,
                // Only to count them.
                None => to_read.push(file),
            }
        }
    }
    if to_read.is_empty() {
        return Ok(deleted);
    }
    plan.files = to_read;
    let keys = replaced.into_iter().map(|partition| lit(ScalarValue::Binary(Some(partition_key(partition)))));
    let rows = changing.scan(ReadOptions::only(plan))?;
    let rows = rows.filter(partition_of().call(arguments).in_list(keys.collect(), false))?;
    Ok(deleted + changing.delete(planner.analyzed(rows.build()?)?).await?)
}

/// A column may have been widened since the values were written.
fn promoted(values: &[Option<Datum>], types: &[PrimitiveType]) -> Result<Vec<Option<Datum>>> {
    let promote = |(value, primitive): (&Option<Datum>, _)| {
        let promote = |value: Datum| value.promote(primitive).ok_or_else(|| bug("a partition value has another type"));
        value.clone().map(promote).transpose()
    };
    values.iter().zip(types).map(promote).collect()
}
