//! The tables and functions that DataFusion's SQL planner may ask for. It cannot wait, so tables are loaded first.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use calve_catalog::{ErrorKind, INFORMATION_SCHEMA, Table};
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::{DFSchema, Result as DfResult, TableReference, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::ObjectName;
use futures::future::join_all;

use super::Planner;
use crate::parse::Name;
use crate::statements::information_schema;
use crate::{Error, Result, semantics, table};

/// A name that the catalog lacks may be a common table expression's, so its error waits until the planner asks.
pub(super) struct Tables {
    sources: HashMap<TableReference, Result<Arc<dyn TableSource>, calve_catalog::Error>>,
    pub(super) read: Vec<Table>,
}

impl Tables {
    pub(super) fn schema(&self, name: &ObjectName) -> Option<SchemaRef> {
        Some(self.sources.get(&reference(name).ok()?)?.as_ref().ok()?.schema())
    }

    pub(super) fn schemas(&self) -> impl Iterator<Item = SchemaRef> {
        self.sources.values().flatten().map(|table| table.schema())
    }
}

fn reference(name: &ObjectName) -> DfResult<TableReference> {
    object_name_to_table_reference(name.clone(), true)
}

pub(super) async fn load(planner: &Planner<'_>, names: Vec<ObjectName>) -> Result<Tables> {
    let (mut tables, mut read) = (HashMap::new(), Vec::new());
    for (name, loaded) in names.iter().zip(join_all(names.iter().map(|name| load_one(planner, name))).await) {
        match loaded {
            Ok((provider, table)) => {
                tables.entry(reference(name)?).or_insert(Ok(provider_as_source(provider)));
                read.extend(table);
            }
            Err(Error::Catalog(error)) if error.kind() == ErrorKind::NotFound => {
                _ = tables.insert(reference(name)?, Err(error))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Tables { sources: tables, read })
}

async fn load_one(planner: &Planner<'_>, name: &ObjectName) -> Result<(Arc<dyn TableProvider>, Option<Table>)> {
    let path = planner.session.table(&Name::of(name)?)?;
    if path.schema.stored() == INFORMATION_SCHEMA {
        return Ok((information_schema::table(&planner.view, &path).await?, None));
    }
    let table = planner.view.table(&path).await?;
    Ok((table::provider(Arc::clone(&planner.engine.catalog), table.clone(), planner.session.time_zone())?, Some(table)))
}

pub(super) struct Provider<'a> {
    pub(super) state: &'a SessionState,
    pub(super) tables: &'a Tables,
}

impl ContextProvider for Provider<'_> {
    fn get_table_source(&self, name: TableReference) -> DfResult<Arc<dyn TableSource>> {
        let table =
            self.tables.sources.get(&name).ok_or_else(|| plan_datafusion_err!("table {name} does not exist"))?;
        Ok(table.clone().map_err(Error::from)?)
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> DfResult<Arc<dyn TableSource>> {
        let function = self.state.table_functions().get(&name.to_lowercase());
        let function = function.ok_or_else(|| plan_datafusion_err!("table function {name} does not exist"))?;
        let args = args.into_iter().map(|arg| semantics::settle(self.state, arg, &DFSchema::empty()));
        let args = args.collect::<DfResult<Vec<_>>>()?;
        Ok(provider_as_source(function.create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))?))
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
