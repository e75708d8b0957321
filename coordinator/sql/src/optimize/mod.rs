//! The rules for physical plans: DataFusion's, with Calve's own for ordering joins and for handing filters to scans.

mod estimate;
mod hints;
mod joins;
mod order;
mod planner;
mod region;
mod selectivity;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};

pub(crate) use planner::PhysicalPlanner;

type Plan = Arc<dyn ExecutionPlan>;
type Expr = Arc<dyn PhysicalExpr>;

pub(crate) fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let replace = |rule: Arc<dyn PhysicalOptimizerRule + Send + Sync>| match rule.name() {
        name if name == JoinSelection::new().name() => Some(Arc::new(Rule("joins", joins::arrange)) as _),
        // It answers `count(DISTINCT a)` from a filter's estimate. Manifests answer what is certain.
        name if name == AggregateStatistics::new().name() => None,
        name if name == FilterPushdown::new().name() => None,
        name if name == FilterPushdown::new_post_optimization().name() => {
            Some(Arc::new(Rule("hints", |plan, _| hints::hand_down(plan, Vec::new()))) as _)
        }
        _ => Some(rule),
    };
    PhysicalOptimizer::new().rules.into_iter().filter_map(replace).collect()
}

#[derive(Debug)]
struct Rule(&'static str, fn(Plan, &ConfigOptions) -> Result<Plan>);

impl PhysicalOptimizerRule for Rule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.1(plan, config)
    }

    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn column(plan: &Plan, index: usize) -> Expr {
    Arc::new(Column::new(plan.schema().field(index).name(), index))
}

fn index_of(expr: &Expr) -> Option<usize> {
    expr.downcast_ref().map(Column::index)
}

fn projected<T: Clone>(all: Vec<T>, projection: Option<&[usize]>) -> Vec<T> {
    match projection {
        Some(indexes) => indexes.iter().map_while(|&index| all.get(index).cloned()).collect(),
        None => all,
    }
}
