//! `CREATE TABLE`.

use calve_catalog::{CreateMode, Ident};
use calve_iceberg::Field;
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::layout::{self, Nulls};
use super::options::{self, TableOptions, once};
use super::types::Defaults;
use super::{Name, types};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct CreateTable {
    pub(crate) name: Name,
    pub(crate) mode: CreateMode,
    pub(crate) source: TableSource,
    pub(crate) defaults: Defaults,
    pub(crate) with: TableOptions,
    pub(crate) transient: bool,
    pub(crate) temporary: bool,
}

#[derive(Debug)]
pub(crate) enum TableSource {
    Columns(Vec<Field>),
    Like(Name),
    /// The columns, if listed, rename the query's; one without a type takes the query's.
    Query {
        columns: Vec<(Ident, Option<Field>)>,
        query: Box<Query>,
        /// As it was written.
        text: String,
    },
    /// A query that gives the columns' names and types, as `INFER_SCHEMA` does.
    Template(Box<Query>),
    /// The table exists, and its options say where.
    Elsewhere,
}

pub(super) fn create(cursor: &mut Cursor, name: Name, mode: CreateMode) -> Result<CreateTable> {
    let (mut columns, mut like, mut query, mut template) = (None, None, None, None);
    let (mut defaults, mut with) = (Defaults::default(), TableOptions::default());
    while !cursor.at_end() && query.is_none() {
        if cursor.at("WITH") && cursor.peek(1) == &Token::LParen {
            cursor.advance();
            cursor.list(|cursor| with.read_trino_property(cursor))?;
        } else if cursor.at("WITH ROW ACCESS POLICY") || (cursor.at("WITH TAG") && cursor.peek(4) == &Token::Eq) {
            return Err(Error::unsupported("a policy or tag in CREATE TABLE (add it with ALTER TABLE)"));
        } else if cursor.accept("AS") || cursor.at_query() {
            query = Some(cursor.with_text(Cursor::query)?);
        } else if cursor.accept("USING TEMPLATE") {
            cursor.expect_token(&Token::LParen)?;
            once("USING TEMPLATE", &mut template, cursor.query()?)?;
            cursor.expect_token(&Token::RParen)?;
        } else if cursor.at_token(&Token::LParen) && cursor.word(1).as_deref() == Some("LIKE") {
            once("LIKE", &mut like, cursor.list(like_in_list)?)?;
        } else if cursor.at_token(&Token::LParen) {
            once("the list of columns", &mut columns, cursor.list(|cursor| column(cursor, &mut defaults))?)?;
        } else if cursor.accept("LIKE") {
            once("LIKE", &mut like, vec![cursor.name()?])?;
        } else if cursor.accept("PARTITION BY") || cursor.accept("PARTITIONED BY") {
            once("PARTITION BY", &mut with.partition_by, layout::keys(cursor, layout::partition_key)?)?;
        } else if cursor.accept("CLUSTER BY") {
            let keys = layout::keys(cursor, |cursor| layout::sort_key(cursor, Nulls::Highest))?;
            once("CLUSTER BY", &mut with.cluster_by, keys)?;
        } else if cursor.accept("TBLPROPERTIES") {
            with.read_properties(cursor, true)?;
        } else if !cursor.accept("USING ICEBERG")
            && !cursor.accept("COPY GRANTS")
            && !cursor.accept_token(&Token::Comma)
        {
            options::assign(cursor, &mut with.options, "CREATE TABLE with")?;
        }
    }
    let source = match (columns, like.as_deref(), query) {
        (None, None, None) if let Some(template) = template.take() => TableSource::Template(template),
        _ if template.is_some() => {
            return Err(Error::Syntax("USING TEMPLATE takes no columns or query beside it".to_owned()));
        }
        (columns, None, Some((query, text))) => {
            TableSource::Query { columns: columns.unwrap_or_default(), query, text }
        }
        (None, Some([like]), None) => TableSource::Like(like.clone()),
        (Some(columns), None, None) => {
            let typed = |(name, field): (Ident, Option<Field>)| {
                field.ok_or_else(|| Error::Syntax(format!("column {name} needs a type")))
            };
            TableSource::Columns(columns.into_iter().map(typed).collect::<Result<_>>()?)
        }
        (None, None, None) if with.options.contains_key("CATALOG") => TableSource::Elsewhere,
        (None, None, None) => return Err(cursor.expected("a list of columns, LIKE or AS SELECT")),
        _ => return Err(Error::Syntax("LIKE takes one table, and no columns or query beside it".to_owned())),
    };
    Ok(CreateTable { name, mode, source, defaults, with, transient: false, temporary: false })
}

pub(super) fn refuse_constraint(cursor: &Cursor) -> Result<()> {
    let is_constraint = |words: &&str| cursor.at(words) && (words.contains(' ') || cursor.peek(1) == &Token::LParen);
    match ["PRIMARY KEY", "FOREIGN KEY", "UNIQUE", "CHECK"].into_iter().find(is_constraint) {
        Some(constraint) => Err(Error::unsupported(constraint)),
        None if cursor.at("CONSTRAINT") => Err(Error::unsupported("CONSTRAINT")),
        None => Ok(()),
    }
}

fn like_in_list(cursor: &mut Cursor) -> Result<Name> {
    cursor.expect("LIKE")?;
    let name = cursor.name()?;
    cursor.accept("INCLUDING PROPERTIES");
    if cursor.word(0).is_some() { Err(cursor.unsupported_word("LIKE with", ")")) } else { Ok(name) }
}

fn column(cursor: &mut Cursor, defaults: &mut Defaults) -> Result<(Ident, Option<Field>)> {
    refuse_constraint(cursor)?;
    let name = cursor.ident()?;
    if matches!(cursor.peek(0), Token::Comma | Token::RParen) {
        return Ok((name, None));
    }
    let field = types::column(cursor, &name, defaults)?;
    Ok((name, Some(field)))
}
