//! CSV files: a header, then rows with as many fields.

use std::io::{BufRead, Cursor, Read};
use std::ops::Range;

use arrow::array::RecordBatch;
use calve_iceberg::{Field, PrimitiveType};
use calve_proto::plan::SourceFile;
use itertools::Itertools;

use super::dialect::{Dialect, HEAD_BYTES};
use super::numbers::Number;
use super::records::Records;
use super::rows::{Record, Rows, Span};
use super::{BATCH_BYTES, Guess, Guesses, SAMPLE_ROWS, Spelling, parts, trim};
use crate::source::columns::{Columns, Names};
use crate::source::error::{Place, quote};
use crate::source::object::Object;
use crate::source::{Emit, Error, Problem, Result};

const FORMAT: &str = "CSV";

/// Reads the rows of a task, which is the whole file or one of its [`parts`].
pub(in crate::source) fn read(
    object: Object,
    file: &SourceFile,
    task: Range<u64>,
    columns: &Columns,
    batch_size: usize,
    emit: Emit,
) -> Result<()> {
    let open = |first_rows| Loader::new(Csv::open(object.clone(), file)?, columns, first_rows, batch_size);
    // A later part needs the first rows only to tell what is wrong with the header.
    let mut head = if task.start == 0 { open(batch_size) } else { open(0).or_else(|_| open(batch_size)) }?;
    if task == (0..object.size) {
        return head.read(emit);
    }
    let part = parts::resolve(&object, &task, head.csv.dialect.delimiter, head.csv.width)?;
    let outcome = match part.start {
        _ if part.is_empty() => Ok(()),
        0 => Csv::open(object.clone().up_to(part.end), file).and_then(|csv| {
            // The header may lie past the cut.
            if csv.width == head.csv.width { head.go_on_with(csv)?.read(emit) } else { Err(Problem::Cut.into()) }
        }),
        _ => {
            let csv = head.csv.resumed(object.clone().blocking_part(part.clone()));
            head.go_on_with(csv).and_then(|loader| loader.read(emit))
        }
    };
    match outcome {
        // A part does not know its lines, nor whether its cuts are to blame.
        Err(error) if !matches!(error.problem(), Problem::Storage(_) | Problem::Changed) => {
            open(batch_size)?.check(part, emit)?;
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
            None => columns
                .fields
                .iter()
                .take(csv.width)
                .map(|field| field.name.clone())
                .pad_using(csv.width, |_| String::new())
                .collect(),
        };
        let (mut rows, mut positions) = (Rows::default(), Vec::new());
        if let Some(first) = names.first_mut() {
            if first.is_empty() && Names::new(&columns.fields).find(&default_name(0), "").is_ok() {
                *first = default_name(0);
            }
            // Rows of another width are a better clue to a title or a wrong delimiter than unknown names are.
            csv.fill(&mut rows, first_rows)?;
            let advice = ". If this line is not the header, pass --skip-rows or --no-header";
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

    fn read(&mut self, emit: Emit) -> Result<()> {
        while !self.rows.is_empty() && emit(self.batch()?) {
            self.csv.fill(&mut self.rows, self.batch_size)?;
        }
        Ok(())
    }

    /// Gives the first error in the rows up to the end of `part`. Of those before it, no values are parsed.
    fn check(&mut self, part: Range<u64>, emit: Emit) -> Result<()> {
        // An empty batch only asks whether anyone is still waiting.
        while !self.rows.is_empty() && emit(self.columns.empty()) {
            if self.csv.offset() > part.start {
                self.batch()?;
            }
            if self.csv.offset() >= part.end {
                break;
            }
            self.csv.fill(&mut self.rows, self.batch_size)?;
        }
        Ok(())
    }

    fn batch(&self) -> Result<RecordBatch> {
        let (csv, rows) = (&self.csv, self.rows.records());
        csv.check_unnamed(&self.names, &rows)?;
        let arrays = self.columns.fields.iter().zip(&self.positions).map(|(field, position)| {
            let values = |position| rows.iter().map(|row| csv.value(row, position)).collect_vec();
            position.map(|position| csv.spelling.column(&values(position), field)).transpose()
        });
        let batch = arrays.try_collect().and_then(|arrays| self.columns.assemble(arrays, rows.len()));
        batch.map_err(|error| error.locate(|index| Some(Place::Line(rows.get(index)?.line))))
    }
}

pub(in crate::source) fn guess(object: Object, file: &SourceFile) -> Result<Guesses> {
    let (mut csv, mut sample) = (Csv::open(object, file)?, Rows::default());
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

struct Csv {
    records: Records<Box<dyn BufRead>>,
    dialect: Dialect,
    spelling: Spelling,
    header: Option<Vec<String>>,
    /// A row that has been read but not handed out.
    held: Rows,
    /// The blank lines above `held` that have yet to be handed out as nulls.
    blanks: Range<u64>,
    first_line: u64,
    /// The number of fields in the first row, and zero for an empty file.
    width: usize,
    /// The bytes of the lines that were skipped.
    skipped: u64,
}

impl Csv {
    fn open(object: Object, file: &SourceFile) -> Result<Self> {
        let options = file.options.clone().unwrap_or_default();
        let mut input = super::open(object, file, FORMAT)?.take(u64::MAX);
        let io = |error| Error::of_io(FORMAT, error);
        let mut line = 1 + u64::from(options.skip_rows);
        let mut delimiter = options.delimiter.bytes().next();
        // Excel takes the delimiter from such a first line.
        if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = *input.fill_buf().map_err(io)? {
            delimiter = delimiter.or(Some(named).filter(u8::is_ascii));
            line = line.max(2);
        }
        for _ in 1..line {
            if !skip_line(&mut input).map_err(io)? {
                return Err(Problem::Option { option: "--skip-rows", reason: "leaves nothing of the file" }.into());
            }
        }
        let (skipped, mut head) = (u64::MAX - input.limit(), Vec::new());
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(io)?;
        let dialect = Dialect::of(&head, delimiter)?;
        let mut records = Records::new(Box::new(Cursor::new(head).chain(input)) as _, dialect.delimiter, line);

        let mut held = Rows::default();
        let width = loop {
            held.clear();
            if !records.read(&mut held)? {
                break 0;
            }
            let first = held.last();
            // A row of empty strings can be data, but not a header.
            if options.header == Some(false)
                || first.fields().any(|(name, _)| !name.trim().is_empty())
                || first.len() == 1
            {
                break first.len();
            }
        };
        let first_line = held.last().line;
        let header = (options.header != Some(false)).then(|| {
            let names = held.last().fields().map(|(name, _)| name.trim().to_owned()).collect_vec();
            held.clear();
            names
        });
        if header.iter().flatten().any(|name| name.contains('\0')) {
            return Err(Problem::NotUtf8.at(Place::Line(first_line)));
        }
        let spelling = Spelling::new(file, options.decimal_comma, options.thousands.chars().next());
        Ok(Self { records, dialect, spelling, header, held, blanks: 0..0, first_line, width, skipped })
    }

    /// A reader of later rows of the same file. Its lines are not the file's.
    fn resumed(&self, input: Box<dyn BufRead>) -> Self {
        Self {
            records: Records::new(input, self.dialect.delimiter, 1),
            spelling: self.spelling.clone(),
            header: self.header.clone(),
            held: Rows::default(),
            blanks: 0..0,
            ..*self
        }
    }

    /// How much of the file has been read, not counting a byte-order mark.
    fn offset(&self) -> u64 {
        self.skipped + self.records.offset()
    }

    /// Adds the next row, and says whether there was one. In a file of one column a blank line is how a null is
    /// written, so it is a row if a value follows it.
    fn next_row(&mut self, rows: &mut Rows) -> Result<bool> {
        if self.held.is_empty() {
            let start = self.records.line();
            if !self.records.read(rows)? {
                return Ok(false);
            }
            let row = rows.last();
            if self.repeats_header(row) {
                return Err(Problem::RepeatedHeader { header_line: self.first_line }.at(Place::Line(row.line)));
            }
            if self.width > 1 || row.line == start {
                return Ok(true);
            }
            self.blanks = start..row.line;
            rows.move_last_to(&mut self.held);
        }
        match self.blanks.next() {
            Some(line) => rows.push(line, "", &[Span::new(0..0, false)]),
            None => self.held.move_last_to(rows),
        }
        Ok(true)
    }

    fn repeats_header(&self, row: Record) -> bool {
        // The second of two joined files brings its byte order mark along.
        let texts = row.fields().map(|(text, _)| trim(text.trim_start_matches('\u{feff}')));
        self.header.as_ref().is_some_and(|header| texts.eq(header.iter().map(String::as_str)))
    }

    /// Replaces `rows` with the next ones.
    fn fill(&mut self, rows: &mut Rows, limit: usize) -> Result<()> {
        rows.clear();
        while rows.len() < limit && rows.bytes() < BATCH_BYTES && self.next_row(rows)? {
            let row = rows.last();
            if row.len() != self.width {
                let problem = Problem::FieldCount { found: row.len(), expected: self.width, above: row.line - 1 };
                return Err(problem.at(Place::Line(row.line)));
            }
        }
        Ok(())
    }

    #[inline]
    fn value<'a>(&self, row: &Record<'a>, position: usize) -> Option<&'a str> {
        let (text, quoted) = row.field(position);
        let text =
            if self.dialect.spaced && !quoted && position > 0 { text.strip_prefix(' ').unwrap_or(text) } else { text };
        ((quoted || !text.is_empty()) && !self.spelling.is_null(text)).then_some(text)
    }

    fn guess(&self, rows: &[Record], position: usize) -> Guess {
        let mut guess = Guess::Empty;
        for (row, value) in rows.iter().filter_map(|row| Some((row, self.value(row, position)?))) {
            guess.merge(Guess::of_text(value, &self.spelling).on_line(row.line));
            if matches!(guess, Guess::String) {
                break;
            }
        }
        guess
    }

    /// A report's row of units would make every column text, and its row of totals would be counted twice.
    fn check_ends(&self, rows: &[Record]) -> Result<()> {
        let [first, _, .., last] = rows else { return Ok(()) };
        let refuse =
            |row: &Record, looks, value| Err(Problem::NotData { looks, value: quote(value) }.at(Place::Line(row.line)));
        let label = last.fields().map(|(text, _)| text.trim()).find(|text| !text.is_empty()).unwrap_or_default();
        if ["total", "totals", "grand total"].iter().any(|word| label.trim_end_matches(':').eq_ignore_ascii_case(word))
        {
            return refuse(last, "totals", label);
        }
        let is_typed = |rows, position| self.guess(rows, position).is_typed();
        if !(0..self.width).any(|position| is_typed(&rows[..1], position)) {
            let numbers =
                (0..self.width).filter(|position| matches!(self.guess(&rows[1..], *position), Guess::Number(_)));
            let mut units = numbers.filter_map(|position| self.value(first, position));
            if let Some(unit) = units.find(|text| !text.contains(|c: char| c.is_ascii_digit())) {
                return refuse(first, "units, or nulls that need --null", unit);
            }
        }
        Ok(())
    }

    /// Semicolons are used where 1.234 is over a thousand. A point is taken for a decimal one only if some number shows
    /// that it is.
    fn check_points(&self, fields: &[Field], positions: &[Option<usize>], rows: &[Record]) -> Result<()> {
        if self.dialect.delimiter != b';' || self.spelling.marks.are_given() {
            return Ok(());
        }
        let mut unclear = None;
        for (field, position) in fields.iter().zip(positions) {
            use PrimitiveType::{Decimal, Double, Float};
            let (Some(Float | Double | Decimal { .. }), Some(position)) = (field.field_type.as_primitive(), position)
            else {
                continue;
            };
            for (row, text) in
                rows.iter().map(|row| (row, row.field(*position).0.trim())).filter(|(_, text)| text.contains('.'))
            {
                if !Number::parse(text).is_some_and(|number| number.may_be_grouped()) {
                    return Ok(());
                }
                unclear.get_or_insert((row.line, field, text));
            }
        }
        unclear.map_or(Ok(()), |(line, field, text)| {
            Err(Problem::Point { column: quote(&field.name), value: quote(text) }.at(Place::Line(line)))
        })
    }

    /// A column with no name, as a delimiter at the end of each line makes, is passed over only if it is empty.
    fn check_unnamed(&self, names: &[String], rows: &[Record]) -> Result<()> {
        for position in names.iter().positions(String::is_empty) {
            if let Some(row) = rows.iter().find(|row| !row.field(position).0.trim().is_empty()) {
                let problem = match self.header {
                    Some(_) => Problem::Unnamed {
                        field: position + 1,
                        value: quote(row.field(position).0),
                        above: row.line - 1,
                    },
                    None => Problem::FieldCount { found: self.width, expected: position, above: row.line - 1 },
                };
                return Err(problem.at(Place::Line(row.line)));
            }
        }
        Ok(())
    }
}

/// Passes over a line, whatever ends it, and says whether anything did.
fn skip_line(input: &mut impl BufRead) -> std::io::Result<bool> {
    let end = input.by_ref().bytes().find(|byte| matches!(byte, Ok(b'\r' | b'\n') | Err(_))).transpose()?;
    if end == Some(b'\r') && input.fill_buf()?.starts_with(b"\n") {
        input.consume(1);
    }
    Ok(end.is_some())
}
