//! A plan's steps with what each has done, for the history and for those who watch it run.
//!
//! A step names no expression, and so holds no value of the statement's.

use std::sync::Arc;

use calve_catalog::Trace;
use calve_proto::store::PlanStep;
use calve_worker::SealExec;
use calve_worker::scan::ScanExec;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{DistributedLeafExec, NetworkBoundaryExt};

type Plan = Arc<dyn ExecutionPlan>;

/// Whether it scans, and has nothing whose size a policy or a secure view hides.
pub(crate) fn may_be_shown(plan: &Plan) -> bool {
    let has = |is_it: fn(&Plan) -> bool| plan.exists(|node| Ok(is_it(node))).unwrap_or(true);
    has(|node| node.is::<ScanExec>()) && !has(|node| node.is::<SealExec>())
}

/// Those that run in this process.
pub(super) fn local_scans(node: &Plan) -> Vec<&ScanExec> {
    let below = if node.is_network_boundary() { Vec::new() } else { node.children() };
    below.into_iter().flat_map(local_scans).chain(node.downcast_ref()).collect()
}

/// From the top down. Workers do not report their steps' rows and time.
pub(super) fn steps(plan: &Plan) -> Vec<PlanStep> {
    let (mut steps, mut waiting) = (Vec::new(), vec![(plan, 0)]);
    while let Some((node, depth)) = waiting.pop() {
        let node = node.downcast_ref::<DistributedLeafExec>().map_or(node, DistributedLeafExec::original);
        let (scan, metrics) = (node.downcast_ref::<ScanExec>().map(ScanExec::scan), node.metrics());
        let files = scan.and_then(|scan| scan.kept.iter().find(|kept| kept.what == "files"));
        steps.push(PlanStep {
            depth,
            operator: node.name().trim_end_matches("Exec").to_owned(),
            table: scan.map(|scan| scan.name.clone()),
            tasks: node.as_network_boundary().map(|boundary| boundary.input_stage().task_count() as u32),
            rows: metrics.as_ref().and_then(|metrics| Some(metrics.output_rows()? as u64)),
            compute_us: metrics.and_then(|metrics| Some(metrics.elapsed_compute()? as u64 / 1000)),
            files_kept: files.map(|files| files.kept as u64),
            files_skipped: files.map(|files| files.skipped as u64),
        });
        waiting.extend(node.children().into_iter().rev().map(|child| (child, depth + 1)));
    }
    steps
}

/// Puts a plan's steps in the history when it is dropped, which is when the plan has ended.
pub(crate) struct Followed {
    pub(super) plan: Plan,
    pub(super) trace: Trace,
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.trace.note_plan(|| steps(&self.plan));
    }
}
