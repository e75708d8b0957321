//! Finds the column that a name means, by the rules of DataFusion's planner.

use datafusion::sql::sqlparser::ast::Ident;
use itertools::Itertools;

use crate::parse::ident;
use crate::query::scope::{Relation, Scopes};

pub(super) struct Place<'a> {
    /// The index of the scope.
    pub(super) depth: usize,
    /// The relations there that have the column, or may have it.
    pub(super) owners: Vec<&'a Relation>,
    /// Which part of the path is the column.
    pub(super) position: usize,
}

/// The innermost scope comes first, and within one the longest qualifier.
pub(super) fn place<'a>(scopes: &'a Scopes, path: &[Ident]) -> Option<Place<'a>> {
    let mut relations = scopes.stack.iter().flat_map(|scope| &scope.relations);
    let may_be_qualified = path.len() > 1 && relations.any(|relation| relation.is_called(&path[..1]));
    let positions = (0..path.len().min(4)).rev();
    scopes.stack.iter().enumerate().rev().cartesian_product(positions).find_map(|((depth, scope), position)| {
        let fits = |relation: &&Relation| {
            let has = !matches!(ident(&path[position]).pick(&relation.columns, String::as_str), Ok(None));
            let may_have = relation.is_partly_unknown() && (position > 0 || !may_be_qualified);
            relation.is_called(&path[..position]) && (has || may_have)
        };
        let owners = scope.relations.iter().filter(fits).collect_vec();
        (!owners.is_empty()).then_some(Place { depth, owners, position })
    })
}
