//! How a plan's rows have changed, as a weighted plan over the changes of its sources.
//!
//! Each rule gives the new rows less the old ones. Whatever a change is joined or grouped with is first narrowed to the
//! change's keys, which is what keeps the rest of a table from being read.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use calve_catalog::{ObjectId, TableState};
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, NullEquality, ScalarValue};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Join, JoinConstraint, JoinType, LogicalPlan, Window, ident, lit,
};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::rules;
use crate::diff::keys::{Keys, is_key_type};
use crate::diff::sides::Side;
use crate::diff::weighted::{WEIGHT, filter, fresh_name, netted, project, renamed, union, weighed};
use crate::diff::{held, sides, weighted};
use crate::query::Planner;
use crate::{Error, Result, table};

/// The columns of a plan, and then the weight.
#[derive(Clone)]
pub(super) struct Delta {
    pub(super) plan: LogicalPlan,
    pub(super) only_adds: bool,
}

pub(super) struct Deltas<'a> {
    pub(super) planner: &'a Planner<'a>,
    /// Each source as it was, and how it has changed.
    sources: BTreeMap<ObjectId, (TableState, Vec<Side>)>,
}

fn sum(parts: impl IntoIterator<Item = Option<Delta>>) -> Result<Option<Delta>> {
    let (plans, only_add): (Vec<_>, Vec<_>) =
        parts.into_iter().flatten().map(|part| (part.plan, part.only_adds)).unzip();
    Ok(union(plans)?.map(|plan| Delta { plan, only_adds: only_add.iter().all(|it| *it) }))
}

/// `new` less `old`.
fn difference(new: LogicalPlan, old: LogicalPlan, like: &DFSchema) -> Result<Option<Delta>> {
    let part = |plan, weight: i64| weighed(plan, like, lit(weight)).map(|plan| Some(Delta { plan, only_adds: false }));
    sum([part(new, 1)?, part(old, -1)?])
}

impl Delta {
    /// With an operator on top that takes each row by itself.
    fn through(self, like: &DFSchema, operator: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        Ok(Self { plan: weighed(operator(self.plan)?, like, ident(WEIGHT))?, ..self })
    }
}

impl<'a> Deltas<'a> {
    pub(super) async fn since(
        planner: &'a Planner<'a>,
        earlier: BTreeMap<ObjectId, TableState>,
        now: &BTreeMap<ObjectId, TableState>,
    ) -> Result<Self> {
        let mut sources = BTreeMap::new();
        for ((id, before), after) in earlier.into_iter().zip(now.values()) {
            let sides = sides::between(planner, &before, after, 0).await?;
            sources.insert(id, (before, sides));
        }
        Ok(Self { planner, sources })
    }

    /// Nothing if no row can have changed.
    pub(super) fn of<'b>(&'b self, plan: &'b LogicalPlan) -> BoxFuture<'b, Result<Option<Delta>>> {
        Box::pin(async move {
            let like = plan.schema();
            let operator = |input: LogicalPlan| match plan {
                LogicalPlan::Projection(node) => project(input, node.expr.iter().cloned().chain([ident(WEIGHT)])),
                LogicalPlan::Filter(node) => filter(input, node.predicate.clone()),
                LogicalPlan::Unnest(_) => Ok(plan.with_new_exprs(Vec::new(), vec![input])?),
                _ => Ok(input),
            };
            match plan {
                LogicalPlan::TableScan(scan) => {
                    let sides = table::source_of(scan)
                        .and_then(|(id, _)| self.sources.get(&id))
                        .map_or(&[][..], |(_, sides)| sides);
                    let part = |side: &Side| {
                        let rows = table::rescan(
                            scan,
                            fresh_name(scan.table_name.table()),
                            &side.state,
                            Some(Arc::clone(&side.chosen)),
                        )?;
                        Ok::<_, Error>(Some(Delta {
                            plan: weighed(rows, like, lit(side.weight))?,
                            only_adds: side.weight > 0,
                        }))
                    };
                    sum(sides.iter().map(part).collect::<Result<Vec<_>>>()?)
                }
                LogicalPlan::Join(join) => self.of_join(join).await,
                LogicalPlan::Aggregate(Aggregate { input, .. }) | LogicalPlan::Window(Window { input, .. }) => {
                    let keys = rules::keys(plan);
                    let Some(changed) = self.keys_of(input, &keys).await? else { return Ok(None) };
                    let over = |input| {
                        Ok::<_, Error>(plan.with_new_exprs(plan.expressions(), vec![changed.restrict(input, &keys)?])?)
                    };
                    difference(over(LogicalPlan::clone(input))?, over(self.old(input)?)?, like)
                }
                _ => {
                    let mut parts = Vec::new();
                    for input in plan.inputs() {
                        parts.push(self.of(input).await?.map(|delta| delta.through(like, operator)).transpose()?);
                    }
                    sum(parts)
                }
            }
        })
    }

