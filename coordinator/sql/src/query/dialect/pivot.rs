//! `PIVOT` becomes a query with one filtered aggregate for each value, and `UNPIVOT` one that unnests two arrays.

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{
    Array, Expr, ExprWithAlias, Ident, NullInclusion, OrderBy, OrderByKind, PivotValueSource, Query, SelectItem,
    TableFactor, Value,
};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::ctes::Ctes;
use super::pivot_groups::{exclude, uses};
use crate::parse::ident;
use crate::query::Planner;
use crate::query::syntax::{self, contains, derived, exact, is_hole, path_of, select_of};
use crate::run::Attempt;
use crate::walk::{At, try_walk};
use crate::{Error, Result};

const MOST_VALUES: usize = 1000;

/// Where the values are left to the data, this runs a query for them.
pub(in crate::query) async fn rewrite(planner: &Planner<'_>, query: &mut Query) -> Result<()> {
    let mut values = None;
    loop {
        let mut pivots = Pivots { ctes: None, values: values.take(), wanted: None, is_waiting: false };
        try_walk(query, |at| pivots.visit(at))?;
        if !pivots.is_waiting {
            return Ok(());
        }
        let mut pivots = Pivots { ctes: Some(Ctes::default()), is_waiting: false, ..pivots };
        try_walk(query, |at| pivots.visit(at))?;
        let Some(wanted) = pivots.wanted else { return Ok(()) };
        values = Some(find_values(planner, wanted).await?);
    }
}

/// Rewrites pivots from the innermost out, up to the first whose values are not known.
struct Pivots {
    /// Followed only when the query for those values is to be made.
    ctes: Option<Ctes>,
    /// The values that the last pass waited for.
    values: Option<Vec<ExprWithAlias>>,
    wanted: Option<Box<Query>>,
    is_waiting: bool,
}

fn find_values<'a>(planner: &'a Planner<'a>, query: Box<Query>) -> BoxFuture<'a, Result<Vec<ExprWithAlias>>> {
    Box::pin(async move {
        if contains(&query, is_hole) {
            return Err(Error::unsupported("a parameter in what gives a PIVOT its values"));
        }
        let planned = planner.plan(&planner.bind(&query).await?, None)?;
        let only = planned.schema.fields().iter().exactly_one();
        let of = only.map_err(|_| Error::option("PIVOT", "the query for its values must give one column"))?.data_type();
        if of.is_nested() || of.is_binary() {
            return Err(Error::option(
                "PIVOT",
                "its values must be numbers, strings, booleans, dates or times; cast them",
            ));
        }
        let attempt = Attempt::first(planner.engine, planner.session, planner.state.clone()).await?;
        let mut batches = attempt.start(&planned.plan).await?;
        let mut values = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            for text in cast(batch.column(0), &DataType::Utf8)?.as_string::<i32>() {
                let value = match text {
                    None => Value::Null,
                    Some(text) if *of == DataType::Boolean => Value::Boolean(text == "true"),
                    Some(text) if of.is_numeric() && text.parse().is_ok_and(f64::is_finite) => {
                        Value::Number(text.to_owned(), false)
                    }
                    Some(text) => Value::SingleQuotedString(text.to_owned()),
                };
                if !values.contains(&value) {
                    values.push(value);
                }
                if values.len() > MOST_VALUES {
                    return Err(Error::TooLarge(format!("its PIVOT has more than {MOST_VALUES} values")));
                }
            }
        }
        Ok(values.into_iter().map(|value| ExprWithAlias { expr: Expr::value(value), alias: None }).collect())
    })
}

/// The value as SQL, quotes and all, unless it has an alias. The aggregate's alias is added to it.
fn heading(value: &ExprWithAlias, aggregate: Option<&Ident>) -> Ident {
    let name = value.alias.as_ref().map_or_else(|| value.expr.to_string(), |alias| ident(alias).stored());
    exact(match (aggregate.map(|suffix| ident(suffix).stored()), name.strip_suffix('\'')) {
        (None, _) => name,
        (Some(suffix), Some(open)) => format!("{open}_{suffix}'"),
        (Some(suffix), None) => format!("{name}_{suffix}"),
    })
}

