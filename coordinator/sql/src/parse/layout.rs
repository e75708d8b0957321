//! The keys by which a table is partitioned and sorted.

use calve_catalog::Ident;
use calve_iceberg::{NullOrder, SortDirection, Transform};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Name;
use super::cursor::Cursor;
use crate::{Error, Result};

/// A column, or a transform of one.
#[derive(Debug)]
pub(crate) struct LayoutKey {
    pub(crate) column: Name,
    pub(crate) transform: Transform,
}

#[derive(Debug)]
pub(crate) struct PartitionKey {
    pub(crate) key: LayoutKey,
    pub(crate) name: Option<Ident>,
}

#[derive(Debug)]
pub(crate) struct SortKey {
    pub(crate) key: LayoutKey,
    pub(crate) direction: SortDirection,
    pub(crate) null_order: NullOrder,
}

/// Where the nulls of a sort key go unless it says so. Each clause means what it does in the system that it comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nulls {
    Highest,
    Lowest,
}

/// Keys in parentheses, or one without.
pub(super) fn keys<T>(cursor: &mut Cursor, mut key: impl FnMut(&mut Cursor) -> Result<T>) -> Result<Vec<T>> {
    if cursor.at_token(&Token::LParen) { cursor.list(key) } else { Ok(vec![key(cursor)?]) }
}

/// Sort keys that stand alone in a string.
pub(crate) fn parse_keys(text: &str) -> Result<Vec<SortKey>> {
    let cursor = &mut Cursor::of(text)?;
    let keys = cursor.separated(|cursor| keys(cursor, |cursor| sort_key(cursor, Nulls::Highest)))?;
    if cursor.is_spent() {
        Ok(keys.into_iter().flatten().collect())
    } else {
        Err(cursor.expected("the end of the keys"))
    }
}

pub(super) fn partition_key(cursor: &mut Cursor) -> Result<PartitionKey> {
    let key = layout_key(cursor)?;
    // In `PARTITION BY c AS SELECT` the word is the statement's.
    let starts_query = matches!(cursor.word(1).as_deref(), Some("SELECT" | "WITH" | "VALUES" | "FROM"));
    let is_named = matches!(cursor.peek(1), Token::Word(_)) && !starts_query && cursor.accept("AS");
    Ok(PartitionKey { key, name: is_named.then(|| cursor.ident()).transpose()? })
}

pub(super) fn sort_key(cursor: &mut Cursor, nulls: Nulls) -> Result<SortKey> {
    let key = layout_key(cursor)?;
    let descending = !cursor.accept("ASC") && cursor.accept("DESC");
    let nulls_first =
        cursor.accept("NULLS FIRST") || (!cursor.accept("NULLS LAST") && descending == (nulls == Nulls::Highest));
    let direction = if descending { SortDirection::Descending } else { SortDirection::Ascending };
    Ok(SortKey { key, direction, null_order: if nulls_first { NullOrder::First } else { NullOrder::Last } })
}

pub(super) fn layout_key(cursor: &mut Cursor) -> Result<LayoutKey> {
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
    if columns.len() > 1 {
        return Err(Error::unsupported(format!("the transform {function} of several columns")));
    }
    let transform = match (function.as_str(), numbers.as_slice()) {
        ("IDENTITY", []) => Transform::Identity,
        ("YEAR" | "YEARS", []) => Transform::Year,
        ("MONTH" | "MONTHS", []) => Transform::Month,
        ("DAY" | "DAYS" | "DATE", []) => Transform::Day,
        ("HOUR" | "HOURS" | "DATE_HOUR", []) => Transform::Hour,
        ("VOID", []) => Transform::Void,
        ("BUCKET", &[count]) => Transform::Bucket(count),
        ("TRUNCATE", &[width]) => Transform::Truncate(width),
        _ => {
            let known = "use YEAR(c), MONTH(c), DAY(c), HOUR(c), BUCKET(n, c), TRUNCATE(n, c) or a column";
            return Err(Error::option(format!("transform {function}"), known));
        }
    };
    let column = columns.pop().ok_or_else(|| Error::option(format!("transform {function}"), "it takes one column"))?;
    Ok(LayoutKey { column, transform })
}
