//! A first look at a query: what it needs from the catalog, and whether it has a clause that would be ignored.

use calve_proto::store::TableFormat;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinOperator, ObjectName, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor,
    TableFunctionArgs, TableVersion, TableWithJoins,
};
use itertools::Itertools;

use super::calls::Call;
use super::mention::{self, Request, Target};
use super::syntax::dots_to_subscripts;
use crate::parse::{ident, stage_named};
use crate::stage::query::{INFER_SCHEMA, Named};
use crate::walk::{At, Seen, search, try_walk};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Survey {
    /// In the order of their numbers.
    pub(super) mentions: Vec<Request>,
    pub(super) calls: Vec<Call>,
    /// Whether the query itself defines a name that is not in lower case.
    pub(super) has_capitals: bool,
    pub(super) has_joins: bool,
    pub(super) has_misread_operator: bool,
    /// For each query that is open, the innermost last.
    ctes: Vec<Ctes>,
    locations: usize,
    has_stages: bool,
}

/// The names of one query.
struct Ctes {
    names: Vec<String>,
    /// How many can be named by now. In `WITH t AS (SELECT * FROM t)`, the second `t` is a table.
    defined: usize,
    /// What it names of the columns of a stage.
    named: Named,
}

/// Takes each table's time travel and arguments out of the query, and leaves the number of the mention.
pub(super) fn survey(query: &mut Query) -> Result<Survey> {
    let has_stages = search(&*query, |seen| matches!(seen, Seen::Relation(name) if stage_named(name).is_some()));
    let mut survey = Survey { has_stages, ..Survey::default() };
    try_walk(query, |at| survey.visit(at)).map(|()| survey)
}

/// DataFusion's planner drops these clauses without a word.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(Error::unsupported(name)))
}

