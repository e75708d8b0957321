//! Divides a script into statements, at the semicolons that are outside strings and comments.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::Offsets;

/// The tokens up to the first that is malformed, and whether there was none.
fn tokenize(script: &str) -> (Vec<TokenWithSpan>, bool) {
    let mut tokens = Vec::new();
    let script = super::comments::blank(script);
    let whole = Tokenizer::new(&GenericDialect, &script).tokenize_with_location_into_buf(&mut tokens).is_ok();
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    (tokens, whole)
}

/// The statements of a script, each a slice of it without its semicolon or the comments before it.
///
/// Text that does not end properly, such as an open string, is the last piece: parsing that one names the fault.
pub fn split(script: &str) -> Vec<&str> {
    let (tokens, whole) = tokenize(script);
    let (mut offsets, mut statements) = (Offsets::new(script), Vec::new());
    let (mut start, mut end_of_last) = (None, 0);
    for token in &tokens {
        if token.token == Token::SemiColon {
            let end = offsets.of(token.span.start);
            statements.extend(start.take().and_then(|start| script.get(start..end)));
            end_of_last = end + 1;
        } else if start.is_none() {
            start = Some(offsets.of(token.span.start));
        }
    }
    statements.extend(start.or((!whole).then_some(end_of_last)).and_then(|start| script.get(start..)));
    statements.into_iter().map(str::trim).collect()
}

/// Whether the text ends with a semicolon that ends a statement.
pub fn is_complete(text: &str) -> bool {
    let (tokens, whole) = tokenize(text);
    whole && tokens.last().is_some_and(|token| token.token == Token::SemiColon)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_only_at_semicolons_between_statements() {
        let script = "-- ä;\r\nSELECT 'ü;'\r\n, \"a;\" ;; /* ; */ SELECT $$;$$; -- end";
        assert_eq!(split(script), ["SELECT 'ü;'\r\n, \"a;\"", "SELECT $$;$$"]);
        assert_eq!(split("SELECT 1; SELECT 'open; SELECT 2;"), ["SELECT 1", "SELECT 'open; SELECT 2;"]);
        assert_eq!(split("SELECT 1; 'open"), ["SELECT 1", "'open"]);
        assert_eq!(split("// ä's;\nSELECT '//'; SELECT 2 // ;"), ["SELECT '//'", "SELECT 2 // ;"]);
        assert!(is_complete("SELECT 1; -- done"));
        assert!(!is_complete("SELECT ';") && !is_complete("SELECT 1 -- ;") && !is_complete("SELECT 1; /* open"));
    }
}
