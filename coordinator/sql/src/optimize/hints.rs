//! Hands the conditions of filters, joins and top-ks down to the scans that their columns come from.
//!
//! DataFusion's rule follows a column by its name, and so filters by the wrong one where two tables both have an `id`.
//! This one goes by position. A hint only lets a scan leave out rows that its source would drop, so every operator
//! stays where it is.

use std::sync::Arc;

use calve_worker::expressions::{may_fail, rewritten};
use calve_worker::scan::{ScanExec, typed_values};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::expressions::{CastExpr, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::{conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use itertools::Itertools;

use super::{Expr, Plan, column, index_of, projected};

#[derive(Clone)]
pub(super) struct Hint {
    condition: Expr,
    /// Whether rows meet an expression that can fail before they reach the hint's source.
    is_exposed: bool,
}

/// Rows of `plan` for which one of `hints` is not true may be left out.
pub(super) fn hand_down(plan: Plan, mut hints: Vec<Hint>) -> Result<Plan> {
    // A condition above a limit may not change which rows the limit lets through.
    if plan.fetch().is_some() {
        hints.clear();
    }
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(scan.with_hints(hints.into_iter().map(|hint| hint.condition).collect()).unwrap_or(plan));
    }
    let (plan, own) = with_own_hints(plan)?;
    let (children, is_combining, can_fail) = (plan.children(), combines_rows(&plan), can_fail(&plan)?);
    let (mut handed, mut guards) = (Vec::new(), Vec::new());
    for (side, &child) in children.iter().enumerate() {
        let own = own.iter().filter(|_| side + 1 == children.len());
        let mut passed = own.map(|it| Hint { condition: Arc::clone(it), is_exposed: can_fail }).collect_vec();
        let sources = if hints.is_empty() { Vec::new() } else { sources(&plan, side) };
        for hint in hints.iter().filter(|_| sources.iter().any(Option::is_some)) {
            let Some(condition) = rewritten(&hint.condition, &|index| sources.get(index)?.clone()) else { continue };
            // A scan leaves out only some of the rows that fail, so a sum of the rest might be a zero to divide by.
            if is_combining && hint.is_exposed {
                if may_fail(&hint.condition, &plan.schema()) {
                    continue;
                }
                guards.push(Arc::clone(&hint.condition));
            }
            passed.push(Hint { condition, is_exposed: can_fail || (hint.is_exposed && !is_combining) });
        }
        handed.push(hand_down(Arc::clone(child), passed)?);
    }
    if children.iter().zip(&handed).all(|(before, after)| Arc::ptr_eq(before, after)) {
        return Ok(plan);
    }
    let plan = plan.replace_children(handed, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))?;
    match conjunction_opt(guards.into_iter().unique()) {
        Some(guard) => Ok(Arc::new(FilterExec::try_new(guard, plan)?)),
        None => Ok(plan),
    }
}

/// Whether leaving out a row of an input can change or add a row of the node.
fn combines_rows(plan: &Plan) -> bool {
    let only_matches =
        |join: &HashJoinExec| matches!(join.join_type(), JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi);
    plan.downcast_ref::<AggregateExec>().is_some_and(|it| it.mode().output_mode() == AggregateOutputMode::Final)
        || plan.downcast_ref().is_some_and(|join| !only_matches(join))
        || plan.is::<BoundedWindowAggExec>()
        || plan.is::<WindowAggExec>()
}

fn can_fail(plan: &Plan) -> Result<bool> {
    let Some(input) = plan.children().last().map(|input| input.schema()) else { return Ok(false) };
    let mut stop_at_one =
        |expr: &Expr| Ok(if may_fail(expr, &input) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(plan.apply_expressions(&mut stop_at_one)? == TreeNodeRecursion::Stop)
}

/// With the conditions by which the node drops rows of its last input.
fn with_own_hints(plan: Plan) -> Result<(Plan, Vec<Expr>)> {
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let hints = split_conjunction(filter.predicate()).into_iter().filter(|it| !is_volatile(it)).cloned().collect();
        return Ok((plan, hints));
    }
    if let Some((sort, limit)) = plan.downcast_ref::<SortExec>().zip(plan.fetch()) {
        // A top-k applies its filter to its own input too, and that fails on maps.
        if sort.expr().iter().any(|key| key.expr.data_type(&plan.schema()).is_ok_and(|it| it.is_nested())) {
            return Ok((Arc::new(LocalLimitExec::new(Arc::new(sort.with_fetch(None)), limit)), Vec::new()));
        }
        let is_sound = sort.expr().iter().all(|key| is_exact(&key.expr, sort.input()));
        let hints = if is_sound { plan.dynamic_expressions_produced() } else { Vec::new() };
        return Ok((plan, hints));
    }
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let keys = join.on().iter().map(|(_, key)| Arc::clone(key)).collect_vec();
        let drops_unmatched = join.join_type().on_lr_is_preserved().1 && !join.null_aware;
        if drops_unmatched && keys.iter().all(|key| is_exact(key, join.right())) {
            let filter = Arc::new(DynamicFilterPhysicalExpr::new(keys, lit(true)));
            return Ok((
                Arc::new(join.builder().build()?.with_dynamic_filter_expr(Arc::clone(&filter))?),
                vec![filter],
            ));
        }
    }
    Ok((plan, Vec::new()))
}

