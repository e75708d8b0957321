//! Names for the columns that a query leaves unnamed: the text that the user wrote.
//!
//! DataFusion would call `7 / 2` `Int64(7) / Int64(2)`, and refuses a select list in which two names are equal. So
//! inside the plan each column gets a unique name, and the result gets the labels by position.

use std::collections::HashSet;

use arrow::datatypes::Fields;
use datafusion::sql::sqlparser::ast::{Distinct, Expr, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr};

use super::syntax::exact;
use crate::parse::ident;
use crate::walk::{At, walk};

/// One for each item of the outermost select list; none for an item that may stand for several columns.
pub(super) struct Labels(Vec<Option<String>>);

impl Labels {
    pub(super) fn names<'a>(&'a self, fields: &'a Fields) -> Vec<&'a str> {
        let mut names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
        let labels = || self.0.iter().map(Option::as_deref);
        names.iter_mut().zip(labels().map_while(|label| label)).for_each(|(name, label)| *name = label);
        names.iter_mut().rev().zip(labels().rev().map_while(|label| label)).for_each(|(name, label)| *name = label);
        names
    }
}

pub(super) fn label(query: &mut Query) -> Labels {
    let mut labels = Vec::new();
    if let Some(select) = first_select(query) {
        labels = select.projection.iter().map(label_of).collect();
        // In `SELECT *, a` the column may be a second `a`.
        make_unique(select, labels.contains(&None));
    }
    make_all_unique(query);
    Labels(labels)
}

pub(super) fn make_all_unique(query: &mut Query) {
    walk(query, |at| match at {
        At::Select(select) => make_unique(select, false),
        At::QueryEnd(query) => order_by_aliases(query),
        _ => (),
    });
}

/// The select list that names a query's columns, if one does.
fn first_select(query: &mut Query) -> Option<&mut Select> {
    fn in_body(body: &mut SetExpr) -> Option<&mut Select> {
        match body {
            SetExpr::Select(select) => Some(select),
            SetExpr::Query(query) => first_select(query),
            SetExpr::SetOperation { left, set_quantifier, .. } if !set_quantifier.to_string().ends_with("BY NAME") => {
                in_body(left)
            }
            _ => None,
        }
    }
    query.pipe_operators.is_empty().then(|| in_body(&mut query.body)).flatten()
}

fn label_of(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::UnnamedExpr(Expr::Function(call))
        | SelectItem::ExprWithAlias { expr: Expr::Function(call), .. }
            if call.name.to_string().eq_ignore_ascii_case("unnest") =>
        {
            None
        }
        SelectItem::ExprWithAlias { alias: name, .. } | SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
            Some(ident(name).stored())
        }
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last().map(|name| ident(name).stored()),
        SelectItem::UnnamedExpr(expr) => Some(expr.to_string()),
        _ => None,
    }
}

fn make_unique(select: &mut Select, beside_wildcard: bool) {
    let mut seen = HashSet::new();
    let aliased = select.projection.iter().filter(|item| matches!(item, SelectItem::ExprWithAlias { .. }));
    let aliases: HashSet<String> = aliased.filter_map(label_of).collect();
    for (position, item) in select.projection.iter_mut().enumerate() {
        let Some(label) = label_of(item) else { continue };
        let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item.clone() else { continue };
        let is_unnamed = matches!(item, SelectItem::UnnamedExpr(_));
        let is_column = is_unnamed && matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        // `a.id` and `b.id` can stand side by side, but not beside a column that is called `id` alone.
        let identity =
            if is_column && matches!(expr, Expr::CompoundIdentifier(_)) { expr.to_string() } else { label.clone() };
        let is_shadowed = is_column && identity != label && aliases.contains(&label);
        if !seen.insert(identity) || is_shadowed || (is_column && beside_wildcard) {
            *item = SelectItem::ExprWithAlias { expr, alias: exact(format!("{label} ({})", position + 1)) };
        } else if is_unnamed && !is_column {
            *item = SelectItem::ExprWithAlias { expr, alias: exact(label) };
        }
    }
}

/// Under DISTINCT, DataFusion does not see that a sort key is in the select list once that item has an alias.
fn order_by_aliases(query: &mut Query) {
    if let SetExpr::Select(select) = query.body.as_ref()
        && select.distinct == Some(Distinct::Distinct)
        && let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &mut query.order_by
    {
        // A number is a position, and a name may be an alias.
        for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Value(_) | Expr::Identifier(_))) {
            let alias = select.projection.iter().find_map(|item| match item {
                SelectItem::ExprWithAlias { expr, alias } if *expr == key.expr => Some(alias),
                _ => None,
            });
            if let Some(alias) = alias {
                key.expr = Expr::Identifier(alias.clone());
            }
        }
    }
}
