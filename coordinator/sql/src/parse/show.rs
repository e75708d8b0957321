//! `SHOW`, `DESCRIBE` and `DETECT SCHEMA`.

use calve_catalog::{GranteeName, Ident, ObjectKind};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{Name, Securable, Signature, access, functions, objects};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Show {
    pub(crate) subject: Subject,
    /// A pattern for the names, in any letter case.
    pub(crate) like: Option<String>,
}

#[derive(Debug)]
pub(crate) enum Subject {
    Databases,
    Schemas(Scope),
    Tables(Scope),
    /// With the catalog and the volume of each.
    IcebergTables(Scope),
    ExternalTables(Scope),
    Columns(Name),
    Properties(Name),
    Statistics(Name),
    CreateTable(Name),
    Parameters(Holder),
    Workers,
    Queries,
    Jobs,
    Functions(Scope),
    Function(Signature),
    /// With the dropped objects that can be restored.
    History(ObjectKind, Scope),
    /// Dynamic tables or, if true, materialized views.
    Derived(bool, Scope),
    Channels(Scope),
    /// Views, policies, stages and the like.
    Objects(ObjectKind, Scope),
    /// The definition of a policy, a stage or the like.
    Object(ObjectKind, Name),
    CreateView(Name),
    Access(AccessSubject),
}

#[derive(Debug)]
pub(crate) enum AccessSubject {
    /// All, or one.
    Users(Option<Ident>),
    /// Those of a user, by default the session's.
    Tokens(Option<Ident>),
    Roles,
    /// On an object, or else the future grants in it.
    GrantsOn {
        on: Option<(ObjectKind, Name)>,
        are_future: bool,
    },
    /// By default, to the session's user.
    GrantsTo(Option<GranteeName>),
    GrantsOfRole(Ident),
}

fn access_subject(cursor: &mut Cursor) -> Result<Option<AccessSubject>> {
    let of_tokens = ["USER PROGRAMMATIC ACCESS TOKENS", "USER PATS", "ACCESS TOKENS", "TOKENS"];
    Ok(Some(if cursor.accept("USERS") {
        AccessSubject::Users(None)
    } else if cursor.accept("ROLES") {
        AccessSubject::Roles
    } else if cursor.accept_any(&of_tokens) {
        AccessSubject::Tokens(cursor.accept("FOR USER").then(|| access::single(cursor)).transpose()?)
    } else if cursor.accept("FUTURE GRANTS IN") {
        AccessSubject::GrantsOn {
            on: Some((objects::kind(cursor, "SHOW FUTURE GRANTS IN")?, cursor.name()?)),
            are_future: true,
        }
    } else if !cursor.accept("GRANTS") {
        return Ok(None);
    } else if cursor.accept("OF ROLE") {
        AccessSubject::GrantsOfRole(access::single(cursor)?)
    } else if cursor.at("ON") {
        match access::securable(cursor)? {
            Securable::Account => AccessSubject::GrantsOn { on: None, are_future: false },
            Securable::Object(kind, name) => AccessSubject::GrantsOn { on: Some((kind, name)), are_future: false },
            Securable::Within { .. } => return Err(Error::unsupported("SHOW GRANTS ON several objects")),
        }
    } else {
        AccessSubject::GrantsTo(cursor.accept("TO").then(|| access::grantee(cursor)).transpose()?)
    }))
}

/// What has parameters.
#[derive(Debug)]
pub(crate) enum Holder {
    Session,
    Container(Scope),
    Table(Name),
}

/// Where to look. No name means the session's own database or schema.
#[derive(Debug)]
pub(crate) enum Scope {
    Account,
    Database(Option<Name>),
    Schema(Option<Name>),
}

/// Every statement reads an external table's location anew, so there is nothing to store.
pub(super) fn detect(cursor: &mut Cursor) -> Result<Show> {
    cursor.expect("SCHEMA FOR")?;
    describe(cursor)
}

pub(super) fn describe(cursor: &mut Cursor) -> Result<Show> {
    if matches!(cursor.peek(1), Token::Word(_)) && cursor.accept("FUNCTION") {
        return Ok(Show { subject: Subject::Function(functions::signature(cursor)?), like: None });
    }
    if cursor.is_name(1) && cursor.accept("USER") {
        return Ok(Show { subject: Subject::Access(AccessSubject::Users(Some(access::single(cursor)?))), like: None });
    }
    match objects::other_kind(cursor, false) {
        Some(ObjectKind::View) => return Ok(Show { subject: Subject::Columns(cursor.name()?), like: None }),
        Some(kind) => return Ok(Show { subject: Subject::Object(kind, cursor.name()?), like: None }),
        None => {}
    }
    if !objects::accept_table(cursor) && (cursor.at_query() || cursor.word(1).is_some()) {
        return Err(cursor.unsupported_word("DESCRIBE", "a table"));
    }
    Ok(Show { subject: Subject::Columns(cursor.name()?), like: None })
}

