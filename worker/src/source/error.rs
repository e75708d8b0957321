//! What can be wrong with a user's file, and where in it.

use std::fmt;

use calve_proto::plan::SourceFile;
use calve_proto::store::LoadError;

const CUT: &str = "the file cannot be read in parts, as one would start within a row";

/// Whether a load may succeed if its files are [planned](super::plan) whole. Between processes an error loses its type.
pub fn is_bad_cut(error: &impl fmt::Display) -> bool {
    error.to_string().contains(CUT)
}

/// What a file format calls the flags that advice names. A longer phrase comes before any that it starts with.
const SQL_TERMS: [(&str, &str); 20] = [
    ("the header, pass --skip-rows ", "the header, set PARSE_HEADER = TRUE and SKIP_HEADER = "),
    (
        "pass --format parquet, csv, json, arrow or avro",
        "set FILE_FORMAT = (TYPE = PARQUET), or CSV, JSON, AVRO or ARROW",
    ),
    ("pass --no-header, or --header", "set PARSE_HEADER = FALSE, or TRUE"),
    ("pass it to --null", "list it in NULL_IF"),
    ("pass --", "set --"),
    ("--skip-rows or", "SKIP_HEADER or"),
    ("--skip-rows leaves", "SKIP_HEADER leaves"),
    ("--skip-rows ", "SKIP_HEADER = "),
    ("--no-header", "PARSE_HEADER = FALSE"),
    ("--delimiter", "FIELD_DELIMITER"),
    ("--decimal-comma", "DECIMAL_SEPARATOR = ','"),
    ("--thousands ','", "THOUSANDS_SEPARATOR = ','"),
    ("--thousands", "THOUSANDS_SEPARATOR"),
    ("--null", "NULL_IF"),
    ("--date-format %Y%m%d", "DATE_FORMAT = 'YYYYMMDD'"),
    ("--date-format", "DATE_FORMAT"),
    ("such as %d/%m/%Y or %m/%d/%Y", "such as 'DD/MM/YYYY' or 'MM/DD/YYYY'"),
    ("as %d/%m/%Y does", "as 'DD/MM/YYYY' does"),
    ("--encoding", "ENCODING"),
    ("--format", "TYPE"),
];

/// A problem, with its advice in the words of a file format.
pub fn in_sql_terms(problem: &Problem) -> String {
    SQL_TERMS.iter().fold(problem.to_string(), |text, (flag, option)| text.replace(flag, option))
}

/// A problem, with as much of its place as is known.
#[derive(Debug, thiserror::Error)]
pub struct Error {
    file: String,
    place: Option<Place>,
    problem: Box<Problem>,
    /// Whether its advice is for a statement, and not a command.
    is_of_sql: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Line(u64),
    Row(u64),
    /// A position in the batch being converted, which its reader turns into a line or a row.
    Index(usize),
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Storage(#[from] calve_storage::Error),
    #[error(transparent)]
    Iceberg(#[from] calve_iceberg::Error),
    #[error("cannot be read as {format}: {cause}")]
    Malformed { format: &'static str, cause: String },
    #[error("the file is corrupt")]
    Corrupt,
    #[error("the file changed during the load, or a worker sees another file at this path")]
    Changed,
    #[error(
        "the name does not tell the format: pass --format parquet, csv, json, arrow or avro. Save a spreadsheet as CSV"
    )]
    UnknownFormat,
    #[error("{option} {reason}")]
    Option { option: &'static str, reason: &'static str },
    #[error("the text is not UTF-8: save the file as UTF-8, or pass --encoding")]
    NotUtf8,
    #[error("the row is longer than {} MiB; is a quote or a bracket not closed?", super::text::MAX_ROW_BYTES >> 20)]
    LongRow,
    #[error("more than {} columns", super::columns::MAX_COLUMNS)]
    ManyColumns,
    #[error("values are nested more than {} deep", calve_iceberg::Schema::MAX_DEPTH)]
    Deep,
    #[error("a quoted field that starts in this row is not closed properly; within quotes, write a quote as two")]
    Quote,
    #[error("{CUT}")]
    Cut,
    #[error("both {0:?} and {1:?} could separate the fields: pass --delimiter")]
    Delimiters(char, char),
    #[error(
        "the number of fields is {found}, not {expected}. If this row is the header, pass --skip-rows {above}; \
         else check the quotes, or pass --delimiter"
    )]
    FieldCount { found: usize, expected: usize, above: u64 },
    #[error(
        "field {field} has the value {value} but no name in the header. If this row is the header, pass --skip-rows {above}"
    )]
    Unnamed { field: usize, value: String, above: u64 },
    #[error("this row looks like {looks} ({value}), not data: remove it or, to load it, create the table first")]
    NotData { looks: &'static str, value: String },
    #[error(
        "this row repeats the header, as where two files were joined: remove it or, if it is data, pass \
         --skip-rows {header_line} --no-header"
    )]
    RepeatedHeader { header_line: u64 },
    #[error(
        "column {column}: in a file with semicolons, {value} may have a point between its thousands. If so, pass \
         --decimal-comma; if not, --thousands ','"
    )]
    Point { column: String, value: String },
    #[error("the first row looks like data ({0}): pass --no-header, or --header if it does name the columns")]
    NoHeader(String),
    #[error("the table has no column {column}; it has {columns}{advice}")]
    ExtraColumn { column: String, columns: String, advice: &'static str },
    #[error(
        "the file has {0}, which differs from a column's name in letter case or spaces; set MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
    )]
    OtherCase(String),
    #[error(
        "the row has {found} fields, for {expected} columns. If it is a title, set SKIP_HEADER = {line}; else check \
         FIELD_DELIMITER, list the columns after the table, or set ERROR_ON_COLUMN_COUNT_MISMATCH = FALSE"
    )]
    Width { found: usize, expected: usize, line: u64 },
    #[error(
        "this row names some of the columns, but not {0}. If it is a header, set SKIP_HEADER = {1} to load the fields in \
         their order; if it is data, PARSE_HEADER = FALSE"
    )]
    HalfHeader(String, u64),
    #[error(
        "this row names the columns. If it is the header, set SKIP_HEADER = {0}; if it is data, PARSE_HEADER = FALSE"
    )]
    LateHeader(u64),
    #[error("the file is one array, which is loaded element by element; set STRIP_OUTER_ARRAY = TRUE")]
    OuterArray,
    #[error("the file cannot be added as it is: column {column} {reason}. Load it with LOAD_MODE = FULL_INGEST")]
    Unfit { column: String, reason: String },
    #[error("column {0} appears twice")]
    RepeatedColumn(String),
    #[error("column {0} is missing, and the table requires it")]
    MissingColumn(String),
    #[error("column {0} is null, and the table requires a value")]
    Null(String),
    #[error("column {column}: {value} is not a valid {expected}{advice}")]
    Value { column: String, value: String, expected: String, advice: String },
    #[error("cannot load the value {value}: {cause}")]
    Unconvertible { column: String, value: String, cause: calve_iceberg::Error },
    #[error("column {column}: cannot tell how to read {value}{advice}. To keep it as text, create the table first")]
    Ambiguous { column: String, value: String, advice: String },
    #[error("column {column} is {here} here and {before} in another file: create the table first, to choose its type")]
    Types { column: String, here: String, before: String },
    #[error("the input has no columns to create a table from")]
    NoColumns,
}

