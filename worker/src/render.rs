//! A column's values as text and as JSON.
//!
//! Arrow's JSON writer turns NaN and the infinities into null, refuses maps whose keys are not strings, and does not
//! know UUIDs, variants or geometries. So the nesting is walked here, and only single values are left to Arrow.

use std::ops::Range;

use crate::functions::wkb_to_wkt;
use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowNativeType, DataType, Field};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use calve_iceberg::arrow::{Variants, is_geometry, is_variant};
use calve_iceberg::variant::Variant;
use uuid::Uuid;

type Result<T> = std::result::Result<T, ArrowError>;

type Ranges<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

pub struct Values<'a> {
    nulls: Option<NullBuffer>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    /// Numbers and booleans, which JSON writes without quotes.
    Bare(ArrayFormatter<'a>),
    Text(ArrayFormatter<'a>),
    Uuid(&'a FixedSizeBinaryArray),
    Variant(Variants<'a>),
    Geometry(Box<dyn Fn(usize) -> &'a [u8] + 'a>),
    List(Ranges<'a>, Box<Values<'a>>),
    Map(Ranges<'a>, Box<[Values<'a>; 2]>),
    Struct(Vec<(&'a str, Values<'a>)>),
}

impl<'a> Values<'a> {
    pub fn new(field: &Field, array: &'a ArrayRef) -> Result<Self> {
        let formatter = || ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false));
        let list = |ranges, field, values| Self::new(field, values).map(|values| Kind::List(ranges, values.into()));
        let kind = match array.data_type() {
            DataType::FixedSizeBinary(16) if field.extension_type_name() == Some("arrow.uuid") => {
                Kind::Uuid(array.as_fixed_size_binary())
            }
            DataType::Binary if is_geometry(field) => {
                Kind::Geometry(Box::new(|row| array.as_binary::<i32>().value(row)))
            }
            DataType::BinaryView if is_geometry(field) => {
                Kind::Geometry(Box::new(|row| array.as_binary_view().value(row)))
            }
            variant if is_variant(variant) => Kind::Variant(Variants::new(array).map_err(external)?),
            DataType::List(item) => {
                list(ranges(array.as_list::<i32>().offsets()), item, array.as_list::<i32>().values())?
            }
            DataType::LargeList(item) => {
                list(ranges(array.as_list::<i64>().offsets()), item, array.as_list::<i64>().values())?
            }
            DataType::FixedSizeList(item, size) => {
                let size = size.as_usize();
                list(Box::new(move |row| row * size..(row + 1) * size), item, array.as_fixed_size_list().values())?
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let (key, value) = map.entries_fields();
                Kind::Map(ranges(map.offsets()), [Self::new(key, map.keys())?, Self::new(value, map.values())?].into())
            }
            DataType::Struct(fields) => {
                let members = fields.iter().zip(array.as_struct().columns());
                let members = members.map(|(field, array)| Ok((field.name().as_str(), Self::new(field, array)?)));
                Kind::Struct(members.collect::<Result<_>>()?)
            }
            other if other.is_numeric() || *other == DataType::Boolean => Kind::Bare(formatter()?),
            _ => Kind::Text(formatter()?),
        };
        Ok(Self { nulls: array.logical_nulls(), kind })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub(crate) fn is_missing_variant(&self, row: usize) -> bool {
        matches!(self.kind, Kind::Variant(_)) && self.is_null(row)
    }

    /// Appends a value that is not null. A nested one is written as JSON.
    pub fn text(&self, row: usize, out: &mut String) -> Result<()> {
        let start = out.len();
        match &self.kind {
            Kind::Text(formatter) => formatter.value(row).write(out)?,
            Kind::Bare(formatter) => {
                formatter.value(row).write(out)?;
                if out[start..].ends_with("inf") {
                    out.replace_range(out.len() - "inf".len().., "Infinity");
                }
            }
            Kind::Uuid(array) => {
                let uuid = Uuid::from_slice(array.value(row)).map_err(external)?;
                out.push_str(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()));
            }
            Kind::Variant(variants) => {
                let json = variants.get(row).and_then(|variant| variant.map(Variant::to_json).transpose());
                out.extend(json.map_err(external)?);
            }
            Kind::Geometry(value) => out.push_str(&wkb_to_wkt(value(row)).map_err(external)?),
            Kind::List(ranges, items) => enclose(['[', ']'], ranges(row), out, |item, out| items.json(item, out))?,
            Kind::Map(ranges, entries) => enclose(['{', '}'], ranges(row), out, |entry, out| {
                let [keys, values] = &**entries;
                keys.json_string(entry, out)?;
                out.push(':');
                values.json(entry, out)
            })?,
            Kind::Struct(members) => enclose(['{', '}'], members, out, |(name, values), out| {
                out.push_str(&quote(name));
                out.push(':');
                values.json(row, out)
            })?,
        }
        Ok(())
    }

    pub fn json(&self, row: usize, out: &mut String) -> Result<()> {
        let start = out.len();
        match self.kind {
            _ if self.is_null(row) => out.push_str("null"),
            Kind::Text(_) | Kind::Uuid(_) | Kind::Geometry(_) => self.json_string(row, out)?,
            _ => self.text(row, out)?,
        }
        // JSON has no number for these.
        if matches!(&out[start..], "NaN" | "Infinity" | "-Infinity") {
            out.insert(start, '"');
            out.push('"');
        }
        Ok(())
    }

    fn json_string(&self, row: usize, out: &mut String) -> Result<()> {
        let mut text = String::new();
        self.text(row, &mut text)?;
        out.push_str(&quote(&text));
        Ok(())
    }
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> ArrowError {
    ArrowError::ExternalError(error.into())
}

fn ranges<Offset: ArrowNativeType>(offsets: &[Offset]) -> Ranges<'_> {
    Box::new(|row| offsets[row].as_usize()..offsets[row + 1].as_usize())
}

/// As a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Writes items between two brackets, with commas between them.
pub fn enclose<T>(
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    write: impl Fn(T, &mut String) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}

/// Appends a field of CSV. As in PostgreSQL, the empty string is quoted, which tells it from NULL.
pub fn csv_field(text: &str, delimiter: char, quote: char, out: &mut String) {
    if text.is_empty() || text.contains([delimiter, quote, '\n', '\r']) {
        quoted_field(text, quote, out)
    } else {
        out.push_str(text)
    }
}

pub(crate) fn quoted_field(text: &str, quote: char, out: &mut String) {
    out.push(quote);
    text.chars().for_each(|next| out.extend(std::iter::repeat_n(next, 1 + usize::from(next == quote))));
    out.push(quote);
}
