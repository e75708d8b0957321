//! A query's syntax tree becomes a logical plan, over one view of the catalog.

mod calls;
mod case;
mod constant;
mod hidden;
mod labels;
mod literals;
mod mention;
mod parameters;
mod precedence;
mod provider;
mod scope;
mod survey;
mod tables;
mod travel;
mod using;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use calve_catalog::{Table, View};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Query, VisitMut};

use crate::{Engine, Result, Session, result};
use labels::Labels;
use provider::Provider;
use tables::Tables;

pub(crate) use parameters::{parameter_index, parameter_schema};
pub(crate) use tables::find_table;

/// What one statement is planned against. Every table that it names is read at the view's revision.
pub(crate) struct Planner<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) session: &'a Session,
    pub(crate) view: View,
    pub(crate) state: SessionState,
}

/// A query whose names are resolved, ready to be planned for any values of its parameters.
pub(crate) struct Bound {
    pub(crate) query: Query,
    tables: Arc<Tables>,
    labels: Labels,
}

impl Bound {
    pub(crate) fn tables(&self) -> &[Table] {
        &self.tables.read
    }
}

/// A query with its types settled, not yet optimized.
pub(crate) struct Planned {
    pub(crate) plan: LogicalPlan,
    /// The result, as a client will see it.
    pub(crate) schema: SchemaRef,
}

impl<'a> Planner<'a> {
    pub(crate) async fn new(engine: &'a Engine, session: &'a Session) -> Result<Self> {
        let view = engine.catalog.view(&session.principal).await?;
        Ok(Self { engine, session, view, state: engine.state(session) })
    }

    pub(crate) async fn bind(&self, query: &Query) -> Result<Bound> {
        let mut query = query.clone();
        let survey = survey::survey(&mut query)?;
        let mut tables = Tables::load(self, &survey.mentions).await?;
        case::respell(&mut query, &tables, survey.has_capitals)?;
        let labels = labels::label(&mut query);
        if survey.has_joins {
            using::spell_out(&mut query, &tables)?;
            labels::make_all_unique(&mut query);
        }
        if hidden::is_named(&query) {
            for (mention, columns) in hidden::resolve(&mut query, &tables)? {
                tables.add_hidden(self, mention, columns)?;
            }
            labels::make_all_unique(&mut query);
        }
        if survey.has_misread_condition {
            precedence::mend(&mut query);
        }
        calls::answer(self, &mut query, survey.calls).await?;
        literals::settle_types(&mut query, self.session.time_zone());
        Ok(Bound { query, tables: Arc::new(tables), labels })
    }

    /// Plans a query with one row of parameters. Without it they are null, which is enough to learn the types.
    pub(crate) fn plan(&self, bound: &Bound, parameters: Option<(&RecordBatch, usize)>) -> Result<Planned> {
        let plan = self.unbound_plan(bound, parameters.map(|(batch, _)| batch.schema()))?;
        let plan = parameters::bind(plan, parameters)?;
        let plan = self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| ())?;
        let fields = plan.schema().fields();
        let columns = fields.iter().zip(bound.labels.names(fields)).map(|(field, name)| result::column(name, field));
        Ok(Planned { schema: Arc::new(Schema::new(columns.collect::<Vec<_>>())), plan })
    }

    /// The types that the query suggests for its parameters.
    pub(crate) fn parameter_types(&self, bound: &Bound, count: usize) -> Result<Vec<Option<FieldRef>>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut types = self.unbound_plan(bound, None)?.get_parameter_fields()?;
        Ok((1..=count).map(|number| types.remove(&format!("${number}")).flatten()).collect())
    }

    /// A planner for expressions that stand alone, as those of `VALUES` do.
    pub(crate) fn expressions<'b>(
        &'b self,
        bound: &'b Bound,
        types: Option<SchemaRef>,
    ) -> impl FnMut(ast::Expr) -> Result<Expr> + 'b {
        let (provider, mut context) = (Provider::new(&self.state, Arc::clone(&bound.tables)), context(types));
        move |expr| Ok(sql_to_rel(&provider).sql_to_expr(expr, &DFSchema::empty(), &mut context)?)
    }

    fn unbound_plan(&self, bound: &Bound, types: Option<SchemaRef>) -> Result<LogicalPlan> {
        let provider = Provider::new(&self.state, Arc::clone(&bound.tables));
        let statement = ast::Statement::Query(Box::new(bound.query.clone()));
        Ok(sql_to_rel(&provider).sql_statement_to_plan_with_context(statement, &mut context(types))?)
    }
}

fn sql_to_rel<'a>(provider: &'a Provider<'a>) -> SqlToRel<'a, Provider<'a>> {
    SqlToRel::new_with_options(provider, ParserOptions::from(&provider.state.config_options().sql_parser))
}

fn context(types: Option<SchemaRef>) -> PlannerContext {
    let types = types.iter().flat_map(|schema| schema.fields()).cloned().map(Some);
    PlannerContext::new().with_prepare_param_data_types(types.collect())
}

/// Runs a visitor that stops at its first error.
fn visit<V: ast::VisitorMut<Break = crate::Error>>(query: &mut Query, visitor: &mut V) -> Result<()> {
    VisitMut::visit(query, visitor).break_value().map_or(Ok(()), Err)
}

fn flow(result: Result<()>) -> std::ops::ControlFlow<crate::Error> {
    result.map_or_else(std::ops::ControlFlow::Break, std::ops::ControlFlow::Continue)
}
