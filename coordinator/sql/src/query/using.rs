//! `JOIN ... USING` and `NATURAL JOIN` become joins with `ON`.
//!
//! A shared column has the value of whichever side has a row. DataFusion takes it from one fixed side, which in an
//! outer join is null where that side has none.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, ExcludeSelectItem, Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Query,
    Select, SelectItem, SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins, WildcardAdditionalOptions,
    helpers::attached_token::AttachedToken,
};

use itertools::Itertools;

use super::hidden;
use super::scope::{Relation, Scopes, walk_scopes};
use super::syntax::{binary, exact};
use super::tables::Tables;
use crate::parse::ident;
use crate::walk::At;
use crate::{Error, Result};

pub(super) fn spell_out(query: &mut Query, tables: &Tables) -> Result<()> {
    // For each scope.
    let mut shared: Vec<Shared> = Vec::new();
    walk_scopes(query, tables, |at, scopes| {
        match at {
            At::Query(query) => shared.push(for_order(scopes, query)?),
            At::Select(select) => shared.push(rewrite(scopes, select)?),
            At::QueryEnd(_) | At::SelectEnd(_) => _ = shared.pop(),
            At::Factor(TableFactor::NestedJoin { table_with_joins, .. })
                if has_outer_using(&mut table_with_joins.clone()) =>
            {
                return Err(Error::unsupported("an outer join with USING or NATURAL in parentheses (write ON)"));
            }
            At::ExprEnd(expr) => resolve(scopes, &shared, expr),
            _ => (),
        }
        Ok(())
    })
}

/// The constraint of a join that has rows of both sides, and whether it keeps unmatched rows of the left and the right.
pub(super) fn constraint(join: &mut Join) -> Option<(&mut JoinConstraint, [bool; 2])> {
    match &mut join.join_operator {
        JoinOperator::Join(by) | JoinOperator::Inner(by) => Some((by, [false, false])),
        JoinOperator::Left(by) | JoinOperator::LeftOuter(by) => Some((by, [true, false])),
        JoinOperator::Right(by) | JoinOperator::RightOuter(by) => Some((by, [false, true])),
        JoinOperator::FullOuter(by) => Some((by, [true, true])),
        _ => None,
    }
}

/// The names of shared columns, with their values.
type Shared = Vec<(String, Expr)>;

/// A relation, and those of its columns that a shared one stands for.
type Part = (Relation, Vec<String>);

fn qualifier(relation: &Relation) -> Vec<Ident> {
    relation.prefix.iter().chain([&relation.name]).map(exact).collect()
}

fn item((name, value): &(String, Expr)) -> SelectItem {
    match value {
        Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(value.clone()),
        _ => SelectItem::ExprWithAlias { expr: value.clone(), alias: exact(name) },
    }
}

/// The one column of this name among `parts`, which a shared column now stands for.
fn claim(parts: &mut [Part], name: &str) -> Option<Expr> {
    let has = |relation: &Relation| relation.columns.iter().any(|column| column == name);
    let is_hidden = hidden::is_hidden(name) && !parts.iter().any(|(relation, _)| has(relation));
    let mut holders = parts.iter_mut().filter(|(relation, _)| has(relation) || (is_hidden && relation.table.is_some()));
    let (relation, claimed) = holders.next().filter(|(relation, _)| !relation.name.is_empty())?;
    claimed.extend((!is_hidden).then(|| name.to_owned()));
    holders.next().is_none().then(|| Expr::CompoundIdentifier([qualifier(relation), vec![exact(name)]].concat()))
}

/// Rewrites the joins of one item of FROM. Gives nothing if a column cannot be placed, as in a table function.
fn join_on(scopes: &mut Scopes<'_>, from: &mut TableWithJoins) -> Option<(Shared, Vec<Part>)> {
    let mut parts_of =
        |factor| scopes.factor(factor).into_iter().map(|relation| (relation, Vec::new())).collect::<Vec<Part>>();
    let (mut shared, mut left) = (Shared::new(), parts_of(&from.relation));
    let rights: Vec<_> = from.joins.iter().map(|join| parts_of(&join.relation)).collect();
    for (join, mut right) in from.joins.iter_mut().zip(rights) {
        let is_cross = matches!(join.join_operator, JoinOperator::CrossJoin(_));
        let Some((by, keeps)) = constraint(join) else {
            left.extend(is_cross.then_some(right)?);
            continue;
        };
        let columns =
            |parts: &[Part]| parts.iter().flat_map(|(relation, _)| relation.columns.clone()).collect::<Vec<_>>();
        let names: Vec<String> = match by {
            JoinConstraint::Using(names) => {
                names.iter().map(|name| Some(ident(name.0.last()?.as_ident()?).stored())).collect::<Option<_>>()?
            }
            JoinConstraint::Natural if left.iter().chain(&right).any(|(relation, _)| relation.columns.is_empty()) => {
                return None;
            }
            JoinConstraint::Natural => {
                columns(&left).into_iter().unique().filter(|name| columns(&right).contains(name)).collect()
            }
            _ => Vec::new(),
        };
        let (mut first, mut conditions) = (Shared::new(), Vec::new());
        for name in names {
            let earlier =
                shared.iter().position(|(shared, _)| *shared == name).map(|position| shared.remove(position).1);
            let (a, b) = (earlier.or_else(|| claim(&mut left, &name))?, claim(&mut right, &name)?);
            conditions.push(binary(a.clone(), BinaryOperator::Eq, b.clone()));
            first.push((
                name,
                match keeps {
                    [_, false] => a,
                    [false, true] => b,
                    [true, true] => Expr::Case {
                        case_token: AttachedToken::empty(),
                        end_token: AttachedToken::empty(),
                        operand: None,
                        conditions: vec![CaseWhen { condition: Expr::IsNull(a.clone().into()), result: b }],
                        else_result: Some(a.into()),
                    },
                },
            ));
        }
        if let Some(condition) = conditions.into_iter().reduce(|a, b| binary(a, BinaryOperator::And, b)) {
            *by = JoinConstraint::On(condition);
        }
        shared.splice(..0, first);
        left.extend(right);
    }
    Some((shared, left))
}

