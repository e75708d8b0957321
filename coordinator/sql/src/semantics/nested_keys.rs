//! Sorts and joins on arrays, maps and objects go without the filters that DataFusion derives from the rows seen so far.
//! Those order inner nulls in their own way, and fail on maps.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};

type Plan = Arc<dyn ExecutionPlan>;

/// DataFusion's rules, with a guard around the one that hands such filters down.
pub(super) fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let (mut rules, guarded) = (PhysicalOptimizer::new().rules, Guarded(FilterPushdown::new_post_optimization()));
    if let Some(rule) = rules.iter_mut().find(|rule| rule.name() == guarded.name()) {
        *rule = Arc::new(guarded);
    }
    rules
}

fn is_nested(key: &Arc<dyn PhysicalExpr>, input: &Plan) -> bool {
    key.data_type(&input.schema()).is_ok_and(|data_type| data_type.is_nested())
}

/// A sort with a limit applies its filter to its own input, whatever the settings say.
fn sort_fully(node: Plan) -> Result<Transformed<Plan>> {
    if let Some(sort) = node.downcast_ref::<SortExec>()
        && let Some(limit) = sort.fetch()
        && sort.expr().iter().any(|key| is_nested(&key.expr, sort.input()))
    {
        return Ok(Transformed::yes(Arc::new(LocalLimitExec::new(Arc::new(sort.with_fetch(None)), limit))));
    }
    Ok(Transformed::no(node))
}

#[derive(Debug)]
struct Guarded(FilterPushdown);

impl PhysicalOptimizerRule for Guarded {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let has_nested_key = |join: &HashJoinExec| join.on().iter().any(|(key, _)| is_nested(key, join.left()));
        let mut config = config.clone();
        config.optimizer.enable_join_dynamic_filter_pushdown &=
            !plan.exists(|node| Ok(node.downcast_ref().is_some_and(has_nested_key)))?;
        self.0.optimize(plan.transform_up(sort_fully).data()?, &config)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
