//! The pieces of any text, finished or not, as an editor sees them.

use std::ops::Range;

use calve_catalog::Ident;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

use super::Offsets;
use crate::parse::keywords;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lexeme {
    pub class: Class,
    /// Its bytes in the text.
    pub range: Range<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Class {
    /// A name or a keyword.
    Word(Ident),
    Text,
    Number,
    Comment,
    /// The first character of an operator or a punctuation mark.
    Sign(char),
}

impl Lexeme {
    pub fn word(&self) -> Option<&Ident> {
        if let Class::Word(word) = &self.class { Some(word) } else { None }
    }

    /// In capitals. It may yet be used as a name.
    pub fn keyword(&self) -> Option<&'static str> {
        let word = self.word().filter(|word| !word.quoted)?;
        keywords().find(|keyword| keyword.eq_ignore_ascii_case(&word.value))
    }
}

/// A string, a quoted name or a comment that is left open runs to the end.
pub fn lexemes(text: &str) -> Vec<Lexeme> {
    let (mut tokens, blanked) = (Vec::new(), super::comments::blank(text));
    // The tokens before a fault are kept, and the rest is looked at below.
    let _ = Tokenizer::new(&GenericDialect, &blanked).tokenize_with_location_into_buf(&mut tokens);
    let (mut offsets, mut lexemes, mut end) = (Offsets::new(text), Vec::new(), 0);
    for token in tokens {
        let mut range = offsets.of(token.span.start)..offsets.of(token.span.end);
        let rest = &text[range.start..];
        let class = match token.token {
            _ if range.start < end => continue,
            Token::Word(word) => Some(Class::Word(Ident { value: word.value, quoted: word.quote_style.is_some() })),
            Token::Number(..) => Some(Class::Number),
            Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_)) => {
                Some(Class::Comment)
            }
            // It has been blanked.
            Token::Whitespace(_) if rest.starts_with("//") => {
                range.end = range.start + rest.find('\n').unwrap_or(rest.len());
                Some(Class::Comment)
            }
            Token::Whitespace(_) => None,
            _ if range.len() > 1 && text[range.clone()].ends_with(['\'', '$']) => Some(Class::Text),
            _ => rest.chars().next().map(Class::Sign),
        };
        end = range.end;
        lexemes.extend(class.map(|class| Lexeme { class, range }));
    }
    let class = match &text[end..] {
        "" => return lexemes,
        rest if rest.starts_with("/*") => Class::Comment,
        rest if let Some(name) = rest.strip_prefix('"') => Class::Word(Ident::exact(name.replace("\"\"", "\""))),
        _ => Class::Text,
    };
    lexemes.push(Lexeme { class, range: end..text.len() });
    lexemes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(text: &str) -> String {
        let mut marks = vec![b' '; text.len()];
        for Lexeme { class, range } in lexemes(text) {
            marks[range].fill(match class {
                Class::Word(_) => b'w',
                Class::Text => b't',
                Class::Number => b'n',
                Class::Comment => b'c',
                Class::Sign(_) => b's',
            });
        }
        String::from_utf8(marks).unwrap()
    }

    #[test]
    fn every_piece_has_its_class_and_its_bytes() {
        assert_eq!(
            marked("SELECT 'é''', \"a b\".c >= 1.5 // x y\n$$;$$"),
            "wwwwww tttttts wwwwwsw ss nnn cccccc ttttt"
        );
        assert_eq!(marked("a /* b */ 'open ; x"), "w ccccccc ttttttttt");
        assert_eq!(lexemes("t.\"Ord")[2].word(), Some(&Ident::exact("Ord")));
        assert!(keywords().is_sorted());
    }
}
