//! Splits CSV text into rows of fields.
//!
//! The `csv` crate, which Arrow's reader uses, accepts any quoting, so one stray quote silently joins rows. It also
//! cannot tell `""` from an empty field, or bound the length of a row.

use std::io::BufRead;
use std::ops::Range;

use super::MAX_ROW_BYTES;
use crate::source::columns::MAX_COLUMNS;
use crate::source::error::Place;
use crate::source::{Error, Problem, Result};

#[derive(Default)]
pub(super) struct Record {
    text: String,
    /// Each field's text, and whether it was quoted.
    fields: Vec<(Range<usize>, bool)>,
    /// The line on which the row starts.
    pub(super) line: u64,
}

impl Record {
    /// A row of one null.
    pub(super) fn null(line: u64) -> Self {
        Self { text: String::new(), fields: vec![(0..0, false)], line }
    }

    pub(super) fn len(&self) -> usize {
        self.fields.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    pub(super) fn field(&self, index: usize) -> (&str, bool) {
        let field = self.fields.get(index).and_then(|(range, quoted)| Some((self.text.get(range.clone())?, *quoted)));
        field.unwrap_or_default()
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = (&str, bool)> {
        (0..self.len()).map(|index| self.field(index))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Nothing but spaces so far in this field.
    Start,
    Bare,
    Quoted,
    /// After a quote in a quoted field, which either ends it or is the first of two.
    Quote,
    /// Spaces after the closing quote.
    Closed,
}

pub(super) struct Records<R> {
    input: R,
    delimiter: u8,
    line: u64,
    after_return: bool,
}

impl<R: BufRead> Records<R> {
    pub(super) fn new(input: R, delimiter: u8, first_line: u64) -> Self {
        Self { input, delimiter, line: first_line, after_return: false }
    }

    /// The line on which the next row, empty or not, starts.
    pub(super) fn line(&self) -> u64 {
        self.line
    }

    /// Reads the next row that has anything in it, and says whether there was one.
    pub(super) fn read(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            let more = self.read_any(record).map_err(|error| error.at(Place::Line(record.line)))?;
            // `""` is a value, the empty string.
            if record.fields().any(|(text, quoted)| quoted || !text.trim().is_empty()) {
                return Ok(true);
            }
            if !more {
                return Ok(false);
            }
        }
    }

    /// Reads a row, and says whether a line end followed it.
    fn read_any(&mut self, record: &mut Record) -> Result<bool> {
        let mut text = std::mem::take(&mut record.text).into_bytes();
        text.clear();
        // Records are used again, and one long row must not keep its memory.
        text.shrink_to(4096);
        record.fields.clear();
        record.line = self.line;
        let (mut state, mut start, mut ended) = (State::Start, 0, false);
        while !ended {
            let chunk = self.input.fill_buf().map_err(|error| Error::of_io("CSV", error))?;
            if chunk.is_empty() {
                break;
            }
            let mut used = 0;
            for &byte in chunk {
                used += 1;
                let second_half = std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n';
                let is_line_end = matches!(byte, b'\r' | b'\n');
                self.line += u64::from(is_line_end && !second_half);
                match (state, byte) {
                    (State::Quoted, b'"') => state = State::Quote,
                    (State::Quoted, _) => text.push(byte),
                    _ if second_half => {}
                    _ if is_line_end => {
                        ended = true;
                        break;
                    }
                    _ if byte == self.delimiter => {
                        if record.fields.len() == MAX_COLUMNS {
                            return Err(Problem::ManyColumns.into());
                        }
                        record.fields.push((start..text.len(), matches!(state, State::Quote | State::Closed)));
                        // Kept so that two broken halves of a character cannot make valid text.
                        text.push(byte);
                        (state, start) = (State::Start, text.len());
                    }
                    (State::Bare, _) | (State::Start, b' ') => text.push(byte),
                    (State::Start, b'"') => (state, start) = (State::Quoted, text.len()),
                    (State::Start, _) => {
                        text.push(byte);
                        state = State::Bare;
                    }
                    (State::Quote, b'"') => {
                        text.push(byte);
                        state = State::Quoted;
                    }
                    (State::Quote | State::Closed, b' ' | b'\t') => state = State::Closed,
                    (State::Quote | State::Closed, _) => return Err(Problem::Quote.into()),
                }
            }
            self.input.consume(used);
            if text.len() > MAX_ROW_BYTES {
                return Err(Problem::LongRow.into());
            }
        }
        if state == State::Quoted {
            return Err(Problem::Quote.into());
        }
        record.fields.push((start..text.len(), matches!(state, State::Quote | State::Closed)));
        record.text = String::from_utf8(text).map_err(|_| Problem::NotUtf8)?;
        Ok(ended)
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    /// Reads a byte at a time, so that every state crosses the end of a buffer.
    fn rows(text: &str) -> Result<Vec<String>> {
        let mut records = Records::new(BufReader::with_capacity(1, text.as_bytes()), b',', 1);
        let (mut record, mut rows) = (Record::default(), Vec::new());
        while records.read(&mut record)? {
            rows.push(format!("{}:{}", record.line, record.fields().map(|f| f.0).collect::<Vec<_>>().join("|")));
        }
        Ok(rows)
    }

    #[test]
    fn rows_know_their_lines_under_any_line_end() {
        let text = "a,b\r\n\r\n , \n\"x\r\n\"\"y\"\"\", \"1,2\" \r5\" nail,";
        assert_eq!(rows(text).unwrap(), ["1:a|b", "4:x\r\n\"y\"|1,2", "6:5\" nail|"]);
    }

    #[test]
    fn a_stray_quote_does_not_join_rows() {
        for text in ["a\n\"open\nb\n", "a\n\"open\n\"b\"\n"] {
            assert!(rows(text).unwrap_err().to_string().contains("line 2: a quoted field"));
        }
    }
}
