//! Splits CSV text into rows of fields.
//!
//! The `csv` crate, which Arrow's reader uses, accepts any quoting, so one stray quote silently joins rows. It also
//! cannot tell `""` from an empty field, or bound the length of a row.

use std::io::BufRead;

use memchr::{memchr, memchr2};

use super::rows::{Rows, Span};
use super::{MAX_ROW_BYTES, trim};
use crate::source::columns::MAX_COLUMNS;
use crate::source::error::Place;
use crate::source::{Error, Problem, Result};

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
    quote: u8,
    line: u64,
    after_return: bool,
    offset: u64,
    /// The row that is being read.
    text: Vec<u8>,
    fields: Vec<Span>,
}

impl<R: BufRead> Records<R> {
    pub(super) fn new(input: R, delimiter: u8, first_line: u64) -> Self {
        Self {
            input,
            delimiter,
            quote: b'"',
            line: first_line,
            after_return: false,
            offset: 0,
            text: Vec::new(),
            fields: Vec::new(),
        }
    }

    pub(super) fn quoted_by(self, quote: u8) -> Self {
        Self { quote, ..self }
    }

    /// The line on which the next row, empty or not, starts.
    pub(super) fn line(&self) -> u64 {
        self.line
    }

    /// How many bytes have been read.
    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    /// Adds the next row that has anything in it, and says whether there was one.
    pub(super) fn read(&mut self, rows: &mut Rows) -> Result<bool> {
        loop {
            let line = self.line;
            let more = self.read_simple(rows).and_then(|done| Ok(done || self.read_any(rows)?));
            let more = more.map_err(|error| error.at(Place::Line(line)))?;
            // `""` is a value, the empty string.
            if rows.last().fields().any(|(text, quoted)| quoted || !trim(text).is_empty()) {
                return Ok(true);
            }
            rows.pop();
            if !more {
                return Ok(false);
            }
        }
    }

    /// Adds the next row if it is of the usual kind, a line that is all in the buffer, and says whether it did.
    fn read_simple(&mut self, rows: &mut Rows) -> Result<bool> {
        let chunk = self.input.fill_buf().map_err(|error| Error::of_io("CSV", error))?;
        let start = usize::from(self.after_return && chunk.starts_with(b"\n"));
        let Some(end) = memchr2(b'\n', b'\r', &chunk[start..]).map(|length| start + length) else { return Ok(false) };
        let Ok(text) = str::from_utf8(&chunk[start..end]) else { return Ok(false) };
        self.fields.clear();
        if split(text.as_bytes(), self.delimiter, self.quote, &mut self.fields).is_none() {
            return Ok(false);
        }
        rows.push(self.line, text, &self.fields);
        (self.line, self.after_return) = (self.line + 1, chunk[end] == b'\r');
        self.input.consume(end + 1);
        self.offset += end as u64 + 1;
        Ok(true)
    }

    /// Adds a row of any kind, and says whether a line end followed it.
    fn read_any(&mut self, rows: &mut Rows) -> Result<bool> {
        let (text, fields, line) = (&mut self.text, &mut self.fields, self.line);
        text.clear();
        fields.clear();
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
                match (state, byte == self.quote, byte) {
                    (State::Quoted, true, _) => state = State::Quote,
                    (State::Quoted, _, _) => text.push(byte),
                    _ if second_half => {}
                    _ if is_line_end => {
                        ended = true;
                        break;
                    }
                    _ if byte == self.delimiter => {
                        if fields.len() == MAX_COLUMNS {
                            return Err(Problem::ManyColumns.into());
                        }
                        fields.push(Span::new(start..text.len(), matches!(state, State::Quote | State::Closed)));
                        // Kept so that two broken halves of a character cannot make valid text.
                        text.push(byte);
                        (state, start) = (State::Start, text.len());
                    }
                    (State::Bare, _, _) | (State::Start, _, b' ') => text.push(byte),
                    (State::Start, true, _) => (state, start) = (State::Quoted, text.len()),
                    (State::Start, _, _) => {
                        text.push(byte);
                        state = State::Bare;
                    }
                    (State::Quote, true, _) => {
                        text.push(byte);
                        state = State::Quoted;
                    }
                    (State::Quote | State::Closed, _, b' ' | b'\t') => state = State::Closed,
                    (State::Quote | State::Closed, _, _) => return Err(Problem::Quote.into()),
                }
            }
            self.input.consume(used);
            self.offset += used as u64;
            if text.len() > MAX_ROW_BYTES {
                return Err(Problem::LongRow.into());
            }
        }
        if state == State::Quoted {
            return Err(Problem::Quote.into());
        }
        fields.push(Span::new(start..text.len(), matches!(state, State::Quote | State::Closed)));
        rows.push(line, str::from_utf8(text).map_err(|_| Problem::NotUtf8)?, fields);
        Ok(ended)
    }
}

