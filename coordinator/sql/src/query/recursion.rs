//! A `WITH` query that reads itself after `UNION` is recursive without that word, unless a table has its name.

use std::collections::HashSet;

use calve_catalog::ErrorKind;
use datafusion::sql::sqlparser::ast::{Cte, Ident, Query, SetExpr, SetOperator, Visit};

use super::Planner;
use crate::Result;
use crate::parse::{Name, ident};
use crate::walk::{At, Seen, search, walk};

pub(super) async fn mark(planner: &Planner<'_>, query: &mut Query) -> Result<()> {
    let mut recursive = HashSet::new();
    for name in mark_withs(query, &recursive) {
        let path = planner.session.table(&Name(vec![ident(&name)]))?;
        match planner.view.table_info(&path).await {
            Ok(_) | Err(calve_catalog::Error::WrongKind { .. }) => (),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {
                recursive.insert(ident(&name).stored());
            }
            Err(error) => return Err(error.into()),
        }
    }
    if !recursive.is_empty() {
        mark_withs(query, &recursive);
    }
    Ok(())
}

fn reads(syntax: &impl Visit, cte: &Cte) -> bool {
    let own = ident(&cte.alias.name).stored();
    search(syntax, |seen| {
        let Seen::Relation(name) = seen else { return false };
        matches!(name.0.as_slice(), [only] if only.as_ident().is_some_and(|only| ident(only).stored() == own))
    })
}

fn has_step(cte: &Cte) -> bool {
    matches!(&*cte.query.body, SetExpr::SetOperation { op: SetOperator::Union, left, right, .. } if reads(right, cte) && !reads(left, cte))
}

/// Gives the names of the queries that read themselves, and marks each WITH in which all of those are `recursive`.
fn mark_withs(query: &mut Query, recursive: &HashSet<String>) -> Vec<Ident> {
    let mut candidates = Vec::new();
    walk(query, |at| {
        if let At::Query(query) = at
            && let Some(with) = query.with.as_mut().filter(|with| !with.recursive)
        {
            // The word holds for all of a WITH's queries, so none of them may mean a table by its own name.
            let steps = || with.cte_tables.iter().filter(|cte| has_step(cte)).map(|cte| &cte.alias.name);
            candidates.extend(steps().cloned());
            with.recursive = steps().next().is_some() && steps().all(|name| recursive.contains(&ident(name).stored()));
        }
    });
    candidates
}
