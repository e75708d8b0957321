//! A view of `information_schema` with a row for each table or part of one, made only for the tables that a query's
//! conditions on `table_schema` and `table_name` let through.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use calve_catalog::View;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result as DfResult};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use futures::future::BoxFuture;

use super::listing::FoundSchema;
use crate::Result;

/// What a scan needs of a view. It may be given more.
pub(super) struct Asked {
    pub(super) view: View,
    pub(super) schemas: Vec<FoundSchema>,
    names: Condition,
    /// Those that it reads.
    columns: Vec<String>,
}

impl Asked {
    pub(super) fn has_table(&self, name: &str) -> bool {
        self.names.may_hold(name)
    }

    pub(super) fn has_any_column(&self, names: &[&str]) -> bool {
        self.columns.iter().any(|column| names.contains(&column.as_str()))
    }
}

type Rows = fn(Asked) -> BoxFuture<'static, Result<Arc<dyn TableProvider>>>;

pub(super) async fn table(view: &View, schemas: Vec<FoundSchema>, rows: Rows) -> Result<Arc<dyn TableProvider>> {
    let nothing = Asked { view: view.clone(), schemas: Vec::new(), names: Condition(None), columns: Vec::new() };
    Ok(Arc::new(Narrowed { columns: rows(nothing).await?.schema(), view: view.clone(), schemas, rows }))
}

struct Narrowed {
    columns: SchemaRef,
    view: View,
    schemas: Vec<FoundSchema>,
    rows: Rows,
}

#[async_trait]
impl TableProvider for Narrowed {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.columns)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DfResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let schemas = Condition::on("table_schema", filters, state);
        let is_read = |index| projection.is_none_or(|read| read.contains(&index));
        let columns = self.columns.fields().iter().enumerate().filter(|(index, _)| is_read(*index));
        let asked = Asked {
            view: self.view.clone(),
            schemas: self.schemas.iter().filter(|schema| schemas.may_hold(&schema.info.name)).cloned().collect(),
            names: Condition::on("table_name", filters, state),
            columns: columns.map(|(_, column)| column.name().clone()).collect(),
        };
        (self.rows)(asked).await?.scan(state, projection, &[], limit).await
    }
}

impl fmt::Debug for Narrowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Narrowed").field(&self.columns).finish()
    }
}

/// The filters that read one column of text and nothing else. They stay in the plan, so one that cannot be tried here,
/// or fails, lets everything through.
struct Condition(Option<(SchemaRef, Arc<dyn PhysicalExpr>)>);

impl Condition {
    fn on(column: &str, filters: &[Expr], state: &dyn Session) -> Self {
        let reads_only_it = |filter: &&Expr| filter.column_refs().iter().all(|read| read.name == column);
        let Some(filter) = conjunction(filters.iter().filter(reads_only_it).cloned()) else { return Self(None) };
        let schema = Arc::new(Schema::new(vec![Field::new(column, DataType::Utf8, true)]));
        let planned = DFSchema::try_from(Arc::clone(&schema)).and_then(|it| state.create_physical_expr(filter, &it));
        Self(planned.ok().map(|filter| (schema, filter)))
    }

    fn may_hold(&self, value: &str) -> bool {
        let holds = || {
            let (schema, filter) = self.0.as_ref()?;
            let row = RecordBatch::try_new(Arc::clone(schema), vec![Arc::new(StringArray::from(vec![value]))]).ok()?;
            Some(filter.evaluate(&row).ok()?.into_array(1).ok()?.as_boolean_opt()?.has_true())
        };
        holds().unwrap_or(true)
    }
}
