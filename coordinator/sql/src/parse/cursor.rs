//! A position in a statement's tokens, with the small steps that every statement's grammar is made of.

use calve_catalog::Ident;
use datafusion::sql::sqlparser::ast::{Expr, Query, TableVersion, VisitMut, With};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{self, Offsets};
use super::travel::Clauses;
use super::{MAX_NESTING, Name};
use crate::{Error, Result};

pub(super) struct Cursor {
    parser: Parser<'static>,
    travel: Clauses,
    /// The statement's text, if it is one that keeps a part as it was written.
    source: String,
}

pub(super) fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    // The library counts about two levels for each that a person would.
    Parser::new(&GenericDialect).with_recursion_limit(2 * MAX_NESTING + 8).with_tokens_with_locations(tokens)
}

impl Cursor {
    pub(super) fn new(tokens: Vec<TokenWithSpan>) -> Self {
        Self { parser: parser(tokens), travel: Clauses::default(), source: String::new() }
    }

    /// For a part of the grammar that stands alone in a string.
    pub(super) fn of(text: &str) -> Result<Self> {
        Ok(Self::new(tokens::read(text)?.0))
    }

    /// Runs `parse` over a whole statement, whose queries may have time travel.
    pub(super) fn statement<T>(
        text: &str,
        tokens: Vec<TokenWithSpan>,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (travel, tokens) = Clauses::take(tokens)?;
        let mut cursor = Self { parser: parser(tokens), travel, source: String::new() };
        if cursor.at("CREATE") || cursor.at("ALTER") {
            text.clone_into(&mut cursor.source);
        }
        let parsed = parse(&mut cursor)?;
        cursor.travel.check_all_given().map(|()| parsed)
    }

    pub(super) fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    pub(super) fn advance(&mut self) {
        self.parser.advance_token();
    }

