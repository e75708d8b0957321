//! Where Calve's SQL means something else than DataFusion's.
//!
//! Before DataFusion coerces types, [`conversions`] settles the conversions that it would get wrong. After it,
//! [`overflow`] replaces the operators that would wrap around.

mod conversions;
mod overflow;
mod planners;

use std::sync::Arc;

use calve_worker::Runtime;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{Analyzer, AnalyzerRule};
use datafusion::prelude::SessionConfig;

pub(crate) use planners::Types;

pub(crate) fn session_state(runtime: &Runtime, time_zone: &str, is_cluster: bool) -> SessionState {
    let mut config = SessionConfig::from_env().unwrap_or_default().with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.sql_parser.parse_float_as_decimal = true;
    // Such a subquery's value would stay in the process that computed it.
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = !is_cluster;

    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(conversions::Conversions));
    rules.push(Arc::new(overflow::Overflow));
    let mut builder = SessionStateBuilder::new().with_config(config).with_default_features().with_analyzer_rules(rules);
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(planners::Operators));
    runtime.configure(builder, time_zone).build()
}

/// Gives an expression outside any plan the meaning that it would have in one, and folds its constants.
pub(crate) fn settle(state: &SessionState, expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let context = SimplifyContext::builder()
        .with_schema(Arc::new(schema.clone()))
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplifier = ExprSimplifier::new(context.build());
    let expr = expr.transform_up(|expr| conversions::rewrite(expr, schema)).data()?;
    let expr = simplifier.coerce(expr, schema)?.transform_up(|expr| overflow::rewrite(expr, schema)).data()?;
    simplifier.simplify(expr)
}

/// Rewrites every expression of one node from the leaves up, and keeps the names of its columns.
fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
    })
}

impl AnalyzerRule for conversions::Conversions {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(conversions::rewrite_node).data()
    }

    fn name(&self) -> &str {
        "conversions"
    }
}

impl AnalyzerRule for overflow::Overflow {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|plan| rewrite_expressions(plan, overflow::rewrite)).data()
    }

    fn name(&self) -> &str {
        "overflow"
    }
}
