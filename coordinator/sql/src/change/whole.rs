//! Finds the files that a DELETE covers whole, which are dropped unread.

use std::collections::HashSet;
use std::sync::Arc;

use calve_catalog::{ScanFile, ScanPlan, TableState};
use calve_iceberg::Predicate;
use calve_worker::scan::{self, ScanExec};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;

use super::keys::is_target;
use crate::query::Planner;
use crate::{Result, table};

#[derive(Default)]
pub(super) struct Files {
    pub(super) files: Vec<ScanFile>,
    /// Those whose rows the manifests count. The others are scanned, only to be counted.
    unread: HashSet<String>,
    pub(super) unread_rows: u64,
}

impl Files {
    /// The files in which statistics prove that an optimized plan selects every row.
    pub(super) async fn deleted_by(rows: &LogicalPlan, planner: &Planner<'_>, table: &TableState) -> Result<Self> {
        let (selected, spared) = match condition(rows) {
            Some(None) => (Predicate::True, Predicate::False),
            Some(Some(filter)) if planner.session.prunes() => {
                (table::matching(filter, &table.schema), table::not_matching(filter, &table.schema))
            }
            _ => return Ok(Self::default()),
        };
        if spared == Predicate::True {
            return Ok(Self::default());
        }
        let plan = planner.engine.catalog.plan_scan(table, calve_catalog::ScanFilter::Live(&selected)).await?;
        let mut whole = Self::default();
        for (file, matches) in plan.files.iter().zip(table::matches_whole(&plan.files, &spared, &table.schema)) {
            if matches {
                whole.files.push(file.clone());
                if let Some(rows) = live_rows(file, &plan) {
                    whole.unread.insert(file.file().path.clone());
                    whole.unread_rows += rows;
                }
            }
        }
        Ok(whole)
    }

    /// Where there are such files, the plan has one scan.
    pub(super) fn leave_out(&self, rows: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        if self.unread.is_empty() {
            return Ok(rows);
        }
        let rest = rows.transform_up(|node| {
            let Some(exec) = node.downcast_ref::<ScanExec>() else { return Ok(Transformed::no(node)) };
            let tasks = exec.scan().tasks.iter().filter(|task| !self.unread.contains(scan::recorded_path(task)));
            Ok(Transformed::yes(exec.with(|scan| scan.tasks = tasks.cloned().collect())))
        });
        Ok(rest.data()?)
    }
}

/// The filter, if the plan is nothing but the table and at most one filter on it.
fn condition(plan: &LogicalPlan) -> Option<Option<&Expr>> {
    match plan {
        LogicalPlan::Projection(node) => condition(&node.input),
        LogicalPlan::SubqueryAlias(node) => condition(&node.input),
        LogicalPlan::Filter(node) => is_target(&node.input).then_some(Some(&node.predicate)),
        scan => is_target(scan).then_some(None),
    }
}

pub(super) fn live_rows(file: &ScanFile, plan: &ScanPlan) -> Option<u64> {
    let sets = file.deletes.iter().map(|&set| plan.deletes.get(set as usize)).collect::<Option<Vec<_>>>()?;
    let deleted = match sets[..] {
        [] => 0,
        [set] if let ([only], []) = (&set.files[..], &set.equality_ids[..]) => {
            only.file().referenced_data_file.as_ref().and(Some(only.file().record_count))?
        }
        _ => return None,
    };
    u64::try_from(file.file().record_count).ok()?.checked_sub(deleted.try_into().ok()?)
}
