//! An alias may be used later in its own select list, and in `WHERE`. A column of the same name comes first.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Expr, Query, Select, SelectItem, TableFactor, VisitorMut};
use itertools::Itertools;

use super::Budget;
use super::routines::{ROWS, is_value_of_body};
use crate::parse::ident;
use crate::query::scope::{Relation, Scope, Scopes, alias_of};
use crate::query::syntax::{contains, exact, fold_path, is_subquery, is_volatile, name_of};
use crate::query::tables::Tables;
use crate::query::{flow, visit};
use crate::walk::visit_expressions_mut;
use crate::{Error, Result};

pub(in crate::query) fn write_out(
    query: &mut Query,
    tables: &Tables,
    state: &SessionState,
    budget: &Budget,
) -> Result<()> {
    visit(
        query,
        &mut Selects {
            state,
            budget,
            scopes: Scopes::new(tables),
            reads: Vec::new(),
            outer: Vec::new(),
            callers: Vec::new(),
        },
    )
}

struct Selects<'a> {
    state: &'a SessionState,
    budget: &'a Budget,
    scopes: Scopes<'a>,
    /// What each open SELECT reads.
    reads: Vec<Vec<Relation>>,
    /// Those of them that the innermost can refer to, as a subquery does.
    outer: Vec<Vec<Relation>>,
    /// What is set aside while a function's body is open, which sees nothing of its caller.
    callers: Vec<[Vec<Vec<Relation>>; 2]>,
}

fn is_lateral(factor: &TableFactor) -> bool {
    matches!(factor, TableFactor::Derived { lateral: true, .. })
}

fn is_body(factor: &TableFactor) -> bool {
    alias_of(factor).is_some_and(|alias| alias.name.value == ROWS)
}

impl Selects<'_> {
    fn may_be_column(&self, name: &str) -> bool {
        let relations = self.outer.iter().chain(self.reads.last()).flatten();
        relations
            .into_iter()
            .any(|relation| relation.is_partly_unknown() || relation.columns.iter().any(|column| column == name))
    }

    fn select(&self, select: &mut Select) -> Result<()> {
        let mut uses = Uses { aliases: HashMap::new(), depth: 0, budget: self.budget };
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
                && uses.aliases.contains_key(&ident(name).stored())
            {
                *item = SelectItem::ExprWithAlias {
                    alias: exact(ident(name).stored()),
                    expr: Expr::Identifier(name.clone()),
                };
            }
            let SelectItem::ExprWithAlias { expr, alias } = item else { continue };
            if !uses.aliases.is_empty() {
                visit(expr, &mut uses)?;
            }
            let name = ident(alias).stored();
            if !self.may_be_column(&name) {
                uses.aliases.entry(name).or_insert_with(|| expr.clone());
            }
        }
        if uses.aliases.is_empty() { Ok(()) } else { visit(&mut select.selection, &mut uses) }
    }

    /// In `SELECT sum(x) AS x ... ORDER BY sum(x)`, DataFusion would take the last `x` for the alias.
    fn columns_in_aggregates(&self, query: &mut Query) {
        let Some(Scope { relations, names: [outputs, _], .. }) = self.scopes.stack.last() else { return };
        let qualify = |part: &mut Expr| {
            if let Expr::Identifier(name) = part
                && let column = ident(name).stored()
                && let Ok(owner) = relations.iter().filter(|relation| relation.columns.contains(&column)).exactly_one()
                && outputs.contains(&column)
                && !owner.name.is_empty()
            {
                *part = Expr::CompoundIdentifier(vec![exact(&owner.name), name.clone()]);
            }
            ControlFlow::<()>::Continue(())
        };
        if contains(&query.order_by, is_subquery) {
            return;
        }
        let _ = visit_expressions_mut(&mut query.order_by, |expr| match expr {
            Expr::Function(call)
                if call.over.is_none()
                    && name_of(call).is_some_and(|name| self.state.aggregate_functions().contains_key(&name)) =>
            {
                visit_expressions_mut(&mut call.args, qualify)
            }
            _ => ControlFlow::Continue(()),
        });
    }

    fn open_body(&mut self, is_one: bool) {
        if is_one {
            self.callers.push([&mut self.reads, &mut self.outer].map(std::mem::take));
        }
    }

    fn close_body(&mut self, is_one: bool) {
        if let Some(caller) = self.callers.pop_if(|_| is_one) {
            [self.reads, self.outer] = caller;
        }
    }

    fn open_subquery(&mut self, is_one: bool) -> ControlFlow<Error> {
        if is_one {
            self.outer.push(self.reads.last().cloned().unwrap_or_default());
        }
        ControlFlow::Continue(())
    }

    fn close_subquery(&mut self, is_one: bool) -> ControlFlow<Error> {
        self.outer.truncate(self.outer.len().saturating_sub(is_one.into()));
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Selects<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.scopes.enter_query(query);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.columns_in_aggregates(query);
        self.scopes.leave();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.scopes.enter_select(select);
        self.reads.extend(self.scopes.stack.pop().map(|scope| scope.relations));
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(self.select(select))?;
        self.reads.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.open_body(is_body(factor));
        self.open_subquery(is_lateral(factor))
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.close_body(is_body(factor));
        self.close_subquery(is_lateral(factor))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.open_body(is_value_of_body(expr));
        self.open_subquery(is_subquery(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.close_body(is_value_of_body(expr));
        self.close_subquery(is_subquery(expr))
    }
}

/// Puts each alias's expression in its place, but not within a subquery.
struct Uses<'a> {
    budget: &'a Budget,
    aliases: HashMap<String, Expr>,
    depth: usize,
}

impl VisitorMut for Uses<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        fold_path(expr);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Identifier(name) = expr
            && let Some(meant) = self.aliases.get(&ident(name).stored()).filter(|_| self.depth == 0)
        {
            if is_volatile(meant) {
                let reason = "its value is random, and would be drawn again; compute it in a subquery";
                return ControlFlow::Break(Error::option(format!("use of the alias {name}"), reason));
            }
            flow(self.budget.repeat(meant, 2))?;
            *expr = Expr::Nested(meant.clone().into());
        }
        ControlFlow::Continue(())
    }
}
