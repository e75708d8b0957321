//! Regular expressions, with Snowflake's arguments: a position, an occurrence, letters for options, and a group.

use arrow::array::{ArrayRef, BooleanArray, Int64Array, StringViewArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ScalarFunctionArgs;
use regex::{Captures, Match, Regex, RegexBuilder};

use super::rows::{INT, Row, TEXT, array, takes, values};
use super::text::{list_of_text, lists, offset, position};
use crate::functions::kernel::Kernel;

/// The pattern of the latest row, which is always the second argument.
struct Patterns {
    /// Which argument has the options.
    options_at: usize,
    is_whole: bool,
    latest: Option<(String, String, Regex)>,
}

impl Patterns {
    fn new(options_at: usize) -> Self {
        Self { options_at, is_whole: false, latest: None }
    }

    fn of(&mut self, row: &Row) -> Result<&Regex> {
        let (pattern, options) = (row.text(1), row.text(self.options_at));
        let latest = match self.latest.take() {
            Some(latest) if latest.0 == pattern && latest.1 == options => latest,
            _ => (pattern.to_owned(), options.to_owned(), self.compile(pattern, options)?),
        };
        Ok(&self.latest.insert(latest).2)
    }

    fn compile(&self, pattern: &str, options: &str) -> Result<Regex> {
        let mut builder =
            RegexBuilder::new(&if self.is_whole { format!(r"\A(?:{pattern})\z") } else { pattern.to_owned() });
        for option in options.chars() {
            match option {
                'c' | 'i' => builder.case_insensitive(option == 'i'),
                'm' => builder.multi_line(true),
                's' => builder.dot_matches_new_line(true),
                'e' => continue,
                _ => return exec_err!("the options of a regular expression are c, i, m, e and s, not {option}"),
            };
        }
        builder.build().map_err(|error| exec_datafusion_err!("'{pattern}' is not a regular expression: {error}"))
    }

    /// The matches from a position on, or the group of each that the row asks for. With where that position is.
    fn matches<'a>(&'a mut self, row: &Row<'a>) -> Result<(usize, impl Iterator<Item = Option<Match<'a>>> + use<'a>)> {
        let (text, start) = (row.text(0), start(row, 2)?);
        let (extracts, group) = (row.text(self.options_at).contains('e'), row.maybe_int(self.options_at + 1));
        let pattern = self.of(row)?;
        let group = match group.map(usize::try_from) {
            None => usize::from(extracts && pattern.captures_len() > 1),
            Some(Ok(group)) if group < pattern.captures_len() => group,
            Some(_) => return exec_err!("the regular expression '{pattern}' has no such group"),
        };
        let all = start.into_iter().flat_map(move |start| pattern.captures_iter(&text[start..]));
        Ok((start.unwrap_or(0), all.map(move |groups| groups.get(group))))
    }
}

/// Where to begin, or nothing if that is past the end.
fn start(row: &Row, at: usize) -> Result<Option<usize>> {
    match row.maybe_int(at).unwrap_or(1) {
        position @ 1.. => Ok(offset(row.text(0), position - 1)),
        _ => exec_err!("a position in a string is 1 or more"),
    }
}

/// How many matches come before the one that is wanted.
fn skipped(row: &Row) -> Result<usize> {
    let occurrence = row.maybe_int(3).unwrap_or(1);
    usize::try_from(occurrence.saturating_sub(1)).map_err(|_| exec_datafusion_err!("an occurrence is 1 or more"))
}

/// `\1` stands for a group, and `\\` for a backslash.
fn expand(replacement: &str, groups: &Captures, result: &mut String) {
    let mut characters = replacement.chars().peekable();
    while let Some(character) = characters.next() {
        let escaped = characters.next_if(|next| character == '\\' && (next.is_ascii_digit() || *next == '\\'));
        match escaped.and_then(|digit| digit.to_digit(10)) {
            Some(group) => result.push_str(groups.get(group as usize).map_or("", |found| found.as_str())),
            None => result.push(character),
        }
    }
}

