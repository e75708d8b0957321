//! The keyword that a word was meant to be. It is suggested only if the statement parses with it.

use itertools::Itertools;

use super::{Culprit, slips};
use crate::parse::{keywords, lexemes};
use crate::{Error, Statement};

/// Each guess parses the statement again.
const MOST_BYTES: usize = 64 << 10;
const MOST_GUESSES: usize = 8;
/// A mistyped keyword is often taken for an alias, so that the parser stumbles only after it.
const WORDS_BACK: usize = 2;

pub(crate) fn with_near_keyword(sql: &str, error: Error) -> Error {
    let Some((offset, keyword)) = (sql.len() <= MOST_BYTES).then(|| mend(sql, &error)).flatten() else { return error };
    Error::Advised { source: error.into(), meant: keyword.to_owned(), culprit: Some(Culprit::at(sql, offset).into()) }
}

fn mend(sql: &str, error: &Error) -> Option<(usize, &'static str)> {
    let (stumbled, pieces) = (Culprit::of(error)?.find(sql)?.start, lexemes(sql));
    let suspects = pieces.iter().rev().skip_while(|piece| piece.range.start > stumbled).take(1 + WORDS_BACK);
    let guesses = suspects.filter(|piece| piece.keyword().is_none()).flat_map(|piece| {
        let word = piece.word().filter(|word| !word.quoted);
        keywords().filter_map(move |keyword| Some((slips(&word?.value, keyword)?, &piece.range, keyword)))
    });
    guesses.sorted_by_key(|(slips, ..)| *slips).take(MOST_GUESSES).find_map(|(_, range, keyword)| {
        let mended = [&sql[..range.start], keyword, &sql[range.end..]].concat();
        Statement::parse(&mended).is_ok().then_some((range.start, keyword))
    })
}