pub(super) fn show(cursor: &mut Cursor) -> Result<Show> {
    if let Some(subject) = access_subject(cursor)? {
        return Ok(Show { subject: Subject::Access(subject), like: pattern(cursor)? });
    }
    if cursor.accept("CREATE VIEW") {
        return Ok(Show { subject: Subject::CreateView(cursor.name()?), like: None });
    }
    if cursor.accept("CREATE") {
        if !objects::accept_table(cursor) {
            return Err(cursor.unsupported_word("SHOW CREATE", "TABLE"));
        }
        return Ok(Show { subject: Subject::CreateTable(cursor.name()?), like: None });
    }
    if cursor.accept("TBLPROPERTIES") {
        return Ok(Show { subject: Subject::Properties(cursor.name()?), like: None });
    }
    if cursor.accept("STATS") {
        cursor.expect("FOR")?;
        if cursor.at_token(&Token::LParen) {
            return Err(Error::unsupported("SHOW STATS FOR a query"));
        }
        return Ok(Show { subject: Subject::Statistics(cursor.name()?), like: None });
    }
    let is_iceberg = cursor.accept("ICEBERG");
    _ = cursor.at("USER FUNCTIONS") && cursor.accept("USER");
    let is_external = cursor.at("EXTERNAL TABLES") && cursor.accept("EXTERNAL");
    let noun =
        cursor.word(0).ok_or_else(|| cursor.expected("TABLES, SCHEMAS, DATABASES, COLUMNS, PARAMETERS or WORKERS"))?;
    let derived =
        [("DYNAMIC TABLES", false), ("MATERIALIZED VIEWS", true)].into_iter().find(|(words, _)| cursor.accept(words));
    let other_kind = if derived.is_none() { objects::other_kind(cursor, true) } else { None };
    if other_kind.is_none() && derived.is_none() {
        cursor.advance();
    }
    let with_dropped = cursor.accept("HISTORY");
    // Snowflake has the pattern before the scope, and Trino after.
    let mut like = pattern(cursor)?;
    let has_scope = cursor.accept("IN") || cursor.accept("FROM");
    let subject = match noun.as_str() {
        _ if let Some(kind) = other_kind => Subject::Objects(kind, scope(cursor, has_scope, Scope::Schema)?),
        "DATABASES" | "CATALOGS" | "ZONES" if !has_scope => Subject::Databases,
        _ if let Some((_, is_view)) = derived => Subject::Derived(is_view, scope(cursor, has_scope, Scope::Schema)?),
        "INTEGRATIONS" if !has_scope => Subject::Objects(ObjectKind::StorageIntegration, Scope::Account),
        "CHANNELS" => Subject::Channels(scope(cursor, has_scope, Scope::Schema)?),
        "WORKERS" if !has_scope => Subject::Workers,
        "QUERIES" if !has_scope => Subject::Queries,
        "JOBS" if !has_scope => Subject::Jobs,
        "PARAMETERS" => Subject::Parameters(holder(cursor, has_scope)?),
        "SCHEMAS" => match scope(cursor, has_scope, Scope::Database)? {
            Scope::Schema(_) => return Err(Error::unsupported("SHOW SCHEMAS IN SCHEMA")),
            scope => Subject::Schemas(scope),
        },
        "TABLES" if is_external => Subject::ExternalTables(scope(cursor, has_scope, Scope::Schema)?),
        "TABLES" if is_iceberg && !with_dropped => Subject::IcebergTables(scope(cursor, has_scope, Scope::Schema)?),
        "TABLES" | "OBJECTS" => Subject::Tables(scope(cursor, has_scope, Scope::Schema)?),
        "FUNCTIONS" => Subject::Functions(scope(cursor, has_scope, Scope::Schema)?),
        "COLUMNS" if has_scope => {
            _ = cursor.accept("TABLE") || cursor.accept("VIEW");
            Subject::Columns(cursor.name()?)
        }
        "COLUMNS" => return Err(cursor.expected("IN and a table")),
        _ if has_scope => return Err(cursor.unsupported_word(&format!("SHOW {noun} IN"), "a name")),
        _ => return Err(Error::Unsupported(format!("SHOW {noun}"))),
    };
    let subject = match subject {
        subject if !with_dropped => subject,
        Subject::Databases => Subject::History(ObjectKind::Database, Scope::Account),
        Subject::Schemas(scope) => Subject::History(ObjectKind::Schema, scope),
        Subject::Tables(scope) => Subject::History(ObjectKind::Table, scope),
        _ => return Err(Error::unsupported("HISTORY of anything but TABLES, SCHEMAS and DATABASES")),
    };
    if like.is_none() {
        like = pattern(cursor)?;
    }
    cursor.finish("SHOW")?;
    Ok(Show { subject, like })
}

fn holder(cursor: &mut Cursor, has_scope: bool) -> Result<Holder> {
    if !(has_scope || cursor.accept("FOR")) || cursor.accept("SESSION") {
        Ok(Holder::Session)
    } else if objects::accept_table(cursor) {
        Ok(Holder::Table(cursor.name()?))
    } else if ["ACCOUNT", "DATABASE", "ZONE", "SCHEMA"].iter().any(|word| cursor.at(word)) {
        scope(cursor, true, Scope::Schema).map(Holder::Container)
    } else {
        Err(cursor.unsupported_word("SHOW PARAMETERS IN", "SESSION, ACCOUNT, DATABASE, SCHEMA or TABLE"))
    }
}

fn pattern(cursor: &mut Cursor) -> Result<Option<String>> {
    cursor.accept("LIKE").then(|| cursor.string()).transpose()
}

fn scope(cursor: &mut Cursor, has_scope: bool, usual: fn(Option<Name>) -> Scope) -> Result<Scope> {
    let level = if !has_scope {
        return Ok(usual(None));
    } else if cursor.accept("ACCOUNT") {
        return Ok(Scope::Account);
    } else if cursor.accept("DATABASE") || cursor.accept("ZONE") {
        Scope::Database
    } else if cursor.accept("SCHEMA") {
        Scope::Schema
    } else {
        usual
    };
    Ok(level((!cursor.at_end() && !cursor.at("LIKE")).then(|| cursor.name()).transpose()?))
}
