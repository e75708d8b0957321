//! Visits syntax trees.
//!
//! The parser's own functions compile the walk over its whole grammar anew for each visitor, which takes many minutes
//! for the dozens here. These all share one.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, Statement, TableFactor, ValueWithSpan, Visit, VisitMut, Visitor, VisitorMut,
};

/// A visitor of any type.
struct Erased<'a, V: ?Sized>(&'a mut V);

/// Keeps what its visitor stopped with.
struct Stopping<'a, V, B>(&'a mut V, Option<B>);

macro_rules! forward {
    ($visitor:ident, $($hook:ident($node:ty),)*) => {
        impl<V: $visitor<Break = ()> + ?Sized> $visitor for Erased<'_, V> {
            type Break = ();
            $(fn $hook(&mut self, node: $node) -> ControlFlow<()> {
                self.0.$hook(node)
            })*
        }

        impl<V: $visitor> $visitor for Stopping<'_, V, V::Break> {
            type Break = ();
            $(fn $hook(&mut self, node: $node) -> ControlFlow<()> {
                self.0.$hook(node).map_break(|reason| self.1 = Some(reason))
            })*
        }
    };
    ($visitor:ident $($mutable:tt)?) => {
        forward!(
            $visitor,
            pre_visit_query(&$($mutable)? Query),
            post_visit_query(&$($mutable)? Query),
            pre_visit_select(&$($mutable)? Select),
            post_visit_select(&$($mutable)? Select),
            pre_visit_relation(&$($mutable)? ObjectName),
            post_visit_relation(&$($mutable)? ObjectName),
            pre_visit_table_factor(&$($mutable)? TableFactor),
            post_visit_table_factor(&$($mutable)? TableFactor),
            pre_visit_expr(&$($mutable)? Expr),
            post_visit_expr(&$($mutable)? Expr),
            pre_visit_statement(&$($mutable)? Statement),
            post_visit_statement(&$($mutable)? Statement),
            pre_visit_value(&$($mutable)? ValueWithSpan),
            post_visit_value(&$($mutable)? ValueWithSpan),
        );
    };
}

forward!(Visitor);
forward!(VisitorMut mut);

pub(crate) fn walk<V: Visitor>(syntax: &impl Visit, visitor: &mut V) -> ControlFlow<V::Break> {
    let mut stopping = Stopping(visitor, None);
    let _ = syntax.visit(&mut Erased::<dyn Visitor<Break = ()>>(&mut stopping));
    stopping.1.map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

pub(crate) fn walk_mut<V: VisitorMut>(syntax: &mut impl VisitMut, visitor: &mut V) -> ControlFlow<V::Break> {
    let mut stopping = Stopping(visitor, None);
    let _ = syntax.visit(&mut Erased::<dyn VisitorMut<Break = ()>>(&mut stopping));
    stopping.1.map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

struct Expressions<F>(F);

impl<B, F: FnMut(&Expr) -> ControlFlow<B>> Visitor for Expressions<F> {
    type Break = B;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<B> {
        self.0(expr)
    }
}

impl<B, F: FnMut(&mut Expr) -> ControlFlow<B>> VisitorMut for Expressions<F> {
    type Break = B;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<B> {
        self.0(expr)
    }
}

/// Each expression before its parts.
pub(crate) fn visit_expressions<B>(syntax: &impl Visit, visit: impl FnMut(&Expr) -> ControlFlow<B>) -> ControlFlow<B> {
    walk(syntax, &mut Expressions(visit))
}

/// Each expression after its parts.
pub(crate) fn visit_expressions_mut<B>(
    syntax: &mut impl VisitMut,
    visit: impl FnMut(&mut Expr) -> ControlFlow<B>,
) -> ControlFlow<B> {
    walk_mut(syntax, &mut Expressions(visit))
}
