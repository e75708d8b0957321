//! Branches and tags, rollbacks, `UNDROP`, `CLONE` and `SWAP WITH`.

use calve_catalog::{CreateMode, Ident, ObjectKind};
use calve_iceberg::RefKind;
use datafusion::sql::sqlparser::ast::{Expr, TableVersion};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::options::once;
use super::{Kind, Name, objects};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum History {
    Refs { table: Name, if_exists: bool, action: RefAction },
    Undrop { kind: ObjectKind, name: Name },
    Clone(CreateClone),
    Swap { kind: ObjectKind, name: Name, with: Name, if_exists: bool },
}

#[derive(Debug)]
pub(crate) struct CreateClone {
    pub(crate) kind: ObjectKind,
    pub(crate) name: Name,
    pub(crate) mode: CreateMode,
    pub(crate) transient: bool,
    pub(crate) source: Name,
    pub(crate) at: Option<TableVersion>,
    /// Whether to leave out the tables whose history does not reach back far enough.
    pub(crate) skip_expired: bool,
}

#[derive(Debug)]
pub(crate) enum RefAction {
    /// Without a mode, the branch or tag must exist, and is replaced.
    Set {
        kind: RefKind,
        name: Ident,
        mode: Option<CreateMode>,
        at: Option<TableVersion>,
        retention: Retention,
    },
    Drop {
        kind: RefKind,
        name: Ident,
        if_exists: bool,
    },
    FastForward {
        branch: Ident,
        to: Ident,
    },
    /// To an ancestor by its id, or to the state at a time.
    Rollback(TableVersion),
    /// To any snapshot.
    SetCurrent(TableVersion),
}

#[derive(Debug, Default)]
pub(crate) struct Retention {
    pub(crate) ref_age_ms: Option<i64>,
    pub(crate) snapshots: Option<i32>,
    pub(crate) snapshot_age_ms: Option<i64>,
}

/// What follows `ALTER TABLE name`, if it is one of this family.
pub(super) fn alter_table(cursor: &mut Cursor, table: &Name, if_exists: bool) -> Result<Option<Kind>> {
    // In `DROP branch` and `DROP tag, other`, the words are the names of columns.
    let drops_ref = (cursor.at("DROP BRANCH") || cursor.at("DROP TAG")) && cursor.is_name(2);
    let action = if cursor.accept("CREATE") {
        let replace = cursor.accept("OR REPLACE");
        let kind = ref_kind(cursor, "CREATE")?;
        let mode = objects::create_mode(cursor, replace)?;
        set(cursor, kind, Some(mode))?
    } else if (cursor.at("REPLACE BRANCH") || cursor.at("REPLACE TAG")) && cursor.accept("REPLACE") {
        let kind = ref_kind(cursor, "REPLACE")?;
        set(cursor, kind, None)?
    } else if drops_ref && cursor.accept("DROP") {
        let (kind, if_exists) = (ref_kind(cursor, "DROP")?, cursor.accept("IF EXISTS"));
        RefAction::Drop { kind, name: ref_name(cursor)?, if_exists }
    } else if cursor.accept("FAST FORWARD") {
        let branch = ref_name(cursor)?;
        cursor.expect("TO")?;
        RefAction::FastForward { branch, to: ref_name(cursor)? }
    } else if cursor.accept("EXECUTE") {
        procedure(cursor)?
    } else {
        return swap(cursor, ObjectKind::Table, table, if_exists);
    };
    Ok(Some(statement(History::Refs { table: table.clone(), if_exists, action })))
}

/// What follows the name in `ALTER`, if it is `SWAP WITH`.
pub(super) fn swap(cursor: &mut Cursor, kind: ObjectKind, name: &Name, if_exists: bool) -> Result<Option<Kind>> {
    if !cursor.accept("SWAP WITH") {
        return Ok(None);
    }
    Ok(Some(statement(History::Swap { kind, name: name.clone(), with: cursor.name()?, if_exists })))
}

/// What follows `CREATE ... name CLONE`.
pub(super) fn clone(
    cursor: &mut Cursor,
    kind: ObjectKind,
    name: Name,
    mode: CreateMode,
    transient: bool,
) -> Result<Kind> {
    let (source, at) = (cursor.name()?, cursor.travel());
    let skip_expired = kind != ObjectKind::Table && cursor.accept("IGNORE TABLES WITH INSUFFICIENT DATA RETENTION");
    cursor.finish("CLONE")?;
    Ok(statement(History::Clone(CreateClone { kind, name, mode, transient, source, at, skip_expired })))
}

