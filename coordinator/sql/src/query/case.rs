//! An unquoted name matches an existing one in any letter case where only one fits.
//!
//! DataFusion lowers unquoted names and then compares exactly. So, scope by scope, each unquoted name that means a
//! name with capitals is replaced by that name in quotes.

use std::ops::ControlFlow;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart, Query,
    Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, TableWithJoins, VisitorMut,
};
use itertools::Itertools;

use super::provider::Tables;
use super::{flow, visit};
use crate::parse::ident;
use crate::{Error, Result};

pub(super) fn respell(query: &mut Query, tables: &Tables, defines_capitals: bool) -> Result<()> {
    let (mut has_capitals, mut fields) = (defines_capitals, Vec::new());
    for schema in tables.schemas() {
        has_capitals |= schema.flattened_fields().iter().any(|field| field.name() != &field.name().to_lowercase());
        schema.fields().iter().for_each(|column| nested_names(column, &mut fields));
    }
    if !has_capitals && fields.iter().all(|name| name == &name.to_lowercase()) {
        return Ok(());
    }
    visit(query, &mut Speller { tables, fields: fields.into_iter().unique().collect(), scopes: Vec::new() })
}

fn nested_names(field: &FieldRef, names: &mut Vec<String>) {
    match field.data_type() {
        DataType::Struct(children) => children.iter().for_each(|child| {
            names.push(child.name().clone());
            nested_names(child, names);
        }),
        DataType::List(child) | DataType::Map(child, _) => nested_names(child, names),
        _ => (),
    }
}

pub(super) fn alias_of(factor: &TableFactor) -> Option<&TableAlias> {
    match factor {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. }
        | TableFactor::NestedJoin { alias, .. } => alias.as_ref(),
        _ => None,
    }
}

/// One whose columns are not known here, such as a table function, has none.
#[derive(Clone, Default)]
struct Relation {
    name: String,
    columns: Vec<String>,
}

#[derive(Default)]
struct Scope {
    ctes: Vec<Relation>,
    relations: Vec<Relation>,
    /// Lists of names, of which the first that has a fit decides.
    names: [Vec<String>; 2],
}

struct Speller<'a> {
    tables: &'a Tables,
    /// The fields of every struct in the query's tables.
    fields: Vec<String>,
    scopes: Vec<Scope>,
}

/// Respells a name as the candidate that it means, and says whether there is one.
fn pick(name: &mut Ident, candidates: &[String]) -> Result<bool> {
    let found = ident(name).pick(candidates, String::as_str)?.cloned();
    Ok(found.map(|found| *name = Ident::with_quote_and_span('"', name.span, found)).is_some())
}

fn columns_of(relations: &[Relation]) -> Vec<String> {
    relations.iter().flat_map(|relation| &relation.columns).unique().cloned().collect()
}

fn parts_of(name: &mut ObjectName) -> Vec<&mut Ident> {
    let idents = name
        .0
        .iter_mut()
        .filter_map(|part| if let ObjectNamePart::Identifier(ident) = part { Some(ident) } else { None });
    idents.collect()
}

fn renamed(alias: &TableAlias, mut columns: Vec<String>) -> Relation {
    columns.splice(
        ..alias.columns.len().min(columns.len()),
        alias.columns.iter().map(|column| ident(&column.name).stored()),
    );
    Relation { name: ident(&alias.name).stored(), columns }
}

