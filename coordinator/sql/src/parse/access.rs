//! Statements about users, access tokens, roles and grants.

use std::time::Duration;

use calve_catalog::{CreateMode, GranteeName, Ident, NewToken, ObjectKind, Password, Privileges, UserSettings};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::options::once;
use super::{Name, objects};
use crate::{Error, Result};

const DAY: Duration = Duration::from_hours(24);
const USUAL_TOKEN_DAYS: u32 = 15;

#[derive(Debug)]
pub(crate) enum AccessStatement {
    CreateUser {
        name: Ident,
        mode: CreateMode,
        settings: UserSettings,
    },
    /// Without a name, it is the session's own user.
    User {
        name: Option<Ident>,
        if_exists: bool,
        action: UserAction,
    },
    CreateRole {
        name: Ident,
        mode: CreateMode,
        comment: Option<String>,
    },
    DropRole {
        name: Ident,
        if_exists: bool,
    },
    /// GRANT, or else REVOKE.
    Grant {
        what: Granted,
        to: GranteeName,
        is_granted: bool,
    },
    UseRole(Ident),
    /// ALL, or else NONE.
    UseSecondaryRoles(bool),
}

#[derive(Debug)]
pub(crate) enum UserAction {
    Set(UserSettings),
    AddToken(NewToken),
    RemoveToken(Ident),
    Drop,
}

#[derive(Debug)]
pub(crate) enum Granted {
    Roles(Vec<Ident>),
    /// None stands for ALL.
    Privileges(Option<Privileges>, Securable),
    Ownership {
        on: Securable,
        keeps_grants: bool,
    },
}

#[derive(Debug)]
pub(crate) enum Securable {
    Account,
    Object(ObjectKind, Name),
    /// ALL or FUTURE objects of a kind, in a database or schema.
    Within {
        kind: ObjectKind,
        are_future: bool,
        parent: (ObjectKind, Name),
    },
}

pub(super) fn statement(cursor: &mut Cursor) -> Result<Option<AccessStatement>> {
    let replace = (cursor.at("CREATE OR REPLACE USER") || cursor.at("CREATE OR REPLACE ROLE"))
        && cursor.accept("CREATE OR REPLACE");
    let creates = |cursor: &mut Cursor, what: &str| {
        if replace { cursor.accept(what) } else { cursor.accept(&format!("CREATE {what}")) }
    };
    if cursor.at("CREATE DATABASE ROLE")
        && cursor.word(3).is_some()
        && matches!(cursor.peek(4), Token::EOF | Token::SemiColon)
    {
        return Err(Error::unsupported("a database role (write CREATE ROLE)"));
    }
    Ok(Some(if creates(cursor, "USER") {
        let (mode, name) = (objects::create_mode(cursor, replace)?, single(cursor)?);
        AccessStatement::CreateUser { name, mode, settings: settings(cursor, true)? }
    } else if creates(cursor, "ROLE") {
        let (mode, name) = (objects::create_mode(cursor, replace)?, single(cursor)?);
        AccessStatement::CreateRole { name, mode, comment: cursor.string_after("COMMENT")? }
    } else if cursor.accept("ALTER USER") {
        alter_user(cursor)?
    } else if cursor.accept("DROP USER") {
        AccessStatement::User {
            if_exists: cursor.accept("IF EXISTS"),
            name: Some(single(cursor)?),
            action: UserAction::Drop,
        }
    } else if cursor.accept("DROP ROLE") {
        AccessStatement::DropRole { if_exists: cursor.accept("IF EXISTS"), name: single(cursor)? }
    } else if cursor.accept("GRANT") {
        grant(cursor, true)?
    } else if cursor.accept("REVOKE") {
        grant(cursor, false)?
    } else if cursor.accept("USE SECONDARY ROLES") {
        let are_all = cursor.accept("ALL");
        if !are_all && !cursor.accept("NONE") {
            return Err(Error::unsupported("a list of secondary roles (write ALL or NONE)"));
        }
        AccessStatement::UseSecondaryRoles(are_all)
    } else if !matches!(cursor.peek(2), Token::EOF | Token::SemiColon | Token::Period) && cursor.accept("USE ROLE") {
        AccessStatement::UseRole(single(cursor)?)
    } else {
        return Ok(None);
    }))
}

