//! Takes neighbouring inner joins apart into inputs and conditions, and puts them together again in another order.
//!
//! In between, the columns of all inputs are numbered through, and expressions use those numbers.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use calve_worker::expressions::{may_fail, rewritten};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::{Column, case, lit};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, HashJoinExecBuilder, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;

use super::estimate::Estimate;
use super::joins::{Planned, mismatched_keys, with_sides};
use super::order::{Graph, Inputs, Tree};
use super::selectivity::selectivity;
use super::{Expr, Plan, column, index_of, projected};

pub(super) struct Region {
    schema: SchemaRef,
    leaves: Vec<Plan>,
    /// For each column, its leaf and field.
    columns: Vec<(usize, FieldRef)>,
    output: Vec<usize>,
    /// Sets of keys that are all equal. A key has one column.
    classes: Vec<Vec<(usize, Expr)>>,
    /// With the leaves that must be joined before each is tried.
    conditions: Vec<(Inputs, Expr)>,
    joins: u32,
}

struct InnerJoin<'a> {
    on: &'a [(Expr, Expr)],
    filter: Option<&'a JoinFilter>,
    projection: Option<&'a [usize]>,
}

/// Some leaves joined, with the numbers of the columns that they give.
type Part = (Planned, Vec<usize>);

fn as_inner_join(plan: &Plan) -> Option<InnerJoin<'_>> {
    let join = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let is_free = |key: &Expr, side: &Plan| collect_columns(key).len() == 1 && !may_fail(key, &side.schema());
        let is_plain = *join.join_type() == JoinType::Inner
            && mismatched_keys(join).is_none()
            && join.null_equality() == NullEquality::NullEqualsNothing
            && join.on().iter().all(|(left, right)| is_free(left, join.left()) && is_free(right, join.right()));
        is_plain.then(|| InnerJoin { on: join.on(), filter: join.filter(), projection: join.projection.as_deref() })
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        let projection = join.projection().as_deref();
        (*join.join_type() == JoinType::Inner).then(|| InnerJoin { on: &[], filter: join.filter(), projection })
    } else {
        plan.is::<CrossJoinExec>().then_some(InnerJoin { on: &[], filter: None, projection: None })
    };
    join.filter(|join| plan.fetch().is_none() && !join.filter.is_some_and(|it| is_volatile(it.expression())))
}

/// The input of a projection that only picks columns of an inner join, and those columns.
fn as_picking(plan: &Plan) -> Option<(&Plan, Vec<usize>)> {
    let projection = plan.downcast_ref::<ProjectionExec>()?;
    let picked: Vec<_> = projection.expr().iter().map(|it| index_of(&it.expr)).collect::<Option<_>>()?;
    let (input, before, after) = (projection.input(), projection.input().schema(), plan.schema());
    let is_same = picked.iter().zip(after.fields()).all(|(&at, it)| before.field(at).metadata() == it.metadata());
    (is_same && (as_inner_join(input).is_some() || as_picking(input).is_some())).then_some((input, picked))
}

impl Region {
    /// Nothing unless `plan` joins three inputs or more.
    pub(super) fn of(plan: &Plan) -> Option<Self> {
        as_inner_join(plan)?;
        let (leaves, columns, output, classes, conditions) = Default::default();
        let mut region = Self { schema: plan.schema(), leaves, columns, output, classes, conditions, joins: 0 };
        region.output = region.add(plan)?;
        (region.leaves.len() > 2).then_some(region)
    }

    pub(super) fn leaves(&self) -> Vec<&Plan> {
        self.leaves.iter().collect()
    }

