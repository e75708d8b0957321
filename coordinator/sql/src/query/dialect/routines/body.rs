//! Prepares a function's body to stand within any query, and mean the same there.

use std::collections::HashSet;

use calve_catalog::{SchemaPath, SqlFunction};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, DataType, Expr, Ident, ObjectName, ObjectNamePart, OrderBy, OrderByKind,
    Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, Subscript, TableAlias, TableAliasColumnDef,
    TableFactor, Value,
};
use itertools::Itertools;

use super::fill::has_aggregate;
use super::{ROWS, VALUE};
use crate::Result;
use crate::parse::{Name, ident};
use crate::query::dialect::ctes::Ctes;
use crate::query::dialect::dates::quote_part;
use crate::query::syntax::{self, contains, derived, exact, fold_path, select_of};
use crate::walk::{At, try_walk, walk};

pub(super) enum Body {
    Value(Box<Expr>),
    Rows(Box<Query>),
}

/// The planner hands the text of a type that it does not know to Calve's own parser of types.
fn cast(value: Expr, to: &str) -> Expr {
    let data_type = DataType::Custom(Ident::new(to).into(), Vec::new());
    Expr::Cast { kind: CastKind::Cast, expr: value.into(), data_type, array: false, format: None }
}

pub(super) fn hole(holes: &str, index: usize) -> Expr {
    Expr::value(Value::Placeholder(format!("{holes}{}", index + 1)))
}

/// The value of a query that is nothing but `SELECT value`.
fn only_value(query: &mut Query) -> Result<Option<Expr>> {
    let mut bare = syntax::query("SELECT 1", None, &[])?;
    let (Some(select), Some(other)) = (select_of(query), select_of(&mut bare)) else { return Ok(None) };
    other.projection.clone_from(&select.projection);
    let value = match select.projection.as_slice() {
        [SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }] => Some(expr.clone()),
        _ => None,
    };
    Ok(value.filter(|_| *bare == *query))
}

/// When the body gives its result. Every argument has a place here or in the body, so that none is dropped unseen.
fn condition(body: &Query, function: &SqlFunction, holes: &str) -> Option<Expr> {
    let arguments = function.parameters.iter().enumerate().map(|(index, parameter)| (hole(holes, index), parameter));
    let tests = arguments
        .filter(|(hole, _)| function.is_strict || !contains(body, |part| part == hole))
        .map(|(hole, parameter)| if function.is_strict { hole } else { cast(hole, &parameter.r#type) })
        .map(|argument| Expr::IsNotNull(argument.into()))
        .collect_vec();
    (!tests.is_empty()).then(|| match function.is_strict {
        true => syntax::join(tests, &BinaryOperator::And),
        false => syntax::call("calve_computed", tests),
    })
}

impl Body {
    pub(super) fn new(
        mut query: Box<Query>,
        function: &SqlFunction,
        holes: &str,
        state: &SessionState,
    ) -> Result<Self> {
        let condition = condition(&query, function, holes);
        if function.columns.is_empty() {
            let value = only_value(&mut query)?.filter(|value| !has_aggregate(value, state));
            let mut value = cast(value.unwrap_or(Expr::Subquery(query)), &function.returns);
            if let Some(condition) = condition {
                value = syntax::expr("CASE WHEN $1 THEN $2 END", &[condition, value])?;
            }
            return Ok(Self::Value(syntax::call(VALUE, vec![value]).into()));
        }
        let names = || function.columns.iter().map(|column| exact(&column.name));
        let columns = names().map(|name| TableAliasColumnDef { name, data_type: None }).collect();
        let rows = derived(query, Some(TableAlias { columns, ..syntax::alias(exact(ROWS)) }));
        let is_called = condition.unwrap_or_else(|| Expr::value(Value::Boolean(true)));
        let mut query = syntax::query("SELECT 1 FROM source WHERE $1", Some(rows), &[is_called])?;
        if let Some(select) = select_of(&mut query) {
            let typed = names().zip(&function.columns).map(|(alias, column)| SelectItem::ExprWithAlias {
                expr: cast(Expr::Identifier(alias.clone()), &column.r#type),
                alias,
            });
            select.projection = typed.collect();
        }
        Ok(Self::Rows(query))
    }
}

/// Turns parameters into holes, gives tables their full names, and gives relations names that no caller has.
/// Says whether it reads a relation.
pub(super) fn isolate(
    query: &mut Query,
    function: &SqlFunction,
    schema: &SchemaPath,
    holes: &str,
    tag: &str,
) -> Result<bool> {
    let mut relations = Relations { schema, tag, ctes: Ctes::default(), names: HashSet::new() };
    try_walk(query, |at| relations.visit(at))?;
    let reads = !relations.names.is_empty();
    let mut names = Names { function, holes, relations, outputs: Vec::new() };
    walk(query, |at| names.visit(at));
    Ok(reads)
}

struct Relations<'a> {
    schema: &'a SchemaPath,
    tag: &'a str,
    ctes: Ctes,
    /// What the relations were called, in lower case.
    names: HashSet<String>,
}

impl Relations<'_> {
    fn tagged(&self, name: &Ident) -> Ident {
        exact(format!("{}${}", name.value.to_lowercase(), self.tag))
    }

    fn retag(&self, name: &mut Ident) -> bool {
        self.names.contains(&name.value.to_lowercase()).then(|| *name = self.tagged(name)).is_some()
    }

    fn table(&self, name: &mut ObjectName) -> Result<()> {
        let given = Name::of(name)?;
        let part = |name: calve_catalog::Ident| if name.quoted { exact(name.value) } else { Ident::new(name.value) };
        *name = match given.0.as_slice() {
            [only] if self.ctes.has(&part(only.clone())) => self.tagged(&part(only.clone())).into(),
            _ => {
                let (SchemaPath { database, schema }, table) = given.within(self.schema)?;
                Vec::from([database, schema, table].map(part)).into()
            }
        };
        Ok(())
    }

    fn visit(&mut self, at: At<'_>) -> Result<()> {
        match at {
            At::Query(query) => {
                self.ctes.enter(query);
                for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
                    cte.alias.name = self.tagged(&cte.alias.name);
                }
            }
            At::QueryEnd(_) => self.ctes.leave(),
            At::Factor(factor) => self.factor(factor)?,
            _ => (),
        }
        Ok(())
    }

    fn factor(&mut self, factor: &mut TableFactor) -> Result<()> {
        let alias = match factor {
            TableFactor::Table { name, alias, args, .. } => {
                if alias.is_none() {
                    *alias = name.0.last().and_then(ObjectNamePart::as_ident).cloned().map(syntax::alias);
                }
                if args.is_none() {
                    self.table(name)?;
                }
                alias
            }
            TableFactor::Derived { alias, .. }
            | TableFactor::TableFunction { alias, .. }
            | TableFactor::Function { alias, .. }
            | TableFactor::UNNEST { alias, .. }
            | TableFactor::NestedJoin { alias, .. }
            | TableFactor::Pivot { alias, .. }
            | TableFactor::Unpivot { alias, .. } => alias,
            _ => return Ok(()),
        };
        if let Some(alias) = alias {
            self.names.insert(alias.name.value.to_lowercase());
            self.retag(&mut alias.name);
        }
        Ok(())
    }
}

/// A bare name is a parameter before it is a column, unless it is a key of ORDER BY that the select list has.
struct Names<'a> {
    function: &'a SqlFunction,
    holes: &'a str,
    relations: Relations<'a>,
    /// For each open query, the keys of ORDER BY that are such names, by position. They are set aside meanwhile.
    outputs: Vec<Vec<(usize, Expr)>>,
}