/// The name of a user, role or token. In a string it may be any text, such as an email address.
pub(super) fn single(cursor: &mut Cursor) -> Result<Ident> {
    if matches!(cursor.peek(0), Token::Word(_)) { cursor.ident() } else { cursor.string().map(Ident::unquoted) }
}

/// No error repeats what it has found, which may be a password in the wrong quotes.
fn settings(cursor: &mut Cursor, with_values: bool) -> Result<UserSettings> {
    let usage = || {
        Error::Syntax("a user has PASSWORD = '...', DEFAULT_ROLE = name, DISABLED = TRUE and COMMENT = '...'".into())
    };
    let (mut settings, mut seen) = (UserSettings::default(), Vec::new());
    cursor.accept("WITH");
    while !cursor.at_end() {
        let option = cursor.word(0).ok_or_else(usage)?;
        cursor.advance();
        let has_sign = with_values && cursor.accept_token(&Token::Eq);
        let text = |cursor: &mut Cursor| with_values.then(|| cursor.string()).transpose().map_err(|_| usage());
        match option.as_str() {
            _ if seen.contains(&option) => return Err(Error::Repeated(option)),
            "PASSWORD" => settings.password = Some(text(cursor)?.map(Password)),
            "COMMENT" => settings.comment = Some(text(cursor)?),
            "DEFAULT_ROLE" => {
                settings.default_role =
                    Some(with_values.then(|| single(cursor)).transpose().map_err(|_| usage())?.map(|it| it.stored()));
            }
            "DISABLED" if !with_values || cursor.accept("FALSE") => settings.disabled = Some(false),
            "DISABLED" if cursor.accept("TRUE") => settings.disabled = Some(true),
            // It asks for what Calve does anyway.
            "MUST_CHANGE_PASSWORD" if cursor.accept("FALSE") => {}
            _ if has_sign || !with_values => return Err(Error::Unsupported(format!("the user option {option}"))),
            _ => return Err(usage()),
        }
        seen.push(option);
        cursor.accept_token(&Token::Comma);
    }
    Ok(settings)
}

fn accept_access_token(cursor: &mut Cursor, verb: &str) -> bool {
    ["PROGRAMMATIC ACCESS TOKEN", "ACCESS TOKEN", "TOKEN", "PAT"]
        .iter()
        .any(|words| cursor.accept(&format!("{verb} {words}")))
}

fn alter_user(cursor: &mut Cursor) -> Result<AccessStatement> {
    let is_verb = |word: Option<String>| matches!(word.as_deref(), Some("SET" | "UNSET" | "ADD" | "REMOVE"));
    let if_exists = cursor.accept("IF EXISTS");
    let name = (!is_verb(cursor.word(0)) || is_verb(cursor.word(1))).then(|| single(cursor)).transpose()?;
    let action = if accept_access_token(cursor, "ADD") {
        UserAction::AddToken(token(cursor)?)
    } else if accept_access_token(cursor, "REMOVE") {
        UserAction::RemoveToken(single(cursor)?)
    } else if cursor.accept("SET") {
        UserAction::Set(settings(cursor, true)?)
    } else if cursor.accept("UNSET") {
        UserAction::Set(settings(cursor, false)?)
    } else {
        let other = cursor.word(0).unwrap_or_default();
        return Err(Error::Unsupported(format!(
            "ALTER USER ... {other}, rather than SET, UNSET, ADD PAT or REMOVE PAT,"
        )));
    };
    Ok(AccessStatement::User { name, if_exists, action })
}

fn token(cursor: &mut Cursor) -> Result<NewToken> {
    let (name, mut lifetime, mut role, mut comment) = (single(cursor)?, None, None, None);
    while !cursor.at_end() {
        let option = cursor.word(0).ok_or_else(|| cursor.expected("an option"))?;
        cursor.advance();
        cursor.accept_token(&Token::Eq);
        match option.as_str() {
            "DAYS_TO_EXPIRY" => once("the token's expiry", &mut lifetime, DAY * cursor.number::<u32>()?)?,
            "SECONDS_TO_EXPIRY" => once("the token's expiry", &mut lifetime, Duration::from_secs(cursor.number()?))?,
            "ROLE_RESTRICTION" => once(&option, &mut role, single(cursor)?)?,
            "COMMENT" => once(&option, &mut comment, cursor.string()?)?,
            _ => return Err(Error::Unsupported(format!("the token option {option}"))),
        }
        cursor.accept_token(&Token::Comma);
    }
    Ok(NewToken { name, lifetime: lifetime.unwrap_or(DAY * USUAL_TOKEN_DAYS), role, comment })
}

