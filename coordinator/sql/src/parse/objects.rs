//! The statements that every kind of object shares (CREATE, DROP, rename), and those about the session.

use calve_catalog::{CreateMode, External, ObjectKind};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{Kind, Name, external, table};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum ObjectStatement {
    CreateDatabase {
        name: Name,
        mode: CreateMode,
        comment: Option<String>,
    },
    CreateSchema {
        name: Name,
        mode: CreateMode,
        comment: Option<String>,
    },
    CreateExternalTable {
        name: Name,
        mode: CreateMode,
        external: External,
        comment: Option<String>,
    },
    Drop {
        kind: ObjectKind,
        /// Whether the statement says that the table is an external one.
        external: bool,
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    Rename {
        kind: ObjectKind,
        external: bool,
        name: Name,
        to: Name,
        if_exists: bool,
    },
    /// Without a kind, the name is a database's or else a schema's.
    Use {
        kind: Option<ObjectKind>,
        name: Name,
    },
    UseWarehouse,
}

const EXTERNAL_TABLE: &str = "EXTERNAL TABLE";

fn kind(cursor: &mut Cursor, verb: &str) -> Result<ObjectKind> {
    if cursor.accept("ICEBERG TABLE") || cursor.accept(EXTERNAL_TABLE) || cursor.accept("TABLE") {
        Ok(ObjectKind::Table)
    } else if cursor.accept("SCHEMA") {
        Ok(ObjectKind::Schema)
    } else if cursor.accept("DATABASE") || cursor.accept("ZONE") {
        Ok(ObjectKind::Database)
    } else {
        match (cursor.word(0), cursor.word(1).as_deref()) {
            (Some(first), Some(second @ ("TABLE" | "VIEW" | "VOLUME" | "INTEGRATION" | "FORMAT" | "POLICY"))) => {
                Err(Error::Unsupported(format!("{verb} {first} {second}")))
            }
            _ => Err(cursor.unsupported_word(verb, "TABLE, SCHEMA or DATABASE")),
        }
    }
}

pub(super) fn create(cursor: &mut Cursor) -> Result<Kind> {
    let replace = cursor.accept("OR REPLACE");
    let (is_external, is_zone) = (cursor.at(EXTERNAL_TABLE), cursor.at("ZONE"));
    let kind = kind(cursor, "CREATE")?;
    let mode = match (replace, cursor.accept("IF NOT EXISTS")) {
        (true, true) => return Err(Error::Syntax("OR REPLACE and IF NOT EXISTS exclude each other".to_owned())),
        (true, false) => CreateMode::OrReplace,
        (false, true) => CreateMode::IfNotExists,
        (false, false) => CreateMode::Create,
    };
    let name = cursor.name()?;
    if is_zone && cursor.accept("TYPE") {
        cursor.accept_token(&Token::Eq);
        if !cursor.accept("EXTERNAL") {
            return Err(cursor.unsupported_word("a zone of TYPE", "EXTERNAL"));
        }
    }
    Ok(match kind {
        ObjectKind::Table if is_external => Kind::Object(external::create(cursor, name, mode)?),
        ObjectKind::Table => Kind::CreateTable(table::create(cursor, name, mode)?),
        ObjectKind::Schema => Kind::Object(ObjectStatement::CreateSchema { name, mode, comment: comment(cursor)? }),
        ObjectKind::Database => Kind::Object(ObjectStatement::CreateDatabase { name, mode, comment: comment(cursor)? }),
    })
}

/// The options of a database or schema, of which only the comment is kept.
fn comment(cursor: &mut Cursor) -> Result<Option<String>> {
    let mut comment = None;
    while !cursor.at_end() {
        match table::option(cursor, "a database or schema with")? {
            (key, text) if key == "COMMENT" => comment = Some(text),
            (key, value) if table::has_no_effect(&key, &value) => (),
            (key, _) => return Err(Error::Unsupported(format!("a database or schema with {key}"))),
        }
    }
    Ok(comment)
}

pub(super) fn drop(cursor: &mut Cursor) -> Result<ObjectStatement> {
    let (external, kind) = (cursor.at(EXTERNAL_TABLE), kind(cursor, "DROP")?);
    let if_exists = cursor.accept("IF EXISTS");
    let name = cursor.name()?;
    let cascade = !cursor.accept("RESTRICT") && cursor.accept("CASCADE");
    if cursor.at("WITH FILES") {
        return Err(Error::unsupported("DROP ... WITH FILES (a drop deletes no file)"));
    }
    if !cursor.at_end() {
        return Err(cursor.unsupported_word("DROP with", "the end of the statement"));
    }
    Ok(ObjectStatement::Drop { kind, external, name, if_exists, cascade })
}

pub(super) fn alter(cursor: &mut Cursor) -> Result<ObjectStatement> {
    let (external, kind) = (cursor.at(EXTERNAL_TABLE), kind(cursor, "ALTER")?);
    let if_exists = cursor.accept("IF EXISTS");
    let name = cursor.name()?;
    if !cursor.accept("RENAME TO") {
        let action = if cursor.accept("RENAME") { " RENAME" } else { "" };
        return Err(cursor.unsupported_word(&format!("ALTER {kind:?} ...{action}").to_uppercase(), "RENAME TO"));
    }
    Ok(ObjectStatement::Rename { kind, external, name, to: cursor.name()?, if_exists })
}

pub(super) fn use_(cursor: &mut Cursor) -> Result<ObjectStatement> {
    let names_a_kind = matches!(cursor.peek(1), Token::Word(_) | Token::SingleQuotedString(_));
    let kind = match cursor.word(0).as_deref().filter(|_| names_a_kind) {
        None => return Ok(ObjectStatement::Use { kind: None, name: cursor.name()? }),
        Some("DATABASE" | "CATALOG" | "ZONE") => Some(ObjectKind::Database),
        Some("SCHEMA") => Some(ObjectKind::Schema),
        Some("WAREHOUSE") => None,
        Some(other) => return Err(Error::Unsupported(format!("USE {other}"))),
    };
    cursor.advance();
    let name = cursor.name()?;
    Ok(if kind.is_some() { ObjectStatement::Use { kind, name } } else { ObjectStatement::UseWarehouse })
}

pub(super) fn settings(cursor: &mut Cursor, with_values: bool) -> Result<Kind> {
    let mut settings = Vec::new();
    loop {
        let name = if cursor.accept("TIME ZONE") { "timezone".to_owned() } else { cursor.dotted()?.to_string() };
        let _ = with_values && (cursor.accept_token(&Token::Eq) || cursor.accept("TO"));
        settings.push((name, with_values.then(|| cursor.value()).transpose()?));
        cursor.accept_token(&Token::Comma);
        if cursor.at_end() {
            return Ok(Kind::Set(settings));
        }
    }
}
