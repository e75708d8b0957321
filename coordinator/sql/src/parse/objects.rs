//! The statements that every kind of object shares (CREATE, DROP, rename), and those about the session.

use calve_catalog::parameters::Settings;
use calve_catalog::{CreateMode, External, ObjectKind};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{
    CreateTable, Given, Kind, LakeStatement, Name, external, history, lake, options, pipelines, rules, table, views,
};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum ObjectStatement {
    /// A database or a schema.
    CreateContainer {
        kind: ObjectKind,
        name: Name,
        mode: CreateMode,
        settings: Settings,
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
        /// Or that it is a dynamic table or, if true, a materialized view.
        derived: Option<bool>,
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
const TEMPORARY: [&str; 5] = ["TEMP", "TEMPORARY", "VOLATILE", "LOCAL TEMP", "LOCAL TEMPORARY"];

/// What a schema holds beside tables, or the account beside databases, each with its plural.
const OTHER_KINDS: [(ObjectKind, &str); 12] = [
    (ObjectKind::View, "VIEWS"),
    (ObjectKind::MaskingPolicy, "MASKING POLICIES"),
    (ObjectKind::RowAccessPolicy, "ROW ACCESS POLICIES"),
    (ObjectKind::Tag, "TAGS"),
    (ObjectKind::Stage, "STAGES"),
    (ObjectKind::FileFormat, "FILE FORMATS"),
    (ObjectKind::StorageIntegration, "STORAGE INTEGRATIONS"),
    (ObjectKind::ExternalVolume, "EXTERNAL VOLUMES"),
    (ObjectKind::CatalogIntegration, "CATALOG INTEGRATIONS"),
    (ObjectKind::Pipe, "PIPES"),
    (ObjectKind::Stream, "STREAMS"),
    (ObjectKind::Task, "TASKS"),
];

pub(super) fn other_kind(cursor: &mut Cursor, is_plural: bool) -> Option<ObjectKind> {
    let is_named = |kind: ObjectKind| cursor.is_name(kind.word().split(' ').count());
    let words = |(kind, plural): (ObjectKind, &'static str)| {
        if is_plural { Some((kind, plural)) } else { is_named(kind).then(|| (kind, kind.word())) }
    };
    let (kind, words) = OTHER_KINDS.into_iter().filter_map(words).find(|(_, words)| cursor.at(words))?;
    cursor.accept(words).then_some(kind)
}

pub(super) fn plural_kind(cursor: &mut Cursor) -> Option<ObjectKind> {
    if cursor.accept("ICEBERG TABLES") || cursor.accept("TABLES") {
        Some(ObjectKind::Table)
    } else if cursor.accept("SCHEMAS") {
        Some(ObjectKind::Schema)
    } else {
        other_kind(cursor, true)
    }
}

/// The words for any kind of table.
pub(super) fn accept_table(cursor: &mut Cursor) -> bool {
    cursor.accept_any(&["TABLE", "ICEBERG TABLE", EXTERNAL_TABLE]) || pipelines::derived_kind(cursor).is_some()
}

pub(super) fn kind(cursor: &mut Cursor, verb: &str) -> Result<ObjectKind> {
    if accept_table(cursor) {
        Ok(ObjectKind::Table)
    } else if cursor.accept("INTEGRATION") {
        Ok(ObjectKind::StorageIntegration)
    } else if cursor.accept("SCHEMA") {
        Ok(ObjectKind::Schema)
    } else if cursor.accept("DATABASE") || cursor.accept("ZONE") {
        Ok(ObjectKind::Database)
    } else if let Some((kind, _)) = OTHER_KINDS.into_iter().find(|(kind, _)| cursor.accept(kind.word())) {
        Ok(kind)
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
    let temporary = cursor.accept_any(&TEMPORARY);
    if temporary && !cursor.at("TABLE") && !cursor.at("ICEBERG TABLE") {
        return Err(cursor.unsupported_word("CREATE TEMPORARY", "TABLE"));
    }
    let transient = !cursor.at("TRANSIENT EXTERNAL") && cursor.accept("TRANSIENT");
    if let Some(is_view) = pipelines::derived_kind(cursor) {
        return pipelines::create_derived(cursor, replace, transient, is_view);
    }
    let is_secure = cursor.at("SECURE VIEW") && cursor.accept("SECURE");
    let (is_external, is_zone) = (cursor.at(EXTERNAL_TABLE), cursor.at("ZONE"));
    let kind = kind(cursor, "CREATE")?;
    let mode = create_mode(cursor, replace)?;
    let name = cursor.name()?;
    if transient && !matches!(kind, ObjectKind::Table | ObjectKind::Schema | ObjectKind::Database) {
        return Err(Error::Unsupported(format!("CREATE TRANSIENT {}", kind.word())));
    }
    if !is_external && cursor.accept("CLONE") {
        if temporary {
            return Err(Error::unsupported("CREATE TEMPORARY TABLE ... CLONE"));
        }
        return history::clone(cursor, kind, name, mode, transient);
    }
    if !is_external && cursor.accept("AS REPLICA OF") {
        if temporary || transient {
            return Err(Error::unsupported("a temporary or transient replica"));
        }
        return lake::replica(cursor, kind, name, mode);
    }
    if is_zone && cursor.accept("TYPE") {
        cursor.accept_token(&Token::Eq);
        if !cursor.accept("EXTERNAL") {
            return Err(cursor.unsupported_word("a zone of TYPE", "EXTERNAL"));
        }
    }
    Ok(match kind {
        ObjectKind::Table if is_external => Kind::Object(external::create(cursor, name, mode)?),
        ObjectKind::Table => {
            Kind::CreateTable(CreateTable { transient, temporary, ..table::create(cursor, name, mode)? })
        }
        ObjectKind::View => views::create(cursor, name, mode, is_secure)?,
        ObjectKind::MaskingPolicy | ObjectKind::RowAccessPolicy | ObjectKind::Tag => {
            rules::create(cursor, kind, name, mode)?
        }
        ObjectKind::Stage
        | ObjectKind::FileFormat
        | ObjectKind::StorageIntegration
        | ObjectKind::Pipe
        | ObjectKind::Stream
        | ObjectKind::Task => pipelines::create(cursor, kind, name, mode)?,
        ObjectKind::ExternalVolume | ObjectKind::CatalogIntegration => {
            let options = Given::rest(cursor, &format!("CREATE {}", kind.word()))?;
            LakeStatement::CreateConnection { kind, name, mode, options }.into()
        }
        ObjectKind::Schema | ObjectKind::Database => match options::container(cursor, kind, transient)? {
            (settings, Some(link)) => LakeStatement::CreateLinked { name, mode, link, settings }.into(),
            (settings, None) => Kind::Object(ObjectStatement::CreateContainer { kind, name, mode, settings }),
        },
    })
}

pub(super) fn create_mode(cursor: &mut Cursor, replace: bool) -> Result<CreateMode> {
    Ok(match (replace, cursor.accept("IF NOT EXISTS")) {
        (true, true) => return Err(Error::Syntax("OR REPLACE and IF NOT EXISTS exclude each other".to_owned())),
        (true, false) => CreateMode::OrReplace,
        (false, true) => CreateMode::IfNotExists,
        (false, false) => CreateMode::Create,
    })
}

pub(super) fn drop(cursor: &mut Cursor) -> Result<ObjectStatement> {
    let (external, derived) = (cursor.at(EXTERNAL_TABLE), pipelines::derived_kind(cursor));
    let kind = if derived.is_some() { ObjectKind::Table } else { kind(cursor, "DROP")? };
    let if_exists = cursor.accept("IF EXISTS");
    let name = cursor.name()?;
    let cascade = !cursor.accept("RESTRICT") && cursor.accept("CASCADE");
    if cursor.at("WITH FILES") {
        return Err(Error::unsupported("DROP ... WITH FILES (a drop deletes no file)"));
    }
    cursor.finish("DROP")?;
    Ok(ObjectStatement::Drop { kind, external, derived, name, if_exists, cascade })
}

pub(super) fn use_(cursor: &mut Cursor) -> Result<ObjectStatement> {
    let kind = match cursor.word(0).as_deref().filter(|_| cursor.is_name(1)) {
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