pub(super) fn undrop(cursor: &mut Cursor) -> Result<Kind> {
    match objects::kind(cursor, "UNDROP")? {
        kind if kind == ObjectKind::View || kind.is_rule() || kind.is_of_pipelines() => {
            Err(Error::Unsupported(format!("UNDROP {}", kind.word())))
        }
        kind => Ok(statement(History::Undrop { kind, name: cursor.name()? })),
    }
}

fn statement(history: History) -> Kind {
    Kind::History(Box::new(history))
}

fn ref_kind(cursor: &mut Cursor, verb: &str) -> Result<RefKind> {
    if cursor.accept("BRANCH") {
        Ok(RefKind::Branch)
    } else if cursor.accept("TAG") {
        Ok(RefKind::Tag)
    } else {
        Err(cursor.unsupported_word(&format!("ALTER TABLE ... {verb}"), "BRANCH or TAG"))
    }
}

fn ref_name(cursor: &mut Cursor) -> Result<Ident> {
    match cursor.peek(0) {
        Token::SingleQuotedString(_) => cursor.string().map(Ident::exact),
        _ => cursor.ident(),
    }
}

fn set(cursor: &mut Cursor, kind: RefKind, mode: Option<CreateMode>) -> Result<RefAction> {
    let (name, mut at, mut retention) = (ref_name(cursor)?, cursor.travel(), Retention::default());
    if cursor.accept("AS OF VERSION") {
        once("the snapshot", &mut at, TableVersion::VersionAsOf(cursor.expr()?))?;
    } else if cursor.accept("AS OF TIMESTAMP") {
        once("the snapshot", &mut at, TableVersion::TimestampAsOf(cursor.expr()?))?;
    }
    if cursor.accept("RETAIN") {
        retention.ref_age_ms = Some(duration_ms(cursor)?);
    }
    if cursor.accept("WITH SNAPSHOT RETENTION") {
        if kind == RefKind::Tag {
            return Err(Error::option("SNAPSHOT RETENTION", "a tag keeps one snapshot; only a branch has a history"));
        }
        if matches!(cursor.word(1).as_deref(), Some("SNAPSHOTS" | "SNAPSHOT")) {
            let count = Some(cursor.number()?).filter(|count| *count > 0);
            retention.snapshots = Some(count.ok_or_else(|| Error::option("SNAPSHOT RETENTION", "keep at least 1"))?);
            cursor.advance();
        }
        if retention.snapshots.is_none() || !cursor.at_end() {
            retention.snapshot_age_ms = Some(duration_ms(cursor)?);
        }
    }
    Ok(RefAction::Set { kind, name, mode, at, retention })
}

fn duration_ms(cursor: &mut Cursor) -> Result<i64> {
    let count: u32 = cursor.number()?;
    let minutes = match cursor.word(0).as_deref() {
        Some("DAYS" | "DAY") => 24 * 60,
        Some("HOURS" | "HOUR") => 60,
        Some("MINUTES" | "MINUTE") => 1,
        _ => return Err(cursor.expected("DAYS, HOURS or MINUTES")),
    };
    cursor.advance();
    // The specification wants a positive age, and Java refuses to load a table with any other.
    if count == 0 {
        return Err(Error::option("retention", "it must be at least 1 minute"));
    }
    Ok(i64::from(count) * minutes * 60_000)
}

fn procedure(cursor: &mut Cursor) -> Result<RefAction> {
    let (parameters, action): (&[&str], fn(Expr) -> RefAction) = match cursor.word(0).as_deref() {
        Some("ROLLBACK_TO_SNAPSHOT") => (&["SNAPSHOT_ID"], |id| RefAction::Rollback(TableVersion::VersionAsOf(id))),
        Some("ROLLBACK_TO_TIMESTAMP") => (&["TIMESTAMP"], |at| RefAction::Rollback(TableVersion::TimestampAsOf(at))),
        Some("SET_CURRENT_SNAPSHOT") => {
            (&["SNAPSHOT_ID", "REF"], |id| RefAction::SetCurrent(TableVersion::VersionAsOf(id)))
        }
        _ => return Err(cursor.unsupported_word("ALTER TABLE ... EXECUTE", "the name of a procedure")),
    };
    cursor.advance();
    cursor.expect_token(&Token::LParen)?;
    if cursor.peek(1) == &Token::RArrow {
        if !cursor.accept_any(parameters) {
            return Err(cursor.expected(&parameters.join(" or ").to_lowercase()));
        }
        cursor.advance();
    }
    let argument = cursor.expr()?;
    cursor.expect_token(&Token::RParen)?;
    Ok(action(argument))
}
