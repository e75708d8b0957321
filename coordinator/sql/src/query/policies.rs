//! Turns a table's masking and row access policies into expressions on its rows, for one caller.
//!
//! A policy is planned as a SQL function of the table's columns, with its owner's rights. If it then comes down to
//! "every row" or "the value as it is", it does not restrict the caller, and is left out.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use calve_catalog::{
    Attached, ColumnName, INFORMATION_SCHEMA, Ident, Policy, Principal, Privileges, SchemaPath, SqlFunction, Table,
    TableState, is_column,
};
use calve_iceberg::{Field, PrimitiveType, Type};
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::Planner;
use super::dialect::routines;
use super::nesting::Subject;
use crate::parse::{parse_type, type_text};
use crate::seal::seal;
use crate::table::{self, ReadOptions};
use crate::{Engine, Error, Result, Session, semantics};

/// What a policy's query calls the table.
pub(super) const SUBJECT: &str = "$protected";

/// What stands between a caller and a table's stored rows.
#[derive(Debug)]
pub(crate) struct Shield {
    table: String,
    filter: Option<Expr>,
    /// By the names of the columns.
    masks: Vec<(String, Expr)>,
    /// Each masked column's id, with another column on which its mask depends.
    conditions: Vec<(i32, Field)>,
}

/// Whether a policy's parameter takes a column of this type. It is then given the column as it is, so one policy for
/// NUMBER serves all exact numbers, and rounds none.
pub(crate) fn fits(parameter: &str, column: &Type) -> bool {
    use PrimitiveType as P;
    let family = |of: &Type| match of.as_primitive() {
        Some(P::Int | P::Long | P::Decimal { .. }) => "exact".to_owned(),
        Some(P::Float | P::Double) => "floating".to_owned(),
        Some(P::Timestamp | P::TimestampNs) => "local".to_owned(),
        Some(P::Timestamptz | P::TimestamptzNs) => "instant".to_owned(),
        Some(P::Binary | P::Fixed(_)) => "bytes".to_owned(),
        _ => type_text(of),
    };
    parse_type(parameter).is_ok_and(|parameter| family(&parameter) == family(column))
}

fn subject(name: &str) -> Expr {
    Expr::Column(Column::new(Some(TableReference::bare(SUBJECT)), name))
}

/// A column's own policy, or else that of its nearest tag which has one for its type, or for one that it was widened from.
fn mask_of(table: &Table, field: &Field) -> Result<Option<Attached>> {
    let protection = &table.protection;
    if let Some(own) = protection.masks.iter().find(|mask| mask.columns.first().is_some_and(|it| is_column(it, field)))
    {
        return Ok(Some(own.clone()));
    }
    let offered =
        || protection.tags_of(Some(field)).flat_map(|tag| tag.policies.iter().map(move |policy| (tag, policy)));
    let earlier = table.metadata.schemas().iter().rev().flat_map(|it| it.fields().iter().find(|it| it.id == field.id));
    let mut nearest = [field].into_iter().chain(earlier).map(|form| {
        let fitting = offered().filter(|(_, policy)| fits(&policy.function.returns, &form.field_type));
        fitting.min_set_by_key(|(tag, _)| (tag.column.is_none(), tag.distance))
    });
    let nearest = nearest.find(|found| !found.is_empty()).unwrap_or_default();
    let Ok(found) = nearest.into_iter().unique_by(|(_, policy)| &policy.id).at_most_one() else {
        let reason = "two of its tags give it different masking policies; set one on the column itself";
        return Err(Error::option(format!("protection of column {} of table {}", field.name, table.path()), reason));
    };
    let columns = vec![ColumnName { field_id: Some(field.id), name: field.name.clone() }];
    Ok(found.map(|(_, policy)| Attached { policy: Arc::clone(policy), columns }))
}

