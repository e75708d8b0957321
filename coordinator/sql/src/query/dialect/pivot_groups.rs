//! A `PIVOT` groups by the columns that it does not use. Which those are shows only once the tables are loaded.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{ExcludeSelectItem, Expr, Ident, Query, Select, SelectItem, VisitorMut};
use itertools::Itertools;

use super::columns::{path_of, place};
use crate::parse::ident;
use crate::query::scope::Scopes;
use crate::query::syntax::{self, contains, fold_path, name_of};
use crate::query::tables::Tables;
use crate::query::visit;
use crate::{Error, Result};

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
    visit(query, &mut Uses { scopes: Scopes::new(tables), open: Vec::new() })
}

struct Uses<'a> {
    scopes: Scopes<'a>,
    /// For each pivot whose expressions are being read, the index of its scope and the columns found so far.
    open: Vec<(usize, Vec<Ident>)>,
}

impl VisitorMut for Uses<'_> {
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

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if let Some((_, used)) = select.selection.take_if(|test| is_uses(test)).and_then(|_| self.open.pop()) {
            exclude(select, used);
        }
        self.scopes.leave();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if is_uses(expr) {
            self.open.push((self.scopes.stack.len() - 1, Vec::new()));
        } else if !self.open.is_empty() {
            fold_path(expr);
            if let Some(path) = path_of(expr)
                && let Some(place) = place(&self.scopes, path)
                && let Some((_, used)) = self.open.iter_mut().find(|(depth, _)| *depth == place.depth)
            {
                used.push(path[place.position].clone());
            }
        }
        ControlFlow::Continue(())
    }
}
