//! Reads a file's variants, and puts together again those that it holds shredded into typed columns.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type, Time64MicrosecondType, TimeUnit,
    TimestampMicrosecondType, TimestampNanosecondType,
};
use itertools::Itertools;

use super::convert::{cast, decoded, is_bytes};
use super::lists::list_parts;
use super::variant::{Variants, variant_array};
use crate::Result;
use crate::error::excerpt;
use crate::variant::{ContainerBuilder, Dictionary, Value, invalid};

/// `group` has the children `metadata`, `value` and `typed_value`, in any order, and may lack one of the last two.
/// Every value is checked. One that is not shredded keeps its bytes.
pub fn unshred(group: &StructArray, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let metadata = binary(group, "metadata")?.ok_or_else(|| invalid("the file has no metadata for it"))?;
    let is_present = |row: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
    let values = match Shredded::new(group)? {
        Shredded { value: None, typed: None, .. } => return Err(invalid("the file has no value for it")),
        Shredded { value: Some(values), typed: None, .. }
            if (0..values.len()).filter(is_present).all(|row| values.is_valid(row)) =>
        {
            values
        }
        shredded => {
            let (mut values, mut bytes, mut names) = (BinaryBuilder::new(), Vec::new(), None::<Names<'_>>);
            for row in 0..group.len() {
                bytes.clear();
                if is_present(&row) {
                    // Rows often have the same metadata.
                    let same = names.take().filter(|names| names.metadata == metadata.value(row));
                    let names = names.insert(same.map_or_else(|| Names::new(metadata.value(row)), Ok)?);
                    shredded.append(row, names, &mut bytes)?;
                }
                if values.values_slice().len() + bytes.len() > i32::MAX as usize {
                    return Err(invalid("the values of one batch of rows are larger than 2 GiB"));
                }
                values.append_value(&bytes);
            }
            values.finish()
        }
    };
    let array = variant_array(metadata, values, nulls)?;
    for variant in Variants::new(&array)?.iter() {
        variant?.map(|variant| variant.validate()).transpose()?;
    }
    Ok(array)
}

fn binary(group: &StructArray, name: &str) -> Result<Option<BinaryArray>> {
    let Some(column) = group.column_by_name(name).map(decoded).transpose()? else { return Ok(None) };
    if !is_bytes(column.data_type()) {
        return Err(invalid(format_args!("its {name} is not binary")));
    }
    Ok(Some(cast(&column, &DataType::Binary)?.as_binary().clone()))
}

/// One row's dictionary, which has the names of the shredded fields too.
struct Names<'a> {
    metadata: &'a [u8],
    dictionary: Dictionary<'a>,
    ids: HashMap<&'a str, usize>,
}

impl<'a> Names<'a> {
    fn new(metadata: &'a [u8]) -> Result<Self> {
        let dictionary = Dictionary::new(metadata)?;
        let ids = (0..dictionary.len()).map(|id| dictionary.name(id).map(|name| (name, id))).try_collect()?;
        Ok(Self { metadata, dictionary, ids })
    }
}

/// A variant, a field or an element: in each row it is encoded in `value`, or typed, or missing.
struct Shredded {
    nulls: Option<NullBuffer>,
    value: Option<BinaryArray>,
    typed: Option<(Typed, Option<NullBuffer>)>,
}

enum Typed {
    Scalar(Scalars),
    Array(OffsetBuffer<i32>, Box<Shredded>),
    /// In the order of the names.
    Object(Vec<(String, Shredded)>),
}

impl Shredded {
    fn new(group: &dyn Array) -> Result<Self> {
        let group = group.as_struct_opt().ok_or_else(|| invalid("a shredded field or element is not a group"))?;
        let typed = group.column_by_name("typed_value").map(decoded).transpose()?;
        let typed = typed.map(|column| Typed::new(&column).map(|typed| (typed, column.logical_nulls())));
        Ok(Self { nulls: group.nulls().cloned(), value: binary(group, "value")?, typed: typed.transpose()? })
    }

    fn row(&self, row: usize) -> (Option<&[u8]>, Option<&Typed>) {
        let is_valid = |nulls: Option<&NullBuffer>| {
            [self.nulls.as_ref(), nulls].into_iter().flatten().all(|nulls| nulls.is_valid(row))
        };
        let value = self.value.as_ref().filter(|value| is_valid(value.nulls())).map(|value| value.value(row));
        (value, self.typed.as_ref().filter(|(_, nulls)| is_valid(nulls.as_ref())).map(|(typed, _)| typed))
    }

    fn append(&self, row: usize, names: &Names<'_>, out: &mut Vec<u8>) -> Result<()> {
        match self.row(row) {
            // Only an object's field can be missing. Elsewhere the specification reads that as null.
            (None, None) => Value::Null.encode(out),
            (Some(value), None) => names.dictionary.value(value).map(|value| out.extend_from_slice(value.bytes())),
            (rest, Some(Typed::Object(fields))) => append_object(fields, rest, row, names, out),
            (Some(_), Some(_)) => Err(invalid("it has both a value and a typed_value")),
            (None, Some(Typed::Scalar(scalars))) => scalars.get(row).encode(out),
            (None, Some(Typed::Array(offsets, elements))) => {
                let mut array = ContainerBuilder::new(out);
                for element in offsets[row]..offsets[row + 1] {
                    array.element(out);
                    elements.append(element as usize, names, out)?;
                }
                array.finish_array(out)
            }
        }
    }
}