fn replace(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let mut patterns = Patterns::new(5);
    array::<StringViewArray, _>(arguments, |row| {
        let Some(start) = start(&row, 3)? else { return Ok(Some(row.text(0).to_owned())) };
        let (skipped, count) = match usize::try_from(row.int(4)) {
            Ok(0) => (0, usize::MAX),
            Ok(occurrence) => (occurrence - 1, 1),
            Err(_) => return exec_err!("an occurrence is 1 or more, or 0 for all"),
        };
        let (before, text) = row.text(0).split_at(start);
        let (mut result, mut done) = (before.to_owned(), 0);
        for groups in patterns.of(&row)?.captures_iter(text).skip(skipped).take(count) {
            let Some(whole) = groups.get(0) else { continue };
            result.push_str(&text[done..whole.start()]);
            expand(row.text(2), &groups, &mut result);
            done = whole.end();
        }
        Ok(Some(result + &text[done..]))
    })
}

const SUBSTR: Kernel = Kernel {
    name: "regexp_substr",
    takes: "a string, a pattern, and maybe a position, an occurrence, options and a group",
    types: |given| takes(given, &[TEXT, TEXT, INT, INT, TEXT, INT], 2, TEXT),
    run: |arguments, _| {
        let mut patterns = Patterns::new(4);
        array::<StringViewArray, _>(arguments, |row| {
            Ok(patterns.matches(&row)?.1.nth(skipped(&row)?).flatten().map(|found| found.as_str().to_owned()))
        })
    },
};

pub(super) const KERNELS: &[Kernel] = &[
    SUBSTR,
    Kernel {
        name: "regexp_substr_all",
        types: |given| (SUBSTR.types)(given).map(|(arguments, _)| (arguments, list_of_text())),
        run: |arguments, _| {
            let mut patterns = Patterns::new(4);
            let found = values(arguments, |row| {
                let all = patterns.matches(&row)?.1.skip(skipped(&row)?);
                Ok(Some(all.map(|found| found.map_or("", |found| found.as_str()).to_owned()).collect()))
            });
            found.map(lists)
        },
        ..SUBSTR
    },
    Kernel {
        name: "regexp_like",
        takes: "a string, a pattern and maybe options",
        types: |given| takes(given, &[TEXT; 3], 2, DataType::Boolean),
        run: |arguments, _| {
            let mut patterns = Patterns { is_whole: true, ..Patterns::new(2) };
            array::<BooleanArray, _>(arguments, |row| Ok(Some(patterns.of(&row)?.is_match(row.text(0)))))
        },
    },
    Kernel {
        name: "regexp_count",
        takes: "a string, a pattern, and maybe a position and options",
        types: |given| takes(given, &[TEXT, TEXT, INT, TEXT], 2, INT),
        run: |arguments, _| {
            let mut patterns = Patterns::new(3);
            array::<Int64Array, _>(arguments, |row| Ok(Some(patterns.matches(&row)?.1.count() as i64)))
        },
    },
    Kernel {
        name: "regexp_instr",
        takes: "a string, a pattern, and maybe a position, an occurrence, 0 for the start or 1 for the end, options and a group",
        types: |given| takes(given, &[TEXT, TEXT, INT, INT, INT, TEXT, INT], 2, INT),
        run: |arguments, _| {
            let mut patterns = Patterns::new(5);
            array::<Int64Array, _>(arguments, |row| {
                let (start, mut all) = patterns.matches(&row)?;
                let at = |found: Match| start + if row.int(4) == 0 { found.start() } else { found.end() };
                Ok(Some(all.nth(skipped(&row)?).flatten().map_or(0, |found| position(row.text(0), at(found)))))
            })
        },
    },
    Kernel {
        name: "regexp_replace",
        takes: "a string, a pattern, and maybe a replacement, a position, an occurrence and options",
        types: |given| takes(given, &[TEXT, TEXT, TEXT, INT, INT, TEXT], 2, TEXT),
        run: replace,
    },
];
