//! Walks over syntax trees.
//!
//! The parser's own functions compile the walk over its whole grammar anew for each visitor, which takes many minutes
//! for the dozens here. So each pass is a closure, and all share the two visitors of this module.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, TableFactor, Visit, VisitMut, Visitor, VisitorMut,
};

use crate::Result;

/// Where a pass that changes a tree has come to. It meets a node before the node's parts, and its end after them.
pub(crate) enum At<'a> {
    Query(&'a mut Query),
    QueryEnd(&'a mut Query),
    Select(&'a mut Select),
    SelectEnd(&'a mut Select),
    Factor(&'a mut TableFactor),
    FactorEnd(&'a mut TableFactor),
    Relation(&'a mut ObjectName),
    Expr(&'a mut Expr),
    ExprEnd(&'a mut Expr),
}

/// The same for a pass that only looks.
pub(crate) enum Seen<'a> {
    Query,
    QueryEnd,
    Relation(&'a ObjectName),
    Expr(&'a Expr),
    ExprEnd(&'a Expr),
}

/// The closures of these say whether to stop.
struct Changing<'a>(&'a mut dyn FnMut(At<'_>) -> bool);
struct Looking<'a>(&'a mut dyn FnMut(Seen<'_>) -> bool);

macro_rules! hooks {
    ($($hook:ident($node:tt: $of:ty) => $step:expr,)*) => {
        type Break = ();
        $(fn $hook(&mut self, $node: $of) -> ControlFlow<()> {
            if self.0($step) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })*
    };
}

impl VisitorMut for Changing<'_> {
    hooks! {
        pre_visit_query(query: &mut Query) => At::Query(query),
        post_visit_query(query: &mut Query) => At::QueryEnd(query),
        pre_visit_select(select: &mut Select) => At::Select(select),
        post_visit_select(select: &mut Select) => At::SelectEnd(select),
        pre_visit_table_factor(factor: &mut TableFactor) => At::Factor(factor),
        post_visit_table_factor(factor: &mut TableFactor) => At::FactorEnd(factor),
        pre_visit_relation(name: &mut ObjectName) => At::Relation(name),
        pre_visit_expr(expr: &mut Expr) => At::Expr(expr),
        post_visit_expr(expr: &mut Expr) => At::ExprEnd(expr),
    }
}

impl Visitor for Looking<'_> {
    hooks! {
        pre_visit_query(_: &Query) => Seen::Query,
        post_visit_query(_: &Query) => Seen::QueryEnd,
        pre_visit_relation(name: &ObjectName) => Seen::Relation(name),
        pre_visit_expr(expr: &Expr) => Seen::Expr(expr),
        post_visit_expr(expr: &Expr) => Seen::ExprEnd(expr),
    }
}

pub(crate) fn walk(syntax: &mut impl VisitMut, mut pass: impl FnMut(At<'_>)) {
    let _ = syntax.visit(&mut Changing(&mut |at| {
        pass(at);
        false
    }));
}

/// Stops at the first error.
pub(crate) fn try_walk(syntax: &mut impl VisitMut, mut pass: impl FnMut(At<'_>) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    let _ = syntax.visit(&mut Changing(&mut |at| {
        outcome = pass(at);
        outcome.is_err()
    }));
    outcome
}

/// Each expression after its parts.
pub(crate) fn rewrite_exprs(syntax: &mut impl VisitMut, mut rewrite: impl FnMut(&mut Expr)) {
    walk(syntax, |at| {
        if let At::ExprEnd(expr) = at {
            rewrite(expr);
        }
    });
}

pub(crate) fn try_rewrite_exprs(
    syntax: &mut impl VisitMut,
    mut rewrite: impl FnMut(&mut Expr) -> Result<()>,
) -> Result<()> {
    try_walk(syntax, |at| if let At::ExprEnd(expr) = at { rewrite(expr) } else { Ok(()) })
}

/// Whether the test holds anywhere. It stops there.
pub(crate) fn search(syntax: &impl Visit, mut test: impl FnMut(Seen<'_>) -> bool) -> bool {
    syntax.visit(&mut Looking(&mut test)).is_break()
}

/// Each expression before its parts.
pub(crate) fn each_expr(syntax: &impl Visit, mut note: impl FnMut(&Expr)) {
    search(syntax, |seen| {
        if let Seen::Expr(expr) = seen {
            note(expr);
        }
        false
    });
}
