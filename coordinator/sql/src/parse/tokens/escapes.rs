//! JDBC's and ODBC's escapes, such as `{d '2026-01-31'}` and `{fn LCASE(name)}`, which the Flight SQL drivers leave to
//! the server. Each becomes the tokens of the SQL that it means.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};
use itertools::Itertools;

use crate::{Error, Result};

/// The functions that Calve lacks or gives another meaning, with their number of arguments. No meaning has an argument
/// twice, which would double a statement at each level of nesting.
const FUNCTIONS: &[(&str, usize, &str)] = &[
    ("CEILING", 1, "ceil($1)"),
    ("CONVERT", 2, "CAST($1 AS $2)"),
    ("CURDATE", 0, "current_date"),
    ("CURTIME", 0, "current_time"),
    ("DATABASE", 0, "current_database()"),
    ("DAYOFWEEK", 1, "(dayofweek($1) + 1)"),
    ("LCASE", 1, "lower($1)"),
    ("LENGTH", 1, "length(rtrim($1))"),
    ("LOCATE", 2, "charindex($1, $2)"),
    ("LOCATE", 3, "charindex($1, $2, $3)"),
    ("LOG", 1, "ln($1)"),
    ("LOG", 2, "log($1, $2)"),
    ("TIMESTAMPADD", 3, "dateadd($1, $2, $3)"),
    ("TIMESTAMPDIFF", 3, "datediff($1, $2, $3)"),
    ("UCASE", 1, "upper($1)"),
    ("USER", 0, "current_user()"),
];

/// The types of `CONVERT`, which may have `SQL_` before their names.
const TYPES: &[(&str, &str)] = &[
    ("BIGINT", "BIGINT"),
    ("BINARY VARBINARY LONGVARBINARY", "BINARY"),
    ("BIT BOOLEAN", "BOOLEAN"),
    ("CHAR VARCHAR LONGVARCHAR WCHAR WVARCHAR WLONGVARCHAR NCHAR NVARCHAR LONGNVARCHAR", "STRING"),
    ("DATE TYPE_DATE", "DATE"),
    // The escape has no place for a scale, and a plain DECIMAL would drop the fraction.
    ("DECIMAL NUMERIC", "DECIMAL(38, 9)"),
    ("DOUBLE FLOAT", "DOUBLE"),
    ("GUID", "UUID"),
    ("INTEGER SMALLINT TINYINT", "INT"),
    ("REAL", "FLOAT"),
    ("TIME TYPE_TIME", "TIME"),
    ("TIMESTAMP TYPE_TIMESTAMP", "TIMESTAMP"),
];

/// Whether the statement may have an escape.
pub(super) fn are_possible(tokens: &[TokenWithSpan]) -> bool {
    tokens.iter().any(|token| token.token == Token::LBrace)
}

/// Replaces the escapes, the innermost first. Parameters must have their numbers by now.
pub(super) fn expand(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let (mut expanded, mut open) = (Vec::<TokenWithSpan>::with_capacity(tokens.len()), Vec::new());
    for token in tokens {
        if token.token == Token::LBrace {
            open.push(expanded.len());
        } else if token.token == Token::Colon
            && let [.., brace, TokenWithSpan { token: Token::Word(name), .. }] = expanded.as_mut_slice()
            && brace.token == Token::LBrace
            && matches!(name.value.as_str(), "d" | "t" | "ts")
        {
            // The library would take a struct's first field of such a name for an escape.
            name.quote_style = Some('"');
        } else if token.token == Token::RBrace
            && let Some(start) = open.pop()
            && let before = expanded[..start].last().and_then(word).unwrap_or_default()
            && let Some(meaning) = meaning(&before, &expanded[start + 1..], expanded[start].span)?
        {
            expanded.truncate(start);
            expanded.extend(meaning);
            continue;
        }
        expanded.push(token);
    }
    Ok(expanded)
}

fn word(token: &TokenWithSpan) -> Option<String> {
    match &token.token {
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_uppercase()),
        _ => None,
    }
}

