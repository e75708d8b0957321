//! `CREATE EXTERNAL TABLE`, and the options that it shares with `iceberg_scan`.

use calve_catalog::{CreateMode, External};
use calve_iceberg::parse_snapshot_id;
use calve_proto::store::TableFormat;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::cursor::Cursor;
use super::options::{once, option};
use super::{Name, ObjectStatement, string_text};
use crate::{Error, Result};

const SNAPSHOT_ID: &str = "snapshot_id";
const ROW_GROUP_FILTER: &str = "row_group_filter";
const PROJECTION: &str = "projection";
const MAX_ROWS: &str = "max_rows";
const ALLOW_MOVED_PATHS: &str = "allow_moved_paths";

pub(super) fn create(cursor: &mut Cursor, name: Name, mode: CreateMode) -> Result<ObjectStatement> {
    let (mut format, mut location, mut options, mut comment) = (None, None, None, None);
    while !cursor.at_end() {
        if cursor.accept("USING") {
            let named = [TableFormat::Iceberg, TableFormat::Delta, TableFormat::Parquet]
                .into_iter()
                .find(|it| cursor.accept(format_word(*it)));
            let named =
                named.ok_or_else(|| cursor.unsupported_word("an external table USING", "ICEBERG, DELTA or PARQUET"))?;
            once("USING", &mut format, named)?;
        } else if let Some(text) = cursor.string_after("LOCATION")? {
            once("LOCATION", &mut location, text)?;
        } else if cursor.accept("OPTIONS") {
            once("OPTIONS", &mut options, cursor.list(|cursor| Ok((cursor.value()?, cursor.assigned()?)))?)?;
        } else if cursor.at_token(&Token::LParen) {
            return Err(Error::unsupported("a list of columns for an external table, whose own metadata has them,"));
        } else {
            match option(cursor, "CREATE EXTERNAL TABLE with")? {
                (key, text) if key == "COMMENT" => once("COMMENT", &mut comment, text)?,
                (key, _) => return Err(Error::Unsupported(format!("CREATE EXTERNAL TABLE with {key}"))),
            }
        }
    }
    let format = format.ok_or_else(|| cursor.expected("USING ICEBERG, DELTA or PARQUET"))?;
    let location = location.ok_or_else(|| cursor.expected("LOCATION 'path'"))?;
    let external = external(format, &location, options.unwrap_or_default())?;
    Ok(ObjectStatement::CreateExternalTable { name, mode, external, comment })
}

pub(crate) fn format_word(format: TableFormat) -> &'static str {
    format.as_str_name().trim_start_matches("TABLE_FORMAT_")
}

pub(crate) fn external(format: TableFormat, location: &str, options: Vec<(String, String)>) -> Result<External> {
    if location.trim().is_empty() {
        return Err(Error::option("location ''", "give a table's folder, or its metadata file"));
    }
    if let Some(key) = options.iter().map(|(key, _)| key.to_lowercase()).duplicates().next() {
        return Err(Error::Repeated(format!("the option {key}")));
    }
    let mut external = External::of_format(format, location);
    for (key, value) in options {
        let (key, value) = (key.to_lowercase(), value.trim());
        let invalid = |hint| Error::option(format!("{key} '{value}'"), hint);
        let flag = || value.to_lowercase().parse().map_err(|_| invalid("give 'true' or 'false'"));
        match key.as_str() {
            ALLOW_MOVED_PATHS if format != TableFormat::Iceberg => {
                return Err(invalid("only an Iceberg table records where it was written"));
            }
            SNAPSHOT_ID => {
                external.snapshot_id = Some(parse_snapshot_id(value).ok_or_else(|| invalid("give a snapshot's id"))?);
            }
            ROW_GROUP_FILTER => external.row_group_filter = flag()?,
            PROJECTION => {
                external.projection = value.split(',').map(|name| name.trim().to_owned()).collect();
                if external.projection.iter().any(String::is_empty) {
                    return Err(invalid("give the names of columns, separated by commas"));
                }
            }
            MAX_ROWS => external.max_rows = Some(value.parse().map_err(|_| invalid("give a whole number, 0 or more"))?),
            ALLOW_MOVED_PATHS => external.allow_moved_paths = flag()?,
            _ => {
                let known = [SNAPSHOT_ID, ROW_GROUP_FILTER, PROJECTION, MAX_ROWS, ALLOW_MOVED_PATHS].join(", ");
                return Err(Error::Unsupported(format!("the option {key}, which is none of {known},")));
            }
        }
    }
    Ok(external)
}

/// The options that differ from their defaults, as `OPTIONS` takes them.
pub(crate) fn options_text(external: &External) -> Vec<String> {
    let options = [
        (SNAPSHOT_ID, external.snapshot_id.map(|id| id.to_string())),
        (ROW_GROUP_FILTER, (!external.row_group_filter).then(|| false.to_string())),
        (PROJECTION, (!external.projection.is_empty()).then(|| external.projection.join(","))),
        (MAX_ROWS, external.max_rows.map(|rows| rows.to_string())),
        (ALLOW_MOVED_PATHS, external.allow_moved_paths.then(|| true.to_string())),
    ];
    options.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", string_text(&value?)))).collect()
}