impl Error {
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    pub(super) fn malformed(format: &'static str, cause: impl ToString) -> Self {
        Problem::Malformed { format, cause: cause.to_string() }.into()
    }

    /// The error of a reader, which may be one of ours that it passed on.
    pub(super) fn of_io(format: &'static str, error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::malformed(format, error))
    }

    /// Without the file's name.
    pub fn report(&self) -> LoadError {
        let bare = |quoted: &String| quoted.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')).map(str::to_owned);
        let (column, value) = match &*self.problem {
            Problem::Value { column, value, .. }
            | Problem::Unconvertible { column, value, .. }
            | Problem::Point { column, value } => (bare(column), bare(value)),
            Problem::Null(column)
            | Problem::MissingColumn(column)
            | Problem::RepeatedColumn(column)
            | Problem::Unfit { column, .. }
            | Problem::ExtraColumn { column, .. } => (bare(column), None),
            _ => (None, None),
        };
        let line = if let Some(Place::Line(line) | Place::Row(line)) = self.place { Some(line) } else { None };
        LoadError { message: in_sql_terms(&self.problem), line, column, value }
    }

    /// Whether the storage failed or refused, so that nothing speaks against the file.
    pub fn is_of_storage(&self) -> bool {
        matches!(&*self.problem, Problem::Storage(cause) if !matches!(cause, calve_storage::Error::NotFound { .. }))
    }

    /// Whether it lies in the bytes that were read.
    pub(super) fn is_of_input(&self) -> bool {
        !matches!(*self.problem, Problem::Storage(_) | Problem::Changed)
    }

    pub fn is_outage(&self) -> bool {
        matches!(*self.problem, Problem::Storage(calve_storage::Error::Unavailable { .. }))
    }

    pub(super) fn in_file(self, file: &SourceFile) -> Self {
        Self { file: file.name.clone(), is_of_sql: file.rules.is_some(), ..self }
    }

    /// With the advice for a statement.
    pub fn for_sql(self) -> Self {
        Self { is_of_sql: true, ..self }
    }

    pub(super) fn at(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    /// Translates a position in a batch.
    pub(super) fn locate(self, place: impl FnOnce(usize) -> Option<Place>) -> Self {
        match self.place {
            Some(Place::Index(index)) => Self { place: place(index), ..self },
            _ => self,
        }
    }
}

impl Problem {
    pub(super) fn at(self, place: Place) -> Error {
        Error::from(self).at(place)
    }
}

impl<P: Into<Problem>> From<P> for Error {
    fn from(problem: P) -> Self {
        Self { file: String::new(), place: None, problem: Box::new(problem.into()), is_of_sql: false }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, place, problem, is_of_sql } = self;
        let problem = if *is_of_sql { in_sql_terms(problem) } else { problem.to_string() };
        match place {
            Some(Place::Line(line)) => write!(f, "{file}, line {line}: {problem}"),
            Some(Place::Row(row)) => write!(f, "{file}, row {row}: {problem}"),
            _ if file.is_empty() => problem.fmt(f),
            _ => write!(f, "{file}: {problem}"),
        }
    }
}

/// A user's text for a message: quoted, on one line, and short.
pub(super) fn quote(text: &str) -> String {
    const LONGEST: usize = 80;
    let shown =
        text.chars().take(LONGEST).map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() });
    format!("'{}{}'", shown.collect::<String>(), if text.chars().nth(LONGEST).is_some() { "..." } else { "" })
}
