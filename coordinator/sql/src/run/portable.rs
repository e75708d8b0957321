//! Whether a stage would arrive at a worker whole. DataFusion's encoding refuses some plans, and changes others.

use std::sync::Arc;

use calve_worker::scan::ScanExec;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, WindowExpr};
use datafusion_distributed::{DistributedCodec, DistributedLeafExec, NetworkBoundaryExt};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn is_portable(staged: &Plan, context: &TaskContext) -> Result<bool> {
    let is_unportable = |node: &Plan| {
        let stage = node.as_network_boundary().and_then(|boundary| boundary.input_stage().local_plan());
        // The value of a subquery that is left in the plan would stay in the process that computed it.
        Ok(node.is::<ScalarSubqueryExec>()
            || has_only_empty_grouping_sets(node)
            || windows(node).iter().any(|window| loses_a_flag(window) || has_constant_key(node, window))
            || stage.is_some_and(|stage| round_trip(stage, context).is_err()))
    };
    Ok(!staged.exists(is_unportable)?)
}

/// These arrive as no groups at all.
fn has_only_empty_grouping_sets(node: &Plan) -> bool {
    node.downcast_ref()
        .map(AggregateExec::group_expr)
        .is_some_and(|groups| groups.has_grouping_set() && groups.expr().is_empty())
}

fn windows(node: &Plan) -> &[Arc<dyn WindowExpr>] {
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    bounded.or_else(|| node.downcast_ref().map(WindowAggExec::window_expr)).unwrap_or_default()
}

/// The encoding drops `IGNORE NULLS`, `FILTER`, and that the optimizer turned a window around to save a sort, which would make
/// a `LAG` a `LEAD`. They have no getters.
fn loses_a_flag(window: &Arc<dyn WindowExpr>) -> bool {
    let fields = format!("{window:?}");
    ["ignore_nulls: true", "filter: Some(", "is_reversed: true"].iter().any(|flag| fields.contains(flag))
}

/// The sort beneath leaves such a key out, and a worker that runs only some inputs of a union cannot tell why.
fn has_constant_key(node: &Plan, window: &Arc<dyn WindowExpr>) -> bool {
    window.partition_by().iter().any(|key| node.properties().equivalence_properties().is_expr_constant(key).is_some())
}

/// Fails for operators that have no encoding, such as those of a recursive query, and for plans that nest more deeply
/// than protocol buffers may. And for a window whose sort leaves out a key that an earlier stage has made constant.
fn round_trip(stage: &Plan, context: &TaskContext) -> Result<()> {
    let alone = Arc::clone(stage).transform_down(|node| {
        let leaf = node.downcast_ref::<DistributedLeafExec>().map_or(&node, DistributedLeafExec::original);
        Ok(if let Some(exec) = leaf.downcast_ref::<ScanExec>() {
            Transformed::yes(exec.with(|scan| scan.tasks = Arc::default()))
        } else if node.is_network_boundary() {
            let streams = node.output_partitioning().partition_count();
            Transformed::yes(Arc::new(EmptyExec::new(node.schema()).with_partitions(streams)) as Plan)
        } else {
            Transformed::no(node)
        })
    });
    let codec = DistributedCodec::new_combined_with_user(context.session_config());
    let bytes = physical_plan_to_bytes_with_extension_codec(alone.data()?, &codec)?;
    let check_window = |node: &Plan| {
        node.downcast_ref().map(BoundedWindowAggExec::partition_by_sort_keys).transpose()?;
        node.downcast_ref().map(WindowAggExec::partition_by_sort_keys).transpose()?;
        Ok(TreeNodeRecursion::Continue)
    };
    physical_plan_from_bytes_with_extension_codec(&bytes, context, &codec)?.apply(check_window).map(drop)
}