fn pivot(
    source: &TableFactor,
    aggregates: &mut [ExprWithAlias],
    key: &Expr,
    values: &[ExprWithAlias],
    default: Option<&Expr>,
) -> Result<Box<Query>> {
    if aggregates.len() > 1 && aggregates.iter().any(|aggregate| aggregate.alias.is_none()) {
        return Err(Error::option("PIVOT", "each of several aggregates needs an alias"));
    }
    aggregates.iter_mut().for_each(|aggregate| super::dates::quote_parts(&mut aggregate.expr));
    let mut columns = Vec::new();
    for (value, aggregate) in values.iter().cartesian_product(aggregates.iter()) {
        let is_constant = matches!(&value.expr, Expr::Value(value) if value.value != Value::Null);
        let test = if is_constant { "$1 = $2" } else { "$1 IS NOT DISTINCT FROM $2" };
        let mut expr = aggregate.expr.clone();
        match &mut expr {
            Expr::Function(call) if call.filter.is_none() && call.over.is_none() => {
                call.filter = Some(syntax::expr(test, &[key.clone(), value.expr.clone()])?.into());
            }
            _ => return Err(Error::option("PIVOT", "it takes an aggregate without FILTER or OVER")),
        }
        if let Some(default) = default {
            expr = syntax::call("coalesce", vec![expr, default.clone()]);
        }
        columns.push(SelectItem::ExprWithAlias { expr, alias: heading(value, aggregate.alias.as_ref()) });
    }
    let mut query = syntax::query("SELECT * FROM source GROUP BY ALL", Some(source.clone()), &[])?;
    if let Some(select) = select_of(&mut query) {
        select.projection.extend(columns);
        select.selection =
            Some(uses(aggregates.iter().map(|aggregate| &aggregate.expr).chain([key]).cloned().collect()));
    }
    Ok(query)
}

fn unpivot(
    source: &TableFactor,
    value: &Expr,
    name: &Ident,
    columns: &[ExprWithAlias],
    keeps_nulls: bool,
) -> Result<Box<Query>> {
    let (Expr::Identifier(value_name), Some(used)) =
        (value, columns.iter().map(|column| path_of(&column.expr)?.last().cloned()).collect::<Option<Vec<_>>>())
    else {
        return Err(Error::unsupported("UNPIVOT of anything but single columns"));
    };
    // Snowflake keeps unquoted names in capitals, and scripts compare with those.
    let label = |(column, own): (&ExprWithAlias, &Ident)| match column.alias.as_ref().unwrap_or(own) {
        name if name.quote_style.is_some() => syntax::text(&name.value),
        name => syntax::text(name.value.to_uppercase()),
    };
    let unnested = |elem: Vec<Expr>, alias: &Ident| SelectItem::ExprWithAlias {
        expr: syntax::call("unnest", vec![Expr::Array(Array { elem, named: false })]),
        alias: alias.clone(),
    };
    let added = vec![
        unnested(columns.iter().zip(&used).map(label).collect(), name),
        unnested(columns.iter().map(|column| column.expr.clone()).collect(), value_name),
    ];
    let mut query = syntax::query("SELECT * FROM source", Some(source.clone()), &[])?;
    if let Some(select) = select_of(&mut query) {
        exclude(select, used);
        select.projection.extend(added);
    }
    match keeps_nulls {
        true => Ok(query),
        false => syntax::query(
            "SELECT * FROM source WHERE $1 IS NOT NULL",
            Some(derived(query, None)),
            std::slice::from_ref(value),
        ),
    }
}

impl Pivots {
    fn visit(&mut self, at: At<'_>) -> Result<()> {
        match at {
            At::Query(query) => self.ctes.iter_mut().for_each(|ctes| ctes.enter(query)),
            At::QueryEnd(_) => self.ctes.iter_mut().for_each(Ctes::leave),
            At::FactorEnd(factor) if !self.is_waiting => self.factor(factor)?,
            _ => (),
        }
        Ok(())
    }

    fn wait_for(&mut self, source: &TableFactor, key: &Expr, values: &PivotValueSource) -> Result<()> {
        self.is_waiting = true;
        let Some(ctes) = &self.ctes else { return Ok(()) };
        let query = match values {
            PivotValueSource::Subquery(query) => query.clone(),
            _ => {
                let mut query = syntax::query(
                    "SELECT $1 FROM source GROUP BY 1 ORDER BY 1",
                    Some(source.clone()),
                    std::slice::from_ref(key),
                )?;
                if let PivotValueSource::Any(keys) = values
                    && !keys.is_empty()
                {
                    query.order_by = Some(OrderBy { kind: OrderByKind::Expressions(keys.clone()), interpolate: None });
                }
                query
            }
        };
        self.wanted = Some(ctes.around(query)?);
        Ok(())
    }

    fn factor(&mut self, factor: &mut TableFactor) -> Result<()> {
        let (query, table, alias) = match factor {
            TableFactor::Pivot { table, aggregate_functions, value_column, value_source, default_on_null, alias } => {
                let [key @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_))] = value_column.as_slice() else {
                    return Err(Error::unsupported("PIVOT for anything but one column"));
                };
                let values = match value_source {
                    PivotValueSource::List(values) => values.clone(),
                    _ if let Some(values) = self.values.take() => values,
                    _ => return self.wait_for(table, key, value_source),
                };
                (pivot(table, aggregate_functions, key, &values, default_on_null.as_ref())?, table, alias)
            }
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                let keeps_nulls = *null_inclusion == Some(NullInclusion::IncludeNulls);
                (unpivot(table, value, name, columns, keeps_nulls)?, table, alias)
            }
            _ => return Ok(()),
        };
        let of_source = crate::query::scope::alias_of(table).map(|alias| syntax::alias(alias.name.clone()));
        *factor = derived(query, alias.take().or(of_source));
        Ok(())
    }
}
