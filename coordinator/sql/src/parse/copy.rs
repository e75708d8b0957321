//! `COPY INTO`, and the statements on a stage's files.

use calve_catalog::Ident;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, ObjectName, Query, Select, TableFactor, TableWithJoins};
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::cursor::Cursor;
use super::{Given, Name};
use crate::query::syntax;
use crate::{Error, Result};

/// Where files are.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Location {
    Stage { name: Name, path: String },
    Url(String),
}

#[derive(Debug)]
pub(crate) struct CopyIn {
    pub(crate) table: Name,
    pub(crate) columns: Vec<Ident>,
    pub(crate) from: Location,
    /// A select list over the files, whose table has yet to be put in.
    pub(crate) transform: Option<Box<Query>>,
    pub(crate) options: Given,
}

#[derive(Debug)]
pub(crate) struct CopyOut {
    pub(crate) to: Location,
    pub(crate) query: Box<Query>,
    pub(crate) partition_by: Option<Box<Expr>>,
    pub(crate) options: Given,
}

/// A `PUT`, which the client carries out.
#[derive(Debug, Clone)]
pub struct Put {
    /// A path or a glob on the client's machine.
    pub files: String,
    /// As in `@inbox/may`.
    pub folder: String,
    pub overwrites: bool,
    pub compresses: bool,
}

#[derive(Debug)]
pub(crate) enum FileStatement {
    CopyIn(CopyIn),
    CopyOut(CopyOut),
    List(Location, Option<String>),
    Remove(Location, Option<String>),
    Put(Put),
}

impl FileStatement {
    pub(crate) fn only_reads(&self) -> bool {
        matches!(self, Self::List(..)) || matches!(self, Self::CopyIn(copy) if copy.options.has("VALIDATION_MODE"))
    }
}

impl Location {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let Some(text) = text.strip_prefix('@') else { return Ok(Self::Url(text.to_owned())) };
        if text.starts_with('~') || text.starts_with('%') || text.contains(".%") {
            return Err(Error::unsupported("the stage of a user or a table (CREATE STAGE makes a named one)"));
        }
        let mut is_quoted = false;
        let ends_name = |next: char| {
            is_quoted ^= next == '"';
            next == '/' && !is_quoted
        };
        let (name, path) = text.split_once(ends_name).unwrap_or((text, ""));
        Ok(Self::Stage { name: Name::parse(name)?, path: path.to_owned() })
    }
}

fn stage(cursor: &mut Cursor) -> Result<Location> {
    match cursor.peek(0) {
        Token::SingleQuotedString(text) if text.starts_with('@') => Location::parse(&cursor.string()?),
        _ => Err(cursor.expected("a stage, as in @inbox/may")),
    }
}

pub(super) fn statement(cursor: &mut Cursor) -> Result<Option<FileStatement>> {
    let files = |cursor: &mut Cursor, verb| -> Result<_> {
        let (location, mut options) = (stage(cursor)?, Given::rest(cursor, verb)?);
        let pattern = options.text("PATTERN")?;
        options.finish(verb).map(|()| (location, pattern))
    };
    Ok(Some(if cursor.accept("COPY INTO") {
        match cursor.peek(0) {
            Token::SingleQuotedString(_) => FileStatement::CopyOut(copy_out(cursor)?),
            _ => FileStatement::CopyIn(copy_in(cursor)?),
        }
    } else if cursor.accept("COPY") {
        return Err(Error::unsupported("COPY without INTO"));
    } else if cursor.accept("LIST") || cursor.accept("LS") {
        let (location, pattern) = files(cursor, "LIST")?;
        FileStatement::List(location, pattern)
    } else if cursor.accept("REMOVE") || cursor.accept("RM") {
        let (location, pattern) = files(cursor, "REMOVE")?;
        FileStatement::Remove(location, pattern)
    } else if cursor.accept("PUT") {
        FileStatement::Put(put(cursor)?)
    } else {
        return Ok(None);
    }))
}

