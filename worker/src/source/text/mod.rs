//! CSV and JSON. Values stay text until they are parsed, once, to the type of their column.

pub(super) mod csv;
mod csv_rows;
mod dates;
mod dialect;
mod guess;
pub(super) mod json;
mod nested;
mod numbers;
mod objects;
pub(super) mod parts;
mod pattern;
mod records;
mod rows;
mod values;

use std::io::{BufRead, BufReader};

use calve_proto::plan::SourceFile;
pub(super) use dates::is_date_format;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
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

/// Snowflake writes `WINDOWS1252` and `ISO88591`, without the hyphens.
pub(super) fn encoding(label: &str) -> Option<&'static Encoding> {
    let label = label.to_ascii_lowercase();
    let spelled = [
        ("windows1", "windows-1"),
        ("windows8", "windows-8"),
        ("utf16", "utf-16"),
        ("latin-1", "latin1"),
        ("shiftjis", "shift_jis"),
        ("eucjp", "euc-jp"),
        ("euckr", "euc-kr"),
        ("koi8r", "koi8-r"),
    ];
    let label = spelled.iter().fold(label, |label, (short, whole)| label.replace(short, whole));
    Encoding::for_label_no_replacement(label.as_bytes())
}

/// The encoding of a file that is not in UTF-8.
fn other_encoding(file: &SourceFile) -> Option<&'static Encoding> {
    encoding(&file.options.as_ref()?.encoding).filter(|it| *it != encoding_rs::UTF_8)
}

/// The file's text, after any byte-order mark.
fn open(object: Object, file: &SourceFile, format: &'static str) -> Result<Box<dyn BufRead>> {
    const MARK: &[u8] = "\u{feff}".as_bytes();
    let mut input = object.blocking_reader(file)?;
    if let Some(encoding) = other_encoding(file) {
        input = Box::new(BufReader::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(input)));
    }
    if input.fill_buf().map_err(|error| Error::of_io(format, error))?.starts_with(MARK) {
        input.consume(MARK.len());
    }
    Ok(input)
}
