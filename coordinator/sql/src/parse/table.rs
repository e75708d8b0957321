//! `CREATE TABLE`.

use std::collections::BTreeMap;

use calve_catalog::{CreateMode, Ident};
use calve_iceberg::{Field, NullOrder, SortDirection, Transform};
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{Name, types};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct CreateTable {
    pub(crate) name: Name,
    pub(crate) mode: CreateMode,
    pub(crate) source: TableSource,
    pub(crate) partition_by: Option<Vec<LayoutKey>>,
    pub(crate) cluster_by: Option<Vec<(LayoutKey, SortDirection, NullOrder)>>,
    /// `KEY = value`, by the key in upper case.
    pub(crate) options: BTreeMap<String, String>,
    pub(crate) properties: BTreeMap<String, String>,
}

#[derive(Debug)]
pub(crate) enum TableSource {
    Columns(Vec<Field>),
    Like(Name),
    /// The columns, if listed, rename the query's; one without a type takes the query's.
    Query {
        columns: Vec<(Ident, Option<Field>)>,
        query: Box<Query>,
    },
}

/// A column, or a transform of one, by which rows are partitioned or sorted.
#[derive(Debug)]
pub(crate) struct LayoutKey {
    pub(crate) column: Name,
    pub(crate) transform: Transform,
}

pub(super) fn create(cursor: &mut Cursor, name: Name, mode: CreateMode) -> Result<CreateTable> {
    let (mut columns, mut like, mut query) = (None, None, None);
    let (mut partition_by, mut cluster_by) = (None, None);
    let (mut options, mut properties) = (BTreeMap::new(), BTreeMap::new());
    while !cursor.at_end() && query.is_none() {
        if cursor.accept("AS") || cursor.at_query() {
            query = Some(cursor.query()?);
        } else if cursor.at_token(&Token::LParen) && cursor.word(1).as_deref() == Some("LIKE") {
            once("LIKE", &mut like, cursor.list(|cursor| cursor.expect("LIKE").and_then(|()| cursor.name()))?)?;
        } else if cursor.at_token(&Token::LParen) {
            once("the list of columns", &mut columns, cursor.list(column)?)?;
        } else if cursor.accept("LIKE") {
            once("LIKE", &mut like, vec![cursor.name()?])?;
        } else if cursor.accept("PARTITION BY") || cursor.accept("PARTITIONED BY") {
            once("PARTITION BY", &mut partition_by, one_or_list(cursor, layout_key)?)?;
        } else if cursor.accept("CLUSTER BY") {
            once("CLUSTER BY", &mut cluster_by, one_or_list(cursor, sort_key)?)?;
        } else if cursor.accept("TBLPROPERTIES") {
            for (key, value) in cursor.list(property)? {
                set(&mut properties, key, value)?;
            }
        } else if !cursor.accept("USING ICEBERG") && !cursor.accept_token(&Token::Comma) {
            let (key, value) = option(cursor, "CREATE TABLE with")?;
            if !has_no_effect(&key, &value) {
                set(&mut options, key, value)?;
            }
        }
    }
    let source = match (columns, like.as_deref(), query) {
        (columns, None, Some(query)) => TableSource::Query { columns: columns.unwrap_or_default(), query },
        (None, Some([like]), None) => TableSource::Like(like.clone()),
        (Some(columns), None, None) => {
            let typed = |(name, field): (Ident, Option<Field>)| {
                field.ok_or_else(|| Error::Syntax(format!("column {name} needs a type")))
            };
            TableSource::Columns(columns.into_iter().map(typed).collect::<Result<_>>()?)
        }
        (None, None, None) => return Err(cursor.expected("a list of columns, LIKE or AS SELECT")),
        _ => return Err(Error::Syntax("LIKE takes one table, and no columns or query beside it".to_owned())),
    };
    Ok(CreateTable { name, mode, source, partition_by, cluster_by, options, properties })
}

/// `KEY = value`, or `COMMENT 'text'`. Any other clause is refused by its first word.
pub(super) fn option(cursor: &mut Cursor, statement: &str) -> Result<(String, String)> {
    let is_option = cursor.at("COMMENT") || (cursor.peek(1) == &Token::Eq && cursor.peek(2) != &Token::LParen);
    let Some(key) = cursor.word(0).filter(|_| is_option) else {
        return Err(cursor.unsupported_word(statement, "an option"));
    };
    cursor.advance();
    cursor.accept_token(&Token::Eq);
    Ok((key, cursor.value()?))
}

