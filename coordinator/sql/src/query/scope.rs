//! The relations and columns that each part of a query can name, as far as the syntax tree shows them.

use calve_iceberg::FormatVersion;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, ObjectName, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor,
    TableWithJoins,
};
use itertools::Itertools;

use super::tables::Tables;
use crate::Result;
use crate::parse::ident;
use crate::walk::{At, try_walk};

pub(crate) fn alias_of(factor: &TableFactor) -> Option<&TableAlias> {
    match factor {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. }
        | TableFactor::NestedJoin { alias, .. } => alias.as_ref(),
        _ => None,
    }
}

/// One whose columns are not known here, such as a table function, has none.
#[derive(Clone, Default)]
pub(super) struct Relation {
    /// The database and schema, as far as the query spells them.
    pub(super) prefix: Vec<String>,
    pub(super) name: String,
    pub(super) columns: Vec<String>,
    /// For a table's own rows, which have hidden columns too: the number of the mention, and the table's version.
    pub(super) table: Option<(usize, FormatVersion)>,
}

impl Relation {
    /// An empty name stands for columns whose names are not known.
    pub(super) fn is_partly_unknown(&self) -> bool {
        self.columns.is_empty() || self.columns.iter().any(String::is_empty)
    }

    /// Whether a qualifier, or as much of it as both spell out, is the relation's.
    pub(super) fn is_called(&self, qualifier: &[Ident]) -> bool {
        let own = self.prefix.iter().chain([&self.name]).rev();
        own.zip(qualifier.iter().rev()).all(|(own, given)| *own == ident(given).stored())
    }
}

#[derive(Default)]
pub(super) struct Scope {
    ctes: Vec<Relation>,
    pub(super) relations: Vec<Relation>,
    /// Lists of names, of which the first that has a fit decides.
    pub(super) names: [Vec<String>; 2],
}

impl Scope {
    /// A name may then be one of those, and must not be taken for an outer query's.
    pub(super) fn has_unknown_columns(&self) -> bool {
        self.relations.iter().any(|relation| relation.columns.is_empty())
    }
}

pub(super) struct Scopes<'a> {
    tables: &'a Tables,
    /// The innermost is last.
    pub(super) stack: Vec<Scope>,
}

fn columns_of(relations: &[Relation]) -> Vec<String> {
    relations.iter().flat_map(|relation| &relation.columns).unique().cloned().collect()
}

fn renamed(alias: &TableAlias, mut columns: Vec<String>) -> Relation {
    columns.splice(
        ..alias.columns.len().min(columns.len()),
        alias.columns.iter().map(|column| ident(&column.name).stored()),
    );
    Relation { prefix: Vec::new(), name: ident(&alias.name).stored(), columns, table: None }
}

/// Shows a pass the scopes that are open. A query's or a SELECT's own is among them from its start to its end.
pub(super) fn walk_scopes(
    query: &mut Query,
    tables: &Tables,
    mut pass: impl FnMut(At<'_>, &mut Scopes<'_>) -> Result<()>,
) -> Result<()> {
    let mut scopes = Scopes::new(tables);
    try_walk(query, |at| {
        match &at {
            At::Query(query) => scopes.enter_query(query),
            At::Select(select) => scopes.enter_select(select),
            _ => (),
        }
        let is_end = matches!(at, At::QueryEnd(_) | At::SelectEnd(_));
        pass(at, &mut scopes)?;
        scopes.stack.pop_if(|_| is_end);
        Ok(())
    })
}

impl<'a> Scopes<'a> {
    pub(super) fn new(tables: &'a Tables) -> Self {
        Self { tables, stack: Vec::new() }
    }

    fn enter_select(&mut self, select: &Select) {
        let (relations, outputs) = self.select(select);
        self.stack.push(Scope { ctes: Vec::new(), names: [columns_of(&relations), outputs], relations });
    }

