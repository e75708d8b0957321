//! The query of a DELETE, UPDATE or MERGE: the rows that it applies to, with every value that its clauses need.

use std::ops::Range;

use calve_catalog::Ident;
use datafusion::sql::sqlparser::ast::{
    self, Expr, Join, JoinConstraint, JoinOperator, LimitClause, OrderBy, OrderByKind, Query, SelectItem, SetExpr,
    TableFactor, TableWithJoins, Value,
};

use super::{FILE, POSITION, RAW};
use crate::parse::{Change, Rows, When, ident};
use crate::query::syntax::{self, alias, derived, exact, table};
use crate::walk::{At, each_expr, walk};
use crate::{Error, Result};

/// A column that is true in the source's rows, and so null where a join found none.
pub(super) const IN_SOURCE: &str = "$in_source";

/// So many items come first: a row's file and position.
const PLACE: usize = 2;

/// The select list, as it grows.
pub(super) struct Items<'a> {
    change: &'a Change,
    exprs: Vec<Expr>,
    /// Set for a shielded table: how the names of the stored values and of the items begin, which no user can guess.
    pub(super) secret: Option<String>,
}

pub(super) fn spelled(name: &Ident) -> ast::Ident {
    if name.quoted { ast::Ident::with_quote('"', &name.value) } else { ast::Ident::new(&name.value) }
}

impl<'a> Items<'a> {
    pub(super) fn new(change: &'a Change, is_shielded: bool) -> Self {
        let secret = is_shielded.then(|| format!("{RAW}{}_", calve_catalog::Token::random()));
        Self { change, exprs: [FILE, POSITION].map(|name| Expr::Identifier(exact(name))).into(), secret }
    }

    pub(super) fn len(&self) -> usize {
        self.exprs.len()
    }

    pub(super) fn push(&mut self, expr: Expr) -> usize {
        self.exprs.push(expr);
        self.exprs.len() - 1
    }

    /// Hidden columns are known only after names are resolved, so they go without the table's name.
    pub(super) fn push_hidden(&mut self, name: &str) -> usize {
        self.push(Expr::Identifier(exact(name)))
    }

    /// The value as it is stored, whatever masks it.
    pub(super) fn push_target_column(&mut self, position: usize, name: &str) -> usize {
        match &self.secret {
            Some(secret) => self.push_hidden(&format!("{secret}{position}")),
            None => self.push(Expr::CompoundIdentifier(vec![target_name(self.change), exact(name)])),
        }
    }

    pub(super) fn push_source_column(&mut self, name: &Ident) -> usize {
        self.push(Expr::CompoundIdentifier(vec![source_name(self.change), spelled(name)]))
    }

    pub(super) fn push_source_mark(&mut self) -> usize {
        self.push_hidden(IN_SOURCE)
    }

    /// The items that place a row keep their names, and the others are numbered.
    pub(super) fn into_query(self) -> Result<Box<Query>> {
        let (change, secret) = (self.change, self.secret.unwrap_or_default());
        let items = self.exprs.into_iter().enumerate().map(|(index, expr)| match index {
            ..PLACE => SelectItem::UnnamedExpr(expr),
            _ => SelectItem::ExprWithAlias { expr, alias: exact(format!("{secret}$item{index}")) },
        });
        let target = table(change.table.0.iter().map(spelled).collect(), change.alias.as_ref().map(spelled));
        let mut query = match &change.rows {
            Rows::Where(rows) => {
                let from = [alone(target)].into_iter().chain(rows.others.iter().cloned());
                let mut query = select(items.collect(), from.collect(), rows.filter.clone())?;
                query.order_by = (!rows.order_by.is_empty())
                    .then(|| OrderBy { kind: OrderByKind::Expressions(rows.order_by.clone()), interpolate: None });
                query.limit_clause = (rows.limit.clone()).map(|limit| LimitClause::LimitOffset {
                    limit: Some(limit),
                    offset: None,
                    limit_by: Vec::new(),
                });
                query
            }
            Rows::Merge { source, on } => {
                let from = TableWithJoins { relation: target, joins: vec![join(change, source, on)?] };
                select(items.collect(), vec![from], None)?
            }
        };
        query.with.clone_from(&change.with);
        Ok(query)
    }
}

