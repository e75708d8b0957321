//! What may stand at the cursor, going by the statement around it.

use std::ops::Range;

use calve_catalog::Ident;
use calve_sql::{Class, Lexeme, lexemes};

use super::names::Listing;

const BEFORE_TABLES: &[&str] =
    &["FROM", "JOIN", "INTO", "UPDATE", "TABLE", "VIEW", "USING", "DESCRIBE", "TRUNCATE", "CLONE", "OVERWRITE"];
/// Those after which a comma no longer leads to a table.
const CLAUSES: &[&str] = &["SELECT", "WHERE", "GROUP", "ORDER", "HAVING", "QUALIFY", "SET", "VALUES", "WINDOW", "WITH"];

pub(super) struct Context {
    /// The start of a word, and its bytes.
    pub(super) typed: Ident,
    pub(super) range: Range<usize>,
    pub(super) listings: Vec<Listing>,
    pub(super) takes_keywords: bool,
}

/// A table of the statement.
struct Mention {
    path: Vec<Ident>,
    alias: Option<Ident>,
}

/// There is none inside a string or a comment.
pub(super) fn at(text: &str, cursor: usize) -> Option<Context> {
    let mut before = lexemes(&text[..cursor]);
    let (typed, range) = match before.pop_if(|last| last.range.end == cursor && !matches!(last.class, Class::Sign(_))) {
        Some(Lexeme { class: Class::Word(word), range }) => (word, range),
        Some(last) if last.class != Class::Comment || !text[..cursor].ends_with('\n') => return None,
        _ => (Ident::unquoted(""), cursor..cursor),
    };
    let is_end = |piece: &Lexeme| piece.class == Class::Sign(';');
    before.drain(..before.iter().rposition(is_end).map_or(0, |end| end + 1));
    before.retain(|piece| piece.class != Class::Comment);
    let mut parent = Vec::new();
    while let [.., name, dot] = &before[..]
        && let (Some(name), Class::Sign('.')) = (name.word(), &dot.class)
    {
        parent.insert(0, name.clone());
        before.truncate(before.len() - 2);
    }
    let rest = text[cursor..].trim_start_matches(|next: char| next.is_alphanumeric() || "_\"".contains(next));
    let after: Vec<_> = lexemes(rest).into_iter().take_while(|piece| !is_end(piece)).collect();
    let tables: Vec<_> = mentions(&before).into_iter().chain(mentions(&after)).collect();

    let schemas = match parent.len() {
        0 => vec![Listing::Schemas(Vec::new()), Listing::Databases],
        1 => vec![Listing::Schemas(parent.clone())],
        _ => Vec::new(),
    };
    let last = before.last().and_then(Lexeme::keyword);
    let listings = match last {
        Some("DATABASE") => vec![Listing::Databases],
        Some("USE" | "SCHEMA") => schemas,
        _ if expects_table(&before) => {
            [vec![Listing::Tables(parent.clone()), Listing::Views(parent.clone())], schemas].concat()
        }
        _ => {
            let is_meant = |table: &&Mention| match &parent[..] {
                [] => true,
                [.., name] => table.alias.as_ref().or(table.path.last()).is_some_and(|own| is_same(own, name)),
            };
            tables.iter().filter(is_meant).map(|table| Listing::Columns(table.path.clone())).collect()
        }
    };
    let needs_name = matches!(last, None | Some("FROM" | "JOIN" | "INTO")) && expects_table(&before);
    // All keywords at once would bury the names.
    let buries = typed.value.is_empty() && !listings.is_empty();
    let takes_keywords = parent.is_empty() && !typed.quoted && !needs_name && !buries;
    Some(Context { typed, range, listings, takes_keywords })
}

fn is_same(one: &Ident, other: &Ident) -> bool {
    one.value.to_lowercase() == other.value.to_lowercase()
}

fn expects_table(before: &[Lexeme]) -> bool {
    match before.last() {
        Some(last) if last.class == Class::Sign(',') => {
            let mut depth = 0;
            // Only so far back, or a long list would be read again for each of its commas.
            let same_level = before.iter().rev().take(100).map_while(|piece| {
                depth += i32::from(piece.class == Class::Sign(')')) - i32::from(piece.class == Class::Sign('('));
                (depth >= 0).then(|| piece.keyword().filter(|_| depth == 0))
            });
            same_level.flatten().find(|word| *word == "FROM" || CLAUSES.contains(word)) == Some("FROM")
        }
        Some(last) if last.keyword() == Some("DESC") => before.len() == 1,
        last => last.and_then(Lexeme::keyword).is_some_and(|keyword| BEFORE_TABLES.contains(&keyword)),
    }
}

fn mentions(pieces: &[Lexeme]) -> Vec<Mention> {
    let mention = |start: usize| {
        let (mut path, mut rest) = (vec![pieces[start].word()?.clone()], &pieces[start + 1..]);
        while let [dot, name, more @ ..] = rest
            && let (Class::Sign('.'), Some(name)) = (&dot.class, name.word())
        {
            path.push(name.clone());
            rest = more;
        }
        let next = rest.iter().take(2).find(|piece| piece.keyword() != Some("AS"));
        let alias = next.filter(|piece| piece.keyword().is_none()).and_then(Lexeme::word).cloned();
        Some(Mention { path, alias })
    };
    let is_name =
        |start: &usize| !matches!(pieces[*start].keyword(), Some("SET" | "TABLE" | "LATERAL" | "IF" | "INTO"));
    (0..pieces.len()).filter(|&start| expects_table(&pieces[..start])).filter(is_name).filter_map(mention).collect()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// The listings at the `|`, and `keywords` if those fit too.
    fn offered(text: &str) -> String {
        let Some(context) = at(&text.replace('|', ""), text.find('|').unwrap()) else { return "nothing".into() };
        let shown = context.listings.iter().map(|listing| {
            let (kind, path) = match listing {
                Listing::Databases => ("databases", &Vec::new()),
                Listing::Schemas(path) => ("schemas", path),
                Listing::Tables(path) => ("tables", path),
                Listing::Views(path) => ("views", path),
                Listing::Columns(path) => ("columns", path),
            };
            format!("{kind}({})", path.iter().map(|part| &part.value).join("."))
        });
        shown.chain(context.takes_keywords.then(|| "keywords".to_owned())).join(" ")
    }

    #[test]
    fn the_statement_around_the_cursor_tells_what_fits() {
        for (text, expected) in [
            ("sel|", "keywords"),
            ("SELECT * FROM or|", "tables() views() schemas() databases()"),
            ("SELECT * FROM a x, sales.|", "tables(sales) views(sales) schemas(sales)"),
            ("SELECT * FROM shop.sales.\"Q|", "tables(shop.sales) views(shop.sales)"),
            ("SELECT | FROM a JOIN s.b ON true", "columns(a) columns(s.b)"),
            ("SELECT y.na|me FROM a AS x, b y", "columns(b)"),
            ("SELECT * FROM a, b WHERE a.|", "columns(a)"),
            ("SELECT * FROM a ORDER BY x DESC, i|", "columns(a) keywords"),
            ("SELECT * FROM a WHERE f(x, |", "columns(a)"),
            ("SELECT 1 FROM old; UPDATE t SET |; SELECT * FROM later", "columns(t)"),
            ("INSERT INTO t (a, |", "columns(t)"),
            ("USE shop.|", "schemas(shop)"),
            ("SELECT 'from |", "nothing"),
            ("SELECT 1 -- from |", "nothing"),
        ] {
            assert_eq!(offered(text), expected, "{text}");
        }
    }
}