/// Options that Snowflake's scripts carry, and that ask for what Calve does anyway.
pub(super) fn has_no_effect(key: &str, value: &str) -> bool {
    key == "WAREHOUSE" || (key == "CATALOG" && ["CALVE", "SNOWFLAKE"].iter().any(|own| own.eq_ignore_ascii_case(value)))
}

pub(super) fn once<T>(clause: &str, slot: &mut Option<T>, value: T) -> Result<()> {
    slot.replace(value).map_or(Ok(()), |_| Err(Error::Repeated(clause.to_owned())))
}

fn set(map: &mut BTreeMap<String, String>, key: String, value: String) -> Result<()> {
    map.insert(key.clone(), value).map_or(Ok(()), |_| Err(Error::Repeated(key)))
}

fn one_or_list<T>(cursor: &mut Cursor, item: fn(&mut Cursor) -> Result<T>) -> Result<Vec<T>> {
    if cursor.at_token(&Token::LParen) { cursor.list(item) } else { Ok(vec![item(cursor)?]) }
}

fn column(cursor: &mut Cursor) -> Result<(Ident, Option<Field>)> {
    let is_constraint = |words: &&str| cursor.at(words) && (words.contains(' ') || cursor.peek(1) == &Token::LParen);
    if let Some(constraint) = ["PRIMARY KEY", "FOREIGN KEY", "UNIQUE", "CHECK"].into_iter().find(is_constraint) {
        return Err(Error::unsupported(constraint));
    }
    if cursor.at("CONSTRAINT") {
        return Err(Error::unsupported("CONSTRAINT"));
    }
    let name = cursor.ident()?;
    if matches!(cursor.peek(0), Token::Comma | Token::RParen) {
        return Ok((name, None));
    }
    let field_type = types::parse(cursor)?;
    let field = types::field(cursor, &name, field_type)?;
    Ok((name, Some(field)))
}

fn property(cursor: &mut Cursor) -> Result<(String, String)> {
    let key = cursor.value()?;
    cursor.expect_token(&Token::Eq)?;
    Ok((key, cursor.value()?))
}

fn layout_key(cursor: &mut Cursor) -> Result<LayoutKey> {
    let Some(function) = cursor.word(0).filter(|_| cursor.peek(1) == &Token::LParen) else {
        return Ok(LayoutKey { column: cursor.dotted()?, transform: Transform::Identity });
    };
    cursor.advance();
    // Snowflake and Spark put the number first, and Trino last.
    let (mut columns, mut numbers) = (Vec::new(), Vec::new());
    cursor.list(|cursor| {
        match cursor.peek(0) {
            Token::Number(..) => numbers.push(cursor.number()?),
            _ => columns.push(cursor.dotted()?),
        }
        Ok(())
    })?;
    let transform = match (function.as_str(), numbers.as_slice()) {
        ("IDENTITY", []) => Transform::Identity,
        ("YEAR" | "YEARS", []) => Transform::Year,
        ("MONTH" | "MONTHS", []) => Transform::Month,
        ("DAY" | "DAYS", []) => Transform::Day,
        ("HOUR" | "HOURS", []) => Transform::Hour,
        ("VOID", []) => Transform::Void,
        ("BUCKET", &[count]) => Transform::Bucket(count),
        ("TRUNCATE", &[width]) => Transform::Truncate(width),
        _ => {
            let known = "use YEAR(c), MONTH(c), DAY(c), HOUR(c), BUCKET(n, c), TRUNCATE(n, c) or a column";
            return Err(Error::option(format!("transform {function}"), known));
        }
    };
    let [column] =
        columns.try_into().map_err(|_| Error::option(format!("transform {function}"), "it takes one column"))?;
    Ok(LayoutKey { column, transform })
}

fn sort_key(cursor: &mut Cursor) -> Result<(LayoutKey, SortDirection, NullOrder)> {
    let key = layout_key(cursor)?;
    let descending = !cursor.accept("ASC") && cursor.accept("DESC");
    let nulls_first = cursor.accept("NULLS FIRST") || (!cursor.accept("NULLS LAST") && descending);
    let direction = if descending { SortDirection::Descending } else { SortDirection::Ascending };
    Ok((key, direction, if nulls_first { NullOrder::First } else { NullOrder::Last }))
}
