//! Shreds variants into typed columns, by Parquet's specification.
//!
//! A scalar goes into a typed column only if it comes back from there with the very same bytes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, Date32Array, Decimal128Array,
    FixedSizeBinaryArray, Float32Array, Float64Array, Int64Array, NullBufferBuilder, RecordBatch, StringArray,
    StructArray,
};
use arrow::datatypes::{DataType, Field as ArrowField, Schema, TimeUnit};
use itertools::Itertools;

use super::convert::cast;
use super::schema::{EXTENSION_NAME, UUID_EXTENSION};
use super::variant::{Variants, is_variant};
use crate::error::excerpt;
use crate::variant::{ContainerBuilder, Kind, MOST_FIELDS, Shape, Value, Variant, invalid};
use crate::{Error, Result};

/// How one file shreds its top-level variant columns.
pub struct Shredding(Vec<(usize, Shape)>);

impl Shredding {
    /// About the most columns that it adds for one variant: a typed and an encoded one for each field.
    pub const MOST_COLUMNS: usize = 2 * MOST_FIELDS;

    /// Goes by the first `rows` of the batches.
    pub fn infer(batches: &[RecordBatch], rows: usize) -> Result<Self> {
        let mut shapes = Vec::new();
        let fields = batches.first().into_iter().flat_map(|batch| batch.schema_ref().fields());
        for index in fields.positions(|field| is_variant(field.data_type())) {
            let columns: Vec<_> = batches.iter().map(|batch| Variants::new(batch.column(index))).try_collect()?;
            let sample = columns.iter().flat_map(Variants::iter).take(rows).filter_map(Result::transpose);
            shapes.extend(Some(Shape::of(sample)?).filter(|it| *it != Shape::Encoded).map(|shape| (index, shape)));
        }
        Ok(Self(shapes))
    }

    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        if self.0.is_empty() {
            return Ok(batch.clone());
        }
        let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
        for (index, shape) in &self.0 {
            let (field, column) = (&mut fields[*index], &mut columns[*index]);
            *column = shred_column(column, shape).map_err(|error| Error::column(field.name(), error))?;
            *field = Arc::new(field.as_ref().clone().with_data_type(column.data_type().clone()));
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

type Child = (ArrowField, ArrayRef);

fn shred_column(column: &ArrayRef, shape: &Shape) -> Result<ArrayRef> {
    let wholes: Vec<_> = Variants::new(column)?.iter().try_collect()?;
    let values = wholes.iter().map(|whole| whole.map(Variant::bytes)).collect_vec();
    let metadata = (ArrowField::new("metadata", DataType::Binary, false), column.as_struct().column(0).clone());
    let (fields, columns): (Vec<_>, Vec<_>) = [metadata].into_iter().chain(shred(&wholes, &values, shape)?).unzip();
    Ok(Arc::new(StructArray::try_new(fields.into(), columns, column.nulls().cloned())?))
}

/// The `value` and `typed_value` for one part of each of the `wholes`, which may lack it.
fn shred(wholes: &[Option<Variant<'_>>], parts: &[Option<&[u8]>], shape: &Shape) -> Result<Vec<Child>> {
    let variants = wholes.iter().zip(parts).map(|(whole, part)| Some((*whole)?.part((*part)?)));
    let variants = variants.map(Option::transpose);
    let mut rest = BinaryBuilder::new();
    let typed = match shape {
        Shape::Encoded => {
            rest.extend(parts.iter().copied());
            None
        }
        Shape::Scalar(kind) => Some(scalars(variants, *kind, &mut rest)?),
        Shape::Object(fields) => Some(objects(wholes, variants, fields, &mut rest)?),
    };
    let typed = typed.map(|typed| {
        let field = ArrowField::new("typed_value", typed.data_type().clone(), true);
        let extension = (*shape == Shape::Scalar(Kind::Uuid)).then(|| (EXTENSION_NAME.into(), UUID_EXTENSION.into()));
        (field.with_metadata(extension.into_iter().collect()), typed)
    });
    let value: Child = (ArrowField::new("value", DataType::Binary, true), Arc::new(rest.finish()));
    Ok([value].into_iter().chain(typed).collect())
}

fn objects<'a>(
    wholes: &[Option<Variant<'a>>],
    variants: impl Iterator<Item = Result<Option<Variant<'a>>>>,
    shapes: &[(String, Shape)],
    rest: &mut BinaryBuilder,
) -> Result<ArrayRef> {
    let mut parts = vec![vec![None; wholes.len()]; shapes.len()];
    let (mut nulls, mut bytes) = (NullBufferBuilder::new(wholes.len()), Vec::new());
    for (row, variant) in variants.enumerate() {
        let variant = variant?;
        let Some(Value::Object(object)) = variant.map(Variant::decode).transpose()? else {
            nulls.append_null();
            rest.append_option(variant.map(Variant::bytes));
            continue;
        };
        nulls.append_non_null();
        bytes.clear();
        let mut others = ContainerBuilder::new(&bytes);
        for index in 0..object.len() {
            let (name, item) = (object.name(index)?, object.item(index)?.bytes());
            match shapes.binary_search_by_key(&name, |(name, _)| name) {
                Ok(field) if parts[field][row].is_none() => parts[field][row] = Some(item),
                Ok(_) => return Err(invalid(format_args!("an object has the field \"{}\" twice", excerpt(name)))),
                Err(_) => {
                    others.field(object.id(index)?, &bytes);
                    bytes.extend_from_slice(item);
                }
            }
        }
        if bytes.is_empty() {
            rest.append_null();
        } else {
            others.finish_object(&mut bytes)?;
            rest.append_value(&bytes);
        }
    }
    let group = |((name, shape), parts): (&(String, Shape), Vec<_>)| -> Result<Child> {
        let (fields, columns): (Vec<_>, Vec<_>) = shred(wholes, &parts, shape)?.into_iter().unzip();
        let group = StructArray::try_new(fields.into(), columns, None)?;
        Ok((ArrowField::new(name, group.data_type().clone(), false), Arc::new(group)))
    };
    let (fields, columns): (Vec<_>, Vec<_>) = shapes.iter().zip(parts).map(group).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new(fields.into(), columns, nulls.finish())?))
}

fn scalars<'a>(
    variants: impl Iterator<Item = Result<Option<Variant<'a>>>>,
    kind: Kind,
    rest: &mut BinaryBuilder,
) -> Result<ArrayRef> {
    let (mut values, mut bytes) = (Vec::new(), Vec::new());
    for variant in variants {
        let variant = variant?;
        let value = variant.map_or(Ok(Value::Null), Variant::decode)?;
        bytes.clear();
        if Kind::of(value) == Some(kind) {
            value.encode(&mut bytes)?;
        }
        let encoded = variant.map(Variant::bytes).filter(|given| *given != bytes);
        rest.append_option(encoded);
        values.push(if encoded.is_some() { Value::Null } else { value });
    }
    typed(&values, kind)
}

