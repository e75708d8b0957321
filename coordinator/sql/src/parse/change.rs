//! The statements that change rows. DELETE, UPDATE and TRUNCATE are read as a MERGE with one clause.

use calve_catalog::Ident;
use datafusion::sql::sqlparser::ast::{Expr, OrderByExpr, Query, TableFactor, TableWithJoins, With};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Name;
use super::cursor::Cursor;
use crate::{Error, Replace, Result};

#[derive(Debug)]
pub(crate) struct Insert {
    pub(crate) table: Name,
    /// Which of the table's rows the new ones replace.
    pub(crate) replace: Replace,
    /// Empty for all, in order.
    pub(crate) columns: Vec<Ident>,
    /// None for one row of defaults.
    pub(crate) source: Option<Box<Query>>,
}

#[derive(Debug)]
pub(crate) struct Change {
    pub(crate) with: Option<With>,
    pub(crate) table: Name,
    pub(crate) alias: Option<Ident>,
    pub(crate) if_exists: bool,
    pub(crate) truncates: bool,
    pub(crate) rows: Rows,
    pub(crate) clauses: Vec<Clause>,
}

/// The rows that the clauses apply to.
#[derive(Debug)]
pub(crate) enum Rows {
    Where(Box<Selection>),
    Merge { source: Box<TableFactor>, on: Box<Expr> },
}

#[derive(Debug, Default)]
pub(crate) struct Selection {
    /// The tables after USING or FROM.
    pub(crate) others: Vec<TableWithJoins>,
    pub(crate) filter: Option<Expr>,
    pub(crate) order_by: Vec<OrderByExpr>,
    pub(crate) limit: Option<Expr>,
}

#[derive(Debug)]
pub(crate) struct Clause {
    pub(crate) when: When,
    pub(crate) condition: Option<Expr>,
    pub(crate) action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

#[derive(Debug)]
pub(crate) enum Action {
    Delete,
    Update(Vec<(Name, Expr)>),
    /// Without names, for all columns in order.
    Insert(Vec<Name>, Vec<Expr>),
    /// Every column from the source's of the same name.
    UpdateAll,
    InsertAll,
    InsertDefaults,
    Nothing,
}

impl When {
    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Matched => "WHEN MATCHED",
            Self::NotMatched => "WHEN NOT MATCHED",
            Self::NotMatchedBySource => "WHEN NOT MATCHED BY SOURCE",
        }
    }
}

/// Whether a value is the word that stands for its column's default.
pub(crate) fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("DEFAULT"))
}

/// After `INSERT`.
pub(super) fn insert(cursor: &mut Cursor) -> Result<Insert> {
    let replace = if cursor.accept("OVERWRITE PARTITIONS OF") {
        Replace::Partitions
    } else if cursor.accept("OVERWRITE") {
        Replace::All
    } else {
        Replace::Nothing
    };
    if !cursor.accept("INTO") && (replace == Replace::Nothing || cursor.at("ALL") || cursor.at("FIRST")) {
        return Err(cursor.unsupported_word("INSERT", "INTO"));
    }
    cursor.accept("TABLE");
    let table = cursor.name()?;
    if cursor.accept("DEFAULT VALUES") {
        return refuse_rest(cursor).map(|()| Insert { table, replace, columns: Vec::new(), source: None });
    }
    let columns = if cursor.at_query() { Vec::new() } else { cursor.optional_list(Cursor::ident)? };
    if !cursor.at_query() {
        return Err(cursor.unsupported_word("INSERT with", "VALUES or a query"));
    }
    let source = Some(cursor.query()?);
    refuse_rest(cursor).map(|()| Insert { table, replace, columns, source })
}

