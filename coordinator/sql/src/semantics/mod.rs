//! Where Calve's SQL means something else than DataFusion's.
//!
//! Before DataFusion coerces types, [`conversions`] settles the conversions that it would get wrong, and [`logic`] the
//! conditions. After it, [`overflow`] replaces the operators that would wrap around. [`variants`] and [`geometries`]
//! go first of all, since DataFusion does not know those types.

mod assignment;
mod common;
mod conversions;
mod geometries;
mod logic;
mod maps;
mod mistakes;
mod nanoseconds;
mod null_keys;
mod numbers;
mod overflow;
mod planners;
mod rows;
mod subqueries;
mod totals;
mod typed;
mod uuids;
mod variants;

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

use crate::{optimize, seal};

pub(crate) use assignment::assign_extension;
pub(crate) use conversions::{as_wall_clock, with_seconds};
pub(crate) use nanoseconds::{has_stored_nanos, needs_nanos};
pub(crate) use null_keys::with_null_keys;
pub(crate) use planners::Types;
pub(crate) use rows::IN_ROWS;
pub(crate) use totals::{COUNTED, QUALIFIER_SEPARATOR};
pub(crate) use typed::{TYPED, TYPED_FUNCTIONS};
pub(crate) use variants::cast_to as cast_variant;
pub(crate) use variants::operators::{
    AS_BOOLEAN, AS_DOUBLE, AS_STRING, AS_VARIANT, OF_COLUMNS, STEP, UNIQUE, WITH_TYPE,
};
pub(crate) use variants::sequence::row_sequence;

pub(crate) fn session_state(runtime: &Runtime, time_zone: &str) -> SessionState {
    let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.sql_parser.parse_float_as_decimal = true;
    // That rule fails on a column that is selected twice, and `table::read_parts` does its work.
    options.optimizer.enable_leaf_expression_pushdown = false;

    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(Rule("extensions", rewrite_extensions)));
    rules.insert(1, Arc::new(Rule("conversions", conversions::rewrite_node)));
    rules.insert(2, Arc::new(Rule("logic", logic::rewrite_node)));
    rules.push(Arc::new(Rule("overflow", |plan| rewrite_expressions(plan, after_coercion))));
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_analyzer_rules(rules)
        .with_optimizer_rules(null_keys::rules())
        .with_optimizer_rule(Arc::new(variants::sequence::NumberRows))
        .with_optimizer_rule(Arc::new(seal::PassHarmlessFilters))
        .with_query_planner(Arc::new(optimize::PhysicalPlanner))
        .with_physical_optimizer_rules(optimize::physical_rules());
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
    let expr = expr.transform_up(|expr| extension_types(expr, schema)).data()?;
    let expr = expr.transform_up(|expr| conversions::rewrite(expr, schema)).data()?;
    let expr = simplifier.coerce(expr, schema)?.transform_up(|expr| after_coercion(expr, schema)).data()?;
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

fn extension_types(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let expr = totals::unwrap_casts(expr);
    if expr.transformed {
        return Ok(expr);
    }
    geometries::rewrite(expr.data, schema)?.transform_data(|expr| variants::rewrite(expr, schema))
}

fn rewrite_extensions(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let plan = geometries::rewrite_node(plan)?;
    let plan = variants::rewrite_node(rewrite_expressions(plan, extension_types)?.data)?;
    plan.recompute_schema().map(Transformed::yes)
}

fn after_coercion(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    overflow::rewrite(expr, schema)?
        .transform_data(|expr| conversions::hide_lossy_cast(expr, schema))?
        .transform_data(|expr| conversions::keep_wall_clock(expr, schema))
}

/// A rewrite of each node, from the leaves up.
#[derive(Debug)]
struct Rule(&'static str, fn(LogicalPlan) -> Result<Transformed<LogicalPlan>>);

impl AnalyzerRule for Rule {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(self.1).data()
    }

    fn name(&self) -> &str {
        self.0
    }
}
