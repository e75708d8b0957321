//! Prints rows to standard output as they arrive, and everything else to standard error.

mod csv;
mod excerpt;
mod json;
mod table;

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use calve_worker::render::Values;
use futures::{Stream, TryStreamExt};

pub(crate) use self::excerpt::excerpt;
use crate::error::{Error, Result};

const FLUSH_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Csv,
    Json,
}

/// Writes nothing before its first row or its end, so a statement that fails at once prints only its error.
trait Printer {
    fn row(&mut self, columns: &[Values<'_>], row: usize, out: &mut String) -> Result<()>;
    fn finish(&mut self, out: &mut String);
}

/// The width of the terminal that a stream goes to, if it does.
pub(crate) fn window(stream: impl AsFd) -> Option<usize> {
    terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into())
}

/// Gives the number of rows.
pub(crate) async fn print(
    out: &mut impl Write,
    window: Option<usize>,
    format: Format,
    schema: &Schema,
    mut batches: impl Stream<Item = Result<RecordBatch>> + Unpin,
) -> Result<usize> {
    let mut printer: Box<dyn Printer> = match format {
        Format::Table => Box::new(table::Table::new(schema, window)),
        Format::Csv => Box::new(csv::Csv::new(schema)),
        Format::Json => Box::new(json::Json::new(schema)),
    };
    let (mut text, mut rows) = (String::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        let columns = schema.fields().iter().zip(batch.columns()).map(|(field, array)| Values::new(field, array));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            printer.row(&columns, row, &mut text)?;
            if text.len() >= FLUSH_BYTES {
                flush(out, &mut text)?;
                // Lets Ctrl-C in, however fast the rows arrive.
                tokio::task::yield_now().await;
            }
        }
        flush(out, &mut text)?;
        rows += batch.num_rows();
    }
    printer.finish(&mut text);
    flush(out, &mut text).map(|()| rows)
}

fn flush(out: &mut impl Write, text: &mut String) -> Result<()> {
    write(out, text.as_bytes()).map(|()| text.clear())
}

pub(crate) fn write(out: &mut impl Write, bytes: &[u8]) -> Result<()> {
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|cause| {
        if cause.kind() == io::ErrorKind::BrokenPipe { Error::OutputClosed } else { Error::Write(cause) }
    })
}

/// A status line or an error. If standard error is closed there is nowhere to say so.
pub(crate) fn note(message: impl Display) {
    let _ = io::stderr().write_all((printable(&message.to_string()) + "\n").as_bytes());
}

/// Spells out the characters that would drive a terminal, or reorder its text. Line feeds stay.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (character.is_control() && character != '\n') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

#[cfg(test)]
mod tests;