    /// The unquoted word so many tokens ahead, in upper case.
    pub(super) fn word(&self, ahead: usize) -> Option<String> {
        match self.peek(ahead) {
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_uppercase()),
            _ => None,
        }
    }

    /// Whether these words, separated by spaces, come next.
    pub(super) fn at(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.word(ahead).as_deref() == Some(word))
    }

    pub(super) fn accept(&mut self, words: &str) -> bool {
        let found = self.at(words);
        if found {
            words.split(' ').for_each(|_| self.advance());
        }
        found
    }

    /// Takes the first of these spellings that comes next.
    pub(super) fn accept_any(&mut self, spellings: &[&str]) -> bool {
        spellings.iter().any(|words| self.accept(words))
    }

    pub(super) fn expect(&mut self, words: &str) -> Result<()> {
        if self.accept(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub(super) fn at_token(&self, token: &Token) -> bool {
        self.peek(0) == token
    }

    pub(super) fn accept_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub(super) fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.accept_token(token) { Ok(()) } else { Err(self.expected(&token.to_string())) }
    }

    pub(super) fn at_end(&self) -> bool {
        matches!(self.peek(0), Token::EOF | Token::SemiColon)
    }

    /// For a text that is no statement, and so cannot have another after it.
    pub(super) fn is_spent(&self) -> bool {
        self.at_end() && *self.peek(1) == Token::EOF
    }

    /// Refuses any further clause of the statement.
    pub(super) fn finish(&self, statement: &str) -> Result<()> {
        match self.at_end() {
            true => Ok(()),
            false => Err(self.unsupported_word(&format!("{statement} with"), "the end of the statement")),
        }
    }

    /// Whether [`Self::name`] could start so many tokens ahead.
    pub(super) fn is_name(&self, ahead: usize) -> bool {
        matches!(self.peek(ahead), Token::Word(_) | Token::SingleQuotedString(_))
    }

    pub(super) fn at_query(&self) -> bool {
        let parentheses = (0..=MAX_NESTING).take_while(|&ahead| self.peek(ahead) == &Token::LParen).count();
        // A column may be called `values`, as in `INSERT INTO t (values) ...`.
        let is_column = matches!(self.peek(parentheses + 1), Token::Comma | Token::RParen);
        !is_column && matches!(self.word(parentheses).as_deref(), Some("SELECT" | "WITH" | "VALUES" | "FROM"))
    }

    pub(super) fn query(&mut self) -> Result<Box<Query>> {
        self.part(Parser::parse_query)
    }

    /// A part of a statement in the library's grammar.
    pub(super) fn part<T: VisitMut>(
        &mut self,
        parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<T> {
        let mut part = parse(&mut self.parser)?;
        self.travel.give_to(&mut part)?;
        Ok(part)
    }

    /// A part of a CREATE or ALTER statement, as it was written.
    pub(super) fn text_of<T: VisitMut>(
        &mut self,
        parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<String> {
        Ok(self.with_text(|cursor| cursor.part(parse))?.1)
    }

    /// The same for a part in Calve's own grammar.
    pub(super) fn with_text<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let offset = |cursor: &Self| match cursor.parser.peek_token_ref() {
            next if next.token == Token::EOF => cursor.source.len(),
            next => Offsets::new(&cursor.source).of(next.span.start),
        };
        let (start, part) = (offset(self), parse(self)?);
        Ok((part, self.source.get(start..offset(self)).unwrap_or_default().trim_end().to_owned()))
    }

    /// Items that are separated by commas.
    pub(super) fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The string after these words, with or without `=` between.
    pub(super) fn string_after(&mut self, words: &str) -> Result<Option<String>> {
        if !self.accept(words) {
            return Ok(None);
        }
        self.accept_token(&Token::Eq);
        self.string().map(Some)
    }

    /// A WITH clause, if one of these words follows it.
    pub(super) fn with_before(&mut self, words: &[&str]) -> Result<Option<With>> {
        let with = |parser: &mut Parser<'_>| {
            let with_token = parser.expect_keyword(Keyword::WITH)?.into();
            let recursive = parser.parse_keyword(Keyword::RECURSIVE);
            let cte_tables = parser.parse_comma_separated(Parser::parse_cte)?;
            match words.contains(&parser.peek_token_ref().token.to_string().to_uppercase().as_str()) {
                true => Ok(With { with_token, recursive, cte_tables }),
                false => parser.expected_ref("a change of rows", parser.peek_token_ref()),
            }
        };
        self.part(|parser| parser.maybe_parse(with))
    }

    /// The clause of time travel that followed the name just read.
    pub(super) fn travel(&mut self) -> Option<TableVersion> {
        self.travel.after(self.parser.get_current_token().span.start)
    }

    pub(super) fn expr(&mut self) -> Result<Expr> {
        Ok(self.parser.parse_expr()?)
    }

    /// An expression that ends before any comparison, so that `NOT NULL` or a type's `>` may follow it.
    pub(super) fn operand(&mut self) -> Result<Expr> {
        Ok(self.parser.parse_subexpr(GenericDialect.prec_value(Precedence::Eq))?)
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        let found = self.parser.peek_token_ref();
        Error::Syntax(format!("Expected: {what}, found: {found}{}", found.span.start))
    }

    /// Refuses the next word by name. Anything else is bad syntax.
    pub(super) fn unsupported_word(&self, after: &str, expected: &str) -> Error {
        self.word(0).map_or_else(|| self.expected(expected), |word| Error::Unsupported(format!("{after} {word}")))
    }

    pub(super) fn ident(&mut self) -> Result<Ident> {
        let Token::Word(word) = self.peek(0) else { return Err(self.expected("a name")) };
        let ident = Ident { value: word.value.clone(), quoted: word.quote_style.is_some() };
        self.advance();
        Ok(ident)
    }

    pub(super) fn dotted(&mut self) -> Result<Name> {
        let mut parts = vec![self.ident()?];
        while self.accept_token(&Token::Period) {
            parts.push(self.ident()?);
        }
        Ok(Name(parts))
    }

    /// The name of an object, which may also be written as a string.
    pub(super) fn name(&mut self) -> Result<Name> {
        match self.peek(0) {
            Token::SingleQuotedString(_) => Name::parse(&self.string()?),
            _ => self.dotted(),
        }
    }

    pub(super) fn string(&mut self) -> Result<String> {
        let text = match self.peek(0) {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text.clone(),
            Token::DollarQuotedString(text) => text.value.clone(),
            _ => return Err(self.expected("a string in single quotes")),
        };
        self.advance();
        Ok(text)
    }

    pub(super) fn number<N: std::str::FromStr>(&mut self) -> Result<N> {
        let Token::Number(digits, _) = self.peek(0) else { return Err(self.expected("a number")) };
        let number = digits.parse().map_err(|_| self.expected("a smaller whole number"))?;
        self.advance();
        Ok(number)
    }

    /// An option's value as text: a string, a number or a word.
    pub(super) fn value(&mut self) -> Result<String> {
        match self.peek(0) {
            Token::Word(_) => Ok(self.ident()?.value),
            Token::Number(..) => self.number(),
            _ => self.string(),
        }
    }

    /// The same after an option's name, where `=` may be left out and a number may be negative.
    pub(super) fn assigned(&mut self) -> Result<String> {
        self.accept_token(&Token::Eq);
        let sign = if self.accept_token(&Token::Minus) { "-" } else { "" };
        Ok(format!("{sign}{}", self.value()?))
    }

    /// A [`Self::list`] that may be left out.
    pub(super) fn optional_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.at_token(&Token::LParen) { self.list(item) } else { Ok(Vec::new()) }
    }

    /// A [`Self::list`] that may be `()`.
    pub(super) fn list_or_empty<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.parser.consume_tokens(&[Token::LParen, Token::RParen]) { Ok(Vec::new()) } else { self.list(item) }
    }

    /// Items in parentheses, separated by commas. One after the last is fine.
    pub(super) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let mut items = Vec::new();
        loop {
            items.push(item(self)?);
            let separated = self.accept_token(&Token::Comma);
            if self.accept_token(&Token::RParen) {
                return Ok(items);
            }
            if !separated {
                return Err(self.expected("a comma or )"));
            }
        }
    }
}