fn refuse_joins(from: &TableWithJoins) -> Result<()> {
    from.joins.iter().try_for_each(|join| {
        refuse([
            (matches!(join.join_operator, JoinOperator::AsOf { .. }), "ASOF JOIN"),
            (matches!(join.join_operator, JoinOperator::CrossApply | JoinOperator::OuterApply), "APPLY"),
            (matches!(join.join_operator, JoinOperator::StraightJoin(_)), "STRAIGHT_JOIN"),
        ])
    })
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

    fn is_cte(&self, name: &ObjectName) -> bool {
        let [name] = name.0.as_slice() else { return false };
        let defined: Vec<_> = self.ctes.iter().flat_map(|ctes| ctes.names.iter().take(ctes.defined)).collect();
        name.as_ident().is_some_and(|name| !matches!(ident(name).pick(&defined, |cte| cte), Ok(None)))
    }

    fn mention(
        &mut self,
        name: &mut ObjectName,
        args: &mut Option<TableFunctionArgs>,
        version: Option<TableVersion>,
    ) -> Result<()> {
        name.0.iter().filter_map(|part| part.as_ident()).for_each(|part| self.define(part));
        let is_called = |format: &TableFormat| name.to_string().eq_ignore_ascii_case(mention::scan_name(*format));
        let scanned = [TableFormat::Iceberg, TableFormat::Delta].into_iter().find(is_called);
        let target = match scanned.and_then(|format| Some((format, args.take()?))) {
            Some((format, arguments)) => {
                // Several may then be joined without aliases.
                self.locations += 1;
                if self.locations > 1 {
                    *name = Ident::new(format!("{}_{}", mention::scan_name(format), self.locations)).into();
                }
                Target::Location(format, arguments)
            }
            None if let Some(location) = stage_named(name).map(str::to_owned) => {
                refuse([(version.is_some(), "time travel on a stage")])?;
                *name = Ident::new(format!("stage_{}", self.mentions.len())).into();
                let named = self.ctes.last().map(|query| query.named.clone()).unwrap_or_default();
                Target::Stage { location, options: args.take().map(|it| it.args).unwrap_or_default(), named }
            }
            None if let Some(call) =
                args.take_if(|_| version.is_none() && name.to_string().eq_ignore_ascii_case(INFER_SCHEMA)) =>
            {
                Target::Inference(call.args)
            }
            None if args.is_some()
                && ["information_schema.", "validate"]
                    .iter()
                    .any(|it| name.to_string().to_lowercase().split_inclusive('.').any(|part| part == *it)) =>
            {
                return refuse([(
                    true,
                    "this function (information_schema has the views copy_history, copy_errors, task_history and dynamic_table_refresh_history)",
                )]);
            }
            None if args.is_some() => return refuse([(version.is_some(), "time travel on a table function")]),
            None if self.is_cte(name) => return refuse([(version.is_some(), "time travel on a WITH query")]),
            None => Target::Name(name.clone()),
        };
        mention::set_number(name, self.mentions.len());
        self.mentions.push(Request { target, version, is_target: false });
        Ok(())
    }

    fn visit(&mut self, at: At<'_>) -> Result<()> {
        match at {
            At::Query(query) => self.query(query),
            // The first queries within a query are its common table expressions, in order.
            At::QueryEnd(_) => {
                self.ctes.pop();
                if let Some(outer) = self.ctes.last_mut() {
                    outer.defined += 1;
                }
                Ok(())
            }
            At::Select(select) => self.select(select),
            At::Factor(factor) => self.factor(factor),
            At::Expr(expr) => self.expr(expr),
            _ => Ok(()),
        }
    }

    fn query(&mut self, query: &Query) -> Result<()> {
        let names = query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| ident(&cte.alias.name).stored());
        let defined = usize::from(query.with.as_ref().is_some_and(|with| with.recursive));
        let named = if self.has_stages { Named::in_query(query) } else { Named::default() };
        self.ctes.push(Ctes { names: names.collect(), defined, named });
        query.with.iter().flat_map(|with| &with.cte_tables).for_each(|cte| self.define_relation(&cte.alias));
        refuse([
            (changes_data(&query.body), "a change of data after WITH (write INSERT INTO t WITH ... SELECT)"),
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "FOR JSON, XML or BROWSE"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
        ])
    }

    fn select(&mut self, select: &mut Select) -> Result<()> {
        self.has_joins |= select
            .from
            .iter()
            .any(|from| !from.joins.is_empty() || matches!(from.relation, TableFactor::NestedJoin { .. }));
        select.from.iter().try_for_each(refuse_joins)?;
        let relations =
            select.from.iter().flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
        if { relations }.any(|it| matches!(it, TableFactor::Table { name, .. } if stage_named(name).is_some()))
            && let Some(query) = self.ctes.last()
        {
            query.named.hide(select);
        }
        if let Some(twice) = select.named_window.iter().map(|window| ident(&window.0).stored()).duplicates().next() {
            return Err(Error::Repeated(format!("the window {twice}")));
        }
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

    fn factor(&mut self, factor: &mut TableFactor) -> Result<()> {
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
                self.mention(name, args, version.take())?;
                refuse([
                    (sample.is_some(), "TABLESAMPLE"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty(), "PARTITION after a table"),
                    (!with_hints.is_empty() || !index_hints.is_empty(), "a hint after a table"),
                    (json_path.is_some(), "a path after a table"),
                ])
            }
            TableFactor::Derived { sample, .. } => refuse([(sample.is_some(), "TABLESAMPLE")]),
            TableFactor::Function { name, with_ordinality, .. } => refuse([
                (*with_ordinality, "WITH ORDINALITY"),
                (
                    name.to_string().eq_ignore_ascii_case("unnest"),
                    "LATERAL UNNEST (write SELECT id, UNNEST(list) FROM t)",
                ),
            ]),
            TableFactor::TableFunction { .. } => {
                refuse([(true, "TABLE(...) around anything but the call of a function")])
            }
            TableFactor::NestedJoin { table_with_joins, .. } => refuse_joins(table_with_joins),
            TableFactor::JsonTable { .. } => refuse([(true, "JSON_TABLE")]),
            TableFactor::OpenJsonTable { .. } => refuse([(true, "OPENJSON")]),
            TableFactor::XmlTable { .. } => refuse([(true, "XMLTABLE")]),
            TableFactor::MatchRecognize { .. } => refuse([(true, "MATCH_RECOGNIZE")]),
            _ => Ok(()),
        }
    }

    fn expr(&mut self, expr: &mut Expr) -> Result<()> {
        refuse([(matches!(expr, Expr::Collate { .. }), "COLLATE (compare UPPER or LOWER of the text)")])?;
        dots_to_subscripts(expr);
        self.has_misread_operator |= super::precedence::is_misread(expr);
        Call::of(expr).map(|call| self.calls.extend(call))
    }
}
