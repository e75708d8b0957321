//! Text becomes a typed statement. Queries and expressions are `sqlparser`'s; everything around them is parsed here.

mod access;
mod alter;
mod alter_columns;
mod analyze;
mod cancel;
mod change;
mod copy;
mod cursor;
mod external;
mod functions;
mod given;
mod history;
mod keywords;
mod lake;
mod layout;
mod name;
mod objects;
mod options;
mod pipelines;
mod rules;
mod show;
mod table;
mod tokens;
mod transaction;
mod travel;
mod types;
mod upkeep;
mod views;

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::{Error, Result};
use cursor::Cursor;

pub(crate) use access::{AccessStatement, Granted, Securable, UserAction};
pub(crate) use alter::{Alter, AlterTable, TableAction};
pub(crate) use alter_columns::{ColumnChange, ColumnStep, Place};
pub(crate) use analyze::Analyze;
pub(crate) use cancel::Cancel;
pub(crate) use change::{Action, Change, Clause, Insert, Rows, When, is_default};
pub use copy::Put;
pub(crate) use copy::{CopyIn, CopyOut, FileStatement, Location, arguments, stage_named};
pub(crate) use external::{external, format_word, options_text};
pub(crate) use functions::{FunctionStatement, Signature, function_body};
pub(crate) use given::{Given, format_text};
pub(crate) use history::{CreateClone, History, RefAction, Retention};
pub use keywords::{keywords, needs_quotes};
pub(crate) use lake::{ConnectionStep, LakeStatement, LakeStep, LinkStep};
pub(crate) use layout::{LayoutKey, SortKey, parse_keys};
pub(crate) use name::{Name, ident};
pub(crate) use objects::ObjectStatement;
pub(crate) use options::{Assignments, TableOptions, settings};
pub(crate) use pipelines::{Body, PipelineStatement, Step, condition};
pub(crate) use rules::{Protecting, RuleAction, RuleStatement};
pub(crate) use show::{AccessSubject, Holder, Scope, Show, Subject};
pub(crate) use table::{CreateTable, TableSource};
pub use tokens::{Class, Lexeme, holds_password, holds_secret, is_complete, lexemes, split};
pub(crate) use tokens::{MAX_NESTING, Offsets};
pub use transaction::Control;
pub use types::type_text;
pub(crate) use types::{Defaults, default_text, field_text, name_text, parse_type, string_text};
pub(crate) use upkeep::{Procedure, Upkeep};
pub(crate) use views::{ViewStatement, view_query};

#[derive(Debug, Clone)]
pub struct Statement {
    pub(crate) kind: Arc<Kind>,
    /// The highest parameter number.
    pub(crate) parameters: usize,
    /// Its start, without passwords or the secrets of URLs.
    pub(crate) text: Arc<str>,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Query(Arc<Query>),
    Explain {
        query: Arc<Query>,
        analyze: bool,
    },
    Show(Show),
    Insert(Insert),
    Change(Box<Change>),
    ExplainChange(Box<Change>),
    CreateTable(CreateTable),
    Alter(Alter),
    Analyze(Analyze),
    Upkeep(Box<Upkeep>),
    Object(ObjectStatement),
    Function(Box<FunctionStatement>),
    History(Box<History>),
    Access(Box<AccessStatement>),
    View(Box<ViewStatement>),
    Rule(Box<RuleStatement>),
    Files(Box<FileStatement>),
    Pipeline(Box<PipelineStatement>),
    Lake(Box<LakeStatement>),
    Transaction(Control),
    Cancel(Cancel),
    /// Session settings; no value means the default.
    Set(Vec<(String, Option<String>)>),
}

impl Statement {
    /// Parses exactly one statement.
    pub fn parse(sql: &str) -> Result<Self> {
        let (tokens, parameters) = tokens::read(sql)?;
        let text = tokens::without_secrets(sql, &tokens).into();
        let kind = Cursor::statement(sql, tokens, |cursor| {
            let kind = statement(cursor)?;
            let mut ended = false;
            while cursor.accept_token(&Token::SemiColon) {
                ended = true;
            }
            match cursor.at_end() {
                true => Ok(kind),
                false if ended => Err(Error::unsupported("more than one statement in a call")),
                false => Err(cursor.expected("the end of the statement")),
            }
        })?;
        Ok(Self { kind: Arc::new(kind), parameters, text })
    }

