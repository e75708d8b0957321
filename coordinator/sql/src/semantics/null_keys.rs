//! Makes join keys of `IS NOT DISTINCT FROM`, but only once a plan is optimized.
//!
//! A join has one flag for whether the nulls in its keys match. DataFusion's rules regroup joins and move keys between
//! them without regard to it, after which `=` matches nulls, or `IS NOT DISTINCT FROM` does not.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

/// DataFusion's rules, which leave such conditions as they are.
pub(super) fn rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let replace = |rule: Arc<dyn OptimizerRule + Send + Sync>| match rule.name() == ExtractEquijoinPredicate.name() {
        true => Arc::new(EqualKeys),
        false => rule,
    };
    Optimizer::new().rules.into_iter().map(replace).collect()
}

pub(crate) fn with_null_keys(optimized: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    optimized.transform_up_with_subqueries(|node| ExtractEquijoinPredicate.rewrite(node, config)).data()
}

#[derive(Debug)]
struct EqualKeys;

impl OptimizerRule for EqualKeys {
    fn name(&self) -> &str {
        "equal_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        ExtractEquijoinPredicate.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(before) = &plan else { return Ok(Transformed::no(plan)) };
        let keyed = ExtractEquijoinPredicate.rewrite(plan.clone(), config)?;
        Ok(match &keyed.data {
            LogicalPlan::Join(after) if after.null_equality != before.null_equality => Transformed::no(plan),
            _ => keyed,
        })
    }
}
