//! Finds the joins whose keys are of use to another stage than their own.

use std::collections::HashSet;
use std::sync::Arc;

use calve_worker::has_integer_keys;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::NetworkBoundaryExt;

/// The ids of their filters.
pub(super) fn filters(staged: &Arc<dyn ExecutionPlan>) -> Result<Vec<u64>> {
    let mut found = HashSet::new();
    search(staged, &[], &[], &mut found)?;
    Ok(found.into_iter().collect())
}

/// `near` are the filters of the joins above `node` in its stage, and `far` those of later stages.
fn search(node: &Arc<dyn ExecutionPlan>, near: &[u64], far: &[u64], found: &mut HashSet<u64>) -> Result<()> {
    node.apply_expressions(&mut |expr| {
        expr.apply(|part| {
            found.extend(part.expression_id().filter(|id| far.contains(id)));
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    let (mut near, mut far) = (near.to_vec(), far.to_vec());
    if node.is_network_boundary() {
        far.append(&mut near);
    } else if node.downcast_ref().is_some_and(has_integer_keys) {
        near.extend(node.dynamic_expressions_produced().iter().filter_map(|filter| filter.expression_id()));
    }
    node.children().into_iter().try_for_each(|child| search(child, &near, &far, found))
}
