//! The clauses of time travel. The library's generic grammar lacks them, so they are taken out of a statement's tokens
//! before it is parsed, and each is then given to the table that it followed.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArgumentList, FunctionArguments, TableFactor, TableVersion, VisitMut,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::cursor::parser;
use crate::walk::{At, try_walk};
use crate::{Error, Result};

/// The clauses that have no table yet, by where the name or alias before them starts.
#[derive(Default)]
pub(super) struct Clauses(BTreeMap<Location, TableVersion>);

impl Clauses {
    /// The clauses among the tokens, and the other tokens.
    pub(super) fn take(tokens: Vec<TokenWithSpan>) -> Result<(Self, Vec<TokenWithSpan>)> {
        let (mut clauses, mut rest, mut parser) = (Self::default(), Vec::with_capacity(tokens.len()), parser(tokens));
        // The word that a clause here would belong to, as in `t` and `iceberg_scan(...)`, and those before open brackets.
        let (mut owner, mut outer) = (None, Vec::new());
        loop {
            if let Some(owner) = owner
                && let Some(clause) = clause(&mut parser)?
            {
                if clauses.0.insert(owner, clause).is_some() {
                    return Err(twice());
                }
                continue;
            }
            let token = parser.next_token();
            owner = match &token.token {
                Token::EOF => return Ok((clauses, rest)),
                Token::Word(_) | Token::SingleQuotedString(_) => Some(token.span.start),
                Token::LParen => {
                    outer.push(owner.or(Some(token.span.start)));
                    None
                }
                Token::RParen => outer.pop().flatten(),
                _ => None,
            };
            rest.push(token);
        }
    }

    pub(super) fn give_to(&mut self, part: &mut impl VisitMut) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { try_walk(part, |at| self.give_at(at)) }
    }

    pub(super) fn after(&mut self, name: Location) -> Option<TableVersion> {
        self.0.remove(&name)
    }

    /// A clause that no table took would be ignored.
    pub(super) fn check_all_given(&self) -> Result<()> {
        self.0.keys().next().map_or(Ok(()), |at| {
            Err(Error::Unsupported(format!("time travel on anything but a table that a query reads{at},")))
        })
    }
}

fn twice() -> Error {
    Error::Repeated("time travel for one table".to_owned())
}

fn clause(parser: &mut Parser<'_>) -> Result<Option<TableVersion>> {
    let token = |ahead| &parser.peek_nth_token_ref(ahead).token;
    let is = |ahead, expected: &str| matches!(token(ahead), Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected));
    if ["AT", "BEFORE", "CHANGES"].iter().any(|word| is(0, word))
        && matches!((token(1), token(2), token(3)), (Token::LParen, Token::Word(_), Token::RArrow))
    {
        return if is(0, "CHANGES") {
            changes(parser).map(Some)
        } else {
            call(parser).map(|call| Some(TableVersion::Function(call)))
        };
    }
    let noun = usize::from(is(0, "FOR"));
    let wrap = if is(noun, "VERSION") || is(noun, "SYSTEM_VERSION") {
        TableVersion::VersionAsOf
    } else if is(noun, "TIMESTAMP") || is(noun, "SYSTEM_TIME") {
        TableVersion::TimestampAsOf
    } else {
        return Ok(None);
    };
    // In `SELECT version AS of FROM t`, `of` is an alias.
    let is_alias = || match token(noun + 3) {
        Token::Word(word) => word.keyword == Keyword::FROM,
        other => matches!(other, Token::Comma | Token::RParen | Token::SemiColon | Token::EOF),
    };
    if !is(noun + 1, "AS") || !is(noun + 2, "OF") || is_alias() {
        return Ok(None);
    }
    (0..noun + 3).for_each(|_| parser.advance_token());
    Ok(Some(wrap(parser.parse_expr()?)))
}

/// `CHANGES(INFORMATION => kind) AT(...) [END(...)]`.
fn changes(parser: &mut Parser<'_>) -> Result<TableVersion> {
    let is_next = |parser: &Parser<'_>, words: &[&str]| {
        words.contains(&parser.peek_token_ref().token.to_string().to_uppercase().as_str())
            && parser.peek_nth_token_ref(1).token == Token::LParen
    };
    let changes = call(parser)?;
    if !is_next(parser, &["AT", "BEFORE"]) {
        return Err(Error::Syntax("CHANGES needs AT(...) or BEFORE(...) after it, to say since when".to_owned()));
    }
    let at = call(parser)?;
    Ok(TableVersion::Changes { changes, at, end: is_next(parser, &["END"]).then(|| call(parser)).transpose()? })
}

/// `AT(name => value)` and the like.
fn call(parser: &mut Parser<'_>) -> Result<Expr> {
    let name = parser.parse_identifier()?.into();
    parser.expect_token(&Token::LParen)?;
    let args = vec![parser.parse_function_args()?];
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Function(Function {
        name,
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    }))
}

impl Clauses {
    /// Snowflake has the clause before the alias, and DuckDB after it.
    fn give_at(&mut self, at: At<'_>) -> Result<()> {
        if let At::FactorEnd(TableFactor::Table { name, alias, version, .. }) = at {
            let owners = name.0.last().and_then(|part| part.as_ident()).into_iter();
            for owner in owners.chain(alias.as_ref().map(|alias| &alias.name)) {
                if let Some(clause) = self.0.remove(&owner.span.start)
                    && version.replace(clause).is_some()
                {
                    return Err(twice());
                }
            }
        }
        Ok(())
    }
}
