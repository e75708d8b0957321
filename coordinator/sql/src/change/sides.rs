//! Puts the table that changes on the side of a join that is streamed.
//!
//! A join keeps its left input in memory, and the two are swapped only where estimates speak for it.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder};

use super::keys::is_target;

pub(super) fn stream_target(plan: LogicalPlan) -> Result<LogicalPlan> {
    let swap = |node| match node {
        LogicalPlan::Join(join) if can_swap(&join) && join.left.exists(|node| Ok(is_target(node)))? => {
            let Join { left, right, on, filter, join_type, join_constraint, null_equality, schema, .. } = join;
            let on = on.into_iter().map(|(left, right)| (right, left)).collect();
            let join = Join::try_new(right, left, on, filter, join_type.swap(), join_constraint, null_equality, false)?;
            let columns = schema.columns().into_iter().map(Expr::Column);
            Ok(Transformed::yes(LogicalPlanBuilder::from(LogicalPlan::Join(join)).project(columns)?.build()?))
        }
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up(swap).data()
}

fn can_swap(join: &Join) -> bool {
    !join.null_aware && !matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark)
}
