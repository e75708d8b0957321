//! The columns that a table has only for a query that names them, such as `_file` and `_pos`.
//!
//! A mention of a table gets those that are named, each under a name that no other relation has. So they never meet in
//! a natural join or clash with a real column, and `*` can exclude them by name.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use calve_iceberg::{Field, FormatVersion, reserved};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinOperator, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableWithJoins, Visit, VisitorMut,
};
use itertools::Itertools;

use super::scope::{Relation, Scopes};
use super::tables::Tables;
use super::{flow, visit};
use crate::parse::ident;
use crate::walk::visit_expressions;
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
    column_name(expr).map(|name| ident(name).stored()).filter(|name| is_hidden(name))
}

fn column_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    }
}

fn any_expression(tree: &impl Visit, fits: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(tree, |expr| if fits(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

pub(super) fn is_named(query: &Query) -> bool {
    any_expression(query, |expr| name_of(expr).is_some())
}

pub(super) fn resolve(query: &mut Query, tables: &Tables) -> Result<Named> {
    let mut names = Names { scopes: Scopes::new(tables), taken: Vec::new(), named: Named::new() };
    visit(query, &mut names)?;
    visit(query, &mut SelectLists { scopes: Scopes::new(tables), named: &names.named })?;
    Ok(names.named)
}

/// Respells each use of a hidden column.
struct Names<'a> {
    scopes: Scopes<'a>,
    /// For each scope, the names of its results that a name without a qualifier means.
    taken: Vec<Vec<String>>,
    named: Named,
}

impl Names<'_> {
    fn respell(&mut self, name: &str, parts: &mut [Ident]) -> Result<()> {
        let Some((last, qualifier)) = parts.split_last_mut() else { return Ok(()) };
        for (scope, taken) in self.scopes.stack.iter().zip(&self.taken).rev() {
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
                    *last = Ident::with_quote('"', &column.name);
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

    fn leave(&mut self) -> ControlFlow<Error> {
        self.scopes.leave();
        self.taken.pop();
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Names<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.scopes.enter_query(query);
        self.taken.extend(self.scopes.stack.last().map(|scope| scope.names[0].clone()));
        ControlFlow::Continue(())
    }

    /// An alias counts as a real column, unless it is made from the hidden one, as in `max(_pos) AS _pos`.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.scopes.enter_select(select);
        let aliases = select.projection.iter().filter_map(|item| {
            let SelectItem::ExprWithAlias { expr, alias } = item else { return None };
            Some(ident(alias).stored())
                .filter(|alias| !any_expression(expr, |part| name_of(part).as_ref() == Some(alias)))
        });
        self.taken.push(aliases.collect());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.leave()
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Error> {
        self.leave()
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(match (name_of(expr), expr) {
            (Some(name), Expr::Identifier(alone)) => self.respell(&name, std::slice::from_mut(alone)),
            (Some(name), Expr::CompoundIdentifier(parts)) => self.respell(&name, parts),
            _ => Ok(()),
        })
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
        let last = column_name(expr)?;
        self.named.values().flatten().find(|column| column.name == last.value)?;
        Some(Ident::with_quote('"', last.value.rsplit_once('#')?.0))
    }
}

impl VisitorMut for SelectLists<'_> {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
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
            let mut excluded =
                hidden.map(|column| ObjectName::from(Ident::with_quote('"', &column.name))).collect_vec();
            match options.opt_exclude.take() {
                Some(ExcludeSelectItem::Single(name)) => excluded.push(name),
                Some(ExcludeSelectItem::Multiple(names)) => excluded.extend(names),
                None => (),
            }
            options.opt_exclude = (!excluded.is_empty()).then_some(ExcludeSelectItem::Multiple(excluded));
        }
        ControlFlow::Continue(())
    }
}
