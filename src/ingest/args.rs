//! The flags of `calve ingest`.

use calve_proto::v1::{self, ReadOptions, SubmitRequest};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args as Flags, ValueEnum};
use uuid::Uuid;

use crate::options::Target;

#[derive(Debug, Flags)]
pub(crate) struct Args {
    /// The table, named as in SQL
    table: String,
    /// Files, folders, globs, s3:// locations and http(s):// URLs
    #[arg(value_name = "FILE", required = true, value_parser = NonEmptyStringValueParser::new())]
    sources: Vec<String>,
    /// Create the table if it does not exist, with the files' columns
    #[arg(long, env = "CALVE_CREATE")]
    create: bool,
    /// A name for this load: running it again under the same name never loads twice
    #[arg(long, env = "CALVE_JOB_ID", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    job_id: Option<String>,
    /// What becomes of the rows that the table has
    #[arg(long, env = "CALVE_MODE", default_value = "append", ignore_case = true)]
    mode: Mode,
    /// For --mode upsert: the columns that identify a row, with commas between them
    #[arg(long, env = "CALVE_KEY", value_name = "COLUMNS", value_delimiter = ',')]
    key: Vec<String>,
    /// The branch to load into, which the table must have [default: main]
    #[arg(long, env = "CALVE_BRANCH", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    branch: Option<String>,
    #[command(flatten)]
    pub(crate) target: Target,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Mode {
    /// They stay
    Append,
    /// They all go
    Overwrite,
    /// Those go that are in a partition for which the files have a row
    ReplacePartitions,
    /// Those go whose key is in the files
    Upsert,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    Parquet,
    Csv,
    #[value(alias = "jsonl", alias = "ndjson")]
    Json,
    Arrow,
    Avro,
}

#[derive(Debug, Flags)]
#[command(next_help_heading = "Reading the files")]
struct Reading {
    /// The files' format [default: by each file's extension]
    #[arg(long, env = "CALVE_INGEST_FORMAT", ignore_case = true)]
    format: Option<Format>,
    /// CSV: the character between fields, or `tab` [default: a comma, semicolon, tab or pipe is recognized]
    #[arg(long, env = "CALVE_DELIMITER", value_name = "CHAR")]
    delimiter: Option<String>,
    /// CSV: lines to pass over at the top of each file
    #[arg(long, env = "CALVE_SKIP_ROWS", value_name = "N")]
    skip_rows: Option<u32>,
    /// CSV: the first row names the columns, even if it looks like data
    #[arg(long, env = "CALVE_HEADER")]
    header: bool,
    /// CSV: the first row is data, and fields are in the table's order
    #[arg(long, env = "CALVE_NO_HEADER", conflicts_with = "header")]
    no_header: bool,
    /// A text that stands for null, such as NA; may be repeated
    #[arg(long = "null", env = "CALVE_NULL", value_name = "TEXT")]
    nulls: Vec<String>,
    /// How dates are written, such as %d/%m/%Y
    #[arg(long, env = "CALVE_DATE_FORMAT", value_name = "FORMAT")]
    date_format: Option<String>,
    /// CSV: numbers are written as 1234,5 or 1.234,5
    #[arg(long, env = "CALVE_DECIMAL_COMMA")]
    decimal_comma: bool,
    /// CSV: the character between the thousands of numbers
    #[arg(long, env = "CALVE_THOUSANDS", value_name = "CHAR")]
    thousands: Option<String>,
    /// CSV and JSON: the text's encoding, such as windows-1252 or utf-16le [default: UTF-8]
    #[arg(long, env = "CALVE_ENCODING", value_name = "NAME")]
    encoding: Option<String>,
    /// Do not take columns from folders named key=value
    #[arg(long, env = "CALVE_IGNORE_FOLDER_NAMES")]
    ignore_folder_names: bool,
}

impl Args {
    pub(super) fn into_request(self) -> SubmitRequest {
        let mode = match self.mode {
            Mode::Append => v1::Mode::Append,
            Mode::Overwrite => v1::Mode::Overwrite,
            Mode::ReplacePartitions => v1::Mode::ReplacePartitions,
            Mode::Upsert => v1::Mode::Upsert,
        };
        SubmitRequest {
            job_id: self.job_id.unwrap_or_else(|| Uuid::now_v7().to_string()),
            table: self.table,
            sources: self.sources,
            create: self.create,
            options: Some(self.reading.into_options()),
            mode: mode.into(),
            key: self.key.iter().map(|column| column.trim().to_owned()).collect(),
            branch: self.branch.unwrap_or_default(),
            more_tables: Vec::new(),
        }
    }
}

impl Reading {
    fn into_options(self) -> ReadOptions {
        let format = match self.format {
            None => v1::Format::Unspecified,
            Some(Format::Parquet) => v1::Format::Parquet,
            Some(Format::Csv) => v1::Format::Csv,
            Some(Format::Json) => v1::Format::Json,
            Some(Format::Arrow) => v1::Format::Arrow,
            Some(Format::Avro) => v1::Format::Avro,
        };
        ReadOptions {
            format: format.into(),
            delimiter: match self.delimiter.as_deref() {
                Some("tab" | "\\t") => "\t".to_owned(),
                other => other.unwrap_or_default().to_owned(),
            },
            skip_rows: self.skip_rows.unwrap_or(0),
            header: (self.header || self.no_header).then_some(self.header),
            nulls: self.nulls,
            date_format: self.date_format.unwrap_or_default(),
            decimal_comma: self.decimal_comma,
            thousands: self.thousands.unwrap_or_default(),
            ignore_folder_names: self.ignore_folder_names,
            encoding: self.encoding.unwrap_or_default(),
        }
    }
}