/// The values are of that kind, or null.
fn typed(values: &[Value<'_>], kind: Kind) -> Result<ArrayRef> {
    macro_rules! each {
        ($pattern:pat => $inner:expr) => {
            values.iter().map(|value| if let $pattern = *value { Some($inner) } else { None })
        };
    }
    Ok(match kind {
        Kind::Boolean => Arc::new(BooleanArray::from_iter(each!(Value::Boolean(value) => value))),
        Kind::Integer => Arc::new(Int64Array::from_iter(each!(Value::Integer(value) => value))),
        Kind::Decimal { precision, scale } => {
            let decimals = Decimal128Array::from_iter(each!(Value::Decimal { unscaled, .. } => unscaled));
            Arc::new(decimals.with_precision_and_scale(precision, scale as i8)?)
        }
        Kind::Float => Arc::new(Float32Array::from_iter(each!(Value::Float(value) => value))),
        Kind::Double => Arc::new(Float64Array::from_iter(each!(Value::Double(value) => value))),
        Kind::String => Arc::new(StringArray::from_iter(each!(Value::String(text) => text))),
        Kind::Binary => Arc::new(BinaryArray::from_iter(each!(Value::Binary(bytes) => bytes))),
        Kind::Uuid => {
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(each!(Value::Uuid(bytes) => bytes), 16)?)
        }
        Kind::Date => Arc::new(Date32Array::from_iter(each!(Value::Date(days) => days))),
        Kind::Time => {
            let micros = Int64Array::from_iter(each!(Value::Time(micros) => micros));
            cast(&micros, &DataType::Time64(TimeUnit::Microsecond))?
        }
        Kind::Timestamp { is_nanos, is_utc } => {
            let unit = if is_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
            let ticks = Int64Array::from_iter(each!(Value::Timestamp { ticks, .. } => ticks));
            cast(&ticks, &DataType::Timestamp(unit, is_utc.then(|| "+00:00".into())))?
        }
    })
}
