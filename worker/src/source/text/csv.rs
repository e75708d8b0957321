//! CSV files: a header, then rows with as many fields.

use std::ops::Range;

use arrow::array::RecordBatch;
use calve_proto::plan::SourceFile;
use calve_proto::plan::rules::Matching;
use itertools::Itertools;

use super::csv_rows::Csv;
use super::rows::Rows;
use super::{Guess, Guesses, SAMPLE_ROWS, parts};
use crate::source::columns::{Columns, Names};
use crate::source::error::{Place, quote};
use crate::source::object::Object;
use crate::source::sink::Sink;
use crate::source::{Emit, Problem, Result};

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
    sink.is_part = task != (0..object.size);
    let is_tolerant = sink.is_tolerant();
    let reader = |object| Csv::open(object, file, Some(columns)).map(|csv| csv.tolerating(is_tolerant));
    let open = |first_rows| Loader::new(reader(object.clone())?, columns, first_rows, batch_size);
    // A later part needs the first rows only to tell what is wrong with the header.
    let head = if task.start == 0 { open(batch_size) } else { open(0).or_else(|_| open(batch_size)) };
    let mut head = head.map_err(|error| {
        if sink.is_part && sink.reports_faults() && error.is_of_input() { Problem::Cut.into() } else { error }
    })?;
    if !sink.is_part {
        return head.read(sink, emit);
    }
    let (delimiter, width) = (head.csv.dialect.delimiter, head.csv.width);
    let part = parts::resolve(&object, &task, |window| parts::first_row(window, delimiter, width))?;
    let outcome = match part.start {
        _ if part.is_empty() => Ok(()),
        0 => reader(object.clone().up_to(part.end)).and_then(|csv| {
            // The header may lie past the cut.
            if csv.width == head.csv.width { head.go_on_with(csv)?.read(sink, emit) } else { Err(Problem::Cut.into()) }
        }),
        _ => {
            let csv = head.csv.resumed(object.clone().blocking_part(part.clone()));
            head.go_on_with(csv).and_then(|loader| loader.read(sink, emit))
        }
    };
    match outcome {
        // A part does not know its lines, nor whether its cuts are to blame.
        Err(error) if error.is_of_input() => {
            if !sink.reports_faults() {
                open(batch_size)?.check(part, sink, emit)?;
            }
            Err(Problem::Cut.into())
        }
        outcome => outcome,
    }
}

/// Turns a file's rows into batches of the table.
struct Loader<'a> {
    csv: Csv,
    columns: &'a Columns,
    batch_size: usize,
    names: Vec<String>,
    positions: Vec<Option<usize>>,
    /// The next batch.
    rows: Rows,
}

impl<'a> Loader<'a> {
    fn new(mut csv: Csv, columns: &'a Columns, first_rows: usize, batch_size: usize) -> Result<Self> {
        let mut names = match &csv.header {
            Some(header) => header.clone(),
            None => {
                let filled = if csv.rules.matching() == Matching::Name { csv.width } else { columns.fields.len() };
                let names = columns.fields.iter().take(filled).map(|field| field.name.clone());
                names.pad_using(csv.width, |_| String::new()).collect()
            }
        };
        let (mut rows, mut positions) = (Rows::default(), Vec::new());
        if let Some(first) = names.first_mut() {
            if first.is_empty() && Names::new(&columns.fields).find(&default_name(0), "").is_ok() {
                *first = default_name(0);
            }
            // Rows of another width are a better clue to a title or a wrong delimiter than unknown names are.
            csv.fill(&mut rows, first_rows)?;
            let advice = match csv.is_of_sql {
                true => {
                    ". If this line is not the header, set SKIP_HEADER; to leave the column out, ERROR_ON_COLUMN_COUNT_MISMATCH = FALSE"
                }
                false => ". If this line is not the header, pass --skip-rows or --no-header",
            };
            let named = names.iter().map(String::as_str).enumerate().filter(|(_, name)| !name.is_empty());
            positions = columns.positions(named, advice).map_err(|error| error.at(Place::Line(csv.first_line)))?;
            csv.check_points(&columns.fields, &positions, &rows.records())?;
        }
        Ok(Self { csv, columns, batch_size, names, positions, rows })
    }

