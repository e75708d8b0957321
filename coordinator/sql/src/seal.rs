//! The edge of what a policy or a secure view hides, in a logical plan.
//!
//! No expression of the caller's gets past it, since one that fails on a hidden row would tell of that row. Only a
//! comparison of a stored column with constants does, which cannot fail, and lets the scan skip files.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use calve_worker::SealExec;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, Result, internal_err};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Extension, Filter, LogicalPlan, Operator, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::optimizer::optimizer::ApplyOrder;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
struct Seal {
    /// Of the table or view.
    name: String,
    input: LogicalPlan,
}

pub(crate) fn seal(name: String, input: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(Seal { name, input }) })
}

fn as_seal(plan: &LogicalPlan) -> Option<&Seal> {
    if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
}

pub(crate) fn is_seal(plan: &LogicalPlan) -> bool {
    as_seal(plan).is_some()
}

pub(crate) fn has_seal(plan: &LogicalPlan) -> Result<bool> {
    let stop_at_seal =
        |node: &LogicalPlan| Ok(if is_seal(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(plan.apply_with_subqueries(stop_at_seal)? == TreeNodeRecursion::Stop)
}

/// A line for each node, and none for what lies within a seal.
pub(crate) fn describe(plan: &LogicalPlan, depth: usize, lines: &mut Vec<String>) {
    lines.push(format!("{}{}", "  ".repeat(depth), plan.display()));
    if as_seal(plan).is_none() {
        plan.inputs().into_iter().for_each(|input| describe(input, depth + 1, lines));
    }
}

/// By default, an extension lets no filter through.
impl UserDefinedLogicalNodeCore for Seal {
    fn name(&self) -> &str {
        "Protected"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Protected: {}", self.name)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        inputs
            .pop()
            .map_or_else(|| internal_err!("a seal has one input"), |input| Ok(Self { name: self.name.clone(), input }))
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }
}

/// The column of a test that cannot fail, whatever the value.
fn tested_column(test: &Expr) -> Option<&Column> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let is_constant = |value: &Expr| value.as_literal().is_some_and(|value| !value.data_type().is_nested());
    match test {
        Expr::BinaryExpr(BinaryExpr { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }) => {
            left.try_as_col().filter(|_| is_constant(right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Or, right }) => {
            tested_column(left).filter(|it| tested_column(right) == Some(it))
        }
        Expr::InList(test) => test.expr.try_as_col().filter(|_| test.list.iter().all(is_constant)),
        Expr::IsNull(value) | Expr::IsNotNull(value) => value.try_as_col(),
        _ => None,
    }
}

/// Whether a column is a table's own. One that is computed might fail for the rows that the plan leaves out.
fn is_stored(plan: &LogicalPlan, column: &Column) -> bool {
    let Some(index) = plan.schema().maybe_index_of_column(column) else { return false };
    match plan {
        LogicalPlan::TableScan(_) => true,
        LogicalPlan::Projection(node) => {
            let source = node.expr.get(index).map(|source| source.clone().unalias());
            source.as_ref().and_then(Expr::try_as_col).is_some_and(|source| is_stored(&node.input, source))
        }
        LogicalPlan::SubqueryAlias(node) => is_stored(&node.input, &node.input.schema().qualified_field(index).into()),
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::Extension(_) => {
            plan.inputs().into_iter().any(|input| is_stored(input, column))
        }
        _ => false,
    }
}

#[derive(Debug)]
pub(crate) struct PassHarmlessFilters;

impl OptimizerRule for PassHarmlessFilters {
    fn name(&self) -> &str {
        "pass_harmless_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
        let Some(Seal { name, input }) = as_seal(&filter.input) else { return Ok(Transformed::no(plan)) };
        let is_harmless = |test: &Expr| tested_column(test).is_some_and(|column| is_stored(input, column));
        let (passed, kept): (Vec<_>, Vec<_>) =
            split_conjunction(&filter.predicate).into_iter().cloned().partition(is_harmless);
        if passed.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let filtered = |tests, input| match conjunction(tests) {
            Some(test) => Filter::try_new(test, Arc::new(input)).map(LogicalPlan::Filter),
            None => Ok(input),
        };
        filtered(kept, seal(name.clone(), filtered(passed, input.clone())?)).map(Transformed::yes)
    }
}

#[derive(Debug)]
pub(crate) struct SealPlanner;

#[async_trait]
impl ExtensionPlanner for SealPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        Ok(inputs
            .first()
            .filter(|_| node.as_any().is::<Seal>())
            .map(|input| Arc::new(SealExec(Arc::clone(input))) as _))
    }
}
