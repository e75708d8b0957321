//! Statements about masking policies, row access policies and tags, and the clauses that attach them.

use calve_catalog::{CreateMode, Definition, Ident, ObjectKind, SqlFunction};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::functions::{a_type, typed_names};
use super::{Kind, Name};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum RuleStatement {
    Create {
        kind: ObjectKind,
        name: Name,
        mode: CreateMode,
        definition: Box<Definition>,
        comment: Option<String>,
    },
    Alter {
        kind: ObjectKind,
        name: Name,
        if_exists: bool,
        actions: Vec<RuleAction>,
    },
    /// Changes the policies and tags of a table, or the tags of a schema or database.
    Protect {
        kind: ObjectKind,
        name: Name,
        if_exists: bool,
        changes: Vec<Protecting>,
    },
}

#[derive(Debug)]
pub(crate) enum RuleAction {
    Body(String),
    /// With `None`, a tag allows any value.
    AllowValues(Option<Vec<String>>),
    ForbidValues(Vec<String>),
    SetMask {
        policy: Name,
        replaces: bool,
    },
    UnsetMask(Name),
}

#[derive(Debug)]
pub(crate) enum Protecting {
    /// The first column is the one that is masked.
    SetMask {
        policy: Name,
        columns: Vec<Ident>,
        replaces: bool,
    },
    UnsetMask(Ident),
    AddRowFilter {
        policy: Name,
        columns: Vec<Ident>,
    },
    DropRowFilter(Option<Name>),
    /// Without a value, the tag is taken off.
    Tag {
        tag: Name,
        column: Option<Ident>,
        value: Option<String>,
    },
}

fn statement(statement: RuleStatement) -> Kind {
    Kind::Rule(statement.into())
}

fn body(cursor: &mut Cursor) -> Result<String> {
    cursor.expect_token(&Token::Arrow)?;
    cursor.text_of(Parser::parse_expr)
}

pub(super) fn create(cursor: &mut Cursor, kind: ObjectKind, name: Name, mode: CreateMode) -> Result<Kind> {
    let definition = if kind == ObjectKind::Tag {
        Definition::Tag(if cursor.accept("ALLOWED_VALUES") { cursor.separated(Cursor::string)? } else { Vec::new() })
    } else {
        cursor.expect("AS")?;
        let parameters = typed_names(cursor)?;
        cursor.expect("RETURNS")?;
        Definition::Policy(SqlFunction {
            parameters,
            returns: a_type(cursor)?,
            body: body(cursor)?,
            ..Default::default()
        })
    };
    let comment = cursor.string_after("COMMENT")?;
    cursor.finish(&format!("CREATE {}", kind.word()))?;
    Ok(statement(RuleStatement::Create { kind, name, mode, definition: definition.into(), comment }))
}

/// Nothing for a change of the comment, which every kind of object has alike.
pub(super) fn alter(cursor: &mut Cursor, kind: ObjectKind, name: &Name, if_exists: bool) -> Result<Option<Kind>> {
    let actions = if cursor.at("SET COMMENT") || cursor.at("UNSET COMMENT") {
        return Ok(None);
    } else if kind != ObjectKind::Tag {
        if !cursor.accept("SET BODY") {
            return Err(cursor.unsupported_word(&format!("ALTER {} ...", kind.word()), "SET BODY"));
        }
        vec![RuleAction::Body(body(cursor)?)]
    } else if cursor.accept("ADD ALLOWED_VALUES") {
        vec![RuleAction::AllowValues(Some(cursor.separated(Cursor::string)?))]
    } else if cursor.accept("DROP ALLOWED_VALUES") {
        vec![RuleAction::ForbidValues(cursor.separated(Cursor::string)?)]
    } else if cursor.accept("UNSET ALLOWED_VALUES") {
        vec![RuleAction::AllowValues(None)]
    } else {
        let sets = cursor.accept("SET");
        if !sets && !cursor.accept("UNSET") {
            return Err(cursor.unsupported_word("ALTER TAG ...", "SET or UNSET"));
        }
        let policies = cursor.separated(|cursor| cursor.expect("MASKING POLICY").and_then(|()| cursor.name()))?;
        let replaces = sets && cursor.accept("FORCE");
        let action =
            |policy| if sets { RuleAction::SetMask { policy, replaces } } else { RuleAction::UnsetMask(policy) };
        policies.into_iter().map(action).collect()
    };
    Ok(Some(statement(RuleStatement::Alter { kind, name: name.clone(), if_exists, actions })))
}

