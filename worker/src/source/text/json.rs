//! JSON files: objects one after another, usually one a line, or in one array.

use std::io::BufRead;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use calve_proto::plan::SourceFile;
use itertools::Itertools;

use super::objects::{Batch, Objects};
use super::{Guesses, SAMPLE_ROWS, Spelling, nested, parts};
use crate::source::columns::Columns;
use crate::source::error::Place;
use crate::source::object::Object;
use crate::source::sink::Sink;
use crate::source::{Emit, Error, Problem, Result};

pub(super) const FORMAT: &str = "JSON";
/// A batch's text is read again for each column, and so should stay in the processor's cache.
const MOST_BATCH_ROWS: usize = 1024;

/// Reads the rows of a task, which is the whole file or one of its [`parts`].
pub(in crate::source) fn read(
    object: Object,
    file: &SourceFile,
    task: Range<u64>,
    columns: &Columns,
    batch_size: usize,
    sink: &mut Sink,
    emit: Emit,
) -> Result<()> {
    let open = |object| super::open(object, file, FORMAT);
    let mut part = task;
    if part != (0..object.size) {
        // Only a file of objects one after another is cut, where a line starts with one.
        let mut head = open(object.clone())?;
        let is_lines =
            head.fill_buf().map_err(|error| Error::of_io(FORMAT, error))?.trim_ascii_start().starts_with(b"{");
        let first_row = |window: &[u8]| memchr::memmem::find(window, b"\n{").filter(|_| is_lines).map(|end| end + 1);
        part = parts::resolve(&object, &part, first_row)?;
    }
    sink.is_part = part != (0..object.size);
    let input = if part.start == 0 { open(object.up_to(part.end))? } else { object.blocking_part(part) };
    match read_from(input, file, columns, batch_size, sink, emit) {
        Err(error) if sink.is_part && error.is_of_input() => Err(Problem::Cut.into()),
        outcome => outcome,
    }
}

pub(in crate::source) fn read_from(
    input: impl BufRead,
    file: &SourceFile,
    columns: &Columns,
    batch_size: usize,
    sink: &mut Sink,
    emit: Emit,
) -> Result<()> {
    let (spelling, mut objects, mut batch) =
        (Spelling::new(file, false, None), Objects::new(input, sink.is_tolerant()), Batch::default());
    while objects.fill(&mut batch, batch_size.min(MOST_BATCH_ROWS))? {
        if columns.rules.refuses_array && objects.is_array() {
            return Err(Problem::OuterArray.into());
        }
        if !emit(
            sink.take(batch.len(), Some(&|row| batch.line(row)), &|rows| convert(&batch, rows, columns, &spelling))?,
        ) {
            break;
        }
    }
    Ok(())
}

fn convert(batch: &Batch, rows: Range<usize>, columns: &Columns, spelling: &Spelling) -> Result<RecordBatch> {
    let text = |(index, row)| batch.get(row).map(Some).map_err(|error| error.at(Place::Index(index)));
    let texts: Vec<_> = rows.enumerate().map(text).try_collect()?;
    let arrays = match columns.takes_whole_rows() {
        true => vec![Some(Arc::new(StringViewArray::from_iter(texts.iter().copied())) as _)],
        false => nested::members(&texts, &columns.names(), spelling)?,
    };
    columns.assemble(arrays, texts.len())
}

pub(in crate::source) fn guess(object: Object, file: &SourceFile) -> Result<Guesses> {
    guess_from(super::open(object, file, FORMAT)?, file, file.rules.as_ref().is_some_and(|rules| rules.samples_all))
}

/// A look at `all` rows comes before a load, which will report the bad ones.
pub(in crate::source) fn guess_from(input: impl BufRead, file: &SourceFile, all: bool) -> Result<Guesses> {
    let (spelling, mut objects, mut batch) =
        (Spelling::new(file, false, None), Objects::new(input, all), Batch::default());
    let mut guesses = Guesses::default();
    while objects.fill(&mut batch, SAMPLE_ROWS)? {
        for row in 0..batch.len() {
            let added = batch.get(row).and_then(|json| guesses.add_object(json, &spelling, batch.line(row), 1));
            match added {
                Err(error) if all && !matches!(error.problem(), Problem::ManyColumns) => {}
                added => added.map_err(|error| error.at(Place::Line(batch.line(row))))?,
            }
        }
        if !all {
            break;
        }
    }
    Ok(guesses)
}