    /// Gives the numbers of the plan's columns.
    fn add(&mut self, plan: &Plan) -> Option<Vec<usize>> {
        let has_room = self.joins + 1 < Inputs::BITS;
        if let Some((input, picked)) = as_picking(plan).filter(|_| has_room) {
            return Some(projected(self.add(input)?, Some(&picked)));
        }
        let (first_leaf, first_column) = (self.leaves.len(), self.columns.len());
        let Some(join) = as_inner_join(plan).filter(|_| has_room) else {
            self.columns.extend(plan.schema().fields().iter().map(|field| (first_leaf, Arc::clone(field))));
            self.leaves.push(Arc::clone(plan));
            return Some((first_column..self.columns.len()).collect());
        };
        self.joins += 1;
        let (left, right) = (self.add(plan.children()[0])?, self.add(plan.children()[1])?);
        for (one, other) in join.on {
            let key = |key, side| self.numbered(key, side).and_then(|key| Some((*used(&key).first()?, key)));
            let keys = vec![key(one, &left)?, key(other, &right)?];
            let joined = self.classes.extract_if(.., |class| keys.iter().any(|key| class.contains(key))).concat();
            self.classes.push(joined.into_iter().chain(keys).unique().collect());
        }
        if let Some(filter) = join.filter {
            let columns = filter.column_indices().iter();
            let columns = columns.map(|it| if it.side == JoinSide::Left { left[it.index] } else { right[it.index] });
            let columns = columns.collect_vec();
            // One part may guard another that fails, and so may the joins beneath.
            if may_fail(filter.expression(), filter.schema()) {
                let beneath = (first_leaf..self.leaves.len()).map(|leaf| 1 << leaf).sum();
                self.conditions.push((beneath, self.numbered(filter.expression(), &columns)?));
            } else {
                for part in split_conjunction(filter.expression()) {
                    let part = self.numbered(part, &columns)?;
                    self.conditions.push((self.leaves_of(used(&part)), part));
                }
            }
        }
        Some(projected([left, right].concat(), join.projection))
    }

    fn numbered(&self, expr: &Expr, numbers: &[usize]) -> Option<Expr> {
        rewritten(expr, &|index| numbers.get(index).map(|&number| self.column(number, number)))
    }

    /// An expression on the region's columns, as one on rows that have these.
    fn placed(&self, expr: &Expr, numbers: &[usize]) -> Result<Expr> {
        let placed = rewritten(expr, &|number| Some(self.column(number, numbers.iter().position(|&it| it == number)?)));
        placed.ok_or_else(|| internal_datafusion_err!("a join lacks a column of {expr}"))
    }

    fn column(&self, number: usize, index: usize) -> Expr {
        Arc::new(Column::new(self.columns[number].1.name(), index))
    }

    fn leaves_of(&self, numbers: impl IntoIterator<Item = usize>) -> Inputs {
        numbers.into_iter().fold(0, |all, number| all | 1 << self.columns[number].0)
    }

    /// The same rows and columns, from the leaves as they have been planned.
    pub(super) fn rebuilt(&self, leaves: &[Planned], config: &ConfigOptions) -> Result<Planned> {
        let values = leaves.iter().flat_map(|leaf| leaf.estimate.columns.iter().copied()).collect_vec();
        let keys =
            |class: &Vec<(usize, Expr)>| class.iter().map(|&(at, _)| (self.leaves_of([at]), values[at])).collect();
        let graph = Graph {
            rows: leaves.iter().map(|leaf| leaf.estimate.rows).collect(),
            classes: self.classes.iter().map(keys).collect(),
            conditions: self.conditions.iter().map(|(needs, it)| (*needs, selectivity(it, &values))).collect(),
        };
        let tree = graph.best().ok_or_else(|| internal_datafusion_err!("no order was found for a join"))?;
        let (joined, numbers) = self.build(&tree, leaves, &mut self.conditions.clone(), config)?;
        let places = self.output.iter().filter_map(|number| numbers.iter().position(|it| it == number));
        let columns =
            places.zip(self.schema.fields()).map(|(at, field)| (column(&joined.plan, at), field.name().clone()));
        let plan = ProjectionExec::try_new_with_schema_metadata(columns, Arc::clone(&joined.plan), &self.schema)?;
        with_sides(Arc::new(plan), &[&joined.estimate], config)
    }

