//! A `PIVOT` groups by the columns that it does not use. Which those are shows only once the tables are loaded.

use datafusion::sql::sqlparser::ast::{ExcludeSelectItem, Expr, Ident, Query, Select, SelectItem};
use itertools::Itertools;

use super::columns::place;
use crate::Result;
use crate::parse::ident;
use crate::query::scope::walk_scopes;
use crate::query::syntax::{self, contains, fold_path, name_of, path_of};
use crate::query::tables::Tables;
use crate::walk::At;

const USES: &str = "$pivot";

/// Stands in the place of WHERE until [`settle`] takes it out.
pub(super) fn uses(expressions: Vec<Expr>) -> Expr {
    syntax::call(USES, expressions)
}

fn is_uses(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if name_of(call).as_deref() == Some(USES))
}

/// Leaves these columns out of the `*` that the select list begins with.
pub(super) fn exclude(select: &mut Select, used: Vec<Ident>) {
    if let Some(SelectItem::Wildcard(options)) = select.projection.first_mut().filter(|_| !used.is_empty()) {
        let used = used.into_iter().unique_by(|name| ident(name).stored());
        options.opt_exclude = Some(ExcludeSelectItem::Multiple(used.map(Into::into).collect()));
    }
}

pub(in crate::query) fn settle(query: &mut Query, tables: &Tables) -> Result<()> {
    if !contains(&*query, is_uses) {
        return Ok(());
    }
    // For each pivot whose expressions are being read, the index of its scope and the columns found so far.
    let mut open: Vec<(usize, Vec<Ident>)> = Vec::new();
    walk_scopes(query, tables, |at, scopes| {
        match at {
            At::SelectEnd(select) => {
                if let Some((_, used)) = select.selection.take_if(|test| is_uses(test)).and_then(|_| open.pop()) {
                    exclude(select, used);
                }
            }
            At::Expr(expr) if is_uses(&*expr) => open.push((scopes.stack.len() - 1, Vec::new())),
            At::Expr(expr) if !open.is_empty() => {
                fold_path(expr);
                if let Some(path) = path_of(expr)
                    && let Some(place) = place(scopes, path)
                    && let Some((_, used)) = open.iter_mut().find(|(depth, _)| *depth == place.depth)
                {
                    used.push(path[place.position].clone());
                }
            }
            _ => (),
        }
        Ok(())
    })
}
