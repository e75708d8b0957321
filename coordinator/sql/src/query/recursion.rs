//! A `WITH` query that reads itself after `UNION` is recursive without that word, unless a table has its name.

use std::collections::HashSet;
use std::ops::ControlFlow;

use calve_catalog::ErrorKind;
use datafusion::sql::sqlparser::ast::{
    Cte, Ident, ObjectName, Query, SetExpr, SetOperator, Visit, Visitor, VisitorMut,
};

use super::Planner;
use crate::Result;
use crate::parse::{Name, ident};
use crate::walk::{walk, walk_mut};

pub(super) async fn mark(planner: &Planner<'_>, query: &mut Query) -> Result<()> {
    let mut withs = Withs { candidates: Vec::new(), recursive: HashSet::new() };
    let _ = walk_mut(query, &mut withs);
    for name in std::mem::take(&mut withs.candidates) {
        let path = planner.session.table(&Name(vec![ident(&name)]))?;
        match planner.view.table_info(&path).await {
            Ok(_) | Err(calve_catalog::Error::WrongKind { .. }) => (),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {
                withs.recursive.insert(ident(&name).stored());
            }
            Err(error) => return Err(error.into()),
        }
    }
    if !withs.recursive.is_empty() {
        let _ = walk_mut(query, &mut withs);
    }
    Ok(())
}

struct Withs {
    candidates: Vec<Ident>,
    recursive: HashSet<String>,
}

fn reads(syntax: &impl Visit, cte: &Cte) -> bool {
    struct Search(String);
    impl Visitor for Search {
        type Break = ();

        fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
            match name.0.as_slice() {
                [only] if only.as_ident().is_some_and(|only| ident(only).stored() == self.0) => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        }
    }
    walk(syntax, &mut Search(ident(&cte.alias.name).stored())).is_break()
}

fn has_step(cte: &Cte) -> bool {
    matches!(&*cte.query.body, SetExpr::SetOperation { op: SetOperator::Union, left, right, .. } if reads(right, cte) && !reads(left, cte))
}

impl VisitorMut for Withs {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let Some(with) = query.with.as_mut().filter(|with| !with.recursive) {
            // The word holds for all of a WITH's queries, so none of them may mean a table by its own name.
            let steps = || with.cte_tables.iter().filter(|cte| has_step(cte)).map(|cte| &cte.alias.name);
            self.candidates.extend(steps().cloned());
            with.recursive =
                steps().next().is_some() && steps().all(|name| self.recursive.contains(&ident(name).stored()));
        }
        ControlFlow::Continue(())
    }
}
