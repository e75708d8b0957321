//! The common table expressions that can be named at the place that a visitor has reached.

use datafusion::sql::sqlparser::ast::{Ident, Query, SetExpr, With};

use crate::Result;
use crate::query::syntax;

/// For each query that is open, its `WITH` and how many of those are defined by now. The innermost is last.
#[derive(Default)]
pub(super) struct Ctes(Vec<(Option<With>, usize)>);

impl Ctes {
    pub(super) fn enter(&mut self, query: &Query) {
        self.0.push((query.with.clone(), 0));
    }

    /// The first queries within a query are its common table expressions, in order.
    pub(super) fn leave(&mut self) {
        self.0.pop();
        if let Some((_, defined)) = self.0.last_mut() {
            *defined += 1;
        }
    }

    pub(super) fn has(&self, name: &Ident) -> bool {
        let withs = self.0.iter().filter_map(|(with, defined)| Some((with.as_ref()?, defined)));
        let mut ctes =
            withs.flat_map(|(with, defined)| with.cte_tables.iter().take(defined + usize::from(with.recursive)));
        ctes.any(|cte| cte.alias.name.value.to_lowercase() == name.value.to_lowercase())
    }

    /// A query that stands by itself, and means what `query` means here.
    pub(super) fn around(&self, mut query: Box<Query>) -> Result<Box<Query>> {
        for (with, defined) in self.0.iter().rev() {
            let Some(mut with) = with.clone().filter(|_| *defined > 0) else { continue };
            with.cte_tables.truncate(*defined);
            let outer = syntax::query("SELECT 1", None, &[])?;
            query = Box::new(Query { with: Some(with), body: SetExpr::Query(query).into(), ..*outer });
        }
        Ok(query)
    }
}
