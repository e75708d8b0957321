//! Creating and altering stages, file formats, storage integrations, pipes, streams, tasks and derived tables.

use calve_catalog::{CreateMode, ObjectKind};
use datafusion::sql::sqlparser::ast::{Expr, TableVersion};
use datafusion::sql::sqlparser::parser::Parser;

use super::cursor::Cursor;
use super::options::once;
use super::{CreateTable, Given, Kind, Name, copy, objects, table};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum PipelineStatement {
    Create {
        kind: ObjectKind,
        name: Name,
        mode: CreateMode,
        options: Given,
        body: Box<Body>,
    },
    /// A table stands for a derived one.
    Alter {
        kind: ObjectKind,
        name: Name,
        if_exists: bool,
        step: Step,
    },
    CreateDerived {
        table: Box<CreateTable>,
        is_view: bool,
    },
    ExecuteTask(Name),
}

/// What an object has beside its options.
#[derive(Debug, Default)]
pub(crate) struct Body {
    /// Of a pipe or a task.
    pub(crate) sql: String,
    pub(crate) after: Vec<Name>,
    pub(crate) condition: String,
    /// A stream's table, and where it starts.
    pub(crate) on: Option<(Name, Option<TableVersion>)>,
}

#[derive(Debug, Clone)]
pub(crate) enum Step {
    Set(Given),
    Unset(Vec<String>),
    Suspend,
    Resume,
    Refresh,
    After {
        names: Vec<Name>,
        are_added: bool,
    },
    Body(String),
    /// Empty for none.
    Condition(String),
}

impl Step {
    /// Whether it changes only if the object runs, and not what it does.
    pub(crate) fn only_operates(&self) -> bool {
        let mut rest = if let Self::Set(given) = self { given.clone() } else { Given::default() };
        matches!(self, Self::Suspend | Self::Resume)
            || (matches!(rest.text("PIPE_EXECUTION_PAUSED"), Ok(Some(_))) && rest.is_empty())
    }

    /// The inner value is the new comment.
    pub(crate) fn take_comment(&mut self) -> Result<Option<Option<String>>> {
        Ok(match self {
            Self::Set(given) => given.text("COMMENT")?.map(Some),
            Self::Unset(names) => names.extract_if(.., |name| name == "COMMENT").last().map(|_| None),
            _ => None,
        })
    }
}

/// The words for a dynamic table or a materialized view. Says whether it is the view.
pub(super) fn derived_kind(cursor: &mut Cursor) -> Option<bool> {
    let kinds = [("DYNAMIC TABLE", false), ("DYNAMIC ICEBERG TABLE", false), ("MATERIALIZED VIEW", true)];
    kinds.into_iter().find_map(|(words, is_view)| cursor.accept(words).then_some(is_view))
}

fn kind_of(statement: PipelineStatement) -> Kind {
    Kind::Pipeline(statement.into())
}

pub(super) fn statement(cursor: &mut Cursor) -> Result<Option<Kind>> {
    let statement = if cursor.accept("EXECUTE TASK") {
        PipelineStatement::ExecuteTask(cursor.name()?)
    } else if cursor.accept("REFRESH MATERIALIZED VIEW") {
        PipelineStatement::Alter {
            kind: ObjectKind::Table,
            name: cursor.name()?,
            if_exists: false,
            step: Step::Refresh,
        }
    } else {
        return Ok(None);
    };
    if cursor.at_end() {
        Ok(Some(kind_of(statement)))
    } else {
        Err(cursor.unsupported_word("this statement with", "its end"))
    }
}

pub(super) fn create_derived(cursor: &mut Cursor, replace: bool, transient: bool, is_view: bool) -> Result<Kind> {
    let (mode, name) = (objects::create_mode(cursor, replace)?, cursor.name()?);
    let table = Box::new(CreateTable { transient, ..table::create(cursor, name, mode)? });
    Ok(kind_of(PipelineStatement::CreateDerived { table, is_view }))
}

