//! Recognizes how a CSV file separates its fields, from its first rows.

use itertools::Itertools;

use super::records::Records;
use super::rows::{Record, Rows};
use crate::source::{Problem, Result};

/// How much of a file is looked at.
pub(super) const HEAD_BYTES: u64 = 256 << 10;
const HEAD_ROWS: usize = 100;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    /// A space follows every delimiter, and so is no part of the values.
    pub(super) spaced: bool,
}

impl Dialect {
    pub(super) fn of(head: &[u8], delimiter: Option<u8>, quote: u8) -> Result<Self> {
        let delimiter = delimiter.map_or_else(|| recognize(head, quote), Ok)?;
        let spaced = first_rows(head, delimiter, quote).records().iter().enumerate().all(|(index, row)| {
            let mut fields = row.fields().skip(1);
            let is_spaced = |(text, quoted): (&str, bool)| text.starts_with(' ') || quoted || text.is_empty();
            if index == 0 {
                row.len() > 1 && fields.all(|field| field.0.starts_with(' '))
            } else {
                fields.all(is_spaced)
            }
        });
        Ok(Self { delimiter, spaced })
    }
}

/// A wrong choice that gets past this is caught when a row has another number of fields than the header.
fn recognize(head: &[u8], quote: u8) -> Result<u8> {
    let score = |delimiter: u8| {
        let widths = first_rows(head, delimiter, quote).records().iter().map(Record::len).collect_vec();
        let first = widths.first().copied().unwrap_or(1);
        let split = widths.iter().filter(|width| **width > 1).count();
        let even = if first > 1 { widths.iter().filter(|width| **width == first).count() } else { 0 };
        // Under a title, the first row is not split but nearly all others are.
        let under_title = if split * 2 > widths.len() { split } else { 0 };
        (even.max(under_title), even)
    };
    let ranked = [b',', b';', b'\t', b'|'].map(|delimiter| (score(delimiter), delimiter));
    let best = ranked.iter().max_set_by_key(|(score, _)| *score);
    match best[..] {
        [(_, only)] => Ok(*only),
        [((_, 1..), one), (_, other), ..] => Err(Problem::Delimiters(char::from(*one), char::from(*other)).into()),
        [(_, first), ..] => Ok(*first),
        [] => Ok(b','),
    }
}

/// The rows up to the first that this delimiter cannot make sense of.
pub(super) fn first_rows(head: &[u8], delimiter: u8, quote: u8) -> Rows {
    let (mut records, mut rows) = (Records::new(head, delimiter, 1).quoted_by(quote), Rows::default());
    while rows.len() < HEAD_ROWS && records.read(&mut rows).unwrap_or(false) {}
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delimiter_is_the_one_that_splits_rows_evenly() {
        for (text, delimiter) in [
            ("a;b\n1,5;2,5\n", b';'),
            ("a,b\nx;y;z,2\n", b','),
            ("\"a\"\t\"b\"\n1\t2\n", b'\t'),
            ("Sales, May\na|b\n1|2\n3|4\n", b'|'),
            ("name\nx;y\nz\nw\n", b','),
        ] {
            assert_eq!(recognize(text.as_bytes(), b'"').unwrap(), delimiter, "{text}");
        }
        assert!(recognize(b"price, net;qty\n1,5;3\n", b'"').unwrap_err().to_string().contains("--delimiter"));
    }
}