/// `rest` is an object of the fields that are not shredded. If it has a shredded one as well, that does not count.
fn append_object(
    shredded: &[(String, Shredded)],
    rest: Option<&[u8]>,
    row: usize,
    names: &Names<'_>,
    out: &mut Vec<u8>,
) -> Result<()> {
    enum Source<'a> {
        Column(&'a Shredded),
        Bytes(&'a [u8]),
    }
    let mut fields = Vec::new();
    for (name, field) in shredded.iter().filter(|(_, field)| !matches!(field.row(row), (None, None))) {
        let unnamed = || invalid(format_args!("its metadata lacks the shredded field \"{}\"", excerpt(name)));
        fields.push((name.as_str(), *names.ids.get(name.as_str()).ok_or_else(unnamed)?, Source::Column(field)));
    }
    if let Some(rest) = rest {
        let rest = names.dictionary.value(rest)?;
        let Value::Object(others) = rest.decode()? else {
            return Err(invalid("it has shredded fields, and a value that is no object"));
        };
        rest.validate()?;
        for index in 0..others.len() {
            let name = others.name(index)?;
            if shredded.binary_search_by_key(&name, |(name, _)| name).is_err() {
                fields.push((name, others.id(index)?, Source::Bytes(others.item(index)?.bytes())));
            }
        }
        fields.sort_by_key(|(name, ..)| *name);
    }
    let mut object = ContainerBuilder::new(out);
    for (_, id, source) in fields {
        object.field(id, out);
        match source {
            Source::Column(field) => field.append(row, names, out)?,
            Source::Bytes(bytes) => out.extend_from_slice(bytes),
        }
    }
    object.finish_object(out)
}

impl Typed {
    fn new(column: &ArrayRef) -> Result<Self> {
        Ok(match column.data_type() {
            DataType::Struct(fields) => {
                let fields = fields.iter().zip(column.as_struct().columns()).sorted_by_key(|(field, _)| field.name());
                let fields = fields.map(|(field, group)| Ok((field.name().clone(), Shredded::new(group)?)));
                Self::Object(fields.collect::<Result<_>>()?)
            }
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                let (items, offsets) = list_parts(column, item)?;
                Self::Array(offsets, Shredded::new(&items)?.into())
            }
            _ => Self::Scalar(Scalars::new(column)?),
        })
    }
}

/// A column whose values a variant can hold. Sixteen fixed bytes are a UUID.
pub(super) struct Scalars(ArrayRef);

impl Scalars {
    pub(super) fn new(column: &ArrayRef) -> Result<Self> {
        use DataType as D;
        let widest = match *column.data_type() {
            D::Int8 | D::Int16 | D::Int32 | D::Int64 => D::Int64,
            D::Utf8 | D::LargeUtf8 | D::Utf8View => D::Utf8View,
            D::Binary | D::LargeBinary | D::BinaryView => D::BinaryView,
            D::Decimal32(digits, scale @ 0..)
            | D::Decimal64(digits, scale @ 0..)
            | D::Decimal128(digits, scale @ 0..) => D::Decimal128(digits, scale),
            D::Null
            | D::Boolean
            | D::Float32
            | D::Float64
            | D::Date32
            | D::Time64(TimeUnit::Microsecond)
            | D::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _)
            | D::FixedSizeBinary(16) => column.data_type().clone(),
            ref other => return Err(invalid(format_args!("it cannot hold the type {}", excerpt(&other.to_string())))),
        };
        Ok(Self(cast(column, &widest)?))
    }

    /// The value of a row that is not null.
    pub(super) fn get(&self, row: usize) -> Value<'_> {
        let column = &self.0;
        match column.data_type() {
            DataType::Boolean => Value::Boolean(column.as_boolean().value(row)),
            DataType::Int64 => Value::Integer(column.as_primitive::<Int64Type>().value(row)),
            DataType::Float32 => Value::Float(column.as_primitive::<Float32Type>().value(row)),
            DataType::Float64 => Value::Double(column.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(_, scale) => Value::Decimal {
                unscaled: column.as_primitive::<Decimal128Type>().value(row),
                scale: scale.unsigned_abs(),
            },
            DataType::Utf8View => Value::String(column.as_string_view().value(row)),
            DataType::BinaryView => Value::Binary(column.as_binary_view().value(row)),
            DataType::FixedSizeBinary(_) => {
                column.as_fixed_size_binary().value(row).try_into().map_or(Value::Null, Value::Uuid)
            }
            DataType::Date32 => Value::Date(column.as_primitive::<Date32Type>().value(row)),
            DataType::Time64(_) => Value::Time(column.as_primitive::<Time64MicrosecondType>().value(row)),
            DataType::Timestamp(unit, zone) => {
                let is_nanos = *unit == TimeUnit::Nanosecond;
                let ticks = match is_nanos {
                    true => column.as_primitive::<TimestampNanosecondType>().value(row),
                    false => column.as_primitive::<TimestampMicrosecondType>().value(row),
                };
                Value::Timestamp { ticks, is_nanos, is_utc: zone.is_some() }
            }
            _ => Value::Null,
        }
    }
}
