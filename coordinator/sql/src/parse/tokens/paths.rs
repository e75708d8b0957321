//! Makes the colon of a variant's path bind as tightly as `::`.
//!
//! The library's grammar gives it less weight than arithmetic, and would read `1 + v:a::INT` as `((1 + v):a)::INT`.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// What is known of the tokens within one pair of brackets.
#[derive(Default)]
struct Level {
    /// In square and curly brackets a colon belongs to a slice or an entry.
    has_own_colons: bool,
    /// The start of the operand that is being read, if it follows an operator that would take it from its path.
    operand: Option<usize>,
    is_in_path: bool,
}

/// Puts parentheses around each path, with its operand, that follows such an operator.
pub(super) fn enclose(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    free_names(&mut tokens);
    let (mut outer, mut level) = (Vec::new(), Level::default());
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for (at, token) in tokens.iter().map(|token| &token.token).chain([&Token::EOF]).enumerate() {
        let before = at.checked_sub(1).map(|before| &tokens[before].token);
        let goes_on = match token {
            Token::Period | Token::LBracket => true,
            Token::LParen => !level.is_in_path,
            Token::Colon => !level.has_own_colons,
            Token::DoubleColon => !level.is_in_path,
            _ => level.operand == Some(at) || matches!(before, Some(Token::Period | Token::Colon | Token::DoubleColon)),
        };
        if !goes_on {
            ends.extend(std::mem::take(&mut level.is_in_path).then_some(at));
            level.operand = None;
        }
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                outer.push(std::mem::replace(
                    &mut level,
                    Level { has_own_colons: *token != Token::LParen, ..Level::default() },
                ));
            }
            Token::RParen | Token::RBracket | Token::RBrace => level = outer.pop().unwrap_or_default(),
            Token::Colon if !level.is_in_path => {
                starts.extend(level.operand);
                level.is_in_path = level.operand.is_some();
            }
            _ if !level.is_in_path && binds_tighter(token, before) => level.operand = Some(at + 1),
            _ => (),
        }
    }
    if starts.is_empty() {
        return tokens;
    }
    starts.sort_unstable();
    let mut enclosed = Vec::new();
    for (at, token) in tokens.into_iter().map(Some).chain([None]).enumerate() {
        enclosed.extend(ends.binary_search(&at).ok().map(|_| TokenWithSpan::wrap(Token::RParen)));
        enclosed.extend(starts.binary_search(&at).ok().map(|_| TokenWithSpan::wrap(Token::LParen)));
        enclosed.extend(token);
    }
    enclosed
}

/// The word that a colon directly follows is a name, though the grammar would take `json:a` for a literal of a type.
fn free_names(tokens: &mut [TokenWithSpan]) {
    for at in 1..tokens.len() {
        if let [name, colon] = &mut tokens[at - 1..=at]
            && let (Token::Word(word), Token::Colon) = (&mut name.token, &colon.token)
            && name.span.end == colon.span.start
            && !matches!(word.keyword, Keyword::TRUE | Keyword::FALSE | Keyword::NULL | Keyword::END)
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

fn binds_tighter(token: &Token, before: Option<&Token>) -> bool {
    let is = |token: Option<&Token>, keyword| matches!(token, Some(Token::Word(word)) if word.keyword == keyword);
    match token {
        Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::Mod | Token::DuckIntDiv => true,
        Token::StringConcat | Token::Pipe | Token::Ampersand | Token::Caret | Token::Sharp => true,
        Token::ShiftLeft | Token::ShiftRight => true,
        _ => is(before, Keyword::TIME) && is(Some(token), Keyword::ZONE),
    }
}
