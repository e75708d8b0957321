//! Finds where each object of a JSON file ends, and on which line it starts. Its syntax is left to `serde_json`.

use std::io::BufRead;
use std::ops::Range;

use memchr::memchr3;

use super::json::FORMAT;
use super::{BATCH_BYTES, MAX_ROW_BYTES};
use crate::source::error::{Place, quote};
use crate::source::{Error, Problem, Result};

/// Where the reader is, outside any object.
#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Start,
    Lines,
    InArray,
    AfterArray,
}

/// Objects, kept in one text.
#[derive(Default)]
pub(super) struct Batch {
    text: Vec<u8>,
    rows: Vec<(u64, Range<usize>)>,
}

impl Batch {
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn line(&self, row: usize) -> u64 {
        self.rows[row].0
    }

    pub(super) fn get(&self, row: usize) -> Result<&str> {
        Ok(str::from_utf8(&self.text[self.rows[row].1.clone()]).map_err(|_| Problem::NotUtf8)?)
    }
}

pub(super) struct Objects<R> {
    input: R,
    line: u64,
    after_return: bool,
    outside: Outside,
    /// Whether a broken line is a row of its own, to be rejected. That ends once an object has had several lines.
    resumes: bool,
}

impl<R: BufRead> Objects<R> {
    pub(super) fn new(input: R, resumes: bool) -> Self {
        Self { input, line: 1, after_return: false, outside: Outside::Start, resumes }
    }

    pub(super) fn is_array(&self) -> bool {
        matches!(self.outside, Outside::InArray | Outside::AfterArray)
    }

    /// Replaces the batch's objects with the next ones, and says whether there were any.
    pub(super) fn fill(&mut self, batch: &mut Batch, limit: usize) -> Result<bool> {
        batch.text.clear();
        batch.rows.clear();
        while batch.len() < limit && batch.text.len() < BATCH_BYTES {
            let start = batch.text.len();
            let line = match self.next_flat(&mut batch.text)? {
                None => self.next_any(&mut batch.text)?,
                flat => flat,
            };
            let Some(line) = line else { break };
            batch.rows.push((line, start..batch.text.len()));
        }
        Ok(batch.len() > 0)
    }

    /// The usual row: a line with no brace between its first and its last, all in the buffer.
    fn next_flat(&mut self, text: &mut Vec<u8>) -> Result<Option<u64>> {
        let chunk = self.input.fill_buf().map_err(|error| Error::of_io(FORMAT, error))?;
        let ([b'\n', b'{', rest @ ..], Outside::Lines, false) = (chunk, self.outside, self.after_return) else {
            return Ok(None);
        };
        match memchr3(b'{', b'}', b'\n', rest) {
            Some(end) if rest[end..].starts_with(b"}\n") => {
                text.extend_from_slice(&chunk[1..end + 3]);
                self.input.consume(end + 3);
                self.line += 1;
                Ok(Some(self.line))
            }
            _ => Ok(None),
        }
    }

    fn next_any(&mut self, text: &mut Vec<u8>) -> Result<Option<u64>> {
        let (before, mut first_line) = (text.len(), self.line);
        let (mut depth, mut in_string, mut escaped, mut is_junk) = (0_usize, false, false, false);
        let mut at_line_start = false;
        loop {
            let chunk = self.input.fill_buf().map_err(|error| Error::of_io(FORMAT, error))?;
            if chunk.is_empty() {
                let has_lines = self.line > first_line + u64::from(at_line_start);
                return match (depth, self.outside) {
                    (0, Outside::InArray) => Err(Error::malformed(FORMAT, "the array is not closed")),
                    (1.., _) if self.resumes && has_lines => {
                        Err(Error::malformed(FORMAT, "the object that starts here is not closed")
                            .at(Place::Line(first_line)))
                    }
                    _ => Ok((depth > 0).then_some(first_line)),
                };
            }
            let (mut used, mut start, mut ended) = (0, 0, false);
            for &byte in chunk {
                let is_line_end = matches!(byte, b'\r' | b'\n');
                if depth > 0 && self.resumes && self.outside == Outside::Lines {
                    ended = (is_line_end && is_junk) || (at_line_start && (byte == b'{' || in_string));
                    if ended {
                        break;
                    }
                }
                (used, at_line_start) = (used + 1, is_line_end);
                let second_half = std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n';
                self.line += u64::from(is_line_end && !second_half);
                if depth == 0 {
                    start = used;
                    match (self.outside, byte) {
                        (_, b' ' | b'\t' | b'\r' | b'\n') | (Outside::InArray, b',') => continue,
                        (Outside::Start, b'[') => self.outside = Outside::InArray,
                        (Outside::InArray, b']') => self.outside = Outside::AfterArray,
                        (Outside::InArray, b'{') => depth = 1,
                        (Outside::Start | Outside::Lines, b'{') => (self.outside, depth) = (Outside::Lines, 1),
                        (Outside::Lines, _) if self.resumes => (depth, is_junk) = (1, true),
                        _ => return Err(not_an_object(&chunk[used - 1..]).at(Place::Line(self.line))),
                    }
                    (start, first_line) = (used - depth, self.line);
                    continue;
                }
                match (in_string, byte) {
                    _ if is_junk => {}
                    _ if escaped => escaped = false,
                    (true, b'\\') => escaped = true,
                    (_, b'"') => in_string = !in_string,
                    (false, b'{') => depth += 1,
                    (false, b'}') => depth -= 1,
                    _ => {}
                }
                if depth == 0 {
                    (ended, self.resumes) = (true, self.resumes && self.line == first_line);
                    break;
                }
            }
            text.extend_from_slice(&chunk[start..used]);
            self.input.consume(used);
            if ended {
                return Ok(Some(first_line));
            }
            if text.len() - before > MAX_ROW_BYTES {
                return Err(Problem::LongRow.at(Place::Line(first_line)));
            }
        }
    }
}

fn not_an_object(rest: &[u8]) -> Error {
    let line = rest.split(|byte| *byte == b'\n').next().unwrap_or(rest);
    match std::str::from_utf8(line) {
        Ok(line) => Error::malformed(FORMAT, format!("each row must be an object, but here is {}", quote(line))),
        Err(_) => Problem::NotUtf8.into(),
    }
}
