//! Puts the arguments of users' functions into their bodies.

use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, Select, TableFactor, Visit, VisitMut, Visitor, VisitorMut};
use itertools::Itertools;

use super::body::hole;
use crate::query::dialect::columns::{path_of, place};
use crate::query::dialect::{Budget, groups};
use crate::query::scope::Scopes;
use crate::query::syntax::{self, arguments_of, contains, exact, fold_path, is_subquery, is_volatile, name_of};
use crate::query::tables::Tables;
use crate::query::{flow, visit};
use crate::walk::{visit_expressions, visit_expressions_mut, walk};
use crate::{Error, Result};

pub(in crate::query) fn fill(query: &mut Query, tables: &Tables, state: &SessionState, budget: &Budget) -> Result<()> {
    if !contains(&*query, |part| holes_of(part).is_some()) {
        return Ok(());
    }
    visit(query, &mut Unnamed(0))?;
    visit(query, &mut Arguments { scopes: Scopes::new(tables), state, budget })
}

pub(super) fn fill_holes(
    body: &mut (impl Visit + VisitMut),
    holes: &str,
    arguments: &[Expr],
    budget: &Budget,
) -> Result<()> {
    for (index, argument) in arguments.iter().enumerate() {
        let (hole, mut places) = (hole(holes, index), 0);
        let _: ControlFlow<()> = visit_expressions(&*body, |part| {
            places += usize::from(*part == hole);
            ControlFlow::Continue(())
        });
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
    struct Search<'a> {
        state: &'a SessionState,
        depth: usize,
    }
    impl Visitor for Search<'_> {
        type Break = ();

        fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
            self.depth += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
            self.depth -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
            let is_aggregate = |name: String| groups::is_aggregate(self.state, &name);
            match expr {
                Expr::Function(call)
                    if self.depth == 0 && (call.over.is_some() || name_of(call).is_some_and(is_aggregate)) =>
                {
                    ControlFlow::Break(())
                }
                _ => ControlFlow::Continue(()),
            }
        }
    }
    walk(expr, &mut Search { state, depth: 0 }).is_break()
}

/// Names each subquery in FROM, so that its columns can be told from those of a function's tables.
struct Unnamed(usize);

impl VisitorMut for Unnamed {
    type Break = Error;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Derived { alias: alias @ None, .. } = factor {
            self.0 += 1;
            *alias = Some(syntax::alias(exact(format!("${}", self.0))));
        }
        ControlFlow::Continue(())
    }
}

struct Arguments<'a> {
    scopes: Scopes<'a>,
    state: &'a SessionState,
    budget: &'a Budget,
}

impl Arguments<'_> {
    /// A path that begins with the one relation that has its column.
    ///
    /// A struct column `o` of the body's would still take `o.id` for its field. So a schema or a database is put before
    /// a relation that has none, which DataFusion takes for the same relation.
    fn qualified(&self, path: &[Ident]) -> Option<Vec<Ident>> {
        let place = place(&self.scopes, path)?;
        let owner = place.owners.into_iter().exactly_one().ok().filter(|owner| !owner.name.is_empty())?;
        let padding = (owner.prefix.len() < 2).then(|| exact("$caller"));
        let relation = owner.prefix.iter().chain([&owner.name]).map(exact);
        Some(padding.into_iter().chain(relation).chain(path[place.position..].iter().cloned()).collect())
    }

    /// Within a body's subquery, a bare name would be taken for a column of the body's own tables.
    fn qualify(&self, argument: &mut Expr, function: &str) -> Result<()> {
        struct Paths;
        impl VisitorMut for Paths {
            type Break = Error;

            fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
                fold_path(expr);
                ControlFlow::Continue(())
            }
        }
        if contains(&*argument, is_subquery) || has_aggregate(argument, self.state) {
            let what = format!("a subquery or an aggregate in an argument of {function}, which has a subquery itself,");
            return Err(Error::Unsupported(what));
        }
        visit(argument, &mut Paths)?;
        let qualified = visit_expressions_mut(argument, |part| {
            let Some(path) = path_of(part) else { return ControlFlow::Continue(()) };
            let Some(path) = self.qualified(path) else {
                let reason = "it must be a column; if it is one, put its table's name or alias before it";
                return ControlFlow::Break(Error::option(format!("argument {part} of {function}"), reason));
            };
            *part = Expr::CompoundIdentifier(path);
            ControlFlow::Continue(())
        });
        qualified.break_value().map_or(Ok(()), Err)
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

impl VisitorMut for Arguments<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.scopes.enter_query(query);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.scopes.leave();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.scopes.enter_select(select);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Error> {
        self.scopes.leave();
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(self.call(expr))
    }
}
