//! JSON files: objects one after another, usually one a line, or in one array.

use std::io::BufRead;

use calve_proto::plan::SourceFile;
use itertools::Itertools;
use serde_json::value::RawValue;

use super::{BATCH_BYTES, Guesses, MAX_ROW_BYTES, SAMPLE_ROWS, Spelling, nested};
use crate::source::columns::Columns;
use crate::source::error::{Place, quote};
use crate::source::object::Object;
use crate::source::{Emit, Error, Problem, Result};

pub(super) const FORMAT: &str = "JSON";

pub(in crate::source) fn read(
    object: Object,
    file: &SourceFile,
    columns: &Columns,
    batch_size: usize,
    emit: Emit,
) -> Result<()> {
    let spelling = Spelling::new(file, false, None);
    let mut objects = Objects::new(super::open(object, file, FORMAT)?);
    loop {
        let rows = objects.take(batch_size)?;
        if rows.is_empty() {
            return Ok(());
        }
        let texts = rows.iter().map(|(_, json)| Some(json.get())).collect_vec();
        let batch = nested::members(&texts, &columns.fields, &spelling)
            .and_then(|arrays| columns.assemble(arrays, rows.len()))
            .map_err(|error| error.locate(|index| Some(Place::Line(rows.get(index)?.0))))?;
        if !emit(batch) {
            return Ok(());
        }
    }
}

pub(in crate::source) fn guess(object: Object, file: &SourceFile) -> Result<Guesses> {
    let spelling = Spelling::new(file, false, None);
    let mut guesses = Guesses::default();
    for (line, json) in Objects::new(super::open(object, file, FORMAT)?).take(SAMPLE_ROWS)? {
        guesses.add_object(json.get(), &spelling, line, 1).map_err(|error| error.at(Place::Line(line)))?;
    }
    Ok(guesses)
}

/// Where the reader is, outside any object.
#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Start,
    Lines,
    InArray,
    AfterArray,
}

/// Finds where each object ends, and on which line it starts. Its syntax is left to `serde_json`.
struct Objects<R> {
    input: R,
    line: u64,
    after_return: bool,
    outside: Outside,
}

impl<R: BufRead> Objects<R> {
    fn new(input: R) -> Self {
        Self { input, line: 1, after_return: false, outside: Outside::Start }
    }

    fn take(&mut self, limit: usize) -> Result<Vec<(u64, Box<RawValue>)>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while rows.len() < limit && bytes < BATCH_BYTES {
            let Some((line, text)) = self.next_text()? else { break };
            bytes += text.len();
            let text = String::from_utf8(text).map_err(|_| Problem::NotUtf8.at(Place::Line(line)))?;
            let json = RawValue::from_string(text).map_err(|error| {
                let cause = error.to_string();
                let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
                Error::malformed(FORMAT, format!("{cause}, in the object that starts here")).at(Place::Line(line))
            })?;
            rows.push((line, json));
        }
        Ok(rows)
    }

    fn next_text(&mut self) -> Result<Option<(u64, Vec<u8>)>> {
        let (mut text, mut first_line) = (Vec::new(), self.line);
        let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
        loop {
            let chunk = self.input.fill_buf().map_err(|error| Error::of_io(FORMAT, error))?;
            if chunk.is_empty() {
                return match (text.is_empty(), self.outside) {
                    (true, Outside::InArray) => Err(Error::malformed(FORMAT, "the array is not closed")),
                    (is_empty, _) => Ok((!is_empty).then_some((first_line, text))),
                };
            }
            let (mut used, mut start, mut ended) = (0, 0, false);
            for &byte in chunk {
                used += 1;
                let second_half = std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n';
                self.line += u64::from(matches!(byte, b'\r' | b'\n') && !second_half);
                if depth == 0 {
                    start = used;
                    match (self.outside, byte) {
                        (_, b' ' | b'\t' | b'\r' | b'\n') | (Outside::InArray, b',') => {}
                        (Outside::Start, b'[') => self.outside = Outside::InArray,
                        (Outside::InArray, b']') => self.outside = Outside::AfterArray,
                        (Outside::Start | Outside::Lines | Outside::InArray, b'{') => {
                            self.outside = if self.outside == Outside::Start { Outside::Lines } else { self.outside };
                            (depth, start, first_line) = (1, used - 1, self.line);
                        }
                        _ => return Err(not_an_object(&chunk[used - 1..]).at(Place::Line(self.line))),
                    }
                    continue;
                }
                match (in_string, byte) {
                    _ if escaped => escaped = false,
                    (true, b'\\') => escaped = true,
                    (_, b'"') => in_string = !in_string,
                    (false, b'{') => depth += 1,
                    (false, b'}') => depth -= 1,
                    _ => {}
                }
                if depth == 0 {
                    ended = true;
                    break;
                }
            }
            text.extend_from_slice(&chunk[start..used]);
            self.input.consume(used);
            if ended {
                return Ok(Some((first_line, text)));
            }
            if text.len() > MAX_ROW_BYTES {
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
