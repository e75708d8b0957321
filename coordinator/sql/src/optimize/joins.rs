//! Orders a plan's inner joins, and chooses for every join which side is kept in memory and how it is shared.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::physical_expr::expressions::cast;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion_distributed::DistributedConfig;
use itertools::Itertools;

use super::estimate::Estimate;
use super::region::Region;
use super::{Expr, Plan};

/// Sharing a build side of up to this size among all threads costs less than shuffling the other side.
const ALWAYS_SHARED: f64 = (32 << 20) as f64;
/// A larger one is shared, up to this size, where the other side has many times its rows, and more than
/// all workers' copies together.
const MOST_SHARED: f64 = (128 << 20) as f64;
const MANY_TIMES: f64 = 4.0;
/// Putting a row into a hash table costs as much as copying this many bytes.
const ROW_BYTES: f64 = 64.0;

#[derive(Clone)]
pub(super) struct Planned {
    pub(super) plan: Plan,
    pub(super) estimate: Estimate,
}

pub(super) fn arrange(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    fn has_join(plan: &Plan) -> bool {
        plan.children().len() > 1 || plan.children().into_iter().any(has_join)
    }
    if has_join(&plan) { Ok(planned(plan, config)?.plan) } else { Ok(plan) }
}

fn planned(plan: Plan, config: &ConfigOptions) -> Result<Planned> {
    let all = |plans: Vec<&Plan>| plans.into_iter().map(|it| planned(Arc::clone(it), config)).try_collect();
    if let Some(region) = Region::of(&plan) {
        let leaves: Vec<_> = all(region.leaves())?;
        return region.rebuilt(&leaves, config);
    }
    let inputs: Vec<_> = all(plan.children())?;
    let plan = if plan.children().into_iter().zip(&inputs).all(|(before, after)| Arc::ptr_eq(before, &after.plan)) {
        plan
    } else {
        let children = inputs.iter().map(|input| Arc::clone(&input.plan)).collect();
        plan.replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))?
    };
    with_sides(plan, &inputs.iter().map(|input| &input.estimate).collect_vec(), config)
}

/// Any node with its estimate. A join keeps its left input in memory, so that becomes the smaller.
pub(super) fn with_sides(plan: Plan, inputs: &[&Estimate], config: &ConfigOptions) -> Result<Planned> {
    let plan = match plan.downcast_ref().and_then(|join| Some((join, mismatched_keys(join)?))) {
        Some((join, on)) => join.builder().with_on(on).recompute_properties().build_exec()?,
        None => plan,
    };
    let estimate = Estimate::of(&plan, inputs);
    let &[left, right] = inputs else { return Ok(Planned { plan, estimate }) };
    let is_small = |side: &Estimate| side.is_known && side.bytes() <= ALWAYS_SHARED;
    let held = |side: &Estimate| side.bytes() + side.rows * ROW_BYTES;
    let swaps = if left.is_known && right.is_known { held(right) < held(left) } else { is_small(right) };

    let plan = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let swaps = swaps && join.join_type().supports_swap() && !join.null_aware;
        let (build, probe) = if swaps { (right, left) } else { (left, right) };
        let workers = DistributedConfig::from_config_options(config).map_or(1, |it| it.max_tasks_per_stage);
        let copies = MANY_TIMES.max(workers as f64);
        let is_far_smaller = build.is_known && build.bytes() <= MOST_SHARED && build.rows * copies <= probe.rows;
        let is_shared = is_small(build) || is_far_smaller || join.null_aware || config.execution.target_partitions == 1;
        let mode = if is_shared { PartitionMode::CollectLeft } else { PartitionMode::Partitioned };
        if swaps { join.swap_inputs(mode)? } else { join.builder().with_partition_mode(mode).build_exec()? }
    } else if let Some(join) =
        plan.downcast_ref::<NestedLoopJoinExec>().filter(|it| swaps && it.join_type().supports_swap())
    {
        join.swap_inputs()?
    } else if let Some(join) = plan.downcast_ref::<CrossJoinExec>().filter(|_| swaps) {
        join.swap_inputs()?
    } else {
        plan
    };
    Ok(Planned { plan, estimate })
}

/// The keys in common types, if two differ. A correlated subquery keeps the type that a column had before a union
/// around it was widened.
pub(super) fn mismatched_keys(join: &HashJoinExec) -> Option<Vec<(Expr, Expr)>> {
    let (left, right) = (join.left().schema(), join.right().schema());
    let alike = |(one, other): &(Expr, Expr)| {
        let types = (one.data_type(&left).ok()?, other.data_type(&right).ok()?);
        let common = comparison_coercion(&types.0, &types.1).filter(|_| !types.0.equals_datatype(&types.1))?;
        cast(Arc::clone(one), &left, common.clone()).ok().zip(cast(Arc::clone(other), &right, common).ok())
    };
    let keys = join.on().iter().map(|keys| alike(keys).unwrap_or_else(|| keys.clone())).collect_vec();
    (keys != join.on()).then_some(keys)
}
