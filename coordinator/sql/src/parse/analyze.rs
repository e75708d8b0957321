//! `ANALYZE`, as Trino, PostgreSQL and Spark spell it.

use calve_catalog::Ident;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Name;
use super::cursor::Cursor;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Analyze {
    pub(crate) table: Name,
    /// By default, all that can have a sketch.
    pub(crate) columns: Option<Vec<Ident>>,
}

pub(super) fn analyze(cursor: &mut Cursor) -> Result<Analyze> {
    _ = cursor.accept("TABLE") || cursor.accept("ICEBERG TABLE");
    let table = cursor.name()?;
    let columns = if cursor.at_token(&Token::LParen) {
        Some(cursor.list(Cursor::ident)?)
    } else if cursor.accept("WITH") {
        let mut given = cursor.list(columns_property)?;
        if given.len() > 1 {
            return Err(Error::Repeated("the property columns".to_owned()));
        }
        given.pop()
    } else if cursor.accept("COMPUTE STATISTICS FOR COLUMNS") {
        Some(cursor.separated(Cursor::ident)?)
    } else {
        cursor.accept("COMPUTE STATISTICS FOR ALL COLUMNS");
        None
    };
    cursor.finish("ANALYZE")?;
    Ok(Analyze { table, columns })
}

/// `columns = ARRAY['a', 'b']`.
fn columns_property(cursor: &mut Cursor) -> Result<Vec<Ident>> {
    if !cursor.accept("COLUMNS") {
        return Err(cursor.unsupported_word("ANALYZE with the property", "columns = ARRAY['a', 'b']"));
    }
    cursor.expect_token(&Token::Eq)?;
    cursor.expect("ARRAY")?;
    cursor.expect_token(&Token::LBracket)?;
    let names = cursor.separated(Cursor::string)?;
    cursor.expect_token(&Token::RBracket)?;
    Ok(names.into_iter().map(Ident::unquoted).collect())
}
