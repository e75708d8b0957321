//! Refuses the names that DataFusion would take for another table's.
//!
//! To it `orders` is the same as any `schema.orders`, and of several that fit it takes the first without a word.

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query};
use itertools::Itertools;

use super::scope::{Relation, Scopes, walk_scopes};
use super::tables::Tables;
use crate::parse::ident;
use crate::walk::At;
use crate::{Error, Result};

/// By the standard, a name means the innermost table that it fits. With `trusts_nesting` off it must fit no other,
/// since in a change the wrong guess would turn a join into a condition that every row meets.
pub(super) fn refuse(query: &mut Query, tables: &Tables, trusts_nesting: bool) -> Result<()> {
    walk_scopes(query, tables, |at, scopes| match at {
        At::Select(_) => check_relations(scopes),
        At::Expr(Expr::CompoundIdentifier(parts)) => check_column(scopes, parts, trusts_nesting),
        _ => Ok(()),
    })
}

fn confusion(a: &Relation, b: &Relation) -> Error {
    let [a, b] = [a, b].map(|relation| relation.prefix.iter().chain([&relation.name]).join("."));
    Error::Homonyms(a, b)
}

fn check_column(scopes: &Scopes<'_>, parts: &[Ident], trusts_nesting: bool) -> Result<()> {
    for (qualifier, column) in (1..parts.len().min(4)).map(|length| (&parts[..length], &parts[length])) {
        let column = ident(column).stored();
        let scopes = scopes.stack.iter().enumerate().rev();
        let relations = scopes.flat_map(|(depth, scope)| scope.relations.iter().map(move |it| (depth, it)));
        let mut fits = relations.filter(|(_, it)| it.is_called(qualifier) && it.columns.contains(&column));
        let Some((depth, taken)) = fits.next() else { continue };
        let is_guess = !trusts_nesting || qualifier.len() > taken.prefix.len() + 1;
        if let Some((_, other)) = fits.find(|(at, other)| other.prefix != taken.prefix && (*at == depth || is_guess)) {
            return Err(confusion(taken, other));
        }
    }
    Ok(())
}

/// No spelling tells such tables of one SELECT apart, and `*` would not either.
fn check_relations(scopes: &Scopes<'_>) -> Result<()> {
    let is_confusable = |(a, b): &(&Relation, &Relation)| {
        let is_shorter = a.prefix != b.prefix && (a.prefix.ends_with(&b.prefix) || b.prefix.ends_with(&a.prefix));
        a.name == b.name && is_shorter && a.columns.iter().any(|column| b.columns.contains(column))
    };
    let relations = scopes.stack.last().map_or(&[][..], |scope| &scope.relations);
    relations.iter().tuple_combinations().find(is_confusable).map_or(Ok(()), |(a, b)| Err(confusion(a, b)))
}
