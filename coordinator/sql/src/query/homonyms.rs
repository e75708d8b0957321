//! Refuses the names that DataFusion would take for another table's.
//!
//! To it `orders` is the same as any `schema.orders`, and of several that fit it takes the first without a word.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, Select, VisitorMut};
use itertools::Itertools;

use super::scope::{Relation, Scopes};
use super::tables::Tables;
use super::{flow, visit};
use crate::parse::ident;
use crate::{Error, Result};

/// By the standard, a name means the innermost table that it fits. With `trusts_nesting` off it must fit no other,
/// since in a change the wrong guess would turn a join into a condition that every row meets.
pub(super) fn refuse(query: &mut Query, tables: &Tables, trusts_nesting: bool) -> Result<()> {
    visit(query, &mut Homonyms { scopes: Scopes::new(tables), trusts_nesting })
}

struct Homonyms<'a> {
    scopes: Scopes<'a>,
    trusts_nesting: bool,
}

fn confusion(a: &Relation, b: &Relation) -> Error {
    let [a, b] = [a, b].map(|relation| relation.prefix.iter().chain([&relation.name]).join("."));
    Error::Homonyms(a, b)
}

impl Homonyms<'_> {
    fn check_column(&self, parts: &[Ident]) -> Result<()> {
        for (qualifier, column) in (1..parts.len().min(4)).map(|length| (&parts[..length], &parts[length])) {
            let column = ident(column).stored();
            let scopes = self.scopes.stack.iter().enumerate().rev();
            let relations = scopes.flat_map(|(depth, scope)| scope.relations.iter().map(move |it| (depth, it)));
            let mut fits = relations.filter(|(_, it)| it.is_called(qualifier) && it.columns.contains(&column));
            let Some((depth, taken)) = fits.next() else { continue };
            let is_guess = !self.trusts_nesting || qualifier.len() > taken.prefix.len() + 1;
            if let Some((_, other)) =
                fits.find(|(at, other)| other.prefix != taken.prefix && (*at == depth || is_guess))
            {
                return Err(confusion(taken, other));
            }
        }
        Ok(())
    }
}

impl VisitorMut for Homonyms<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.scopes.enter_query(query);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.scopes.leave();
        ControlFlow::Continue(())
    }

    /// No spelling tells such tables apart, and `*` would not either.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.scopes.enter_select(select);
        let is_confusable = |(a, b): &(&Relation, &Relation)| {
            let is_shorter = a.prefix != b.prefix && (a.prefix.ends_with(&b.prefix) || b.prefix.ends_with(&a.prefix));
            a.name == b.name && is_shorter && a.columns.iter().any(|column| b.columns.contains(column))
        };
        let relations = self.scopes.stack.last().map_or(&[][..], |scope| &scope.relations);
        flow(relations.iter().tuple_combinations().find(is_confusable).map_or(Ok(()), |(a, b)| Err(confusion(a, b))))
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Error> {
        self.scopes.leave();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(if let Expr::CompoundIdentifier(parts) = expr { self.check_column(parts) } else { Ok(()) })
    }
}
