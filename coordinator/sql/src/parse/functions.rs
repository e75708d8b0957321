//! Statements about SQL functions, and their bodies.

use calve_catalog::{CreateMode, SqlFunction, TypedName};
use datafusion::sql::sqlparser::ast::{Query, SelectItem, SetExpr};
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::cursor::Cursor;
use super::objects::create_mode;
use super::options::once;
use super::{Name, tokens, types};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum FunctionStatement {
    /// The function has no name, owner or time yet.
    Create {
        name: Name,
        mode: CreateMode,
        function: Box<SqlFunction>,
    },
    Drop {
        signature: Signature,
        if_exists: bool,
    },
}

/// A function's name, and maybe the types of its parameters.
#[derive(Debug)]
pub(crate) struct Signature {
    pub(crate) name: Name,
    pub(crate) types: Option<Vec<String>>,
}

impl Signature {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut cursor = Cursor::of(text)?;
        let signature = signature(&mut cursor)?;
        if cursor.is_spent() { Ok(signature) } else { Err(cursor.expected("the end of the function's signature")) }
    }
}

pub(super) fn statement(cursor: &mut Cursor) -> Result<Option<FunctionStatement>> {
    if cursor.accept("DROP FUNCTION") {
        let if_exists = cursor.accept("IF EXISTS");
        return Ok(Some(FunctionStatement::Drop { signature: signature(cursor)?, if_exists }));
    }
    let replace = cursor.accept("CREATE OR REPLACE FUNCTION");
    if replace || cursor.accept("CREATE FUNCTION") { create(cursor, replace).map(Some) } else { Ok(None) }
}

pub(super) fn signature(cursor: &mut Cursor) -> Result<Signature> {
    let name = cursor.name()?;
    let types = cursor.at_token(&Token::LParen).then(|| cursor.list_or_empty(a_type)).transpose()?;
    Ok(Signature { name, types })
}

pub(super) fn a_type(cursor: &mut Cursor) -> Result<String> {
    types::parse(cursor).map(|parsed| types::type_text(&parsed))
}

pub(super) fn typed_names(cursor: &mut Cursor) -> Result<Vec<TypedName>> {
    let names = cursor.list_or_empty(|cursor| {
        let typed = TypedName { name: cursor.ident()?.stored(), r#type: a_type(cursor)? };
        if cursor.at("DEFAULT") { Err(Error::unsupported("DEFAULT on a function's parameter")) } else { Ok(typed) }
    })?;
    match names.iter().map(|typed| &typed.name).duplicates().next() {
        Some(name) => Err(Error::Repeated(format!("the name {name}"))),
        None => Ok(names),
    }
}

fn create(cursor: &mut Cursor, replace: bool) -> Result<FunctionStatement> {
    let (mode, name) = (create_mode(cursor, replace)?, cursor.name()?);
    let mut function = SqlFunction { parameters: typed_names(cursor)?, ..SqlFunction::default() };
    cursor.expect("RETURNS")?;
    if cursor.accept("TABLE") {
        function.columns = typed_names(cursor)?;
        if function.columns.is_empty() {
            return Err(Error::option("RETURNS TABLE", "it needs a column"));
        }
    } else {
        function.returns = a_type(cursor)?;
    }
    let mut body = None;
    while !cursor.at_end() {
        if cursor.accept("AS") {
            once("AS", &mut body, cursor.string()?)?;
        } else if cursor.accept("LANGUAGE") {
            if !cursor.accept("SQL") {
                return Err(cursor.unsupported_word("a function in LANGUAGE", "SQL"));
            }
        } else if let Some(text) = cursor.string_after("COMMENT")? {
            function.comment = Some(text);
        } else if cursor.accept("RETURNS NULL ON NULL INPUT") || cursor.accept("STRICT") {
            function.is_strict = true;
        // These change no result: the body is planned anew within each query.
        } else if !cursor.accept_any(&["CALLED ON NULL INPUT", "NULL", "VOLATILE", "IMMUTABLE", "MEMOIZABLE"]) {
            return Err(match cursor.at("NOT NULL") {
                true => Error::unsupported("a function that RETURNS ... NOT NULL"),
                false => cursor.unsupported_word("a function with", "AS and the function's body"),
            });
        }
    }
    function.body = body.ok_or_else(|| cursor.expected("AS and the function's body"))?;
    Ok(FunctionStatement::Create { name, mode, function: function.into() })
}

/// A body that is an expression is given as `SELECT expression`.
pub(crate) fn function_body(text: &str, gives_rows: bool) -> Result<Box<Query>> {
    let parse = || {
        let (tokens, 0) = tokens::read(text)? else { return Err(Error::unsupported("? or $1 in a function's body")) };
        // A query in parentheses may be only the start of an expression.
        let start = Cursor::new(tokens.clone());
        let is_query = gives_rows || (start.at_query() && !start.at_token(&Token::LParen));
        let select = if is_query { Vec::new() } else { tokens::read("SELECT")?.0 };
        Cursor::statement(text, [select, tokens].concat(), |cursor| {
            let query = cursor.query()?;
            cursor.accept_token(&Token::SemiColon);
            let is_one = matches!(&*query.body, SetExpr::Select(select) if matches!(*select.projection, [SelectItem::UnnamedExpr(_)]));
            match cursor.at_token(&Token::EOF) && (is_query || is_one) {
                true => Ok(query),
                false => Err(Error::Syntax("write one expression, or one query".to_owned())),
            }
        })
    };
    parse().map_err(|error| {
        if let Error::Syntax(what) = error { Error::Syntax(format!("in the function's body: {what}")) } else { error }
    })
}
