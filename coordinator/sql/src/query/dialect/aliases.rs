//! An alias may be used later in its own select list, and in `WHERE`. A column of the same name comes first.

use std::collections::HashMap;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Expr, Query, Select, SelectItem, TableFactor, VisitMut};
use itertools::Itertools;

use super::Budget;
use super::routines::{ROWS, is_value_of_body};
use crate::parse::ident;
use crate::query::scope::{Relation, Scope, alias_of, walk_scopes};
use crate::query::syntax::{contains, exact, fold_path, is_subquery, is_volatile, name_of};
use crate::query::tables::Tables;
use crate::walk::{At, rewrite_exprs, try_walk};
use crate::{Error, Result};

pub(in crate::query) fn write_out(
    query: &mut Query,
    tables: &Tables,
    state: &SessionState,
    budget: &Budget,
) -> Result<()> {
    let mut selects = Selects { state, budget, reads: Vec::new(), outer: Vec::new(), callers: Vec::new() };
    walk_scopes(query, tables, |at, scopes| selects.visit(at, scopes.stack.last()))
}

struct Selects<'a> {
    state: &'a SessionState,
    budget: &'a Budget,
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
        let mut aliases = HashMap::new();
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
                && aliases.contains_key(&ident(name).stored())
            {
                *item = SelectItem::ExprWithAlias {
                    alias: exact(ident(name).stored()),
                    expr: Expr::Identifier(name.clone()),
                };
            }
            let SelectItem::ExprWithAlias { expr, alias } = item else { continue };
            if !aliases.is_empty() {
                put_in(expr, &aliases, self.budget)?;
            }
            let name = ident(alias).stored();
            if !self.may_be_column(&name) {
                aliases.entry(name).or_insert_with(|| expr.clone());
            }
        }
        if aliases.is_empty() { Ok(()) } else { put_in(&mut select.selection, &aliases, self.budget) }
    }

    /// In `SELECT sum(x) AS x ... ORDER BY sum(x)`, DataFusion would take the last `x` for the alias.
    fn columns_in_aggregates(&self, query: &mut Query, scope: Option<&Scope>) {
        let Some(Scope { relations, names: [outputs, _], .. }) = scope else { return };
        let qualify = |part: &mut Expr| {
            if let Expr::Identifier(name) = part
                && let column = ident(name).stored()
                && let Ok(owner) = relations.iter().filter(|relation| relation.columns.contains(&column)).exactly_one()
                && outputs.contains(&column)
                && !owner.name.is_empty()
            {
                *part = Expr::CompoundIdentifier(vec![exact(&owner.name), name.clone()]);
            }
        };
        if contains(&query.order_by, is_subquery) {
            return;
        }
        rewrite_exprs(&mut query.order_by, |expr| {
            if let Expr::Function(call) = expr
                && call.over.is_none()
                && name_of(call).is_some_and(|name| self.state.aggregate_functions().contains_key(&name))
            {
                rewrite_exprs(&mut call.args, qualify);
            }
        });
    }

    fn open(&mut self, is_body: bool, is_subquery: bool) {
        if is_body {
            self.callers.push([&mut self.reads, &mut self.outer].map(std::mem::take));
        }
        if is_subquery {
            self.outer.push(self.reads.last().cloned().unwrap_or_default());
        }
    }

    fn close(&mut self, is_body: bool, is_subquery: bool) {
        if let Some(caller) = self.callers.pop_if(|_| is_body) {
            [self.reads, self.outer] = caller;
        }
        self.outer.pop_if(|_| is_subquery);
    }

    fn visit(&mut self, at: At<'_>, innermost: Option<&Scope>) -> Result<()> {
        match at {
            At::QueryEnd(query) => self.columns_in_aggregates(query, innermost),
            At::Select(_) => self.reads.extend(innermost.map(|scope| scope.relations.clone())),
            At::SelectEnd(select) => {
                self.select(select)?;
                self.reads.pop();
            }
            At::Factor(factor) => self.open(is_body(factor), is_lateral(factor)),
            At::FactorEnd(factor) => self.close(is_body(factor), is_lateral(factor)),
            At::Expr(expr) => self.open(is_value_of_body(expr), is_subquery(expr)),
            At::ExprEnd(expr) => self.close(is_value_of_body(expr), is_subquery(expr)),
            _ => (),
        }
        Ok(())
    }
}

/// Puts each alias's expression in its place, but not within a subquery.
fn put_in(syntax: &mut impl VisitMut, aliases: &HashMap<String, Expr>, budget: &Budget) -> Result<()> {
    let mut depth = 0;
    try_walk(syntax, |at| {
        match at {
            At::Query(_) => depth += 1,
            At::QueryEnd(_) => depth -= 1,
            At::Expr(expr) => fold_path(expr),
            At::ExprEnd(expr) if depth == 0 => {
                let Expr::Identifier(name) = expr else { return Ok(()) };
                let Some(meant) = aliases.get(&ident(name).stored()) else { return Ok(()) };
                if is_volatile(meant) {
                    let reason = "its value is random, and would be drawn again; compute it in a subquery";
                    return Err(Error::option(format!("use of the alias {name}"), reason));
                }
                budget.repeat(meant, 2)?;
                *expr = Expr::Nested(meant.clone().into());
            }
            _ => (),
        }
        Ok(())
    })
}
