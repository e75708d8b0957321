//! CSV and JSON. Values stay text until they are parsed, once, to the type of their column.

pub(super) mod csv;
mod dates;
mod dialect;
mod guess;
pub(super) mod json;
mod nested;
mod numbers;
pub(super) mod parts;
mod records;
mod rows;
mod values;

use std::io::BufRead;

use calve_proto::plan::SourceFile;
pub(super) use dates::is_date_format;
pub(super) use guess::{Guess, Guesses};
pub(super) use values::Spelling;

use super::object::Object;
use super::{Error, Result};

pub(super) const MAX_ROW_BYTES: usize = 64 << 20;

/// A batch of wide rows ends early, at this much text.
const BATCH_BYTES: usize = 8 << 20;

/// Types are guessed from this many rows of each file, or from one batch's worth of text if that is less.
const SAMPLE_ROWS: usize = 20_000;

/// As `str::trim`, and quick where there is nothing to trim.
#[inline]
fn trim(text: &str) -> &str {
    let is_visible = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    if is_visible(text.as_bytes().first()) && is_visible(text.as_bytes().last()) { text } else { text.trim() }
}

/// The file's text, after any byte-order mark.
fn open(object: Object, file: &SourceFile, format: &'static str) -> Result<Box<dyn BufRead>> {
    const MARK: &[u8] = "\u{feff}".as_bytes();
    let mut input = object.blocking_reader(file)?;
    if input.fill_buf().map_err(|error| Error::of_io(format, error))?.starts_with(MARK) {
        input.consume(MARK.len());
    }
    Ok(input)
}