    /// The keys of the rows of a plan that have changed.
    pub(super) async fn keys_of(&self, plan: &LogicalPlan, keys: &[Expr]) -> Result<Option<Keys>> {
        match self.settled(self.of(plan).await?).await? {
            Some(delta) => Keys::of(self.planner, delta.plan, keys).await,
            None => Ok(None),
        }
    }

    /// Without the rows that cancel each other, and computed once if it is small.
    pub(super) async fn settled(&self, delta: Option<Delta>) -> Result<Option<Delta>> {
        let Some(Delta { mut plan, only_adds }) = delta else { return Ok(None) };
        let mut rows = held::collect(self.planner, &plan).await?;
        if rows.is_none() && !only_adds {
            plan = netted(self.planner, plan)?;
            rows = held::collect(self.planner, &plan).await?;
        }
        let Some(rows) = rows else { return Ok(Some(Delta { plan, only_adds })) };
        let rows = if only_adds { rows } else { held::net(&rows)? };
        let only_adds = rows
            .columns()
            .last()
            .is_some_and(|weights| weights.as_primitive::<Int64Type>().values().iter().all(|it| *it > 0));
        (rows.num_rows() > 0).then(|| Ok(Delta { plan: held::plan(&rows, plan.schema())?, only_adds })).transpose()
    }

    /// The plan over its sources as they were.
    fn old(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let earlier = |node: LogicalPlan| {
            let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
            let Some((before, _)) = table::source_of(scan).and_then(|(id, _)| self.sources.get(&id)) else {
                return Ok(Transformed::no(node));
            };
            let rows = table::rescan(scan, fresh_name(scan.table_name.table()), before, None)?;
            let values = renamed(weighted::columns(&rows), node.schema()).collect_vec();
            Ok(Transformed::yes(project(rows, values)?))
        };
        Ok(plan.clone().transform_up(earlier)?.data)
    }