    /// Its start, without secrets, as listings show it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What the statement does to the session's transaction, if anything.
    pub fn control(&self) -> Option<Control> {
        if let Kind::Transaction(control) = *self.kind { Some(control) } else { None }
    }

    /// Whether the statement only reads, and gives rows.
    pub fn returns_rows(&self) -> bool {
        matches!(*self.kind, Kind::Query(_) | Kind::Explain { .. } | Kind::ExplainChange(_) | Kind::Show(_))
            || matches!(&*self.kind, Kind::Upkeep(upkeep) if upkeep.is_dry_run())
            || matches!(&*self.kind, Kind::Files(files) if files.only_reads())
            || matches!(&*self.kind, Kind::Lake(lake) if lake.conversion() == Some(true))
    }

    /// Only a client has the files of a `PUT`.
    pub fn put(&self) -> Option<&Put> {
        if let Kind::Files(files) = &*self.kind
            && let FileStatement::Put(put) = &**files
        {
            Some(put)
        } else {
            None
        }
    }
}

/// Statements that other systems have, so that they are refused by name rather than as bad syntax.
const UNSUPPORTED: &[&str] = &["CALL", "EXECUTE", "GET"];

fn statement(cursor: &mut Cursor) -> Result<Kind> {
    if let Some(change) = change::change(cursor)? {
        return Ok(Kind::Change(change.into()));
    }
    if let Some(what) = cancel::cancel(cursor)? {
        return Ok(Kind::Cancel(what));
    }
    if cursor.at_query() {
        return Ok(Kind::Query(cursor.query()?.into()));
    }
    if let Some(control) = transaction::control(cursor)? {
        return Ok(Kind::Transaction(control));
    }
    if let Some(statement) = functions::statement(cursor)? {
        return Ok(Kind::Function(statement.into()));
    }
    if let Some(statement) = access::statement(cursor)? {
        return Ok(Kind::Access(statement.into()));
    }
    if let Some(statement) = copy::statement(cursor)? {
        return Ok(Kind::Files(statement.into()));
    }
    if let Some(kind) = pipelines::statement(cursor)? {
        return Ok(kind);
    }
    if let Some(word) = UNSUPPORTED.iter().find(|word| cursor.at(word)) {
        return Err(Error::unsupported(word));
    }
    if cursor.accept("EXPLAIN") {
        let analyze = cursor.accept("ANALYZE");
        match change::change(cursor)? {
            Some(_) if analyze => return Err(Error::unsupported("EXPLAIN ANALYZE of a change")),
            Some(change) => return Ok(Kind::ExplainChange(change.into())),
            None => (),
        }
        if !cursor.at_query() {
            return Err(cursor.unsupported_word("EXPLAIN", "a query"));
        }
        Ok(Kind::Explain { query: cursor.query()?.into(), analyze })
    } else if cursor.accept("INSERT") {
        change::insert(cursor).map(Kind::Insert)
    } else if cursor.accept("CREATE") {
        objects::create(cursor)
    } else if cursor.accept("DROP") {
        objects::drop(cursor).map(Kind::Object)
    } else if cursor.accept("ALTER SESSION SET") || cursor.accept("SET SESSION") || cursor.accept("SET") {
        objects::settings(cursor, true)
    } else if cursor.accept("ALTER SESSION UNSET") || cursor.accept("RESET") || cursor.accept("UNSET") {
        objects::settings(cursor, false)
    } else if cursor.accept("ALTER") {
        alter::alter(cursor)
    } else if cursor.accept("ANALYZE") {
        analyze::analyze(cursor).map(Kind::Analyze)
    } else if cursor.accept("COMMENT") {
        alter::comment(cursor)
    } else if cursor.accept("UNDROP") {
        history::undrop(cursor)
    } else if cursor.accept("USE") {
        objects::use_(cursor).map(Kind::Object)
    } else if cursor.accept("SHOW") {
        show::show(cursor).map(Kind::Show)
    } else if cursor.accept("DESCRIBE") || cursor.accept("DESC") {
        show::describe(cursor).map(Kind::Show)
    } else if cursor.accept("DETECT") {
        show::detect(cursor).map(Kind::Show)
    } else {
        Err(cursor.expected("a statement, such as SELECT, INSERT, CREATE or SHOW"))
    }
}
