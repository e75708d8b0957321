//! Reads the rows of a CSV file, and finds those that are not what they should be.

use std::io::{BufRead, Cursor, Read};
use std::ops::Range;

use calve_iceberg::{Field, PrimitiveType};
use calve_proto::plan::rules::Matching;
use calve_proto::plan::{Rules, SourceFile};
use itertools::Itertools;

use super::dialect::{Dialect, HEAD_BYTES};
use super::numbers::Number;
use super::records::Records;
use super::rows::{Record, Rows, Span};
use super::{BATCH_BYTES, Guess, Guesses, SAMPLE_ROWS, Spelling, dialect, trim};
use crate::source::columns::Columns;
use crate::source::error::{Place, quote};
use crate::source::object::Object;
use crate::source::{Error, Problem, Result};

const FORMAT: &str = "CSV";

pub(super) struct Csv {
    records: Records<Box<dyn BufRead>>,
    pub(super) dialect: Dialect,
    pub(super) spelling: Spelling,
    pub(super) header: Option<Vec<String>>,
    /// A row that has been read but not handed out.
    held: Rows,
    /// The blank lines above `held` that have yet to be handed out as nulls.
    blanks: Range<u64>,
    pub(super) first_line: u64,
    /// The number of fields in the first row, and zero for an empty file.
    pub(super) width: usize,
    /// The bytes of the lines that were skipped.
    skipped: u64,
    pub(super) rules: Rules,
    pub(super) is_of_sql: bool,
    /// Whether a bad row only ends its batch, and is then `rejected`.
    is_tolerant: bool,
    pub(super) rejected: Option<Error>,
}

