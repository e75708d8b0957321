//! What lies beneath the grammar: text as tokens, for the parser and for editors.
//!
//! [`read`] is the pass before parsing: limits, parameter numbers, escapes, and nested types in casts.

mod comments;
mod escapes;
mod lexemes;
mod paths;
mod script;
mod source;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};

use super::cursor::Cursor;
use super::types;
use crate::{Error, Result};

pub use lexemes::{Class, Lexeme, lexemes};
pub use script::{is_complete, split};
pub(crate) use source::Offsets;
pub(super) use source::without_secrets;
pub use source::{holds_password, holds_secret};

const MAX_BYTES: usize = 32 << 20;
const MAX_PARAMETERS: usize = 1 << 20;
pub(crate) const MAX_NESTING: usize = 64;
/// `a OR b OR c` is a tree as deep as it is long, and planning recurses through it.
const MAX_CHAIN: usize = 2000;

/// The tokens without white space, and the number of parameters.
pub(super) fn read(sql: &str) -> Result<(Vec<TokenWithSpan>, usize)> {
    if sql.len() > MAX_BYTES {
        return Err(Error::TooLarge(format!(
            "it has more than {} MiB of text; load bulk data from files",
            MAX_BYTES >> 20
        )));
    }
    let (written, sql) = (sql, comments::blank(sql));
    let mut tokens = Tokenizer::new(&GenericDialect, &sql).tokenize_with_location().map_err(ParserError::from)?;
    tokens.dedup_by(join_suffix);
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    check_depth(&tokens)?;
    quote_paths(written, &mut tokens);
    let parameters = number_parameters(&mut tokens)?;
    if escapes::are_possible(&tokens) {
        tokens = escapes::expand(tokens)?;
        check_depth(&tokens)?;
    }
    Ok((paths::enclose(extend_grammar(tokens)?), parameters))
}

/// Makes a string of each path that [`comments::blank`] has hidden. Where a stage is read, `$1` is a column.
fn quote_paths(sql: &str, tokens: &mut [TokenWithSpan]) {
    let mut offsets = Offsets::new(sql);
    for token in tokens.iter_mut() {
        if let Token::Word(word) = &token.token
            && word.quote_style.is_none()
            && word.value.strip_prefix('@').is_some_and(|rest| rest.chars().all(|it| it == comments::FILLER))
        {
            token.token =
                Token::SingleQuotedString(sql[offsets.of(token.span.start)..offsets.of(token.span.end)].to_owned());
        }
    }
    let reads_stage = tokens.array_windows().any(|[before, next]| {
        matches!(keyword(before), Keyword::FROM | Keyword::JOIN)
            && matches!(&next.token, Token::SingleQuotedString(text) if text.starts_with('@'))
    });
    for token in tokens.iter_mut().filter(|_| reads_stage) {
        if let Token::Placeholder(name) = &token.token
            && name.starts_with('$')
        {
            token.token = Token::make_word(name, Some('"'));
        }
    }
}

/// `"T"$files` is one name, as `t$files` is. Says whether `next` became part of `name`.
fn join_suffix(next: &mut TokenWithSpan, name: &mut TokenWithSpan) -> bool {
    match (&mut name.token, &next.token) {
        (Token::Word(word), Token::Placeholder(suffix)) if word.quote_style.is_some() && suffix.starts_with('$') => {
            word.value.push_str(suffix);
            true
        }
        _ => false,
    }
}