impl Planner<'_> {
    /// Nothing if no policy restricts the caller.
    pub(crate) fn shield<'b>(
        &'b self,
        table: &'b Table,
        state: &'b TableState,
    ) -> BoxFuture<'b, Result<Option<Shield>>> {
        Box::pin(async move {
            if !table.protection.has_policies() {
                return Ok(None);
            }
            let catalog = Arc::clone(&self.engine.catalog);
            let columns =
                table::provider(catalog, state.clone(), ReadOptions::default(), self.session.time_zone())?.schema();
            let mut shield =
                Shield { table: state.name.clone(), filter: None, masks: Vec::new(), conditions: Vec::new() };
            if let Some(attached) = &table.protection.row_filter {
                shield.filter = self.apply((table, state, &columns), attached, None).await?;
            }
            for field in state.schema.fields() {
                if let Some(attached) = mask_of(table, field)?
                    && let Some(mask) = self.apply((table, state, &columns), &attached, Some(field)).await?
                {
                    shield.masks.push((field.name.clone(), mask));
                    let is_argument = |other: &&Field| attached.columns.iter().skip(1).any(|it| is_column(it, other));
                    let others = state.schema.fields().iter().filter(is_argument);
                    shield.conditions.extend(others.map(|other| (field.id, other.clone())));
                }
            }
            Ok(Some(shield).filter(|shield| shield.filters_rows() || !shield.masks.is_empty()))
        })
    }

    /// The policy as the mask of a column, or without one as a filter. Nothing if it would change nothing.
    async fn apply(
        &self,
        (table, state, columns): (&Table, &TableState, &SchemaRef),
        Attached { policy, columns: arguments }: &Attached,
        masked: Option<&Field>,
    ) -> Result<Option<Expr>> {
        let name = format!("the policy {} of table {}", Ident::exact(&policy.function.name), state.name);
        let find = |column: &ColumnName| {
            let found = state.schema.fields().iter().find(|field| is_column(column, field));
            found.ok_or_else(|| {
                Error::Restricted(format!("{name} needs the column {}, which is not there", column.name))
            })
        };
        let arguments: Vec<_> = arguments.iter().map(find).try_collect()?;
        let mut function = policy.function.clone();
        for (parameter, column) in function.parameters.iter_mut().zip(&arguments) {
            if fits(&parameter.r#type, &column.field_type) {
                parameter.r#type = type_text(&column.field_type);
            }
        }
        function.returns = masked.map_or(function.returns, |column| type_text(&column.field_type));
        let tags = |field| table.protection.tags_of(field).cloned().collect();
        let subject = Subject { columns: Arc::clone(columns), table_tags: tags(None), column_tags: tags(masked) };
        let owners = self.view.as_owner_of(&policy.id, &name, true).await?.outside_transaction();
        let session = self.session.within(&home(policy, table))?;
        let names = arguments.iter().map(|field| field.name.as_str()).collect_vec();
        let planned =
            async { self.within(&policy.id, &session, owners, Some(subject))?.plan_policy(&function, &names).await };
        let (applied, is_neutral) = planned.await.map_err(|error| match error.kind() {
            calve_catalog::ErrorKind::Unavailable => error,
            _ => {
                tracing::warn!(%error, "{name} cannot be planned");
                Error::Restricted(format!("{name} cannot be applied; ALTER ... SET BODY tells its owner why"))
            }
        })?;
        Ok((!is_neutral(masked)).then_some(applied))
    }

    /// The policy's expression, and whether it leaves a column, or without one every row, as it is.
    async fn plan_policy(
        &self,
        function: &SqlFunction,
        arguments: &[&str],
    ) -> Result<(Expr, impl Fn(Option<&Field>) -> bool + use<>)> {
        let query = routines::call_on(self, function, SUBJECT, arguments).await?;
        let plan = self.unbound_plan(&self.bind(&query).await?, None)?;
        let LogicalPlan::Projection(select) = &plan else { return Err(Error::unsupported("this form of policy")) };
        let (Some(applied), LogicalPlan::TableScan(_)) =
            (select.expr.first().cloned().map(Expr::unalias), &*select.input)
        else {
            return Err(Error::unsupported("a policy that gives several rows for one"));
        };
        let schema = select.input.schema();
        let folded =
            semantics::settle(&self.state, applied.clone(), schema).ok().map(|it| without_idle_casts(it, schema));
        Ok((applied, move |masked: Option<&Field>| {
            folded == Some(masked.map_or(lit(true), |field| subject(&field.name)))
        }))
    }

    /// Plans a policy that is not stored yet, so that its faults are its author's to see.
    pub(crate) async fn check_policy(&self, schema: &SchemaPath, function: &SqlFunction) -> Result<()> {
        let session = self.session.within(schema)?;
        let mut planner = Planner::at(self.engine, &session, self.view.clone(), self.state.clone());
        let field = |(parameter, id): (&calve_catalog::TypedName, i32)| {
            Ok::<_, Error>(Field::new(id, &parameter.name, parse_type(&parameter.r#type)?, false))
        };
        let fields = calve_iceberg::Schema::new(0, function.parameters.iter().zip(1..).map(field).try_collect()?);
        let columns = Arc::new(calve_iceberg::arrow::sql_schema(&fields.with_fresh_ids())?);
        planner.nesting.subject = Some(Subject { columns, table_tags: Vec::new(), column_tags: Vec::new() });
        let names = function.parameters.iter().map(|parameter| parameter.name.as_str()).collect_vec();
        let query = routines::call_on(&planner, function, SUBJECT, &names).await?;
        planner.plan(&planner.bind(&query).await?, None)?;
        planner.plan_policy(function, &names).await.map(drop)
    }
}

/// Parameters and results are cast to their types, which for a column may only be another layout of the same values.
fn without_idle_casts(value: Expr, schema: &DFSchema) -> Expr {
    use DataType::{Binary, BinaryView, Timestamp, Utf8, Utf8View};
    let operand = match &value {
        Expr::Cast(cast) => &*cast.expr,
        // What casts to a UUID, a variant and a geometry have become.
        Expr::ScalarFunction(call)
            if let ("with_metadata" | "to_variant" | "geometry_cast", Some(first)) =
                (call.name(), call.args.first()) =>
        {
            first
        }
        _ => return value,
    };
    match (operand.get_type(schema), value.get_type(schema)) {
        (Ok(Utf8 | Utf8View), Ok(Utf8 | Utf8View)) | (Ok(Binary | BinaryView), Ok(Binary | BinaryView)) => {}
        (Ok(Timestamp(from, Some(_))), Ok(Timestamp(to, Some(_)))) if from == to => {}
        (Ok(from), Ok(to)) if from.equals_datatype(&to) => {}
        _ => return value,
    }
    without_idle_casts(operand.clone(), schema)
}

/// Once a policy's schema is gone, no name may lead anywhere: someone else may have made a table of that name.
fn home(policy: &Policy, table: &Table) -> SchemaPath {
    policy
        .schema
        .clone()
        .unwrap_or_else(|| SchemaPath { schema: Ident::exact(INFORMATION_SCHEMA), ..table.path().parent() })
}

impl Shield {
    pub(crate) fn filters_rows(&self) -> bool {
        self.filter.is_some()
    }

    /// Whether an update of the fields with these ids could make a mask show a value that it now hides.
    pub(crate) fn is_lifted_by(&self, is_assigned: &dyn Fn(i32) -> bool) -> bool {
        fn changes(field: &Field, is_assigned: &dyn Fn(i32) -> bool) -> bool {
            is_assigned(field.id)
                || matches!(&field.field_type, Type::Struct(it) if it.fields.iter().any(|it| changes(it, is_assigned)))
        }
        self.conditions.iter().any(|(masked, other)| !is_assigned(*masked) && changes(other, is_assigned))
    }

    /// The error for something that would get around it.
    pub(crate) fn refusal(&self, what: &str) -> Error {
        Error::Restricted(format!(
            "a policy of table {} restricts this user, and {what} would get around it",
            self.table
        ))
    }

    /// The rows of `stored` as the caller may see them. With `raw`, each column's stored value follows, under that
    /// name and its position.
    pub(crate) fn cover(
        &self,
        stored: Arc<dyn TableProvider>,
        scan_name: &str,
        raw: Option<&str>,
    ) -> Result<Arc<dyn TableProvider>> {
        let schema = stored.schema();
        let names = || schema.fields().iter().map(|field| field.name());
        let mut rows = LogicalPlanBuilder::scan(TableReference::bare(scan_name), provider_as_source(stored), None)?;
        rows = rows.alias(TableReference::bare(SUBJECT))?;
        if let Some(filter) = &self.filter {
            rows = rows.filter(filter.clone())?;
        }
        let shown = names().map(|name| {
            let mask = self.masks.iter().find(|(column, _)| column == name);
            mask.map_or_else(|| subject(name), |(_, mask)| mask.clone()).alias(name)
        });
        let raw = raw
            .iter()
            .flat_map(|raw| names().enumerate().map(move |(at, name)| subject(name).alias(format!("{raw}{at}"))));
        let rows = rows.project(shown.chain(raw).collect_vec())?.build()?;
        Ok(Arc::new(ViewTable::new(seal(self.table.clone(), rows), None)))
    }
}

impl Engine {
    /// Whether policies may hide a row or a value of a table from a principal, in any state that the table has had.
    pub fn restricts<'a>(&'a self, principal: &'a Principal, table: &'a Table) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            let session = Session::new(principal.clone());
            async { Planner::new(self, &session).await?.is_restricted(table).await }.await.unwrap_or(true)
        })
    }
}

impl Planner<'_> {
    /// A masked column that was dropped is still in the files, and in their statistics.
    pub(crate) async fn is_restricted(&self, table: &Table) -> Result<bool> {
        // The stored rows of a materialized view are those that its sources' policies show its owner.
        if table.derivation.as_ref().is_some_and(|it| it.is_view) && !table.held.contains(Privileges::ADMIN) {
            return Ok(true);
        } else if !table.protection.has_policies() {
            return Ok(false);
        }
        let state = table.located().state(None)?;
        let mut fields: Vec<Field> = state.schema.fields().to_vec();
        for field in table.metadata.schemas().iter().rev().flat_map(|schema| schema.fields()) {
            if fields.iter().all(|known| known.id != field.id) {
                fields.push(Field { name: format!("{}#{}", field.name, field.id), ..field.clone() });
            }
        }
        let schema = Arc::new(calve_iceberg::Schema::new(state.schema.id(), fields));
        Ok(self.shield(table, &TableState { schema, ..state }).await?.is_some())
    }
}
