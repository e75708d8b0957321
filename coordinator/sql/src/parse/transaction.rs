//! BEGIN, COMMIT and ROLLBACK.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
}

/// The standard lets a transaction be stricter than it asks to be, so each of these is met.
const LEVELS: [&str; 4] = ["SERIALIZABLE", "REPEATABLE READ", "READ COMMITTED", "READ UNCOMMITTED"];

pub(super) fn control(cursor: &mut Cursor) -> Result<Option<Control>> {
    let (control, verb) = if cursor.accept("BEGIN") || cursor.accept("START TRANSACTION") {
        (Control::Begin, "BEGIN")
    } else if cursor.accept("COMMIT") {
        (Control::Commit, "COMMIT")
    } else if cursor.accept("ROLLBACK") {
        (Control::Rollback, "ROLLBACK")
    } else if cursor.at("SAVEPOINT") || cursor.at("RELEASE") {
        return Err(Error::unsupported("SAVEPOINT"));
    } else {
        return Ok(None);
    };
    let _ = cursor.accept("TRANSACTION") || cursor.accept("WORK");
    while !cursor.at_end() {
        if control == Control::Rollback && cursor.at("TO") {
            return Err(Error::unsupported("ROLLBACK TO SAVEPOINT"));
        } else if let Some(clause) = ["READ ONLY", "AND CHAIN"].iter().find(|clause| cursor.at(clause)) {
            return Err(Error::Unsupported(format!("{verb} {clause}")));
        } else if control == Control::Begin && cursor.accept("ISOLATION LEVEL") {
            if !cursor.accept_any(&LEVELS) {
                return Err(cursor.unsupported_word("ISOLATION LEVEL", "SERIALIZABLE"));
            }
        } else if !(control == Control::Begin && cursor.accept("READ WRITE")) {
            return Err(cursor.unsupported_word(verb, "the end of the statement"));
        }
        cursor.accept_token(&Token::Comma);
    }
    Ok(Some(control))
}
