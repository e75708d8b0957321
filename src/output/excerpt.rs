//! The line of a statement that an error is about, with the place marked.

use std::ops::Range;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::printable;

/// Two lines of at most `width` columns. The statement begins on line `first_line`.
pub(crate) fn excerpt(sql: &str, place: Range<usize>, first_line: usize, width: usize) -> String {
    let shown = |text: &str| printable(&text.replace('\t', " ").replace('\r', ""));
    let before = shown(sql[..place.start].rsplit('\n').next().unwrap_or_default());
    let rest = sql[place.start..].split('\n').next().unwrap_or_default();
    let marked = shown(&rest[..place.len().min(rest.len())]).width();
    let gutter = format!("  {} | ", first_line + sql[..place.start].matches('\n').count());

    let (rest, room) = (shown(rest), width.saturating_sub(gutter.len()).max(20));
    let before: String = cut(before.chars().rev(), room - rest.width().clamp(1, room / 2)).chars().rev().collect();
    let rest = cut(rest.chars(), room - before.width());
    let (indent, marks) = (" ".repeat(gutter.len() + before.width()), "^".repeat(marked.min(rest.width()).max(1)));
    format!("{gutter}{before}{rest}\n{indent}{marks}")
}

fn cut(text: impl Iterator<Item = char> + Clone, room: usize) -> String {
    let width = |character: char| character.width().unwrap_or(0);
    if text.clone().map(width).sum::<usize>() <= room {
        return text.collect();
    }
    let fitting = text.scan(0, |used, character| {
        *used += width(character);
        (*used < room).then_some(character)
    });
    fitting.chain(['…']).collect()
}