fn put(cursor: &mut Cursor) -> Result<Put> {
    let files = cursor.string().map_err(|_| cursor.expected("files, as in file:///data/*.csv"))?;
    let (folder, mut options) = (cursor.string().map_err(|_| cursor.expected("a stage"))?, Given::rest(cursor, "PUT")?);
    // Files go one after another, and are told by their names.
    options.number("PARALLEL", 1..=99)?;
    options.only("SOURCE_COMPRESSION", &["AUTO_DETECT"])?;
    let (overwrites, compresses) =
        (options.flag("OVERWRITE")? == Some(true), options.flag("AUTO_COMPRESS")? == Some(true));
    let files = files.strip_prefix("file://").unwrap_or(&files).to_owned();
    options.finish("PUT").map(|()| Put { files, folder, overwrites, compresses })
}

fn copy_out(cursor: &mut Cursor) -> Result<CopyOut> {
    let to = Location::parse(&cursor.string()?)?;
    cursor.expect("FROM")?;
    let query = if cursor.accept_token(&Token::LParen) {
        let query = cursor.query()?;
        cursor.expect_token(&Token::RParen).map(|()| query)?
    } else {
        let name = cursor.part(|parser| parser.parse_object_name(false))?;
        let name = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        syntax::query("SELECT * FROM source", Some(syntax::table(name, None)), &[])?
    };
    let mut options = Given::default();
    options.read(cursor)?;
    let partition_by = cursor.accept("PARTITION BY").then(|| cursor.expr().map(Box::new)).transpose()?;
    options.read(cursor)?;
    // Snowflake takes this one without a value.
    if cursor.accept("HEADER") {
        options.set("HEADER", true.to_string());
    }
    Ok(CopyOut { to, query, partition_by, options: options.with(Given::rest(cursor, "COPY")?) })
}

pub(super) fn copy_in(cursor: &mut Cursor) -> Result<CopyIn> {
    let table = cursor.dotted()?;
    let columns = cursor.optional_list(Cursor::ident)?;
    cursor.expect("FROM")?;
    if !cursor.accept_token(&Token::LParen) {
        let from = Location::parse(&cursor.string().map_err(|_| cursor.expected("a stage, or a location in quotes"))?)?;
        return Ok(CopyIn { table, columns, from, transform: None, options: Given::rest(cursor, "COPY")? });
    }
    let mut query = cursor.query()?;
    cursor.expect_token(&Token::RParen)?;
    let refusal = || {
        Error::unsupported(
            "COPY from anything but a select list over one stage (write INSERT INTO ... SELECT ... FROM @stage)",
        )
    };
    let is_plain =
        |select: &&mut Select| select.selection.is_none() && select.distinct.is_none() && select.qualify.is_none();
    let has_clause = query.with.is_some() || query.order_by.is_some() || query.limit_clause.is_some();
    let from = syntax::select_of(&mut query)
        .filter(|select| !has_clause && is_plain(select))
        .and_then(|select| select.from.iter_mut().exactly_one().ok());
    let Some(TableWithJoins { relation: TableFactor::Table { name, args, version: None, .. }, joins }) = from else {
        return Err(refusal());
    };
    let from = stage_named(name).filter(|_| joins.is_empty()).map(Location::parse).ok_or_else(refusal)??;
    let inner = args.take().map_or(Ok(Given::default()), |args| arguments(&args.args))?;
    Ok(CopyIn { table, columns, from, transform: Some(query), options: inner.with(Given::rest(cursor, "COPY")?) })
}

/// The `@stage/path` that stands where a query names a table.
pub(crate) fn stage_named(name: &ObjectName) -> Option<&str> {
    let only = name.0.iter().exactly_one().ok()?.as_ident()?;
    (only.quote_style == Some('\'') && only.value.starts_with('@')).then_some(&only.value)
}

/// `(NAME => value, ...)`, as the options that they stand for.
pub(crate) fn arguments(arguments: &[FunctionArg]) -> Result<Given> {
    let option = |argument: &FunctionArg| match argument {
        FunctionArg::Named { name, arg, .. } => Ok(format!("{} = {arg}", name.value)),
        _ => Err(Error::Syntax("write a stage's options as (FILE_FORMAT => 'name', PATTERN => '...')".to_owned())),
    };
    let text = arguments.iter().map(option).collect::<Result<Vec<_>>>()?.join(" ");
    Given::rest(&mut Cursor::of(&text)?, "a stage")
}