fn has_output(body: &SetExpr, name: &Ident) -> bool {
    let is_it = |own: &Ident| !matches!(ident(name).pick(&[ident(own).stored()], String::as_str), Ok(None));
    match body {
        SetExpr::Select(select) => select.projection.iter().any(|item| match item {
            SelectItem::ExprWithAlias { alias: own, .. } | SelectItem::UnnamedExpr(Expr::Identifier(own)) => is_it(own),
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(path)) => path.last().is_some_and(is_it),
            _ => false,
        }),
        SetExpr::Query(query) => has_output(&query.body, name),
        SetExpr::SetOperation { left, .. } => has_output(left, name),
        _ => false,
    }
}

fn keys(order: &mut Option<OrderBy>) -> Vec<&mut Expr> {
    match order {
        Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) => {
            keys.iter_mut().map(|key| &mut key.expr).collect()
        }
        _ => Vec::new(),
    }
}

impl Names<'_> {
    fn parameter(&self, name: &Ident) -> Option<Expr> {
        let parameters = &self.function.parameters;
        let found = ident(name).pick(parameters, |parameter| &parameter.name).ok()??;
        Some(cast(hole(self.holes, parameters.iter().position(|parameter| parameter == found)?), &found.r#type))
    }

    fn visit(&mut self, at: At<'_>) {
        match at {
            At::Query(query) => {
                let outputs = keys(&mut query.order_by)
                    .into_iter()
                    .enumerate()
                    .filter(|(_, key)| matches!(key, Expr::Identifier(name) if has_output(&query.body, name)))
                    .map(|(position, key)| (position, syntax::take(key)));
                self.outputs.push(outputs.collect());
            }
            At::QueryEnd(query) => {
                let mut keys = keys(&mut query.order_by);
                self.outputs.pop().into_iter().flatten().for_each(|(position, key)| *keys[position] = key);
            }
            At::Select(select) => self.select(select),
            At::Expr(expr) => self.expr(expr),
            _ => (),
        }
    }

    fn select(&self, select: &mut Select) {
        for item in &mut select.projection {
            match item {
                SelectItem::UnnamedExpr(Expr::Identifier(name)) if self.parameter(name).is_some() => {
                    *item = SelectItem::ExprWithAlias { alias: name.clone(), expr: Expr::Identifier(name.clone()) };
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    if let [ObjectNamePart::Identifier(relation)] = name.0.as_mut_slice() {
                        self.relations.retag(relation);
                    }
                }
                _ => (),
            }
        }
    }

    fn expr(&self, expr: &mut Expr) {
        quote_part(expr);
        fold_path(expr);
        match expr {
            Expr::Identifier(name) if let Some(value) = self.parameter(name) => *expr = value,
            Expr::CompoundIdentifier(parts) => {
                if let Some((first, fields)) = parts.split_first_mut()
                    && !self.relations.retag(first)
                    && let Some(object) = self.parameter(first)
                {
                    let step =
                        |field: &Ident| AccessExpr::Subscript(Subscript::Index { index: syntax::text(&field.value) });
                    *expr = Expr::CompoundFieldAccess {
                        root: Expr::Nested(object.into()).into(),
                        access_chain: fields.iter().map(step).collect(),
                    };
                }
            }
            _ => (),
        }
    }
}