fn keyword(token: &TokenWithSpan) -> Keyword {
    match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Bounds the depth of the syntax tree before it is built, since even dropping too deep a tree overflows the stack.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    /// The chains that are open within one pair of brackets, from the loosest operators to the tightest.
    #[derive(Default)]
    struct Level {
        chains: [usize; 3],
        deepest_inside: usize,
        deepest: usize,
    }
    let mut outer: Vec<Level> = Vec::new();
    let mut level = Level::default();
    for token in tokens {
        match (&token.token, keyword(token)) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                level.chains[2] += 1;
                outer.push(std::mem::take(&mut level));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                let inside = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.deepest_inside = level.deepest_inside.max(inside.deepest);
            }
            (Token::Comma, _) | (_, Keyword::WHEN | Keyword::THEN) => level.chains[1..].fill(0),
            (_, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS | Keyword::JOIN) => {
                level.chains = [level.chains[0] + 1, 0, 0];
            }
            (_, Keyword::AND | Keyword::OR) => level.chains = [level.chains[0], level.chains[1] + 1, 0],
            (Token::Word(_), Keyword::NoKeyword) | (Token::Number(..) | Token::SingleQuotedString(_), _) => (),
            _ => level.chains[2] += 1,
        }
        level.deepest = level.deepest.max(level.chains.iter().sum::<usize>() + level.deepest_inside);
        if outer.len() > MAX_NESTING {
            return Err(ParserError::RecursionLimitExceeded.into());
        }
        if level.deepest > MAX_CHAIN {
            let at = token.span.start;
            return Err(Error::TooLarge(format!(
                "it chains more than {MAX_CHAIN} operators{at}; use IN (...) or a join"
            )));
        }
    }
    Ok(())
}

/// Turns each `?` into `$1`, `$2` and so on.
fn number_parameters(tokens: &mut [TokenWithSpan]) -> Result<usize> {
    let (mut anonymous, mut highest) = (0, 0);
    for token in tokens {
        let at = token.span.start;
        match &token.token {
            Token::Question => anonymous += 1,
            Token::Placeholder(text) if text == "?" => anonymous += 1,
            Token::Placeholder(text) => {
                let number = text.strip_prefix('$').and_then(|digits| digits.parse().ok());
                let number = number.filter(|number| (1..=MAX_PARAMETERS).contains(number));
                highest = highest
                    .max(number.ok_or_else(|| Error::Syntax(format!("write the parameter {text}{at} as ? or $1")))?);
                continue;
            }
            _ => continue,
        }
        token.token = Token::Placeholder(format!("${anonymous}"));
    }
    if anonymous > 0 && highest > 0 {
        return Err(Error::Syntax("parameters are written both as ? and as $1; use one of the two".to_owned()));
    }
    Ok(anonymous + highest)
}

/// The library's grammar lacks `ARRAY(INT)`, `MAP(...)` and `OBJECT(...)`. In a cast each becomes one word, which the
/// library takes for a type that it does not know, and hands back to Calve's own parser of types.
fn extend_grammar(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let mut folded: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut in_cast = Vec::new();
    let mut tokens = tokens.into_iter().peekable();
    while let Some(mut token) = tokens.next() {
        let (before, is_call) = (folded.last(), tokens.peek().is_some_and(|next| next.token == Token::LParen));
        let is_type = before.is_some_and(|before| {
            before.token == Token::DoubleColon || (keyword(before) == Keyword::AS && in_cast.last() == Some(&true))
        });
        match (&token.token, keyword(&token)) {
            (Token::LParen, _) => in_cast.push(matches!(before.map(keyword), Some(Keyword::CAST | Keyword::TRY_CAST))),
            (Token::RParen, _) => _ = in_cast.pop(),
            // The library takes these for calls by themselves, and then stumbles on the parentheses.
            (_, Keyword::CURRENT_USER | Keyword::CURRENT_CATALOG) if is_call => {
                token.token =
                    Token::Word(Word { value: token.to_string(), quote_style: None, keyword: Keyword::NoKeyword });
            }
            (_, Keyword::ARRAY) if is_type && !is_call && tokens.peek().is_none_or(|next| next.token != Token::Lt) => {
                token.token =
                    Token::Word(Word { value: token.to_string(), quote_style: None, keyword: Keyword::NoKeyword });
            }
            (_, Keyword::ARRAY | Keyword::MAP | Keyword::OBJECT) if is_type && is_call => {
                let (mut parts, mut depth) = (vec![token.clone()], 0);
                for part in tokens.by_ref() {
                    depth += i32::from(part.token == Token::LParen) - i32::from(part.token == Token::RParen);
                    parts.push(part);
                    if depth == 0 {
                        break;
                    }
                }
                token.token = Token::make_word(&types::type_text(&types::parse(&mut Cursor::new(parts))?), None);
            }
            _ => (),
        }
        folded.push(token);
    }
    Ok(folded)
}
