//! Puts the arguments of users' functions into their bodies.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, TableFactor, Visit, VisitMut};
use itertools::Itertools;

use super::body::hole;
use crate::query::dialect::columns::place;
use crate::query::dialect::{Budget, groups};
use crate::query::scope::{Scopes, walk_scopes};
use crate::query::syntax::{
    self, arguments_of, contains, exact, fold_path, is_subquery, is_volatile, name_of, path_of,
};
use crate::query::tables::Tables;
use crate::walk::{At, Seen, each_expr, search, try_rewrite_exprs, walk};
use crate::{Error, Result};

pub(in crate::query) fn fill(query: &mut Query, tables: &Tables, state: &SessionState, budget: &Budget) -> Result<()> {
    if !contains(&*query, |part| holes_of(part).is_some()) {
        return Ok(());
    }
    name_subqueries(query);
    walk_scopes(query, tables, |at, scopes| match at {
        At::ExprEnd(expr) => Arguments { scopes, state, budget }.call(expr),
        _ => Ok(()),
    })
}

pub(super) fn fill_holes(
    body: &mut (impl Visit + VisitMut),
    holes: &str,
    arguments: &[Expr],
    budget: &Budget,
) -> Result<()> {
    for (index, argument) in arguments.iter().enumerate() {
        let (hole, mut places) = (hole(holes, index), 0);
        each_expr(&*body, |part| places += usize::from(*part == hole));
        // A subquery computes it for each of its own rows.
        let is_repeated = |part: &Expr| is_subquery(part) && contains(part, |inner| *inner == hole);
        budget.repeat(argument, places + usize::from(is_volatile(argument) && contains(&*body, is_repeated)))?;
    }
    syntax::fill(body, holes, arguments)
}

/// For a call that has its body beside its arguments, how the names of the body's holes begin.
fn holes_of(expr: &Expr) -> Option<String> {
    let Expr::Function(call) = expr else { return None };
    name_of(call).filter(|name| name.starts_with('$') && name.ends_with(')'))
}

/// Whether it has an aggregate or a window function outside any subquery.
pub(super) fn has_aggregate(expr: &Expr, state: &SessionState) -> bool {
    let mut depth = 0;
    search(expr, |seen| {
        match seen {
            Seen::Query => depth += 1,
            Seen::QueryEnd => depth -= 1,
            Seen::Expr(Expr::Function(call)) if depth == 0 => {
                return call.over.is_some() || name_of(call).is_some_and(|name| groups::is_aggregate(state, &name));
            }
            _ => (),
        }
        false
    })
}

/// Names each subquery in FROM, so that its columns can be told from those of a function's tables.
fn name_subqueries(query: &mut Query) {
    let mut count = 0;
    walk(query, |at| {
        if let At::Factor(TableFactor::Derived { alias: alias @ None, .. }) = at {
            count += 1;
            *alias = Some(syntax::alias(exact(format!("${count}"))));
        }
    });
}

struct Arguments<'a> {
    scopes: &'a Scopes<'a>,
    state: &'a SessionState,
    budget: &'a Budget,
}

impl Arguments<'_> {
    /// A path that begins with the one relation that has its column.
    ///
    /// A struct column `o` of the body's would still take `o.id` for its field. So a schema or a database is put before
    /// a relation that has none, which DataFusion takes for the same relation.
    fn qualified(&self, path: &[Ident]) -> Option<Vec<Ident>> {
        let place = place(self.scopes, path)?;
        let owner = place.owners.into_iter().exactly_one().ok().filter(|owner| !owner.name.is_empty())?;
        let padding = (owner.prefix.len() < 2).then(|| exact("$caller"));
        let relation = owner.prefix.iter().chain([&owner.name]).map(exact);
        Some(padding.into_iter().chain(relation).chain(path[place.position..].iter().cloned()).collect())
    }

    /// Within a body's subquery, a bare name would be taken for a column of the body's own tables.
    fn qualify(&self, argument: &mut Expr, function: &str) -> Result<()> {
        if contains(&*argument, is_subquery) || has_aggregate(argument, self.state) {
            let what = format!("a subquery or an aggregate in an argument of {function}, which has a subquery itself,");
            return Err(Error::Unsupported(what));
        }
        walk(argument, |at| {
            if let At::Expr(part) = at {
                fold_path(part);
            }
        });
        try_rewrite_exprs(argument, |part| {
            let Some(path) = path_of(part) else { return Ok(()) };
            let Some(path) = self.qualified(path) else {
                let reason = "it must be a column; if it is one, put its table's name or alias before it";
                return Err(Error::option(format!("argument {part} of {function}"), reason));
            };
            *part = Expr::CompoundIdentifier(path);
            Ok(())
        })
    }

    fn call(&self, expr: &mut Expr) -> Result<()> {
        let (Some(holes), Expr::Function(call)) = (holes_of(expr), &*expr) else { return Ok(()) };
        let mut parts = arguments_of(call).unwrap_or_default();
        let Some((body, arguments)) = parts.split_first_mut() else { return Ok(()) };
        let function = holes[1..].rsplit_once('(').map_or("", |(name, _)| name);
        if contains(&*body, is_subquery) {
            arguments.iter_mut().try_for_each(|argument| self.qualify(argument, function))?;
        }
        fill_holes(body, &holes, arguments, self.budget)?;
        if let Expr::Function(marked) = body
            && let Some(value) = arguments_of(marked).and_then(|mut only| only.pop())
        {
            *expr = value;
        }
        Ok(())
    }
}
