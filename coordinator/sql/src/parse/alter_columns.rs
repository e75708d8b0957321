//! What `ALTER TABLE` does to columns, and to the fields within them.

use calve_catalog::Ident;
use calve_iceberg::{Field, Matching, Type};
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::types::{self, Defaults};
use super::{Name, table};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct ColumnStep {
    pub(crate) column: Name,
    /// IF EXISTS, or for a new column IF NOT EXISTS.
    pub(crate) optional: bool,
    pub(crate) change: ColumnChange,
}

#[derive(Debug)]
pub(crate) enum ColumnChange {
    Add(Box<Field>, Place),
    Drop,
    Rename(Ident),
    Move(Place),
    Type(Type, Matching),
    Required(bool),
    Comment(Option<String>),
    Default(Option<Box<Expr>>),
}

#[derive(Debug)]
pub(crate) enum Place {
    First,
    /// A sibling, by its own name or by its whole path.
    After(Name),
    Last,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Add,
    Drop,
    Rename,
    Alter,
}

/// A verb holds for the columns after it, up to the next verb.
pub(super) fn steps(cursor: &mut Cursor, defaults: &mut Defaults) -> Result<Vec<ColumnStep>> {
    let mut current = verb(cursor).ok_or_else(|| cursor.unsupported_word("ALTER TABLE ...", "ADD, DROP or SET"))?;
    cursor.advance();
    let (mut steps, mut optional) = (Vec::new(), preamble(cursor, current, true));
    loop {
        let mut item = |cursor: &mut Cursor, optional: bool| {
            if current == Verb::Add {
                table::refuse_constraint(cursor)?;
            }
            let column = cursor.dotted()?;
            let changes = changes(cursor, current, &column, defaults)?.into_iter();
            steps.extend(changes.map(|change| ColumnStep { column: column.clone(), optional, change }));
            Ok(())
        };
        if cursor.at_token(&Token::LParen) {
            cursor.list(|cursor| {
                let own = preamble(cursor, current, false);
                item(cursor, optional || own)
            })?;
        } else {
            item(cursor, optional)?;
        }
        if !cursor.accept_token(&Token::Comma) {
            return Ok(steps);
        }
        match verb(cursor).filter(|_| matches!(cursor.word(1).as_deref(), Some("COLUMN" | "COLUMNS"))) {
            Some(next) => {
                cursor.advance();
                (current, optional) = (next, preamble(cursor, next, true));
            }
            None => optional |= preamble(cursor, current, false),
        }
    }
}

fn verb(cursor: &Cursor) -> Option<Verb> {
    Some(match cursor.word(0)?.as_str() {
        "ADD" => Verb::Add,
        "DROP" => Verb::Drop,
        "RENAME" => Verb::Rename,
        "ALTER" | "MODIFY" | "CHANGE" => Verb::Alter,
        _ => return None,
    })
}

/// `[COLUMN] [IF [NOT] EXISTS]`. Says whether the second is there.
fn preamble(cursor: &mut Cursor, verb: Verb, follows_verb: bool) -> bool {
    if matches!(cursor.peek(1), Token::Word(_) | Token::LParen) {
        let may_be_plural = follows_verb && matches!(verb, Verb::Add | Verb::Drop);
        let _ = cursor.accept("COLUMN") || (may_be_plural && cursor.accept("COLUMNS"));
    }
    cursor.accept(if verb == Verb::Add { "IF NOT EXISTS" } else { "IF EXISTS" })
}

fn changes(cursor: &mut Cursor, verb: Verb, column: &Name, defaults: &mut Defaults) -> Result<Vec<ColumnChange>> {
    let change = match (verb, column.0.last()) {
        (Verb::Add, Some(name)) => {
            let field = types::column(cursor, name, defaults)?;
            ColumnChange::Add(Box::new(field), place(cursor)?.unwrap_or(Place::Last))
        }
        (Verb::Drop, _) => ColumnChange::Drop,
        (Verb::Rename, _) => {
            cursor.expect("TO")?;
            let mut to = cursor.dotted()?.0;
            match (to.pop(), column.0.split_last()) {
                (Some(name), Some((_, parent))) if to.is_empty() || to == parent => ColumnChange::Rename(name),
                _ => return Err(Error::option(format!("new name of {column}"), "a field cannot leave its struct")),
            }
        }
        _ => {
            let mut changes = vec![alteration(cursor, defaults, true)?];
            while cursor.word(0).is_some() {
                changes.push(alteration(cursor, defaults, false)?);
            }
            return Ok(changes);
        }
    };
    Ok(vec![change])
}

/// Straight after the column's name, a type needs no word before it.
fn alteration(cursor: &mut Cursor, defaults: &mut Defaults, is_first: bool) -> Result<ColumnChange> {
    Ok(if cursor.accept_any(&["SET NOT NULL", "NOT NULL"]) {
        ColumnChange::Required(true)
    } else if cursor.accept_any(&["DROP NOT NULL", "NULL"]) {
        ColumnChange::Required(false)
    } else if cursor.accept_any(&["SET DEFAULT", "SET WRITE DEFAULT", "DEFAULT"]) {
        ColumnChange::Default(Some(Box::new(cursor.operand()?)))
    } else if cursor.accept_any(&["DROP DEFAULT", "DROP WRITE DEFAULT"]) {
        ColumnChange::Default(None)
    } else if cursor.accept_any(&["COMMENT", "SET COMMENT"]) {
        cursor.accept_token(&Token::Eq);
        ColumnChange::Comment(Some(cursor.string()?))
    } else if cursor.accept("UNSET COMMENT") {
        ColumnChange::Comment(None)
    } else if cursor.accept_any(&["SET DATA TYPE", "TYPE"]) {
        new_type(cursor, defaults)?
    } else if let Some(place) = place(cursor)? {
        ColumnChange::Move(place)
    } else if let Some(verb) = ["SET", "UNSET", "DROP"].into_iter().find(|verb| cursor.accept(verb)) {
        return Err(cursor.unsupported_word(&format!("ALTER COLUMN ... {verb}"), "what to change"));
    } else if is_first {
        new_type(cursor, defaults)?
    } else {
        return Err(cursor.unsupported_word("ALTER COLUMN ...", "what to change"));
    })
}

fn new_type(cursor: &mut Cursor, defaults: &mut Defaults) -> Result<ColumnChange> {
    let wanted = types::with_defaults(cursor, defaults)?;
    Ok(ColumnChange::Type(wanted, if cursor.accept("RENAME FIELDS") { Matching::ByPosition } else { Matching::ByName }))
}

fn place(cursor: &mut Cursor) -> Result<Option<Place>> {
    Ok(if cursor.accept("FIRST") {
        Some(Place::First)
    } else if cursor.accept("AFTER") {
        Some(Place::After(cursor.dotted()?))
    } else {
        cursor.accept("LAST").then_some(Place::Last)
    })
}