impl Csv {
    pub(super) fn open(object: Object, file: &SourceFile, columns: Option<&Columns>) -> Result<Self> {
        let (options, rules) = (file.options.clone().unwrap_or_default(), file.rules.clone().unwrap_or_default());
        let mut input = super::open(object, file, FORMAT)?.take(u64::MAX);
        let io = |error| Error::of_io(FORMAT, error);
        let mut line = 1 + u64::from(options.skip_rows);
        let mut delimiter = options.delimiter.bytes().next();
        // Excel takes the delimiter from such a first line.
        if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = *input.fill_buf().map_err(io)? {
            delimiter = delimiter.or(Some(named).filter(u8::is_ascii));
            line = line.max(2);
        }
        let mut above = [true; 256];
        for _ in 1..line {
            if !skip_line(&mut input, &mut above).map_err(io)? {
                return Err(Problem::Option { option: "--skip-rows", reason: "leaves nothing of the file" }.into());
            }
        }
        let (skipped, mut head) = (u64::MAX - input.limit(), Vec::new());
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(io)?;
        // No text in UTF-8 has the last of all bytes.
        let quote = rules.quote.as_ref().map_or(b'"', |quote| quote.bytes().next().unwrap_or(u8::MAX));
        let dialect = Dialect::of(&head, delimiter, quote)?;
        // Where no columns tell the width, the header of a single one would go unnoticed.
        if rules.matching() == Matching::Fields
            && delimiter.is_none()
            && dialect.delimiter != b','
            && !above[usize::from(dialect.delimiter)]
        {
            return Err(Problem::Delimiters(',', dialect.delimiter.into()).into());
        }
        let first_rows = dialect::first_rows(&head, dialect.delimiter, quote);
        let mut records =
            Records::new(Box::new(Cursor::new(head).chain(input)) as _, dialect.delimiter, line).quoted_by(quote);

        let mut held = Rows::default();
        let mut width = loop {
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
        let mut has_header = options.header != Some(false);
        if let Some(columns) = columns.filter(|_| rules.matching() == Matching::Position && width > 0) {
            has_header = has_header && names_columns(held.last(), columns)?;
            let is_header =
                |row: &Record| row.len() >= columns.fields.len() && names_columns(*row, columns).unwrap_or(false);
            if let Some(row) =
                first_rows.records().into_iter().find(is_header).filter(|_| !has_header && options.header.is_none())
            {
                let line = row.line + line - 1;
                return Err(Problem::LateHeader(line).at(Place::Line(line)));
            }
            // A delimiter at the end of each line makes one more field.
            let has_more = held.last().fields().skip(columns.fields.len()).any(|(text, _)| !text.trim().is_empty());
            if !has_header && (width < columns.fields.len() || has_more) {
                width = columns.fields.len();
            }
        }
        let header = has_header.then(|| {
            let names = held.last().fields().map(|(name, _)| name.trim().to_owned()).collect_vec();
            held.clear();
            names
        });
        if header.iter().flatten().any(|name| name.contains('\0')) {
            return Err(Problem::NotUtf8.at(Place::Line(first_line)));
        }
        let mut spelling = Spelling::new(file, options.decimal_comma, options.thousands.chars().next());
        // Only a column's type tells 1,5 from a list, and only with semicolons does `check_points` guard 1.234.
        spelling.marks.takes_clear_comma =
            columns.is_some() && !file.guessed_types && dialect.delimiter == b';' && !spelling.marks.are_given();
        Ok(Self {
            records,
            dialect,
            spelling,
            header,
            held,
            blanks: 0..0,
            first_line,
            width,
            skipped,
            rules,
            is_of_sql: file.rules.is_some(),
            is_tolerant: false,
            rejected: None,
        })
    }

    pub(super) fn tolerating(self, is_tolerant: bool) -> Self {
        Self { is_tolerant, ..self }
    }

    /// A reader of later rows of the same file. Its lines are not the file's.
    pub(super) fn resumed(&self, input: Box<dyn BufRead>) -> Self {
        Self {
            records: Records::new(input, self.dialect.delimiter, 1),
            spelling: self.spelling.clone(),
            header: self.header.clone(),
            held: Rows::default(),
            blanks: 0..0,
            rules: self.rules.clone(),
            rejected: None,
            ..*self
        }
    }

    /// How much of the file has been read, not counting a byte-order mark.
    pub(super) fn offset(&self) -> u64 {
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
                let error = Problem::RepeatedHeader { header_line: self.first_line }.at(Place::Line(row.line));
                rows.pop();
                return Err(error);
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
    pub(super) fn fill(&mut self, rows: &mut Rows, limit: usize) -> Result<()> {
        rows.clear();
        while rows.len() < limit && rows.bytes() < BATCH_BYTES {
            match self
                .next_row(rows)
                .and_then(|more| if more { self.check_width(rows).map(|()| more) } else { Ok(more) })
            {
                Ok(true) => {}
                Ok(false) => break,
                // After a bad quote, nothing tells where the next row starts.
                Err(error) if self.is_tolerant && is_of_one_row(error.problem()) => {
                    self.rejected = Some(error);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Takes the last row back if it has another number of fields.
    fn check_width(&self, rows: &mut Rows) -> Result<()> {
        let (found, line, expected) = (rows.last().len(), rows.last().line, self.width);
        if found == expected || self.rules.is_ragged {
            return Ok(());
        }
        rows.pop();
        let problem = match self.header.is_none() && self.rules.matching() == Matching::Position {
            true => Problem::Width { found, expected, line },
            false => Problem::FieldCount { found, expected, above: line - 1 },
        };
        Err(problem.at(Place::Line(line)))
    }

    /// Comes before a load, which will report the bad rows.
    pub(super) fn guess_all(mut self) -> Result<Guesses> {
        let (names, mut rows) = (self.header.clone().unwrap_or_default(), Rows::default());
        let mut guesses = names.iter().map(|_| Guess::Empty).collect_vec();
        self.is_tolerant = true;
        loop {
            self.fill(&mut rows, SAMPLE_ROWS)?;
            if self.rejected.take().is_none() && rows.is_empty() {
                return Ok(names.into_iter().zip(guesses).filter(|(name, _)| !name.is_empty()).collect());
            }
            let records = rows.records();
            guesses.iter_mut().enumerate().for_each(|(position, guess)| guess.merge(self.guess(&records, position)));
        }
    }

    #[inline]
    pub(super) fn value<'a>(&self, row: &Record<'a>, position: usize) -> Option<&'a str> {
        let (text, quoted) = row.field(position);
        let text =
            if self.dialect.spaced && !quoted && position > 0 { text.strip_prefix(' ').unwrap_or(text) } else { text };
        let text = if self.rules.trims && !quoted { trim(text) } else { text };
        ((quoted || !text.is_empty() || self.rules.keeps_empty) && !self.spelling.is_null(text)).then_some(text)
    }

    pub(super) fn guess(&self, rows: &[Record], position: usize) -> Guess {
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
    pub(super) fn check_ends(&self, rows: &[Record]) -> Result<()> {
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
    pub(super) fn check_points(&self, fields: &[Field], positions: &[Option<usize>], rows: &[Record]) -> Result<()> {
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
    pub(super) fn check_unnamed(&self, names: &[String], rows: &[Record]) -> Result<()> {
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

fn is_of_one_row(problem: &Problem) -> bool {
    matches!(
        problem,
        Problem::FieldCount { .. } | Problem::Width { .. } | Problem::RepeatedHeader { .. } | Problem::NotUtf8
    )
}

/// Whether a first row is a header of these columns. It is an error if it might be.
fn names_columns(row: Record, columns: &Columns) -> Result<bool> {
    let names = columns.names();
    let fields = row.fields().map(|(text, _)| text).filter(|text| !text.trim().is_empty());
    let (known, others): (Vec<_>, Vec<_>) = fields.partition(|text| names.index(text).is_some());
    match others.first() {
        Some(other) if known.len() >= others.len() => {
            Err(Problem::HalfHeader(quote(other), row.line).at(Place::Line(row.line)))
        }
        _ => Ok(others.is_empty() && !known.is_empty()),
    }
}

/// Passes over a line, whatever ends it, and says whether anything did. Notes which bytes it has.
fn skip_line(input: &mut impl BufRead, seen: &mut [bool; 256]) -> std::io::Result<bool> {
    seen.fill(false);
    let mut bytes = input.by_ref().bytes().inspect(|byte| byte.iter().for_each(|byte| seen[usize::from(*byte)] = true));
    let end = bytes.find(|byte| matches!(byte, Ok(b'\r' | b'\n') | Err(_))).transpose()?;
    if end == Some(b'\r') && input.fill_buf()?.starts_with(b"\n") {
        input.consume(1);
    }
    Ok(end.is_some())
}