    async fn of_join(&self, join: &Join) -> Result<Option<Delta>> {
        let is_key = |(left, right): &&(Expr, Expr)| {
            left.get_type(join.left.schema())
                .is_ok_and(|it| is_key_type(&it) && right.get_type(join.right.schema()).is_ok_and(|other| other == it))
        };
        let keys: [Vec<Expr>; 2] = join.on.iter().filter(is_key).cloned().unzip::<_, _, Vec<_>, Vec<_>>().into();
        let mut changes = [None, None];
        for ((change, input), keys) in changes.iter_mut().zip([&join.left, &join.right]).zip(&keys) {
            let Some(delta) = self.settled(self.of(input).await?).await? else { continue };
            let values = if keys.is_empty() { None } else { Keys::of(self.planner, delta.plan.clone(), keys).await? };
            let drops_nulls = join.null_equality == NullEquality::NullEqualsNothing;
            *change = Some((delta, values.map(|values| if drops_nulls { values.without_nulls() } else { values })));
        }
        let joining = Joining { deltas: self, join, keys, changes };
        use JoinType::{Full, Inner, Left, LeftAnti, LeftMark, LeftSemi, RightAnti};
        match join.join_type {
            Inner => sum([joining.of_own(Inner, 0, false)?, joining.of_own(Inner, 1, true)?]),
            kind @ (Left | LeftSemi | LeftAnti | LeftMark) => joining.of_kept(kind, 0),
            Full => {
                let nulls = join.left.schema().fields().iter().map(|field| {
                    Ok(Expr::Literal(
                        ScalarValue::try_new_null(field.data_type())?,
                        Some(FieldMetadata::from(field.as_ref())),
                    ))
                });
                let nulls = nulls.collect::<Result<Vec<_>>>()?;
                let padded = |rows: LogicalPlan| {
                    let values =
                        renamed(nulls.into_iter().chain(weighted::values(&rows)).collect(), &join.schema).collect_vec();
                    project(rows, values.into_iter().chain([ident(WEIGHT)]))
                };
                let unmatched =
                    joining.of_kept(RightAnti, 1)?.map(|delta| delta.through(&join.schema, padded)).transpose()?;
                sum([joining.of_kept(Left, 0)?, unmatched])
            }
            kind => joining.of_kept(kind, 1),
        }
    }
}

/// A join, and for its left and its right input the keys and any change.
struct Joining<'a> {
    deltas: &'a Deltas<'a>,
    join: &'a Join,
    keys: [Vec<Expr>; 2],
    changes: [Option<(Delta, Option<Keys>)>; 2],
}

impl Joining<'_> {
    /// An input, narrowed to what can match the keys of a change.
    fn input(&self, side: usize, is_old: bool, near: &Option<Keys>) -> Result<LogicalPlan> {
        let input = if side == 0 { &self.join.left } else { &self.join.right };
        let input = if is_old { self.deltas.old(input)? } else { LogicalPlan::clone(input) };
        match near {
            Some(keys) => keys.narrow(input, &self.keys[side]),
            None => Ok(input),
        }
    }

    /// `own` takes the place of one `side`.
    fn joined(&self, kind: JoinType, side: usize, own: LogicalPlan, other: LogicalPlan) -> Result<LogicalPlan> {
        let (Join { on, filter, null_equality, .. }, (left, right)) =
            (self.join.clone(), if side == 0 { (own, other) } else { (other, own) });
        Ok(LogicalPlan::Join(Join::try_new(
            Arc::new(left),
            Arc::new(right),
            on,
            filter,
            kind,
            JoinConstraint::On,
            null_equality,
            false,
        )?))
    }

    fn names(&self, kind: JoinType) -> Result<DFSchema> {
        Ok(datafusion::logical_expr::build_join_schema(self.join.left.schema(), self.join.right.schema(), &kind)?)
    }

    /// What one side's own change does, where each of its rows is joined by itself.
    fn of_own(&self, kind: JoinType, side: usize, meets_old: bool) -> Result<Option<Delta>> {
        let Some((delta, keys)) = &self.changes[side] else { return Ok(None) };
        let other = self.input(1 - side, meets_old, keys)?;
        delta.clone().through(&self.names(kind)?, |own| self.joined(kind, side, own, other)).map(Some)
    }

    /// For a join that keeps the rows of one side: that side's own change, and what the other's does to its old rows.
    fn of_kept(&self, kind: JoinType, side: usize) -> Result<Option<Delta>> {
        let own = self.of_own(kind, side, false)?;
        let Some((_, keys)) = &self.changes[1 - side] else { return Ok(own) };
        let kept = match keys {
            Some(keys) => keys.restrict(self.input(side, true, &None)?, &self.keys[side])?,
            None => self.input(side, true, &None)?,
        };
        let with = |is_old| self.joined(kind, side, kept.clone(), self.input(1 - side, is_old, keys)?);
        sum([own, difference(with(false)?, with(true)?, &self.names(kind)?)?])
    }
}
