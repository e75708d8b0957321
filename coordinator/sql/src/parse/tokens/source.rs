//! A statement's own text: where its tokens lie in it, and what of it may be recorded.

use calve_storage::redact;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::{read, split};
use crate::parse::given::SECRETS;
use crate::parse::string_text;

const MOST_RECORDED_BYTES: usize = 16 << 10;

/// Turns lines and columns into positions in bytes. They must be asked for in order.
pub(crate) struct Offsets<'a> {
    text: &'a str,
    offset: usize,
    reached: Location,
}

impl<'a> Offsets<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, offset: 0, reached: Location::new(1, 1) }
    }

    pub(crate) fn of(&mut self, location: Location) -> usize {
        for next in self.text[self.offset..].chars() {
            if self.reached >= location {
                break;
            }
            let Location { line, column } = self.reached;
            self.reached = if next == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
            self.offset += next.len_utf8();
        }
        self.offset
    }
}

fn is_word(token: &TokenWithSpan, word: &str) -> bool {
    matches!(&token.token, Token::Word(own) if own.value.eq_ignore_ascii_case(word))
}

fn sets_password(tokens: &[TokenWithSpan]) -> bool {
    let has = |word| tokens.iter().any(|token| is_word(token, word));
    (tokens.iter().take(4).any(|token| is_word(token, "USER")) && has("PASSWORD")) || SECRETS.into_iter().any(has)
}

/// Whether a script should be kept out of a shell's history.
pub fn holds_password(script: &str) -> bool {
    split(script).iter().any(|sql| read(sql).is_ok_and(|(tokens, _)| sets_password(&tokens)))
}

/// Whether a statement should not be repeated. Of one that has no tokens, nothing tells.
pub fn holds_secret(sql: &str) -> bool {
    let holds = |tokens: &[_]| sets_password(tokens) || !sql.starts_with(&without_secrets(sql, tokens));
    read(sql).map_or(true, |(tokens, _)| holds(&tokens))
}

pub(crate) fn without_secrets(sql: &str, tokens: &[TokenWithSpan]) -> String {
    let (mut kept, mut copied, mut offsets) = (String::new(), 0, Offsets::new(sql));
    let (hides_all, end) = (sets_password(tokens), sql.floor_char_boundary(MOST_RECORDED_BYTES));
    for token in tokens.iter().take(MOST_RECORDED_BYTES) {
        let text = match &token.token {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text,
            Token::DollarQuotedString(text) => &text.value,
            _ => continue,
        };
        let shown = if hides_all { "***".to_owned() } else { redact(text) };
        if shown != *text {
            kept.push_str(sql.get(copied..offsets.of(token.span.start).min(end)).unwrap_or_default());
            copied = offsets.of(token.span.end);
            kept.push_str(&string_text(&shown));
            if copied >= end {
                return kept;
            }
        }
    }
    kept + &sql[copied..end]
}
