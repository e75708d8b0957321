//! Options, parameters and properties, which CREATE and ALTER spell alike.

use std::collections::BTreeMap;

use calve_catalog::ObjectKind;
use calve_catalog::parameters::Settings;
use calve_iceberg::properties::{COMPRESSION_CODEC, FORMAT_VERSION};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Given;
use super::cursor::Cursor;
use super::layout::{self, Nulls, PartitionKey, SortKey};
use crate::{Error, Result};

/// Without a value, a key is unset.
pub(crate) type Assignments = BTreeMap<String, Option<String>>;

#[derive(Debug, Default)]
pub(crate) struct TableOptions {
    pub(crate) partition_by: Option<Vec<PartitionKey>>,
    pub(crate) cluster_by: Option<Vec<SortKey>>,
    /// `KEY = value`, by the key in upper case.
    pub(crate) options: Assignments,
    pub(crate) properties: Assignments,
}

fn set(map: &mut Assignments, key: String, value: Option<String>) -> Result<()> {
    map.insert(key.clone(), value).map_or(Ok(()), |_| Err(Error::Repeated(key)))
}

/// `KEY = value`, or `COMMENT 'text'`. Any other clause is refused by its first word.
pub(super) fn option(cursor: &mut Cursor, statement: &str) -> Result<(String, String)> {
    let is_option = cursor.at("COMMENT") || (cursor.peek(1) == &Token::Eq && cursor.peek(2) != &Token::LParen);
    let Some(key) = cursor.word(0).filter(|_| is_option) else {
        return Err(cursor.unsupported_word(statement, "an option"));
    };
    cursor.advance();
    Ok((key, cursor.assigned()?))
}

/// Options that Snowflake's scripts carry, and that ask for what Calve does anyway.
fn has_no_effect(key: &str, value: &str) -> bool {
    key == "WAREHOUSE"
        || (key == "CHANGE_TRACKING" && value.eq_ignore_ascii_case("true"))
        || (key == "STORAGE_SERIALIZATION_POLICY" && value.eq_ignore_ascii_case("COMPATIBLE"))
        || (key == "CATALOG_CASE_SENSITIVITY" && value.eq_ignore_ascii_case("CASE_INSENSITIVE"))
        || (key == "CATALOG" && ["CALVE", "SNOWFLAKE"].iter().any(|own| own.eq_ignore_ascii_case(value)))
}

pub(super) fn once<T>(clause: &str, slot: &mut Option<T>, value: T) -> Result<()> {
    slot.replace(value).map_or(Ok(()), |_| Err(Error::Repeated(clause.to_owned())))
}

/// One `KEY = value`.
pub(super) fn assign(cursor: &mut Cursor, into: &mut Assignments, statement: &str) -> Result<()> {
    let (key, value) = option(cursor, statement)?;
    if has_no_effect(&key, &value) { Ok(()) } else { set(into, key, Some(value)) }
}

/// The rest of the statement: `KEY = value` after SET, or `KEY` after UNSET, with or without commas between.
pub(super) fn assignments(cursor: &mut Cursor, with_values: bool, statement: &str) -> Result<Assignments> {
    let mut all = Assignments::new();
    loop {
        if with_values {
            assign(cursor, &mut all, statement)?;
        } else {
            set(&mut all, cursor.ident()?.value.to_uppercase(), None)?;
        }
        cursor.accept_token(&Token::Comma);
        if cursor.at_end() {
            return Ok(all);
        }
    }
}

pub(crate) fn settings(mut parameters: Assignments) -> Settings {
    Settings { comment: parameters.remove("COMMENT"), parameters, ..Settings::default() }
}

/// What follows the name of a new database or schema: its settings, and a database's link.
pub(super) fn container(cursor: &mut Cursor, kind: ObjectKind, transient: bool) -> Result<(Settings, Option<Given>)> {
    let (mut given, mut link) = (Assignments::new(), None);
    while !cursor.at_end() {
        if kind == ObjectKind::Database && cursor.accept("LINKED_CATALOG") {
            cursor.expect_token(&Token::Eq)?;
            once("LINKED_CATALOG", &mut link, Given::enclosed(cursor)?)?;
        } else {
            assign(cursor, &mut given, "a database or schema with")?;
        }
        cursor.accept_token(&Token::Comma);
    }
    Ok((Settings { transient, ..settings(given) }, link))
}

impl TableOptions {
    /// The list after Spark's `TBLPROPERTIES`.
    pub(super) fn read_properties(&mut self, cursor: &mut Cursor, with_values: bool) -> Result<()> {
        let read = cursor.list(|cursor| {
            let mut key = cursor.value()?;
            while cursor.accept_token(&Token::Period) {
                key = format!("{key}.{}", cursor.value()?);
            }
            let value = with_values.then(|| cursor.expect_token(&Token::Eq).and_then(|()| cursor.value()));
            set(&mut self.properties, key, value.transpose()?)
        });
        read.map(drop)
    }

    /// One of Trino's `name = value`. A name with a dot is Iceberg's own.
    pub(super) fn read_trino_property(&mut self, cursor: &mut Cursor) -> Result<()> {
        let key = cursor.value()?;
        cursor.expect_token(&Token::Eq)?;
        let is_default = cursor.accept("DEFAULT");
        let texts = |cursor: &mut Cursor| if is_default { Ok(Vec::new()) } else { array(cursor) };
        let property = match key.to_lowercase().as_str() {
            "partitioning" => {
                let keys = each(&texts(cursor)?, layout::partition_key)?;
                return once("the partitioning", &mut self.partition_by, keys);
            }
            "sorted_by" => {
                let keys = each(&texts(cursor)?, |cursor| layout::sort_key(cursor, Nulls::Lowest))?;
                return once("the sort order", &mut self.cluster_by, keys);
            }
            "extra_properties" if !is_default => {
                cursor.expect("MAP")?;
                return match <[_; 2]>::try_from(cursor.list(array)?) {
                    Ok([keys, values]) if keys.len() == values.len() => {
                        let mut pairs = keys.into_iter().zip(values);
                        pairs.try_for_each(|(key, value)| set(&mut self.properties, key, Some(value)))
                    }
                    _ => Err(Error::option(key, "write MAP(ARRAY['key', ...], ARRAY['value', ...])")),
                };
            }
            "format_version" => FORMAT_VERSION,
            "format" => "write.format.default",
            "compression_codec" => COMPRESSION_CODEC,
            _ if key.contains(['.', '-']) => &key,
            _ => return Err(Error::unsupported(format!("the table property {key}, outside TBLPROPERTIES,"))),
        };
        set(&mut self.properties, property.to_owned(), (!is_default).then(|| cursor.value()).transpose()?)
    }
}

/// `ARRAY['a', 'b']`.
fn array(cursor: &mut Cursor) -> Result<Vec<String>> {
    cursor.expect("ARRAY")?;
    cursor.expect_token(&Token::LBracket)?;
    let mut items = Vec::new();
    while !cursor.accept_token(&Token::RBracket) {
        if !items.is_empty() {
            cursor.expect_token(&Token::Comma)?;
        }
        items.push(cursor.string()?);
    }
    Ok(items)
}

/// Trino writes each key in a string of its own.
fn each<T>(texts: &[String], key: impl Fn(&mut Cursor) -> Result<T>) -> Result<Vec<T>> {
    let whole = |text: &String| {
        let mut cursor = Cursor::of(text)?;
        let parsed = key(&mut cursor)?;
        if cursor.at_token(&Token::EOF) { Ok(parsed) } else { Err(cursor.expected(&format!("the end of '{text}'"))) }
    };
    texts.iter().map(whole).collect()
}
