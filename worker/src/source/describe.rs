//! What a file's name and the user's options say about how to read it.

use calve_proto::plan::{Compression, FolderValue, SourceFile};
use calve_proto::v1::{Format, ReadOptions};
use percent_encoding::percent_decode_str;

use super::text::is_date_format;
use super::{Error, Problem, Result};

/// How to read the file that the user knows by this name.
pub fn describe(name: &str, options: &ReadOptions) -> Result<SourceFile> {
    let (folders, base) = name.rsplit_once('/').unwrap_or(("", name));
    let base = base.to_ascii_lowercase();
    let (base, compression) = match base.rsplit_once('.') {
        Some((rest, "gz" | "gzip")) => (rest, Compression::Gzip),
        Some((rest, "zst" | "zstd")) => (rest, Compression::Zstd),
        Some((rest, "bz2")) => (rest, Compression::Bzip2),
        Some((rest, "xz")) => (rest, Compression::Xz),
        _ => (base.as_str(), Compression::None),
    };
    let extension = base.rsplit_once('.').map_or("", |(_, extension)| extension);
    let mut file = SourceFile { name: name.to_owned(), compression: compression.into(), ..Default::default() };
    let mut options = options.clone();
    if options.format() == Format::Unspecified {
        options.set_format(match extension {
            "parquet" | "parq" | "pq" => Format::Parquet,
            "csv" | "tsv" | "psv" => Format::Csv,
            "json" | "jsonl" | "ndjson" => Format::Json,
            "arrow" | "arrows" | "feather" | "ipc" => Format::Arrow,
            "avro" => Format::Avro,
            _ => return Err(Error::from(Problem::UnknownFormat).in_file(&file)),
        });
    }
    if extension == "tsv" && options.delimiter.is_empty() {
        options.delimiter = "\t".to_owned();
    }
    if !options.ignore_folder_names {
        file.folder_values = folders.split('/').filter_map(folder_value).collect();
    }
    file.options = Some(options);
    Ok(file)
}

/// Reads a folder's name as Hive and Spark write a partition.
fn folder_value(folder: &str) -> Option<FolderValue> {
    let (column, value) = folder.split_once('=')?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let column = decode(column);
    let is_name = !column.is_empty() && column.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
    is_name.then(|| FolderValue { column, value: (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value)) })
}

/// Refuses options that no file could be read with.
pub fn check_options(options: &ReadOptions) -> Result<()> {
    let refuse = |option, reason| Err(Problem::Option { option, reason }.into());
    let decimal_mark = if options.decimal_comma { "," } else { "." };
    if Format::try_from(options.format).is_err() {
        refuse("--format", "must be parquet, csv, json, arrow or avro")
    } else if options.delimiter.len() > 1 || options.delimiter.contains(['"', '\r', '\n']) {
        refuse("--delimiter", "must be one ASCII character, and not a quote or a line end")
    } else if options.thousands.chars().count() > 1 || options.thousands.contains(char::is_alphanumeric) {
        refuse("--thousands", "must be one character, such as a comma or a space")
    } else if !options.encoding.is_empty() && super::text::encoding(&options.encoding).is_none() {
        refuse("--encoding", "must name an encoding, such as windows-1252, utf-16le or shift_jis")
    } else if options.thousands == decimal_mark {
        refuse("--thousands", "cannot be the decimal mark too; see --decimal-comma")
    } else if !options.date_format.is_empty() && !is_date_format(&options.date_format) {
        refuse("--date-format", "must give a year, a month and a day, and no time, as %d/%m/%Y does")
    } else {
        Ok(())
    }
}

/// Whether the readers can make sense of a pattern for timestamps.
pub fn is_timestamp_format(pattern: &str) -> bool {
    crate::functions::DateFormat::new(pattern).is_ok()
}

/// Refuses an option that none of the files has a use for.
pub fn check_options_apply<'a>(options: &ReadOptions, files: impl Iterator<Item = &'a SourceFile>) -> Result<()> {
    let formats: Vec<Format> = files.map(super::format).collect();
    let csv = (formats.contains(&Format::Csv), "applies only to CSV files, and there is none");
    let text = (csv.0 || formats.contains(&Format::Json), "applies only to CSV and JSON files, and there is none");
    let uses = [
        ("--delimiter", !options.delimiter.is_empty(), csv),
        ("--skip-rows", options.skip_rows > 0, csv),
        ("--header", options.header == Some(true), csv),
        ("--no-header", options.header == Some(false), csv),
        ("--decimal-comma", options.decimal_comma, csv),
        ("--thousands", !options.thousands.is_empty(), csv),
        ("--encoding", !options.encoding.is_empty(), text),
        ("--null", !options.nulls.is_empty(), text),
        ("--date-format", !options.date_format.is_empty(), text),
    ];
    match uses.into_iter().find(|(_, given, (applies, _))| *given && !applies) {
        Some((option, _, (_, reason))) => Err(Problem::Option { option, reason }.into()),
        None => Ok(()),
    }
}
