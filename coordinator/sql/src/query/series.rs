//! The rows of `range` and `generate_series`, in a form that reaches a worker whole.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

/// DataFusion's encoding of a series forgets that its one column is not wanted. So that is an operator of its own here.
#[derive(Debug)]
pub(super) struct Series(pub(super) Arc<dyn TableProvider>);

#[async_trait]
impl TableProvider for Series {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if projection.is_none_or(|columns| !columns.is_empty()) {
            return self.0.scan(session, projection, filters, limit).await;
        }
        let rows = self.0.scan(session, None, filters, limit).await?;
        Ok(Arc::new(ProjectionExec::try_new(Vec::<ProjectionExpr>::new(), rows)?))
    }
}