/// Finds the fields of a line. Gives up on too many, and on quotes unless they enclose a whole field that has none.
fn split(line: &[u8], delimiter: u8, quote: u8, fields: &mut Vec<Span>) -> Option<()> {
    let mut start = 0;
    if memchr(quote, line).is_none() {
        for (block, offset) in line.chunks(64).zip((0..).step_by(64)) {
            let mut found = places(block, delimiter);
            while found != 0 {
                let end = offset + found.trailing_zeros() as usize;
                fields.push(Span::new(start..end, false));
                (start, found) = (end + 1, found & (found - 1));
            }
            (fields.len() < MAX_COLUMNS).then_some(())?;
        }
        fields.push(Span::new(start..line.len(), false));
        return Some(());
    }
    while let Some(rest) = line.get(start..) {
        (fields.len() < MAX_COLUMNS).then_some(())?;
        if let Some(inner) = rest.strip_prefix(&[quote]) {
            let length = memchr(quote, inner)?;
            inner.get(length + 1).is_none_or(|next| *next == delimiter).then_some(())?;
            fields.push(Span::new(start + 1..start + 1 + length, true));
            start += length + 3;
        } else {
            let field = rest.split(|byte| *byte == delimiter).next()?;
            (!field.trim_ascii_start().starts_with(&[quote])).then_some(())?;
            fields.push(Span::new(start..start + field.len(), false));
            start += field.len() + 1;
        }
    }
    Some(())
}

/// A bit for each of up to 64 bytes that is `wanted`. Fields are too short for a search for each to pay.
fn places(block: &[u8], wanted: u8) -> u64 {
    let mut padded = [!wanted; 64];
    padded[..block.len()].copy_from_slice(block);
    let flags = padded.map(|byte| u8::from(byte == wanted));
    // The product has the lowest bit of each of the eight bytes in its highest byte.
    let bits = |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rfold(0, |found, flags| found << 8 | bits(flags))
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use itertools::Itertools;

    use super::*;

    /// With a buffer of one byte, every state crosses the end of a buffer, and hardly a row is simple.
    fn read(text: &[u8], delimiter: u8, buffer: usize) -> Result<Vec<String>, String> {
        let mut records = Records::new(BufReader::with_capacity(buffer, text), delimiter, 1);
        let mut rows = Rows::default();
        while records.read(&mut rows).map_err(|error| error.to_string())? {}
        let shown = |(text, quoted): (&str, bool)| if quoted { format!("<{text}>") } else { text.to_owned() };
        Ok(rows.records().iter().map(|row| format!("{}:{}", row.line, row.fields().map(shown).join("|"))).collect())
    }

    fn rows(text: &str) -> Result<Vec<String>, String> {
        read(text.as_bytes(), b',', 1)
    }

    #[test]
    fn simple_rows_are_read_as_any_other() {
        let long = [b'x'; 61];
        let pieces: [&[u8]; 9] = [b",", b"\"", b" ", b"\t", b"\n", b"\r", b"\"a\"", b"\xc3", &long];
        for text in std::iter::repeat_n(pieces, 5).multi_cartesian_product().map(|pieces| pieces.concat()) {
            let text = [&text[..], b"\n"].concat();
            for delimiter in *b", " {
                assert_eq!(read(&text, delimiter, 512), read(&text, delimiter, 1), "{}", text.escape_ascii());
            }
        }
    }

    #[test]
    fn rows_know_their_lines_under_any_line_end() {
        let text = "a,b\r\n\r\n , \n\"x\r\n\"\"y\"\"\", \"1,2\" \r5\" nail,";
        assert_eq!(rows(text).unwrap(), ["1:a|b", "4:<x\r\n\"y\">|<1,2>", "6:5\" nail|"]);
    }

    #[test]
    fn a_stray_quote_does_not_join_rows() {
        for text in ["a\n\"open\nb\n", "a\n\"open\n\"b\"\n"] {
            assert!(rows(text).unwrap_err().contains("line 2: a quoted field"));
        }
    }
}
