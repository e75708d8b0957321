//! `CANCEL QUERY` and `CANCEL JOB`.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::Result;

#[derive(Debug)]
pub(crate) enum Cancel {
    Query(String),
    Job(String),
}

/// Snowflake's spelling looks like a query. It is a statement here, since describing a query must change nothing.
pub(super) fn cancel(cursor: &mut Cursor) -> Result<Option<Cancel>> {
    if cursor.accept("SELECT SYSTEM$CANCEL_QUERY") {
        cursor.expect_token(&Token::LParen)?;
        let id = cursor.string()?;
        cursor.expect_token(&Token::RParen)?;
        Ok(Some(Cancel::Query(id)))
    } else if !cursor.accept("CANCEL") {
        Ok(None)
    } else if cursor.accept("QUERY") {
        Ok(Some(Cancel::Query(cursor.string()?)))
    } else if cursor.accept("JOB") {
        Ok(Some(Cancel::Job(cursor.string()?)))
    } else {
        Err(cursor.expected("QUERY or JOB"))
    }
}