    /// Takes the conditions that it applies out of `open`.
    fn build(
        &self,
        tree: &Tree,
        leaves: &[Planned],
        open: &mut Vec<(Inputs, Expr)>,
        config: &ConfigOptions,
    ) -> Result<Part> {
        let Some([left, right]) = &tree.sides else {
            let leaf = tree.inputs.ilog2() as usize;
            return Ok((leaves[leaf].clone(), self.columns.iter().positions(|(of, _)| *of == leaf).collect()));
        };
        let (left_inputs, right_inputs) = (left.inputs, right.inputs);
        let (left, left_numbers) = self.build(left, leaves, open, config)?;
        let (right, right_numbers) = self.build(right, leaves, open, config)?;

        let mut on = Vec::new();
        for class in &self.classes {
            let (own, other) = (self.keys(class, left_inputs), self.keys(class, right_inputs));
            let pairs =
                own.iter().take(1).cartesian_product(&other).chain(own.iter().skip(1).cartesian_product(other.first()));
            for ((_, own), (_, other)) in pairs {
                on.push((self.placed(own, &left_numbers)?, self.placed(other, &right_numbers)?));
            }
        }
        let due = open.extract_if(.., |(needs, _)| *needs & !tree.inputs == 0).map(|(_, it)| it).collect_vec();
        let filter =
            (!due.is_empty()).then(|| self.filter(&self.all_of(due)?, &left_numbers, &right_numbers)).transpose()?;

        let open_classes =
            self.classes.iter().filter(|class| self.leaves_of(class.iter().map(|it| it.0)) & !tree.inputs != 0);
        let keys = open_classes.flat_map(|class| self.keys(class, tree.inputs)).map(|key| key.0);
        let needed =
            keys.chain(open.iter().flat_map(|(_, it)| used(it))).chain(self.output.iter().copied()).collect_vec();
        let all = [left_numbers, right_numbers].concat();
        let kept = Some(all.iter().positions(|number| needed.contains(number)).collect_vec());
        let mut kept = kept.filter(|kept| !kept.is_empty() && kept.len() < all.len());
        let plan: Plan = match filter {
            _ if !on.is_empty() => {
                let join = HashJoinExecBuilder::new(left.plan, right.plan, on, JoinType::Inner);
                join.with_filter(filter).with_projection(kept.clone()).build_exec()?
            }
            Some(_) => {
                Arc::new(NestedLoopJoinExec::try_new(left.plan, right.plan, filter, &JoinType::Inner, kept.clone())?)
            }
            None => {
                kept = None;
                Arc::new(CrossJoinExec::new(left.plan, right.plan))
            }
        };
        let Planned { plan, estimate } = with_sides(plan, &[&left.estimate, &right.estimate], config)?;
        let numbers = projected(all, kept.as_deref());
        Ok((Planned { plan, estimate: Estimate { rows: tree.rows, ..estimate } }, numbers))
    }

    /// The keys of a class that these leaves, once joined, are to be compared by. If the keys are of several leaves,
    /// they have been found equal, and the first stands for all.
    fn keys<'a>(&self, class: &'a [(usize, Expr)], inputs: Inputs) -> Vec<&'a (usize, Expr)> {
        let mut keys = class.iter().filter(|key| self.leaves_of([key.0]) & inputs != 0).collect_vec();
        if self.leaves_of(keys.iter().map(|key| key.0)).count_ones() > 1 {
            keys.truncate(1);
        }
        keys
    }

    /// DataFusion's AND may try its right side on rows that its left has ruled out.
    fn all_of(&self, conditions: Vec<Expr>) -> Result<Expr> {
        let schema = Schema::new(self.columns.iter().map(|(_, field)| Arc::clone(field)).collect_vec());
        let (risky, safe): (Vec<_>, Vec<_>) = conditions.into_iter().partition(|it| may_fail(it, &schema));
        let mut steps = conjunction_opt(safe).into_iter().chain(risky);
        let first = steps.next().unwrap_or_else(|| lit(true));
        steps.try_fold(first, |earlier, next| case(None, vec![(earlier, next)], Some(lit(false))))
    }

    fn filter(&self, condition: &Expr, left: &[usize], right: &[usize]) -> Result<JoinFilter> {
        let used = used(condition);
        let [on_left, on_right] = [left, right].map(|side| side.iter().positions(|it| used.contains(it)).collect_vec());
        let numbers = on_left.iter().map(|&at| left[at]).chain(on_right.iter().map(|&at| right[at])).collect_vec();
        let schema = Schema::new(numbers.iter().map(|&number| Arc::clone(&self.columns[number].1)).collect_vec());
        let columns = JoinFilter::build_column_indices(on_left, on_right);
        Ok(JoinFilter::new(self.placed(condition, &numbers)?, columns, Arc::new(schema)))
    }
}

fn used(expr: &Expr) -> Vec<usize> {
    collect_columns(expr).iter().map(Column::index).collect()
}
