//! `CREATE VIEW` and `ALTER VIEW`.

use calve_catalog::{CreateMode, Ident};
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::parser::Parser;

use super::cursor::Cursor;
use super::{Kind, Name, tokens};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum ViewStatement {
    Create {
        name: Name,
        mode: CreateMode,
        is_secure: bool,
        /// Each with its comment. Empty for the query's own names.
        columns: Vec<(Ident, Option<String>)>,
        comment: Option<String>,
        query: String,
    },
    /// `Some(None)` removes the comment.
    Alter { name: Name, if_exists: bool, is_secure: Option<bool>, comment: Option<Option<String>> },
}

pub(super) fn create(cursor: &mut Cursor, name: Name, mode: CreateMode, is_secure: bool) -> Result<Kind> {
    let column = |cursor: &mut Cursor| Ok((cursor.ident()?, cursor.string_after("COMMENT")?));
    let columns = cursor.optional_list(column)?;
    // A view that is replaced keeps its grants anyway.
    cursor.accept("COPY GRANTS");
    let comment = cursor.string_after("COMMENT")?;
    if !cursor.accept("AS") {
        return Err(cursor.unsupported_word("CREATE VIEW with", "AS and a query"));
    }
    let query = cursor.text_of(Parser::parse_query)?;
    Ok(Kind::View(ViewStatement::Create { name, mode, is_secure, columns, comment, query }.into()))
}

pub(super) fn alter(cursor: &mut Cursor, name: Name, if_exists: bool) -> Result<Kind> {
    let (mut is_secure, mut comment) = (None, None);
    if cursor.accept("SET SECURE") {
        is_secure = Some(true);
    } else if cursor.accept("UNSET SECURE") {
        is_secure = Some(false);
    } else if cursor.accept("UNSET COMMENT") {
        comment = Some(None);
    } else if let Some(text) = cursor.string_after("SET COMMENT")? {
        comment = Some(Some(text));
    } else {
        let words = [0, 1].map(|ahead| cursor.word(ahead).unwrap_or_default()).join(" ");
        return Err(Error::Unsupported(format!("ALTER VIEW ... {}", words.trim_end())));
    }
    Ok(Kind::View(ViewStatement::Alter { name, if_exists, is_secure, comment }.into()))
}

pub(crate) fn view_query(text: &str) -> Result<Box<Query>> {
    let (tokens, 0) = tokens::read(text)? else { return Err(Error::unsupported("? or $1 in a view")) };
    Cursor::statement(text, tokens, |cursor| {
        let query = cursor.query()?;
        if cursor.at_end() { Ok(query) } else { Err(cursor.expected("the end of the query")) }
    })
}