pub(super) fn grantee(cursor: &mut Cursor) -> Result<GranteeName> {
    let kind = if cursor.is_name(1) && cursor.accept("USER") {
        GranteeName::User
    } else if cursor.is_name(1) && cursor.accept("ROLE") {
        GranteeName::Role
    } else {
        GranteeName::Either
    };
    single(cursor).map(kind)
}

fn grant(cursor: &mut Cursor, is_granted: bool) -> Result<AccessStatement> {
    let (verb, preposition) = if is_granted { ("GRANT", "TO") } else { ("REVOKE", "FROM") };
    let mut what = if cursor.accept("ROLE") {
        Granted::Roles(cursor.separated(single)?)
    } else if cursor.accept("OWNERSHIP") {
        if !is_granted {
            return Err(Error::unsupported("REVOKE OWNERSHIP (grant it to another)"));
        }
        Granted::Ownership { on: securable(cursor)?, keeps_grants: true }
    } else if cursor.accept("ALL PRIVILEGES") || cursor.accept("ALL") {
        Granted::Privileges(None, securable(cursor)?)
    } else {
        let privileges = cursor.separated(|cursor| privilege(cursor, preposition))?;
        Granted::Privileges(Some(privileges.into_iter().collect()), securable(cursor)?)
    };
    cursor.expect(preposition)?;
    let to = grantee(cursor)?;
    if let Granted::Ownership { keeps_grants, .. } = &mut what {
        *keeps_grants = cursor.accept("COPY CURRENT GRANTS") || !cursor.accept("REVOKE CURRENT GRANTS");
    }
    if cursor.at("WITH GRANT OPTION") || cursor.at("WITH ADMIN OPTION") {
        return Err(Error::unsupported("WITH GRANT OPTION (the privilege ADMIN lets its holder grant)"));
    }
    // Nothing depends on a grant, so neither word changes what is revoked.
    _ = !is_granted && (cursor.accept("RESTRICT") || cursor.accept("CASCADE"));
    cursor.finish(verb).map(|()| AccessStatement::Grant { what, to, is_granted })
}

fn privilege(cursor: &mut Cursor, preposition: &str) -> Result<Privileges> {
    let mut words = Vec::new();
    while let Some(word) = cursor.word(0).filter(|word| word != "ON" && word != preposition) {
        words.extend((word != "ICEBERG" && word != "EXTERNAL").then_some(word));
        cursor.advance();
    }
    match Privileges::named(&words.join(" ")) {
        Some(privilege) => Ok(privilege),
        None if words.is_empty() => Err(cursor.expected("a privilege")),
        None if !cursor.at("ON") => Err(cursor.expected("ON, or the word ROLE before the name of a role")),
        None => Err(Error::Unsupported(format!("the privilege {} (ADMIN includes every other)", words.join(" ")))),
    }
}

pub(super) fn securable(cursor: &mut Cursor) -> Result<Securable> {
    cursor.expect("ON")?;
    if cursor.accept("ACCOUNT") {
        return Ok(Securable::Account);
    }
    let are_future = cursor.accept("FUTURE");
    if are_future || cursor.accept("ALL") {
        let kind =
            objects::plural_kind(cursor).ok_or_else(|| cursor.unsupported_word("a grant on", "TABLES or VIEWS"))?;
        cursor.expect("IN")?;
        return Ok(Securable::Within {
            kind,
            are_future,
            parent: (objects::kind(cursor, "a grant IN")?, cursor.name()?),
        });
    }
    let has_kind = cursor.is_name(1) && !matches!(cursor.word(1).as_deref(), Some("TO" | "FROM"));
    let kind = if has_kind { objects::kind(cursor, "a grant on a")? } else { ObjectKind::Table };
    Ok(Securable::Object(kind, cursor.name()?))
}
