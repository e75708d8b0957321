//! DataFusion's physical planner, which also knows seals, and what manifests can answer.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner as _};

use super::Plan;
use crate::seal::SealPlanner;
use crate::table::answer_from_manifests;

#[derive(Debug)]
pub(crate) struct PhysicalPlanner;

#[async_trait]
impl QueryPlanner for PhysicalPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let answered = answer_from_manifests(plan, session).await?;
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(SealPlanner)]);
        planner.create_physical_plan(answered.as_ref().unwrap_or(plan), session).await
    }
}