fn rewrite(scopes: &mut Scopes<'_>, select: &mut Select) -> Result<Shared> {
    let mut from = select.from.clone();
    let spelled: Option<Vec<_>> = from.iter_mut().map(|from| join_on(scopes, from)).collect();
    let is_plain_star =
        |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) if options.to_string().is_empty());
    let has_star = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
    let has_options =
        select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)) && !is_plain_star(item));
    let is_named = |spelled: &Vec<(Shared, Vec<Part>)>| {
        spelled.iter().flat_map(|(_, parts)| parts).all(|(relation, _)| !relation.name.is_empty())
    };
    let Some(spelled) = spelled.filter(|spelled| !has_options && (!has_star || is_named(spelled))) else {
        return if select.from.iter_mut().any(has_outer_using) {
            Err(Error::unsupported("this outer join with USING or NATURAL (give each side an alias, or write ON)"))
        } else {
            Ok(Shared::new())
        };
    };
    if spelled.iter().all(|(shared, _)| shared.is_empty()) {
        return Ok(Shared::new());
    }

    let rest = |(relation, claimed): &Part| {
        let excluded = ExcludeSelectItem::Multiple(claimed.iter().map(|name| exact(name).into()).collect());
        let options =
            WildcardAdditionalOptions { opt_exclude: (!claimed.is_empty()).then_some(excluded), ..Default::default() };
        SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(ObjectName::from(qualifier(relation))),
            options,
        )
    };
    let mut star = Vec::new();
    for (shared, parts) in &spelled {
        // A hidden column is claimed from no part.
        let is_shown = |name| parts.iter().any(|(_, claimed)| claimed.contains(name));
        star.extend(shared.iter().filter(|(name, _)| is_shown(name)).map(item).chain(parts.iter().map(rest)));
    }
    let shared: Shared = spelled.into_iter().flat_map(|(shared, _)| shared).collect();
    select.from = from;
    select.projection = std::mem::take(&mut select.projection)
        .into_iter()
        .flat_map(|given| match &given {
            SelectItem::Wildcard(_) => star.clone(),
            SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
                vec![shared.iter().find(|(shared, _)| *shared == ident(name).stored()).map_or(given, item)]
            }
            _ => vec![given],
        })
        .collect();
    Ok(shared)
}

fn has_outer_using(from: &mut TableWithJoins) -> bool {
    let mut constraints = from.joins.iter_mut().filter_map(constraint);
    constraints
        .any(|(by, keeps)| keeps != [false, false] && matches!(by, JoinConstraint::Using(_) | JoinConstraint::Natural))
}

/// The shared columns that a query's ORDER BY can name. There an alias of the select list comes first.
fn for_order(scopes: &mut Scopes<'_>, query: &Query) -> Result<Shared> {
    let Some(mut select) = query.body.as_select().filter(|_| query.order_by.is_some()).cloned() else {
        return Ok(Shared::new());
    };
    let mut shared = rewrite(scopes, &mut select)?;
    for item in &select.projection {
        if let SelectItem::ExprWithAlias { alias, .. } = item {
            shared.retain(|(name, _)| *name != ident(alias).stored());
        }
    }
    Ok(shared)
}

/// Puts a shared column's value in the place of its name.
fn resolve(scopes: &Scopes<'_>, shared: &[Shared], expr: &mut Expr) {
    let Expr::Identifier(name) = expr else { return };
    let name = ident(name).stored();
    let innermost = scopes.stack.iter().zip(shared).rev().find(|(scope, _)| {
        let has_hidden = hidden::is_hidden(&name) && scope.relations.iter().any(|relation| relation.table.is_some());
        has_hidden || scope.names.iter().any(|names| names.contains(&name)) || scope.has_unknown_columns()
    });
    if let Some((_, value)) = innermost.and_then(|(_, shared)| shared.iter().find(|(shared, _)| *shared == name)) {
        *expr = value.clone();
    }
}
