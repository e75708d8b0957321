//! An unquoted name matches an existing one in any letter case where only one fits.
//!
//! DataFusion lowers unquoted names and then compares exactly. So, scope by scope, each unquoted name that means a
//! name with capitals is replaced by that name in quotes.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, ExcludeSelectItem, Expr, Ident, JoinConstraint, ObjectName, ObjectNamePart, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind,
};
use itertools::Itertools;

use super::mention;
use super::scope::{Scopes, walk_scopes};
use super::syntax::exact;
use super::tables::Tables;
use super::using::constraint;
use crate::Result;
use crate::parse::ident;
use crate::walk::At;

pub(super) fn respell(query: &mut Query, tables: &Tables, defines_capitals: bool) -> Result<()> {
    let (mut has_capitals, mut fields) = (defines_capitals, Vec::new());
    for schema in tables.schemas() {
        has_capitals |= schema.flattened_fields().iter().any(|field| field.name() != &field.name().to_lowercase());
        schema.fields().iter().for_each(|column| nested_names(column, &mut fields));
    }
    if !has_capitals && fields.iter().all(|name| name == &name.to_lowercase()) {
        return Ok(());
    }
    let fields = fields.into_iter().unique().collect_vec();
    walk_scopes(query, tables, |at, scopes| Speller { fields: &fields, scopes }.visit(at))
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

struct Speller<'a> {
    /// The fields of every struct in the query's tables.
    fields: &'a [String],
    scopes: &'a Scopes<'a>,
}

/// Respells a name as the candidate that it means, and says whether there is one.
fn pick(name: &mut Ident, candidates: &[String]) -> Result<bool> {
    let found = ident(name).pick(candidates, String::as_str)?.cloned();
    Ok(found.map(|found| *name = Ident::with_quote_and_span('"', name.span, found)).is_some())
}

fn parts_of(name: &mut ObjectName) -> Vec<&mut Ident> {
    let idents = name
        .0
        .iter_mut()
        .filter_map(|part| if let ObjectNamePart::Identifier(ident) = part { Some(ident) } else { None });
    idents.collect()
}

impl Speller<'_> {
    fn visit(&self, at: At<'_>) -> Result<()> {
        match at {
            At::Select(select) => self.bare_names(select),
            At::Relation(name) => {
                if mention::number(name).is_none()
                    && let Some(cte) = self.scopes.cte(name)
                {
                    *name = exact(&cte.name).into();
                }
                Ok(())
            }
            At::Expr(Expr::Identifier(name)) => self.path(&mut [name]),
            At::Expr(Expr::CompoundIdentifier(parts)) => self.path(&mut parts.iter_mut().collect_vec()),
            At::Expr(Expr::CompoundFieldAccess { root, access_chain }) => {
                let Expr::Identifier(first) = root.as_mut() else { return Ok(()) };
                let steps = access_chain.iter_mut().map_while(|step| match step {
                    AccessExpr::Dot(Expr::Identifier(name)) => Some(name),
                    _ => None,
                });
                self.path(&mut std::iter::once(first).chain(steps).collect_vec())
            }
            _ => Ok(()),
        }
    }

    /// Respells `[[database.]schema.][relation.]column[.field...]`.
    fn path(&self, parts: &mut [&mut Ident]) -> Result<()> {
        let mut first_field = 1;
        'scopes: for scope in self.scopes.stack.iter().rev() {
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
            if parts.len() == 1 && scope.has_unknown_columns() {
                break;
            }
        }
        parts.iter_mut().skip(first_field).try_for_each(|name| pick(name, self.fields).map(drop))
    }

    /// The column names of a SELECT that are not expressions.
    fn bare_names(&self, select: &mut Select) -> Result<()> {
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            if let Some((JoinConstraint::Using(names), _)) = constraint(join) {
                names.iter_mut().try_for_each(|name| self.path(&mut parts_of(name)))?;
            }
        }
        for item in &mut select.projection {
            if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) = item
                && let (Some(name), Some(scope)) = (parts_of(name).pop(), self.scopes.stack.last())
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