    /// Takes its rows from another reader of the same file.
    fn go_on_with(&mut self, csv: Csv) -> Result<&mut Self> {
        self.csv = csv;
        self.csv.fill(&mut self.rows, self.batch_size)?;
        Ok(self)
    }

    fn read(&mut self, sink: &mut Sink, emit: Emit) -> Result<()> {
        while !self.rows.is_empty() || self.csv.rejected.is_some() {
            if !self.rows.is_empty() && !emit(self.batch(sink)?) {
                break;
            }
            if let Some(error) = self.csv.rejected.take()
                && !emit(sink.reject(error)?)
            {
                break;
            }
            self.csv.fill(&mut self.rows, self.batch_size)?;
        }
        Ok(())
    }

    /// Gives the first error in the rows up to the end of `part`. Of those before it, no values are parsed.
    fn check(&mut self, part: Range<u64>, sink: &mut Sink, emit: Emit) -> Result<()> {
        // An empty batch only asks whether anyone is still waiting.
        while !self.rows.is_empty() && emit(sink.empty()) {
            if self.csv.offset() > part.start {
                self.batch(sink)?;
            }
            if self.csv.offset() >= part.end {
                break;
            }
            self.csv.fill(&mut self.rows, self.batch_size)?;
        }
        Ok(())
    }

    fn batch(&self, sink: &mut Sink) -> Result<RecordBatch> {
        let (csv, all) = (&self.csv, self.rows.records());
        sink.take(all.len(), Some(&|row| all[row].line), &|range| {
            let rows = &all[range];
            if !csv.rules.is_ragged && csv.rules.matching() != Matching::Fields {
                csv.check_unnamed(&self.names, rows)?;
            }
            let arrays = self.columns.fields.iter().zip(&self.positions).map(|(field, position)| {
                let values = |position| rows.iter().map(|row| csv.value(row, position)).collect_vec();
                position.map(|position| csv.spelling.column(&values(position), field)).transpose()
            });
            self.columns.assemble(arrays.try_collect()?, rows.len())
        })
    }
}

pub(in crate::source) fn guess(object: Object, file: &SourceFile) -> Result<Guesses> {
    let (mut csv, mut sample) = (Csv::open(object, file, None)?, Rows::default());
    if csv.rules.samples_all {
        return csv.guess_all();
    }
    csv.fill(&mut sample, SAMPLE_ROWS)?;
    let rows = sample.records();
    let guesses = (0..csv.width).map(|position| csv.guess(&rows, position)).collect_vec();
    let mut names = csv.header.clone().unwrap_or_else(|| (0..csv.width).map(default_name).collect());
    // Data frames write their index with no name.
    if names.first().is_some_and(String::is_empty) && !matches!(guesses.first(), Some(Guess::Empty)) {
        names[0] = default_name(0);
    }
    csv.check_unnamed(&names, &rows)?;
    if file.options.as_ref().is_none_or(|options| options.header.is_none()) {
        let typed =
            names.iter().zip(&guesses).filter(|(_, guess)| guess.is_typed()).map(|(name, _)| name).collect_vec();
        if let Some(first) = typed.first()
            && typed.iter().all(|name| Guess::of_text(name, &csv.spelling).is_typed())
        {
            return Err(Problem::NoHeader(quote(first)).at(Place::Line(csv.first_line)));
        }
    }
    csv.check_ends(&rows)?;
    Ok(Guesses::from_iter(names.into_iter().zip(guesses).filter(|(name, _)| !name.is_empty())))
}

fn default_name(position: usize) -> String {
    format!("column{}", position + 1)
}