/// Whether a condition on a key compares as a join or a sort does. It tells -0.0 from 0.0, and puts the nulls within a
/// nested value elsewhere.
fn is_exact(key: &Expr, input: &Plan) -> bool {
    !is_volatile(key) && key.data_type(&input.schema()).is_ok_and(|it| !it.is_floating() && !it.is_nested())
}

/// For each column of a node, what it is in terms of one input, if rows of that input which fail a test of it can only
/// affect rows of the node that fail too.
fn sources(plan: &Plan, side: usize) -> Vec<Option<Expr>> {
    let input = plan.children()[side];
    let same = || (0..input.schema().fields().len()).map(|index| Some(column(input, index))).collect_vec();
    let simple = |expr: &Expr| {
        let inner = expr.downcast_ref::<CastExpr>().map_or(expr, CastExpr::expr);
        (index_of(inner).is_some() || typed_values(inner).is_some()).then(|| Arc::clone(expr))
    };
    let windows = plan.downcast_ref().map(BoundedWindowAggExec::window_expr);
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        projected(same(), filter.projection().as_deref())
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        projection.expr().iter().map(|it| simple(&it.expr)).collect()
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let groups = aggregate.group_expr();
        let is_plain = !groups.has_grouping_set() && groups.is_single() && aggregate.limit_options().is_none();
        groups.expr().iter().map(|(key, _)| simple(key).filter(|_| is_plain)).collect()
    } else if let Some(windows) = windows.or_else(|| plan.downcast_ref().map(WindowAggExec::window_expr)) {
        let divides_all = |key: &Expr| windows.iter().all(|window| window.partition_by().contains(key));
        same().into_iter().map(|key| key.filter(divides_all)).collect()
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        projected(through_join(plan, side, join.join_type(), join.on()), join.projection.as_deref())
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        projected(through_join(plan, side, join.join_type(), &[]), join.projection().as_deref())
    } else if plan.is::<CrossJoinExec>() {
        through_join(plan, side, &JoinType::Inner, &[])
    } else if plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<SortExec>()
        || plan.is::<SortPreservingMergeExec>()
        || plan.is::<UnionExec>()
        || plan.is::<InterleaveExec>()
    {
        same()
    } else {
        Vec::new()
    }
}

/// A column that a join never fills with nulls is its own side's, and if it is a key, also the other side's key.
fn through_join(plan: &Plan, side: usize, kind: &JoinType, on: &[(Expr, Expr)]) -> Vec<Option<Expr>> {
    let inputs = plan.children();
    let (_, columns) = build_join_schema(&inputs[0].schema(), &inputs[1].schema(), kind);
    let source = |from: JoinSide, index: usize| {
        let from = match (from, kind) {
            (JoinSide::Left, JoinType::Right | JoinType::Full) | (JoinSide::Right, JoinType::Left | JoinType::Full) => {
                None
            }
            (JoinSide::None, _) => None,
            (from, _) => Some(usize::from(from == JoinSide::Right)),
        }?;
        if from == side {
            return Some(column(inputs[side], index));
        }
        let mut keys = on.iter().map(|(left, right)| [left, right]);
        let pair = keys.find(|pair| index_of(pair[from]) == Some(index) && index_of(pair[side]).is_some())?;
        Some(Arc::clone(pair[side])).filter(|key| is_exact(key, inputs[side]))
    };
    columns.into_iter().map(|column| source(column.side, column.index)).collect()
}
