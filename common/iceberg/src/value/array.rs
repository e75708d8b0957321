//! Values to and from Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float32Array,
    Float64Array, Int32Array, Int64Array, StringViewArray, make_array,
};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};

use crate::arrow::primitive_data_type;
use crate::{Datum, Error, PrimitiveType, Result};

impl Datum {
    /// The value in a row. `None` for a null, and for an Arrow type that stands for no Iceberg primitive.
    pub fn from_array(array: &dyn Array, row: usize) -> Option<Self> {
        if row >= array.len() || array.is_null(row) {
            return None;
        }
        Some(match array.data_type() {
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            DataType::Int32 => Self::Int(array.as_primitive::<Int32Type>().value(row)),
            DataType::Date32 => Self::Int(array.as_primitive::<Date32Type>().value(row)),
            DataType::Int64 => Self::Long(array.as_primitive::<Int64Type>().value(row)),
            DataType::Time64(TimeUnit::Microsecond) => {
                Self::Long(array.as_primitive::<Time64MicrosecondType>().value(row))
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Long(array.as_primitive::<TimestampMicrosecondType>().value(row))
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                Self::Long(array.as_primitive::<TimestampNanosecondType>().value(row))
            }
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(row)),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Utf8 => Self::String(array.as_string::<i32>().value(row).into()),
            DataType::LargeUtf8 => Self::String(array.as_string::<i64>().value(row).into()),
            DataType::Utf8View => Self::String(array.as_string_view().value(row).into()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::LargeBinary => Self::Bytes(array.as_binary::<i64>().value(row).into()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().value(row).into()),
            DataType::FixedSizeBinary(_) => Self::Bytes(array.as_fixed_size_binary().value(row).into()),
            _ => return None,
        })
    }

    /// One row, in the Arrow type of a top-level column of type `primitive`.
    pub fn to_array(&self, primitive: &PrimitiveType) -> Result<ArrayRef> {
        let invalid = || Error::value(self.to_text(primitive), primitive);
        let data_type = primitive_data_type(primitive).ok_or_else(invalid)?;
        let array: ArrayRef = match self.clone().promote(primitive).ok_or_else(invalid)? {
            Self::Boolean(v) => Arc::new(BooleanArray::from(vec![v])),
            Self::Int(v) => Arc::new(Int32Array::from(vec![v])),
            Self::Long(v) => Arc::new(Int64Array::from(vec![v])),
            Self::Float(v) => Arc::new(Float32Array::from(vec![v])),
            Self::Double(v) => Arc::new(Float64Array::from(vec![v])),
            Self::Decimal(v) => Arc::new(Decimal128Array::from(vec![v])),
            Self::String(v) => Arc::new(StringViewArray::from_iter_values([v])),
            Self::Bytes(v) => match data_type {
                DataType::FixedSizeBinary(length) if length as usize != v.len() => return Err(invalid()),
                DataType::FixedSizeBinary(_) => Arc::new(FixedSizeBinaryArray::try_from_iter([v].iter())?),
                _ => Arc::new(BinaryViewArray::from_iter_values([v])),
            },
        };
        Ok(make_array(array.to_data().into_builder().data_type(data_type).build()?))
    }
}