/// Nothing if the braces are those of a struct, whose first name has a colon after it.
fn meaning(before: &str, inside: &[TokenWithSpan], at: Span) -> Result<Option<Vec<TokenWithSpan>>> {
    let [first, rest @ ..] = inside else { return Ok(None) };
    let procedure = || Err(Error::unsupported("the escape {call ...}, which runs a stored procedure,"));
    let name = match (&first.token, rest) {
        // The keys of a map are expressions, which may begin with any word.
        _ if before == "MAP" => return Ok(None),
        (_, [next, ..]) if next.token == Token::Colon => return Ok(None),
        (Token::Placeholder(_), [_, call, ..]) if word(call).as_deref() == Some("CALL") => return procedure(),
        _ => word(first).unwrap_or_default(),
    };
    let literal = |meaning| match rest {
        [TokenWithSpan { token: Token::SingleQuotedString(_), .. }] => fill(meaning, &[rest], at),
        _ => Err(Error::Syntax(format!("the escape {{{first} ...}}{} takes one string in single quotes", at.start))),
    };
    Ok(Some(match name.as_str() {
        "D" => literal("DATE $1")?,
        "T" => literal("TIME $1")?,
        "TS" => literal("TIMESTAMP $1")?,
        "GUID" => literal("CAST($1 AS UUID)")?,
        "ESCAPE" => literal("ESCAPE $1")?,
        "INTERVAL" => fill("(INTERVAL $1)", &[rest], at)?,
        "LIMIT" => fill("LIMIT $1", &[rest], at)?,
        "OJ" if before == "JOIN" => fill("($1)", &[rest], at)?,
        "OJ" => rest.to_vec(),
        "FN" => function(rest, at)?,
        "CALL" => return procedure(),
        _ => return Ok(None),
    }))
}

/// The tokens of `meaning`, with the arguments in the place of `$1`, `$2` and so on.
fn fill(meaning: &str, arguments: &[&[TokenWithSpan]], at: Span) -> Result<Vec<TokenWithSpan>> {
    let mut filled = Vec::new();
    for token in Tokenizer::new(&GenericDialect, meaning).tokenize().map_err(ParserError::from)? {
        match &token {
            Token::Whitespace(_) => (),
            Token::Placeholder(hole) => {
                let argument = crate::query::parameter_index(hole).and_then(|index| arguments.get(index));
                filled.extend_from_slice(argument.copied().unwrap_or_default());
            }
            _ => filled.push(TokenWithSpan::new(token, at)),
        }
    }
    Ok(filled)
}

fn function(call: &[TokenWithSpan], at: Span) -> Result<Vec<TokenWithSpan>> {
    let name = call.first().and_then(word).unwrap_or_default();
    let meanings = || FUNCTIONS.iter().filter(|(own, ..)| *own == name);
    if meanings().next().is_none() {
        // A stored text is cut from the statement by its tokens' places, so it must begin at the brace.
        let mut call = call.to_vec();
        let first = call.first_mut().ok_or_else(|| Error::Syntax(format!("{{fn}}{} names no function", at.start)))?;
        first.span = at;
        return Ok(call);
    }
    let invalid = |reason: String| Error::option(format!("call of {{fn {name}}}"), reason);
    let mut arguments = arguments(&call[1..]).ok_or_else(|| invalid(format!("write {{fn {name}(...)}}")))?;
    let Some((.., meaning)) = meanings().find(|(_, count, _)| *count == arguments.len()) else {
        let counts = meanings().map(|(_, count, _)| count).join(" or ");
        return Err(invalid(format!("the number of its arguments is {counts}")));
    };
    let only_word = |tokens: &[TokenWithSpan]| tokens.iter().exactly_one().ok().and_then(word);
    let respelled;
    match (name.as_str(), arguments.as_mut_slice()) {
        ("CONVERT", [_, target]) => {
            let given = only_word(target).unwrap_or_default();
            let given = given.strip_prefix("SQL_").unwrap_or(&given);
            let found = TYPES.iter().find(|(names, _)| names.split(' ').contains(&given));
            let unknown = || invalid(format!("{} is not a type such as SQL_VARCHAR; use CAST", target.iter().join("")));
            respelled = fill(found.ok_or_else(unknown)?.1, &[], at)?;
            *target = &respelled;
        }
        ("TIMESTAMPADD" | "TIMESTAMPDIFF", [part, ..])
            if let Some(given) = only_word(part)
                && let Some(unit) = given.strip_prefix("SQL_TSI_") =>
        {
            let unit = if unit == "FRAC_SECOND" { "NANOSECOND" } else { unit };
            respelled = vec![TokenWithSpan::new(Token::make_word(unit, None), at)];
            *part = &respelled;
        }
        _ => (),
    }
    fill(meaning, &arguments, at)
}

/// What is between the commas of a list in parentheses, if the tokens are one such list, or none at all.
fn arguments(list: &[TokenWithSpan]) -> Option<Vec<&[TokenWithSpan]>> {
    let inside = match list {
        [] => list,
        [open, inside @ .., close] if open.token == Token::LParen && close.token == Token::RParen => inside,
        _ => return None,
    };
    let (mut found, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for (at, token) in inside.iter().enumerate() {
        match token.token {
            Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
            Token::RParen | Token::RBracket | Token::RBrace => depth = depth.checked_sub(1)?,
            Token::Comma if depth == 0 => found.push(&inside[std::mem::replace(&mut start, at + 1)..at]),
            _ => (),
        }
    }
    found.extend((!inside.is_empty()).then(|| &inside[start..]));
    found.iter().all(|argument| !argument.is_empty()).then_some(found)
}