impl Speller<'_> {
    /// Enters a query: its common table expressions, and for ORDER BY its own columns before those that it reads.
    fn enter(&mut self, query: &Query) {
        self.scopes.push(Scope::default());
        let depth = self.scopes.len() - 1;
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let relation = renamed(&cte.alias, self.outputs(&cte.query));
            self.scopes[depth].ctes.push(relation);
        }
        let mut body = query.body.as_ref();
        while let SetExpr::SetOperation { left, .. } = body {
            body = left;
        }
        let (relations, outputs) = match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => (Vec::new(), self.outputs(query)),
            _ => Default::default(),
        };
        self.scopes[depth].names = [outputs, columns_of(&relations)];
        self.scopes[depth].relations = relations;
    }

    fn outputs(&mut self, query: &Query) -> Vec<String> {
        self.enter(query);
        self.scopes.pop().map(|Scope { names: [outputs, _], .. }| outputs).unwrap_or_default()
    }

    /// What a SELECT reads, and the names of its columns.
    fn select(&mut self, select: &Select) -> (Vec<Relation>, Vec<String>) {
        let relations: Vec<_> = select.from.iter().flat_map(|from| self.relations(from)).collect();
        let columns = columns_of(&relations);
        let column = |name: &Ident| {
            ident(name).pick(&columns, String::as_str).ok().flatten().cloned().unwrap_or_else(|| ident(name).stored())
        };
        let outputs = select.projection.iter().flat_map(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => vec![ident(alias).stored()],
            SelectItem::UnnamedExpr(Expr::Identifier(name)) => vec![column(name)],
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last().map(column).into_iter().collect(),
            SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..) => columns.clone(),
            _ => vec![String::new()],
        });
        let outputs = outputs.collect();
        (relations, outputs)
    }

    fn relations(&mut self, from: &TableWithJoins) -> Vec<Relation> {
        let factors = std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation));
        let mut all = Vec::new();
        for factor in factors {
            let relations = match factor {
                TableFactor::Table { name, .. } => vec![self.table(name).unwrap_or_default()],
                TableFactor::Derived { subquery, .. } => {
                    vec![Relation { name: String::new(), columns: self.outputs(subquery) }]
                }
                TableFactor::NestedJoin { table_with_joins, .. } => self.relations(table_with_joins),
                _ => vec![Relation::default()],
            };
            match alias_of(factor) {
                Some(alias) => {
                    all.push(renamed(alias, relations.into_iter().flat_map(|relation| relation.columns).collect()))
                }
                None => all.extend(relations),
            }
        }
        all
    }

    fn cte(&self, name: &ObjectName) -> Option<&Relation> {
        let [name] = name.0.as_slice() else { return None };
        let name = ident(name.as_ident()?);
        self.scopes.iter().rev().find_map(|scope| name.pick(&scope.ctes, |cte| &cte.name).ok().flatten())
    }

    fn table(&self, name: &ObjectName) -> Option<Relation> {
        self.cte(name).cloned().or_else(|| {
            let columns = self.tables.schema(name)?.fields().iter().map(|field| field.name().clone()).collect();
            Some(Relation { name: ident(name.0.last()?.as_ident()?).stored(), columns })
        })
    }

    /// Respells `[[database.]schema.][relation.]column[.field...]`.
    fn path(&self, parts: &mut [&mut Ident]) -> Result<()> {
        let mut first_field = 1;
        'scopes: for scope in self.scopes.iter().rev() {
            for qualifier in 0..parts.len().saturating_sub(1).min(3) {
                if let Some(relation) = ident(parts[qualifier]).pick(&scope.relations, |relation| &relation.name)?
                    && pick(parts[qualifier + 1], &relation.columns)?
                {
                    pick(parts[qualifier], std::slice::from_ref(&relation.name))?;
                    first_field = qualifier + 2;
                    break 'scopes;
                }
            }
            for names in &scope.names {
                if let Some(first) = parts.first_mut()
                    && pick(first, names)?
                {
                    break 'scopes;
                }
            }
            // The name may be one of the unknown columns, and must then not be taken for an outer query's.
            if parts.len() == 1 && scope.relations.iter().any(|relation| relation.columns.is_empty()) {
                break;
            }
        }
        self.field_names(parts.iter_mut().skip(first_field).map(|part| &mut **part))
    }

    fn field_names<'a>(&self, names: impl Iterator<Item = &'a mut Ident>) -> Result<()> {
        names.into_iter().try_for_each(|name| pick(name, &self.fields).map(drop))
    }

    /// The column names of a SELECT that are not expressions.
    fn bare_names(&self, select: &mut Select) -> Result<()> {
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
            if let Join(by) | Inner(by) | Left(by) | LeftOuter(by) | Right(by) | RightOuter(by) | FullOuter(by) =
                &mut join.join_operator
                && let JoinConstraint::Using(names) = by
            {
                names.iter_mut().try_for_each(|name| self.path(&mut parts_of(name)))?;
            }
        }
        for item in &mut select.projection {
            if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) = item
                && let (Some(name), Some(scope)) = (parts_of(name).pop(), self.scopes.last())
            {
                pick(name, &scope.relations.iter().map(|relation| relation.name.clone()).collect_vec())?;
            }
            let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = item else { continue };
            let excluded = options.opt_exclude.iter_mut().flat_map(|excluded| match excluded {
                ExcludeSelectItem::Single(name) => std::slice::from_mut(name),
                ExcludeSelectItem::Multiple(names) => names,
            });
            let excepted = options
                .opt_except
                .iter_mut()
                .flat_map(|list| std::iter::once(&mut list.first_element).chain(&mut list.additional_elements));
            let replaced =
                options.opt_replace.iter_mut().flat_map(|list| &mut list.items).map(|item| &mut item.column_name);
            excluded.flat_map(parts_of).chain(excepted).chain(replaced).try_for_each(|name| self.path(&mut [name]))?;
        }
        Ok(())
    }
}

impl VisitorMut for Speller<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.enter(query);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let (relations, outputs) = self.select(select);
        self.scopes.push(Scope { ctes: Vec::new(), names: [columns_of(&relations), outputs], relations });
        flow(self.bare_names(select))
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Error> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Error> {
        if let Some(cte) = self.cte(name) {
            *name = Ident::with_quote('"', &cte.name).into();
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(match expr {
            Expr::Identifier(name) => self.path(&mut [name]),
            Expr::CompoundIdentifier(parts) => self.path(&mut parts.iter_mut().collect_vec()),
            Expr::CompoundFieldAccess { root, access_chain } => {
                let mut steps = access_chain.iter_mut().map(|step| match step {
                    AccessExpr::Dot(Expr::Identifier(name)) => Some(name),
                    _ => None,
                });
                let path = match root.as_mut() {
                    Expr::Identifier(first) => self
                        .path(&mut std::iter::once(first).chain(steps.by_ref().map_while(|name| name)).collect_vec()),
                    _ => Ok(()),
                };
                path.and_then(|()| self.field_names(steps.flatten()))
            }
            _ => Ok(()),
        })
    }
}