    /// Enters a query: its common table expressions, and for ORDER BY its own columns before those that it reads.
    fn enter_query(&mut self, query: &Query) {
        self.stack.push(Scope::default());
        let depth = self.stack.len() - 1;
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let relation = renamed(&cte.alias, self.outputs(&cte.query));
            self.stack[depth].ctes.push(relation);
        }
        let mut body = query.body.as_ref();
        while let SetExpr::SetOperation { left, .. } = body {
            body = left;
        }
        let (relations, outputs) = match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => (Vec::new(), self.outputs(query)),
            SetExpr::Values(values) => {
                let width = values.rows.first().map_or(0, |row| row.len());
                (Vec::new(), (1..=width).map(|number| format!("column{number}")).collect())
            }
            _ => Default::default(),
        };
        self.stack[depth].names = [outputs, columns_of(&relations)];
        self.stack[depth].relations = relations;
    }

    fn outputs(&mut self, query: &Query) -> Vec<String> {
        self.enter_query(query);
        self.stack.pop().map(|Scope { names: [outputs, _], .. }| outputs).unwrap_or_default()
    }

    /// What a SELECT reads, and the names of its columns.
    fn select(&mut self, select: &Select) -> (Vec<Relation>, Vec<String>) {
        let relations: Vec<_> = select.from.iter().flat_map(|from| self.relations(from)).collect();
        let columns = columns_of(&relations);
        let column = |name: &Ident| {
            ident(name).pick(&columns, String::as_str).ok().flatten().cloned().unwrap_or_else(|| ident(name).stored())
        };
        let outputs = select.projection.iter().flat_map(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => vec![ident(alias).stored()],
            SelectItem::UnnamedExpr(Expr::Identifier(name)) => vec![column(name)],
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last().map(column).into_iter().collect(),
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                let excluded = match &options.opt_exclude {
                    Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
                    Some(ExcludeSelectItem::Multiple(names)) => names,
                    None => &[],
                };
                let excluded = excluded
                    .iter()
                    .filter_map(|name| name.0.iter().exactly_one().ok()?.as_ident())
                    .map(column)
                    .collect_vec();
                let others = !columns.is_empty() && relations.iter().any(|relation| relation.columns.is_empty());
                columns
                    .iter()
                    .filter(|name| !excluded.contains(name))
                    .cloned()
                    .chain(others.then(String::new))
                    .collect()
            }
            _ => vec![String::new()],
        });
        let outputs = outputs.collect();
        (relations, outputs)
    }

    fn relations(&mut self, from: &TableWithJoins) -> Vec<Relation> {
        let factors = std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation));
        factors.flat_map(|factor| self.factor(factor)).collect()
    }

    pub(super) fn factor(&mut self, factor: &TableFactor) -> Vec<Relation> {
        let relations = match factor {
            TableFactor::Table { name, .. } => vec![self.table(name).unwrap_or_default()],
            TableFactor::Derived { subquery, .. } => {
                vec![Relation { columns: self.outputs(subquery), ..Relation::default() }]
            }
            TableFactor::NestedJoin { table_with_joins, .. } => self.relations(table_with_joins),
            _ if let Some(columns) = super::flatten::columns_of(factor) => {
                vec![Relation { columns: columns.iter().map(ToString::to_string).collect(), ..Relation::default() }]
            }
            _ => vec![Relation::default()],
        };
        match alias_of(factor) {
            Some(alias) => {
                let table = relations.iter().exactly_one().ok().and_then(|only| only.table);
                let columns = relations.into_iter().flat_map(|relation| relation.columns).collect();
                vec![Relation { table, ..renamed(alias, columns) }]
            }
            None => relations,
        }
    }

    pub(super) fn cte(&self, name: &ObjectName) -> Option<&Relation> {
        let [name] = name.0.as_slice() else { return None };
        let name = ident(name.as_ident()?);
        self.stack.iter().rev().find_map(|scope| name.pick(&scope.ctes, |cte| &cte.name).ok().flatten())
    }

    fn table(&self, name: &ObjectName) -> Option<Relation> {
        let Some(schema) = self.tables.schema(name) else { return self.cte(name).cloned() };
        let columns = schema.fields().iter().map(|field| field.name().clone()).collect();
        let mut prefix: Vec<String> =
            name.0.iter().map(|part| Some(ident(part.as_ident()?).stored())).collect::<Option<_>>()?;
        Some(Relation { name: prefix.pop()?, prefix, columns, table: self.tables.rows_of(name) })
    }
}
