//! The columns that a table has only for a query that names them, such as `_file` and `_pos`.
//!
//! A mention of a table gets those that are named, each under a name that no other relation has. So they never meet in
//! a natural join or clash with a real column, and `*` can exclude them by name.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use calve_iceberg::{Field, FormatVersion, reserved};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinOperator, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableWithJoins,
};
use itertools::Itertools;

use super::scope::{Relation, Scopes, walk_scopes};
use super::syntax::{contains, exact, path_of};
use super::tables::Tables;
use crate::parse::ident;
use crate::walk::{At, walk};
use crate::{Error, Result};

/// The hidden columns that a query names, by the number of the mention that has them.
type Named = BTreeMap<usize, Vec<Field>>;

pub(super) fn is_hidden(name: &str) -> bool {
    static ALL: LazyLock<Vec<Field>> = LazyLock::new(|| reserved::columns(FormatVersion::V3));
    ALL.iter().any(|column| column.name == name)
}

/// Whether a column of a plan is a hidden one, under the name that it got here.
pub(crate) fn is_respelled_hidden(name: &str) -> bool {
    name.split_once('#').is_some_and(|(name, _)| is_hidden(name))
}

/// The name of a hidden column, if the expression is one that could mean it.
fn name_of(expr: &Expr) -> Option<String> {
    path_of(expr)?.last().map(|name| ident(name).stored()).filter(|name| is_hidden(name))
}

pub(super) fn is_named(query: &Query) -> bool {
    contains(query, |expr| name_of(expr).is_some())
}

pub(super) fn resolve(query: &mut Query, tables: &Tables) -> Result<Named> {
    let mut names = Names::default();
    walk_scopes(query, tables, |at, scopes| names.visit(at, scopes))?;
    let mut lists = SelectLists { scopes: Scopes::new(tables), named: &names.named };
    walk(query, |at| {
        if let At::Select(select) = at {
            lists.rewrite(select);
        }
    });
    Ok(names.named)
}

/// Respells each use of a hidden column.
#[derive(Default)]
struct Names {
    /// For each scope, the names of its results that a name without a qualifier means.
    taken: Vec<Vec<String>>,
    named: Named,
}

impl Names {
    fn respell(&mut self, scopes: &Scopes<'_>, name: &str, parts: &mut [Ident]) -> Result<()> {
        let Some((last, qualifier)) = parts.split_last_mut() else { return Ok(()) };
        for (scope, taken) in scopes.stack.iter().zip(&self.taken).rev() {
            let relations = scope.relations.iter().filter(|relation| relation.is_called(qualifier)).collect_vec();
            let real = relations.iter().flat_map(|relation| &relation.columns);
            if real.chain(taken.iter().filter(|_| qualifier.is_empty())).any(|column| column == name) {
                break;
            }
            let tables = relations.iter().filter_map(|relation| Some((&relation.name, relation.table?))).collect_vec();
            match tables.as_slice() {
                [] if relations.is_empty() || (qualifier.is_empty() && !scope.has_unknown_columns()) => (),
                [] => break,
                &[(table, (mention, version))] => {
                    let column = reserved::columns(version).into_iter().find(|column| column.name == name);
                    let mut column = column.ok_or_else(|| Error::NoLineage {
                        table: table.clone(),
                        column: name.to_owned(),
                        version: version.into(),
                    })?;
                    column.name = format!("{name}#{mention}");
                    *last = exact(&column.name);
                    let named = self.named.entry(mention).or_default();
                    if named.iter().all(|earlier| earlier.id != column.id) {
                        named.push(column);
                    }
                    break;
                }
                several => {
                    let fits = several.iter().map(|(table, _)| format!("{table}.{name}")).join(" or ");
                    return Err(Error::AmbiguousColumn { column: name.to_owned(), fits });
                }
            }
        }
        Ok(())
    }

    fn visit(&mut self, at: At<'_>, scopes: &Scopes<'_>) -> Result<()> {
        match at {
            At::Query(_) => self.taken.extend(scopes.stack.last().map(|scope| scope.names[0].clone())),
            // An alias counts as a real column, unless it is made from the hidden one, as in `max(_pos) AS _pos`.
            At::Select(select) => {
                let aliases = select.projection.iter().filter_map(|item| {
                    let SelectItem::ExprWithAlias { expr, alias } = item else { return None };
                    Some(ident(alias).stored())
                        .filter(|alias| !contains(expr, |part| name_of(part).as_ref() == Some(alias)))
                });
                self.taken.push(aliases.collect());
            }
            At::QueryEnd(_) | At::SelectEnd(_) => _ = self.taken.pop(),
            At::ExprEnd(expr) => match (name_of(expr), expr) {
                (Some(name), Expr::Identifier(alone)) => self.respell(scopes, &name, std::slice::from_mut(alone))?,
                (Some(name), Expr::CompoundIdentifier(parts)) => self.respell(scopes, &name, parts)?,
                _ => (),
            },
            _ => (),
        }
        Ok(())
    }
}

/// Keeps hidden columns out of wildcards, and gives those that are selected their own names back.
struct SelectLists<'a> {
    scopes: Scopes<'a>,
    named: &'a Named,
}

impl SelectLists<'_> {
    /// The relations whose columns come out of a chain of joins.
    fn visible(&mut self, from: &TableWithJoins) -> Vec<Relation> {
        use JoinOperator::{Anti, LeftAnti, LeftSemi, RightAnti, RightSemi, Semi};
        let mut relations = self.scopes.factor(&from.relation);
        for join in &from.joins {
            match join.join_operator {
                Semi(_) | LeftSemi(_) | Anti(_) | LeftAnti(_) => (),
                RightSemi(_) | RightAnti(_) => relations = self.scopes.factor(&join.relation),
                _ => relations.extend(self.scopes.factor(&join.relation)),
            }
        }
        relations
    }

    fn own_name(&self, expr: &Expr) -> Option<Ident> {
        let last = path_of(expr)?.last()?;
        self.named.values().flatten().find(|column| column.name == last.value)?;
        Some(exact(last.value.rsplit_once('#')?.0))
    }

    fn rewrite(&mut self, select: &mut Select) {
        let relations = select.from.iter().flat_map(|from| self.visible(from)).collect_vec();
        for item in &mut select.projection {
            let (qualifier, options) = match item {
                SelectItem::Wildcard(options) => (Vec::new(), options),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    (name.0.iter().filter_map(|part| part.as_ident()).cloned().collect(), options)
                }
                SelectItem::UnnamedExpr(expr) => {
                    if let Some(alias) = self.own_name(expr) {
                        *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                    }
                    continue;
                }
                _ => continue,
            };
            let covered = relations.iter().filter(|relation| relation.is_called(&qualifier));
            let hidden = covered.filter_map(|relation| self.named.get(&relation.table?.0)).flatten();
            let mut excluded = hidden.map(|column| ObjectName::from(exact(&column.name))).collect_vec();
            match options.opt_exclude.take() {
                Some(ExcludeSelectItem::Single(name)) => excluded.push(name),
                Some(ExcludeSelectItem::Multiple(names)) => excluded.extend(names),
                None => (),
            }
            options.opt_exclude = (!excluded.is_empty()).then_some(ExcludeSelectItem::Multiple(excluded));
        }
    }
}
