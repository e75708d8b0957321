//! The tables and functions that DataFusion's SQL planner may ask for.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::{DFSchema, Result as DfResult, TableReference, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};

use super::series::Series;
use super::tables::Tables;
use crate::semantics;

pub(super) struct Provider<'a> {
    pub(super) state: &'a SessionState,
    tables: [Arc<dyn RelationPlanner>; 1],
}

impl<'a> Provider<'a> {
    pub(super) fn new(state: &'a SessionState, tables: Arc<Tables>) -> Self {
        Self { state, tables: [tables] }
    }
}

impl ContextProvider for Provider<'_> {
    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.tables
    }

    /// [`Tables`] has planned every name but those of common table expressions.
    fn get_table_source(&self, name: TableReference) -> DfResult<Arc<dyn TableSource>> {
        Err(plan_datafusion_err!("table {name} does not exist"))
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> DfResult<Arc<dyn TableSource>> {
        if name == super::flatten::NAME {
            return super::flatten::placeholder(&args);
        }
        if name == super::flatten::SPLIT {
            return super::flatten::split_placeholder(self.state, &args);
        }
        let function = self.state.table_functions().get(&name.to_lowercase());
        let function = function.ok_or_else(|| plan_datafusion_err!("table function {name} does not exist"))?;
        let args = args.into_iter().map(|arg| semantics::settle(self.state, arg, &DFSchema::empty()));
        let args = args.collect::<DfResult<Vec<_>>>()?;
        let rows = function.create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))?;
        Ok(provider_as_source(Arc::new(Series(rows))))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> DfResult<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(semantics::Types::new(self.options())))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