/// What in the query of a change could tell of stored values: a file's path has its partition's, and an ordinal in
/// ORDER BY may stand for any item.
pub(super) fn leak(query: &Query) -> Option<&'static str> {
    let mut places = 0;
    each_expr(query, |part| {
        let names = syntax::path_of(part).unwrap_or_default();
        places += names.iter().filter(|name| [FILE, POSITION].contains(&name.value.to_lowercase().as_str())).count();
    });
    query.order_by.as_ref().map(|_| "ORDER BY in a change").or((places > PLACE).then_some("a hidden column"))
}

pub(super) fn has_clause(change: &Change, when: When) -> bool {
    change.clauses.iter().any(|clause| clause.when == when)
}

/// The narrowest join that has the rows of every clause.
fn join(change: &Change, source: &TableFactor, on: &Expr) -> Result<Join> {
    let (mut relation, on) = (source.clone(), JoinConstraint::On(on.clone()));
    let keeps_target = has_clause(change, When::NotMatchedBySource);
    if keeps_target || own_name(source).is_none() {
        let mark = SelectItem::ExprWithAlias { expr: Expr::value(Value::Boolean(true)), alias: exact(IN_SOURCE) };
        let marked = select(vec![SelectItem::Wildcard(Default::default()), mark], vec![alone(relation)], None)?;
        relation = derived(marked, Some(alias(source_name(change))));
    }
    let join_operator = match (keeps_target, has_clause(change, When::NotMatched)) {
        (false, false) => JoinOperator::Inner(on),
        (false, true) => JoinOperator::RightOuter(on),
        (true, false) => JoinOperator::LeftOuter(on),
        (true, true) => JoinOperator::FullOuter(on),
    };
    Ok(Join { relation, global: false, join_operator })
}

/// The query names each side by the last part of its name alone.
pub(super) fn check_names(change: &Change) -> Result<()> {
    let (target, source) = (target_name(change), source_name(change));
    match &change.rows {
        Rows::Merge { source: written, .. } if target.value.eq_ignore_ascii_case(&source.value) => {
            Err(Error::Homonyms(change.table.to_string(), written.to_string()))
        }
        _ => Ok(()),
    }
}

pub(super) fn target_name(change: &Change) -> ast::Ident {
    change.alias.as_ref().or(change.table.0.last()).map_or_else(|| exact(""), spelled)
}

fn source_name(change: &Change) -> ast::Ident {
    let Rows::Merge { source, .. } = &change.rows else { return exact("$source") };
    own_name(source).cloned().unwrap_or_else(|| exact("$source"))
}

fn own_name(source: &TableFactor) -> Option<&ast::Ident> {
    match (crate::query::alias_of(source), source) {
        (Some(alias), _) => Some(&alias.name),
        (None, TableFactor::Table { name, args: None, .. }) => name.0.last()?.as_ident(),
        _ => None,
    }
}

/// In a clause that has only one of the two rows, a column's name alone means that row's, though both have it.
pub(super) fn qualify(query: &mut Query, change: &Change, when: When, items: Range<usize>, columns: &[&str]) {
    let SetExpr::Select(select) = query.body.as_mut() else { return };
    let side = if when == When::NotMatched { source_name(change) } else { target_name(change) };
    for item in select.projection.iter_mut().take(items.end).skip(items.start) {
        // The names in a subquery are its own.
        let mut depth = 0;
        walk(item, |at| match at {
            At::Query(_) => depth += 1,
            At::QueryEnd(_) => depth -= 1,
            At::ExprEnd(expr) if depth == 0 => {
                if let Expr::Identifier(name) = expr
                    && columns.contains(&ident(name).stored().as_str())
                {
                    *expr = Expr::CompoundIdentifier(vec![side.clone(), name.clone()]);
                }
            }
            _ => (),
        });
    }
}

fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

fn select(projection: Vec<SelectItem>, from: Vec<TableWithJoins>, selection: Option<Expr>) -> Result<Box<Query>> {
    let mut query = syntax::query("SELECT 1", None, &[])?;
    if let Some(select) = syntax::select_of(&mut query) {
        (select.projection, select.from, select.selection) = (projection, from, selection);
    }
    Ok(query)
}
