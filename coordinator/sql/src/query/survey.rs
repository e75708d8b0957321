//! A first look at a query: what it needs from the catalog, and whether it has a clause that would be ignored.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor, Visit, Visitor,
};

use super::calls::Call;
use super::flow;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Survey {
    /// Common table expressions are among them.
    pub(super) tables: Vec<ObjectName>,
    pub(super) calls: Vec<Call>,
    /// Whether the query itself defines a name that is not in lower case.
    pub(super) has_capitals: bool,
    pub(super) has_joins: bool,
    pub(super) has_misread_condition: bool,
}

pub(super) fn survey(query: &Query) -> Result<Survey> {
    let mut survey = Survey::default();
    query.visit(&mut survey).break_value().map_or(Ok(survey), Err)
}

/// DataFusion's planner drops these clauses without a word.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> ControlFlow<Error> {
    flow(clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(Error::unsupported(name))))
}

fn changes_data(body: &SetExpr) -> bool {
    match body {
        SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => true,
        SetExpr::SetOperation { left, right, .. } => changes_data(left) || changes_data(right),
        _ => false,
    }
}

impl Survey {
    fn define(&mut self, name: &Ident) {
        self.has_capitals |= name.quote_style.is_some() && name.value != name.value.to_lowercase();
    }

    fn define_relation(&mut self, alias: &TableAlias) {
        self.define(&alias.name);
        alias.columns.iter().for_each(|column| self.define(&column.name));
    }
}

impl Visitor for Survey {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        query.with.iter().flat_map(|with| &with.cte_tables).for_each(|cte| self.define_relation(&cte.alias));
        refuse([
            (changes_data(&query.body), "a change of data after WITH (write INSERT INTO t WITH ... SELECT)"),
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "FOR JSON, XML or BROWSE"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
        ])
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        self.has_joins |= select
            .from
            .iter()
            .any(|from| !from.joins.is_empty() || matches!(from.relation, TableFactor::NestedJoin { .. }));
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.define(alias);
            }
        }
        refuse([
            (select.into.is_some(), "SELECT INTO (write CREATE TABLE ... AS SELECT)"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.exclude.is_some(), "EXCLUDE after the select list"),
            (select.value_table_mode.is_some(), "SELECT AS STRUCT or AS VALUE"),
        ])
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        super::scope::alias_of(factor).into_iter().for_each(|alias| self.define_relation(alias));
        match factor {
            TableFactor::Table {
                name,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
                ..
            } => {
                if args.is_none() && !self.tables.contains(name) {
                    name.0.iter().filter_map(|part| part.as_ident()).for_each(|part| self.define(part));
                    self.tables.push(name.clone());
                }
                refuse([
                    (version.is_some(), "time travel"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty(), "PARTITION after a table"),
                    (!with_hints.is_empty() || !index_hints.is_empty(), "a hint after a table"),
                    (json_path.is_some(), "a path after a table"),
                ])
            }
            TableFactor::Derived { sample, .. } => refuse([(sample.is_some(), "TABLESAMPLE")]),
            TableFactor::Function { with_ordinality, .. } => refuse([(*with_ordinality, "WITH ORDINALITY")]),
            TableFactor::Pivot { .. } => refuse([(true, "PIVOT")]),
            TableFactor::Unpivot { .. } => refuse([(true, "UNPIVOT")]),
            TableFactor::MatchRecognize { .. } => refuse([(true, "MATCH_RECOGNIZE")]),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.has_misread_condition |= super::precedence::is_misread(expr);
        flow(Call::of(expr).map(|call| self.calls.extend(call)))
    }
}