/// The statement, if it is a DELETE, UPDATE, MERGE or TRUNCATE.
pub(super) fn change(cursor: &mut Cursor) -> Result<Option<Change>> {
    let with = cursor.with_before(&["DELETE", "UPDATE", "MERGE"])?;
    let change = if cursor.accept("DELETE") {
        delete(cursor)?
    } else if cursor.accept("UPDATE") {
        update(cursor)?
    } else if cursor.accept("MERGE") {
        merge(cursor)?
    } else if cursor.accept("TRUNCATE") {
        truncate(cursor)?
    } else {
        return Ok(None);
    };
    refuse_rest(cursor).map(|()| Some(Change { with, ..change }))
}

fn refuse_rest(cursor: &Cursor) -> Result<()> {
    let clauses = ["ON CONFLICT", "ON DUPLICATE KEY", "RETURNING", "OUTPUT", "PARTITION", "CASCADE", "RESTART"];
    clauses.iter().find(|clause| cursor.at(clause)).map_or(Ok(()), |clause| Err(Error::unsupported(clause)))
}

fn simple((table, alias): (Name, Option<Ident>), selection: Selection, action: Action) -> Change {
    let clauses = vec![Clause { when: When::Matched, condition: None, action }];
    Change {
        with: None,
        table,
        alias,
        if_exists: false,
        truncates: false,
        rows: Rows::Where(selection.into()),
        clauses,
    }
}

fn target(cursor: &mut Cursor) -> Result<(Name, Option<Ident>)> {
    const NO_ALIAS: [&str; 9] = ["SET", "USING", "WHERE", "ORDER", "LIMIT", "FROM", "RETURNING", "OUTPUT", "PARTITION"];
    let name = cursor.name()?;
    let has_alias = cursor.accept("AS")
        || (matches!(cursor.peek(0), Token::Word(_)) && !NO_ALIAS.iter().any(|word| cursor.at(word)));
    Ok((name, has_alias.then(|| cursor.ident()).transpose()?))
}

fn delete(cursor: &mut Cursor) -> Result<Change> {
    cursor.accept("FROM");
    let target = target(cursor)?;
    Ok(simple(target, selection(cursor, "USING")?, Action::Delete))
}

fn update(cursor: &mut Cursor) -> Result<Change> {
    let target = target(cursor)?;
    let assignments = assignments(cursor)?;
    Ok(simple(target, selection(cursor, "FROM")?, Action::Update(assignments)))
}

fn truncate(cursor: &mut Cursor) -> Result<Change> {
    let _ = cursor.accept("ICEBERG TABLE") || cursor.accept("TABLE");
    let if_exists = cursor.accept("IF EXISTS");
    let table = cursor.name()?;
    if cursor.at_token(&Token::Comma) {
        return Err(Error::unsupported("TRUNCATE of several tables (truncate each, within a transaction)"));
    }
    Ok(Change { if_exists, truncates: true, ..simple((table, None), Selection::default(), Action::Delete) })
}

fn selection(cursor: &mut Cursor, others_after: &str) -> Result<Selection> {
    let mut selection = Selection::default();
    if cursor.accept(others_after) {
        selection.others = cursor.part(|parser| parser.parse_comma_separated(Parser::parse_table_and_joins))?;
    }
    selection.filter = expression_after(cursor, "WHERE")?;
    if cursor.accept("ORDER BY") {
        selection.order_by = cursor.part(|parser| parser.parse_comma_separated(Parser::parse_order_by_expr))?;
    }
    if selection.order_by.iter().any(|key| matches!(key.expr, Expr::Value(_))) {
        return Err(Error::unsupported("ORDER BY a position in a change (name the column)"));
    }
    selection.limit = expression_after(cursor, "LIMIT")?;
    if selection.limit.is_some() && !selection.others.is_empty() {
        return Err(Error::Unsupported(format!("LIMIT together with {others_after}")));
    }
    Ok(selection)
}

fn expression(cursor: &mut Cursor) -> Result<Expr> {
    cursor.part(Parser::parse_expr)
}

fn expression_after(cursor: &mut Cursor, word: &str) -> Result<Option<Expr>> {
    cursor.accept(word).then(|| expression(cursor)).transpose()
}

