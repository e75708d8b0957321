//! What Tab offers: the names and keywords that fit at the cursor, as SQL spells them.

use calve_sql::{keywords, needs_quotes};
use itertools::Itertools;
use reedline::{Completer, CompletionResult, Span, Suggestion};

use super::MOST_READ_BYTES;
use super::context::{self, Context};
use super::names::Asker;

pub(super) struct Completion(pub(super) Asker);

impl Completer for Completion {
    fn complete(&mut self, line: &str, cursor: usize) -> CompletionResult {
        let context = (line.len() <= MOST_READ_BYTES).then(|| context::at(line, cursor)).flatten();
        CompletionResult::fresh(context.map(|context| self.suggestions(line, context)).unwrap_or_default())
    }
}

impl Completion {
    fn suggestions(&self, line: &str, Context { typed, range, listings, takes_keywords }: Context) -> Vec<Suggestion> {
        let start = typed.value.to_lowercase();
        let fits = |name: &str| name.to_lowercase().starts_with(&start);
        // A quote that is already closed after the cursor is replaced with the rest.
        let span = Span::new(range.start, range.end + usize::from(typed.quoted && line[range.end..].starts_with('"')));
        let suggest = |value, append_whitespace| Suggestion { value, span, append_whitespace, ..Suggestion::default() };

        // A control character would drive the terminal.
        let is_offered = |name: &String| fits(name) && !name.contains(char::is_control);
        let names = listings.into_iter().unique().flat_map(|listing| self.0.list(listing)).filter(is_offered);
        let names = names.map(|name| if typed.quoted || needs_quotes(&name) { quoted(&name) } else { name });
        let is_lower = typed.value.contains(char::is_lowercase);
        let words = keywords().filter(|word| takes_keywords && fits(word));
        let words = words.map(|word| if is_lower { word.to_lowercase() } else { word.to_owned() });
        let all = names.map(|name| suggest(name, false)).chain(words.map(|word| suggest(word, true)));
        all.unique_by(|suggestion| suggestion.value.clone()).collect()
    }
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
