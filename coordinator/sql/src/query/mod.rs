//! A query's syntax tree becomes a logical plan, over one view of the catalog.

mod calls;
mod case;
mod constant;
mod dialect;
mod flatten;
mod hidden;
mod homonyms;
mod labels;
mod literals;
mod mention;
mod nesting;
mod parameters;
mod policies;
mod precedence;
mod provider;
mod recursion;
mod rows;
mod scope;
mod series;
mod star;
mod survey;
pub(crate) mod syntax;
mod tables;
mod totals;
mod travel;
mod using;
mod variants;
mod views;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use calve_catalog::{Table, View};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Query};
use futures::future::BoxFuture;

use crate::{Engine, Result, Session, result};
use labels::Labels;
use nesting::Nesting;
use provider::Provider;
use tables::Tables;

pub(crate) use constant::plan_constant;
pub(crate) use dialect::is_built_in;
pub(crate) use dialect::routines::check as check_function;
pub(crate) use hidden::is_respelled_hidden;
pub(crate) use nesting::StoredQuery;
pub(crate) use parameters::{parameter_index, parameter_schema};
pub(crate) use policies::{Shield, fits};
pub(crate) use scope::alias_of;
pub(crate) use tables::find_relation;
pub(crate) use views::{DIALECT, QUERY_COLUMNS, sql_of};

/// What one statement is planned against. Every table that it names is read at the view's revision.
pub(crate) struct Planner<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) session: &'a Session,
    pub(crate) view: View,
    pub(crate) state: SessionState,
    nesting: Nesting,
}

/// A query whose names are resolved, ready to be planned for any values of its parameters.
pub(crate) struct Bound {
    pub(crate) query: Query,
    tables: Arc<Tables>,
    labels: Labels,
}

impl Bound {
    /// A query that is made of parts of this one, whose names are resolved with it.
    pub(crate) fn part(&self, mut query: Query) -> Self {
        Self { labels: labels::label(&mut query), query, tables: Arc::clone(&self.tables) }
    }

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
        Ok(Self::at(engine, session, view, engine.state(session)))
    }

    pub(crate) fn at(engine: &'a Engine, session: &'a Session, view: View, state: SessionState) -> Self {
        Self { engine, session, view, state, nesting: Nesting::default() }
    }

    pub(crate) fn bind<'b>(&'b self, query: &'b Query) -> BoxFuture<'b, Result<Bound>> {
        Box::pin(self.bind_for(query, false))
    }

    async fn bind_for(&self, query: &Query, is_change: bool) -> Result<Bound> {
        let mut query = query.clone();
        let budget = dialect::Budget::of(&query);
        dialect::routines::bring_in(self, &mut query, &budget).await?;
        recursion::mark(self, &mut query).await?;
        dialect::pivot::rewrite(self, &mut query).await?;
        flatten::normalize(&mut query)?;
        let mut survey = survey::survey(&mut query)?;
        let target = first_table(&query).and_then(mention::number).filter(|_| is_change);
        target.and_then(|number| survey.mentions.get_mut(number)).into_iter().for_each(|it| it.is_target = true);
        let mut tables = Tables::load(self, &survey.mentions).await?;
        dialect::pivot_groups::settle(&mut query, &tables)?;
        case::respell(&mut query, &tables, survey.has_capitals)?;
        if survey.mentions.iter().any(mention::Request::is_qualified) {
            homonyms::refuse(&mut query, &tables, true)?;
        }
        let labels = labels::label(&mut query);
        if survey.has_joins {
            using::spell_out(&mut query, &tables)?;
            labels::make_all_unique(&mut query);
        }
        if hidden::is_named(&query) {
            for (mention, columns) in hidden::resolve(&mut query, &tables)? {
                tables.refuse_hidden(mention)?;
                tables.add_hidden(self, mention, columns, None)?;
            }
            labels::make_all_unique(&mut query);
        }
        if survey.has_misread_operator {
            precedence::mend(&mut query);
        }
        calls::answer(self, &mut query, survey.calls).await?;
        star::spell_out(&mut query);
        dialect::respell(&mut query, &self.state, &budget)?;
        dialect::aliases::write_out(&mut query, &tables, &self.state, &budget)?;
        dialect::routines::fill(&mut query, &tables, &self.state, &budget)?;
        totals::spell_out(&mut query)?;
        rows::spell_out(&mut query)?;
        literals::unquote_numbers(&mut query);
        literals::settle_types(&mut query, self.session.time_zone());
        variants::mark(&mut query);
        dialect::once::keep(&mut query)?;
        self.nesting.note(&query);
        Ok(Bound { query, tables: Arc::new(tables), labels })
    }

    /// Binds the query of a change, whose first table is the one that changes, and has these hidden columns. If it is
    /// shielded, it also has each column's stored value, under a name that begins with `raw`.
    pub(crate) async fn bind_change(
        &self,
        query: &Query,
        hidden: Vec<calve_iceberg::Field>,
        raw: Option<&str>,
    ) -> Result<Bound> {
        let mut bound = Box::pin(self.bind_for(query, true)).await?;
        homonyms::refuse(&mut bound.query, &bound.tables, false)?;
        let (Some(name), Some(tables)) = (first_table(&bound.query), Arc::get_mut(&mut bound.tables)) else {
            return Err(crate::Error::unsupported("this way of naming the table to change"));
        };
        let (mention, _) = tables.rows_of(name).ok_or_else(|| crate::Error::unsupported("changing a WITH query"))?;
        tables.add_hidden(self, mention, hidden, raw)?;
        Ok(bound)
    }

    /// Plans a query with one row of parameters. Without it they are null, which is enough to learn the types.
    pub(crate) fn plan(&self, bound: &Bound, parameters: Option<(&RecordBatch, usize)>) -> Result<Planned> {
        let plan = self.unbound_plan(bound, parameters.map(|(batch, _)| batch.schema()))?;
        let plan = parameters::bind(plan, parameters)?;
        let plan = self.analyzed(plan)?;
        let fields = plan.schema().fields();
        let columns = fields.iter().zip(bound.labels.names(fields)).map(|(field, name)| result::column(name, field));
        Ok(Planned { schema: Arc::new(Schema::new(columns.collect::<Vec<_>>())), plan })
    }

    /// The plan with its types settled.
    pub(crate) fn analyzed(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| ())?)
    }

    /// The types that the query suggests for its parameters.
    pub(crate) fn parameter_types(&self, bound: &Bound, count: usize) -> Result<Vec<Option<FieldRef>>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut types = parameters::suggested(&self.unbound_plan(bound, None)?)?;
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
        let plan = sql_to_rel(&provider).sql_statement_to_plan_with_context(statement, &mut context(types))?;
        Ok(flatten::replace_placeholders(plan)?)
    }
}

fn first_table(query: &Query) -> Option<&ast::ObjectName> {
    match &query.body.as_select()?.from.first()?.relation {
        ast::TableFactor::Table { name, .. } => Some(name),
        _ => None,
    }
}

fn sql_to_rel<'a>(provider: &'a Provider<'a>) -> SqlToRel<'a, Provider<'a>> {
    SqlToRel::new_with_options(provider, ParserOptions::from(&provider.state.config_options().sql_parser))
}

fn context(types: Option<SchemaRef>) -> PlannerContext {
    let types = types.iter().flat_map(|schema| schema.fields()).cloned().map(Some);
    PlannerContext::new().with_prepare_param_data_types(types.collect())
}