/// Whether `[COLUMN] name SET|UNSET MASKING|TAG` stands so many tokens ahead.
fn is_on_column(cursor: &Cursor, ahead: usize) -> bool {
    let ahead = ahead + usize::from(cursor.word(ahead).as_deref() == Some("COLUMN"));
    matches!(cursor.word(ahead + 1).as_deref(), Some("SET" | "UNSET"))
        && matches!(cursor.word(ahead + 2).as_deref(), Some("MASKING" | "TAG"))
}

fn accept_column_verb(cursor: &mut Cursor) -> bool {
    is_on_column(cursor, 1) && (cursor.accept("MODIFY") || cursor.accept("ALTER"))
}

/// The rest of an ALTER, if it is about policies or tags.
pub(super) fn protect(cursor: &mut Cursor, kind: ObjectKind, name: &Name, if_exists: bool) -> Result<Option<Kind>> {
    let mut changes = Vec::new();
    loop {
        let is_table = kind == ObjectKind::Table;
        if cursor.at("SET TAG") || cursor.at("UNSET TAG") {
            changes.extend(tags(cursor, None)?);
        } else if is_table && cursor.accept("ADD ROW ACCESS POLICY") {
            let policy = cursor.name()?;
            cursor.expect("ON")?;
            changes.push(Protecting::AddRowFilter { policy, columns: cursor.list(Cursor::ident)? });
        } else if is_table && cursor.accept("DROP ROW ACCESS POLICY") {
            changes.push(Protecting::DropRowFilter(Some(cursor.name()?)));
        } else if is_table && cursor.accept("DROP ALL ROW ACCESS POLICIES") {
            changes.push(Protecting::DropRowFilter(None));
        } else if is_table && (accept_column_verb(cursor) || (!changes.is_empty() && is_on_column(cursor, 0))) {
            cursor.accept("COLUMN");
            changes.extend(of_column(cursor)?);
        } else if changes.is_empty() {
            return Ok(None);
        } else {
            return Err(cursor.expected("another change of policies or tags"));
        }
        if !cursor.accept_token(&Token::Comma) {
            return Ok(Some(statement(RuleStatement::Protect { kind, name: name.clone(), if_exists, changes })));
        }
    }
}

fn of_column(cursor: &mut Cursor) -> Result<Vec<Protecting>> {
    let column = cursor.ident()?;
    if cursor.accept("UNSET MASKING POLICY") {
        return Ok(vec![Protecting::UnsetMask(column)]);
    } else if !cursor.accept("SET MASKING POLICY") {
        return tags(cursor, Some(&column));
    }
    let policy = cursor.name()?;
    let columns = if cursor.accept("USING") { cursor.list(Cursor::ident)? } else { vec![column.clone()] };
    if columns.first().map(Ident::stored) != Some(column.stored()) {
        return Err(Error::option("USING", format!("its first column must be {column}, the one that is masked")));
    }
    Ok(vec![Protecting::SetMask { policy, columns, replaces: cursor.accept("FORCE") }])
}

/// `SET TAG a = 'x', b = 'y'` or `UNSET TAG a, b`. The list ends where a comma is followed by more than a tag's name.
fn tags(cursor: &mut Cursor, column: Option<&Ident>) -> Result<Vec<Protecting>> {
    let (sets, mut changes) = (cursor.accept("SET TAG"), Vec::new());
    if !sets {
        cursor.expect("UNSET TAG")?;
    }
    loop {
        let tag = cursor.name()?;
        let value = sets.then(|| cursor.expect_token(&Token::Eq).and_then(|()| cursor.string())).transpose()?;
        changes.push(Protecting::Tag { tag, column: column.cloned(), value });
        if matches!(cursor.peek(2), Token::Word(_)) || !cursor.accept_token(&Token::Comma) {
            return Ok(changes);
        }
    }
}