/// `SET a = 1, (b, c.d) = (2, 3)`.
fn assignments(cursor: &mut Cursor) -> Result<Vec<(Name, Expr)>> {
    cursor.expect("SET")?;
    let mut assignments = Vec::new();
    loop {
        if cursor.at_token(&Token::LParen) {
            let columns = cursor.list(Cursor::dotted)?;
            cursor.expect_token(&Token::Eq)?;
            if cursor.at_query() {
                return Err(Error::unsupported("SET of several columns from one subquery (write UPDATE ... FROM)"));
            }
            let values = cursor.list(expression)?;
            if values.len() != columns.len() {
                return Err(Error::Syntax(format!("SET has {} columns and {} values", columns.len(), values.len())));
            }
            assignments.extend(columns.into_iter().zip(values));
        } else {
            let column = cursor.dotted()?;
            cursor.expect_token(&Token::Eq)?;
            assignments.push((column, expression(cursor)?));
        }
        if !cursor.accept_token(&Token::Comma) {
            return Ok(assignments);
        }
    }
}

fn merge(cursor: &mut Cursor) -> Result<Change> {
    cursor.accept("INTO");
    let (table, alias) = target(cursor)?;
    cursor.expect("USING")?;
    let source = cursor.part(Parser::parse_table_factor)?.into();
    cursor.expect("ON")?;
    let rows = Rows::Merge { source, on: expression(cursor)?.into() };
    let mut clauses: Vec<Clause> = Vec::new();
    while clauses.is_empty() || cursor.at("WHEN") {
        let clause = clause(cursor)?;
        if clauses.iter().any(|earlier| earlier.when == clause.when && earlier.condition.is_none()) {
            let when = clause.when.text();
            return Err(Error::Syntax(format!("a {when} clause can never apply, after one without a condition")));
        }
        clauses.push(clause);
    }
    Ok(Change { with: None, table, alias, if_exists: false, truncates: false, rows, clauses })
}

fn clause(cursor: &mut Cursor) -> Result<Clause> {
    cursor.expect("WHEN")?;
    let when = if cursor.accept("NOT MATCHED BY SOURCE") {
        When::NotMatchedBySource
    } else if cursor.accept("NOT MATCHED BY TARGET") || cursor.accept("NOT MATCHED") {
        When::NotMatched
    } else {
        cursor.expect("MATCHED").map(|()| When::Matched)?
    };
    let condition = expression_after(cursor, "AND")?;
    cursor.expect("THEN")?;
    let action = match when {
        _ if cursor.accept("DO NOTHING") => Action::Nothing,
        When::NotMatched => cursor.expect("INSERT").and_then(|()| insertion(cursor))?,
        _ if cursor.accept("DELETE") => Action::Delete,
        _ if !cursor.accept("UPDATE") => return Err(cursor.expected("UPDATE or DELETE")),
        When::Matched if cursor.accept("ALL BY NAME") => Action::UpdateAll,
        When::Matched if cursor.at("SET") && cursor.peek(1) == &Token::Mul => {
            (0..2).for_each(|_| cursor.advance());
            Action::UpdateAll
        }
        _ => Action::Update(assignments(cursor)?),
    };
    if cursor.at("WHERE") {
        return Err(Error::Unsupported(format!("WHERE in a clause of MERGE (write {} AND ...)", when.text())));
    }
    Ok(Clause { when, condition, action })
}

fn insertion(cursor: &mut Cursor) -> Result<Action> {
    if cursor.accept("ALL BY NAME") || cursor.accept_token(&Token::Mul) {
        return Ok(Action::InsertAll);
    }
    if cursor.accept("DEFAULT VALUES") {
        return Ok(Action::InsertDefaults);
    }
    let columns = cursor.optional_list(Cursor::dotted)?;
    if !cursor.accept("VALUES") {
        return Err(cursor.unsupported_word("INSERT in MERGE with", "VALUES"));
    }
    Ok(Action::Insert(columns, cursor.list(expression)?))
}