pub(super) fn create(cursor: &mut Cursor, kind: ObjectKind, name: Name, mode: CreateMode) -> Result<Kind> {
    let (mut options, mut body) = (Given::default(), Body::default());
    loop {
        options.read(cursor)?;
        match kind {
            _ if cursor.at_end() => break,
            // What is replaced keeps its grants anyway.
            _ if cursor.accept("COPY GRANTS") => {}
            ObjectKind::Stream if cursor.accept("ON") => {
                if !cursor.accept("VIEW") && objects::kind(cursor, "a stream on a")? == ObjectKind::Table {
                    once("ON TABLE", &mut body.on, (cursor.name()?, cursor.travel()))?;
                } else {
                    return Err(Error::unsupported("a stream on anything but a table"));
                }
            }
            ObjectKind::Task if cursor.accept("AFTER") => body.after.extend(cursor.separated(Cursor::name)?),
            ObjectKind::Task if cursor.at("WHEN") && !body.condition.is_empty() => {
                return Err(Error::Repeated("WHEN".to_owned()));
            }
            ObjectKind::Task if cursor.accept("WHEN") => body.condition = cursor.text_of(Parser::parse_expr)?,
            ObjectKind::Task if cursor.accept("AS") => body.sql = stored_statement(cursor, super::statement)?,
            ObjectKind::Pipe if cursor.accept("AS") => {
                body.sql =
                    stored_statement(cursor, |cursor| cursor.expect("COPY INTO").and_then(|()| copy::copy_in(cursor)))?;
            }
            _ => return Err(cursor.unsupported_word(&format!("CREATE {} with", kind.word()), "an option")),
        }
    }
    match kind {
        ObjectKind::Stream if body.on.is_none() => Err(cursor.expected("ON TABLE")),
        ObjectKind::Pipe | ObjectKind::Task if body.sql.is_empty() => Err(cursor.expected("AS and a statement")),
        _ => Ok(kind_of(PipelineStatement::Create { kind, name, mode, options, body: body.into() })),
    }
}

fn stored_statement<T>(cursor: &mut Cursor, parse: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<String> {
    if ["BEGIN", "DECLARE", "EXECUTE IMMEDIATE"].iter().any(|words| cursor.at(words)) {
        return Err(Error::unsupported("a script as a task (give each statement a task, AFTER the one before)"));
    }
    let (_, sql) = cursor.with_text(parse)?;
    if !cursor.at_end() {
        return Err(cursor.expected("the end of the statement"));
    }
    match super::holds_password(&sql) {
        true => Err(Error::unsupported(
            "a password or CREDENTIALS in a pipe or a task, which SHOW would give away (put them in a stage),",
        )),
        false => Ok(sql),
    }
}

/// Nothing if the clause is one that any object, or any table, has.
pub(super) fn alter(cursor: &mut Cursor, kind: ObjectKind, name: &Name, if_exists: bool) -> Result<Option<Kind>> {
    let is_own = |word: &str| match kind {
        ObjectKind::Table => ["TARGET_LAG", "REFRESH_MODE"].contains(&word),
        _ => word != "TAG",
    };
    let step = if cursor.word(1).is_some_and(|word| is_own(&word)) && cursor.accept("SET") {
        Step::Set(Given::rest(cursor, "SET")?)
    } else if kind != ObjectKind::Table && cursor.accept("UNSET") {
        Step::Unset(cursor.separated(|cursor| Ok(cursor.ident()?.value.to_uppercase()))?)
    } else if let Some(step) =
        [("SUSPEND", Step::Suspend), ("RESUME", Step::Resume), ("REFRESH", Step::Refresh)].into_iter().find_map(
            |(word, step)| (cursor.word(1).as_deref() != Some("RECLUSTER") && cursor.accept(word)).then_some(step),
        )
    {
        step
    } else if kind == ObjectKind::Table {
        return Ok(None);
    } else if kind != ObjectKind::Task {
        return Err(cursor.unsupported_word(&format!("ALTER {} ...", kind.word()), "SET"));
    } else if cursor.at("ADD AFTER") || cursor.at("REMOVE AFTER") {
        let are_added = cursor.accept("ADD AFTER") || !cursor.accept("REMOVE AFTER");
        Step::After { names: cursor.separated(Cursor::name)?, are_added }
    } else if cursor.accept("MODIFY AS") {
        Step::Body(stored_statement(cursor, super::statement)?)
    } else if cursor.accept("MODIFY WHEN") {
        Step::Condition(cursor.text_of(Parser::parse_expr)?)
    } else if cursor.accept("REMOVE WHEN") {
        Step::Condition(String::new())
    } else {
        return Err(cursor.unsupported_word("ALTER TASK ...", "SET, RESUME or SUSPEND"));
    };
    if !cursor.at_end() {
        return Err(cursor.unsupported_word("this statement with", "its end"));
    }
    Ok(Some(kind_of(PipelineStatement::Alter { kind, name: name.clone(), if_exists, step })))
}

/// A task's condition.
pub(crate) fn condition(text: &str) -> Result<Expr> {
    Cursor::statement(text, super::tokens::read(text)?.0, |cursor| cursor.part(Parser::parse_expr))
}
