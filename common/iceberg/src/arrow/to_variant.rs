//! Values of other types as variants: a list becomes an array, and a struct or a map an object.

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Fields, TimeUnit};

use super::convert::{cast, decoded};
use super::lists::{list_item, list_parts};
use super::unshred::Scalars;
use super::{Variants, collect_variants, is_variant};
use crate::Result;
use crate::variant::{Builder, Encoded, Value};

/// A column whose values are to go into variants.
pub struct VariantSource {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Scalars(Scalars),
    Variants(ArrayRef),
    List(OffsetBuffer<i32>, Box<VariantSource>),
    Struct(Fields, Vec<VariantSource>),
    Map(OffsetBuffer<i32>, StringViewArray, Box<VariantSource>),
}

/// A null stays SQL's NULL.
pub fn to_variants(column: &ArrayRef) -> Result<ArrayRef> {
    if is_variant(column.data_type()) {
        return Ok(column.clone());
    }
    let source = VariantSource::new(column)?;
    let encode = |row| (!source.is_null(row)).then(|| Encoded::build(|builder| source.append(row, builder)));
    collect_variants((0..column.len()).map(|row| encode(row).transpose()))
}

impl VariantSource {
    pub fn new(column: &ArrayRef) -> Result<Self> {
        use DataType as D;
        let column = decoded(column)?;
        let scalars = |held_as: D| Scalars::new(&cast(&column, &held_as)?).map(Values::Scalars);
        let values = match column.data_type() {
            variant if is_variant(variant) => Values::Variants(column.clone()),
            D::Struct(fields) => Values::Struct(
                fields.clone(),
                column.as_struct().columns().iter().map(Self::new).collect::<Result<_>>()?,
            ),
            lists if let Some(item) = list_item(lists) => {
                let (items, offsets) = list_parts(&column, item)?;
                Values::List(offsets, Box::new(Self::new(&items)?))
            }
            D::Map(..) => {
                let map = column.as_map();
                let keys = cast(map.keys(), &D::Utf8View)?.as_string_view().clone();
                Values::Map(map.offsets().clone(), keys, Box::new(Self::new(map.values())?))
            }
            D::UInt8 | D::UInt16 | D::UInt32 => scalars(D::Int64)?,
            D::UInt64 => scalars(D::Decimal128(20, 0))?,
            D::Float16 => scalars(D::Float32)?,
            D::Decimal128(_, scale @ ..0) | D::Decimal256(_, scale) => {
                scalars(D::Decimal128(38, (*scale).clamp(0, 38)))?
            }
            D::FixedSizeBinary(length) if *length != 16 => scalars(D::Binary)?,
            D::Date64 => scalars(D::Date32)?,
            D::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => {
                scalars(D::Timestamp(TimeUnit::Microsecond, zone.clone()))?
            }
            D::Time32(_) | D::Time64(_) => scalars(D::Time64(TimeUnit::Microsecond))?,
            _ => Values::Scalars(Scalars::new(&column)?),
        };
        Ok(Self { nulls: column.logical_nulls(), values })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Within a variant there is only JSON's null.
    pub fn append(&self, row: usize, builder: &mut Builder) -> Result<()> {
        let items = |offsets: &OffsetBuffer<i32>| offsets[row] as usize..offsets[row + 1] as usize;
        match &self.values {
            _ if self.is_null(row) => builder.scalar(Value::Null),
            Values::Scalars(scalars) => builder.scalar(scalars.get(row)),
            Values::Variants(variants) => match Variants::new(variants)?.get(row)? {
                Some(variant) => builder.variant(variant),
                None => builder.scalar(Value::Null),
            },
            Values::List(offsets, values) => builder.array(items(offsets), |builder, at| values.append(at, builder)),
            Values::Struct(fields, columns) => {
                let fields = fields.iter().map(|field| field.name()).zip(columns).collect();
                builder.object(fields, |builder, column: &Self| column.append(row, builder))
            }
            Values::Map(offsets, keys, values) => {
                let fields = items(offsets).map(|at| (keys.value(at), at)).collect();
                builder.object(fields, |builder, at| values.append(at, builder))
            }
        }
    }
}
