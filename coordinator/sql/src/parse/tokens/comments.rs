//! What the library's tokenizer would misread: comments that begin with `//`, and paths that are written without quotes.

use std::borrow::Cow;

/// Stands for each character of a path after its first, which makes it one word.
pub(super) const FILLER: char = '_';

/// The text with a space for each character of such a comment, and one word for each path, so that all else keeps its
/// line and column.
pub(super) fn blank(sql: &str) -> Cow<'_, str> {
    if !sql.contains("//") && !sql.contains('@') {
        return sql.into();
    }
    let (mut blanked, mut rest) = (String::with_capacity(sql.len()), sql);
    loop {
        let path = path_length(rest).filter(|_| blanked.ends_with(char::is_whitespace));
        let Some((piece, after)) = rest.split_at_checked(path.unwrap_or_else(|| piece_length(rest))) else { break };
        match piece {
            "" => break,
            _ if path.is_some() => blanked.extend(['@'].into_iter().chain(piece.chars().skip(1).map(|_| FILLER))),
            _ if piece.starts_with("//") => blanked.extend(piece.chars().map(|_| ' ')),
            _ => blanked.push_str(piece),
        }
        rest = after;
    }
    blanked.into()
}

/// The bytes of the `@stage/path` or `file://path` that the text begins with.
fn path_length(text: &str) -> Option<usize> {
    let names_stage = text
        .strip_prefix('@')
        .is_some_and(|name| name.starts_with(|next: char| next.is_alphabetic() || "_\"~%".contains(next)));
    let mut is_quoted = false;
    let ends = |next: char| {
        is_quoted ^= next == '"';
        next == '\n' || (!is_quoted && (next.is_whitespace() || "(),;".contains(next)))
    };
    (names_stage || text.starts_with("file://")).then(|| text.find(ends).unwrap_or(text.len()))
}

/// The bytes of the comment, string or word that the text begins with, or else of its first character.
fn piece_length(text: &str) -> usize {
    let through = |start: usize, end: &str| text[start..].find(end).map_or(text.len(), |at| start + at + end.len());
    let run = |start: usize, is_part: fn(char) -> bool| text.len() - text[start..].trim_start_matches(is_part).len();
    match text.as_bytes() {
        [b'/', b'/', ..] | [b'-', b'-', ..] => text.find('\n').unwrap_or(text.len()),
        [b'/', b'*', ..] => block_length(text.as_bytes()),
        // The slashes of a URL.
        [b':', b'/', b'/', ..] => run(1, |next| next == '/'),
        [b'\'' | b'"' | b'`', ..] => through(1, &text[..1]),
        [b'e' | b'E', b'\'', ..] => escaped_length(text.as_bytes()),
        [b'$', ..] => match run(1, |next| next.is_alphanumeric() || next == '_') {
            tag if text[tag..].starts_with('$') => through(tag + 1, &text[..=tag]),
            parameter => parameter,
        },
        _ => run(0, |next| next.is_alphanumeric() || matches!(next, '_' | '$'))
            .max(text.chars().next().map_or(0, char::len_utf8)),
    }
}

/// Such comments nest.
fn block_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 && at < text.len() {
        (at, depth) = match text[at..] {
            [b'/', b'*', ..] => (at + 2, depth + 1),
            [b'*', b'/', ..] => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    at
}

fn escaped_length(text: &[u8]) -> usize {
    let mut at = 2;
    while at < text.len() {
        at += match text[at..] {
            [b'\\', _, ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return at + 1,
            _ => 1,
        };
    }
    at
}
