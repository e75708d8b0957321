//! Theta sketches, which estimate how many distinct values a column has. They are fed the specification's binary form
//! of single values, so those of any engine can be united.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type, ToByteSlice};
use datasketches::hash::value::raw_bytes;
use datasketches::theta::{CompactThetaSketch, ThetaSketch, ThetaSketchBuilder, ThetaUnion, ThetaUnionBuilder};

use crate::value::decimal_length;
use crate::{Error, PrimitiveType, Result};

#[derive(Debug)]
pub struct Sketch {
    own: ThetaSketch,
    merged: ThetaUnion,
}

fn invalid(error: datasketches::error::Error) -> Error {
    Error::CorruptSketch(error.to_string())
}

impl Sketch {
    /// With the library's default seed, as the specification asks, and its default of 4,096 entries.
    pub fn new() -> Result<Self> {
        let (own, merged) = (ThetaSketchBuilder::default().build(), ThetaUnionBuilder::default().build());
        Ok(Self { own: own.map_err(invalid)?, merged: merged.map_err(invalid)? })
    }

    pub fn takes(primitive: &PrimitiveType) -> bool {
        use PrimitiveType as P;
        !matches!(primitive, P::Variant | P::Geometry { .. } | P::Geography { .. } | P::Unknown)
    }

    /// Adds a column in the form of [`crate::arrow::sql_schema`]. Nulls do not count.
    pub fn add(&mut self, column: &dyn Array) -> Result<()> {
        match column.data_type() {
            DataType::Boolean => column.as_boolean().iter().flatten().for_each(|value| self.value(&[value.into()])),
            DataType::Int32 | DataType::Date32 | DataType::Float32 => self.numbers(column, u32::to_le),
            DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) | DataType::Float64 => {
                self.numbers(column, u64::to_le);
            }
            DataType::Decimal128(..) => {
                for value in column.as_primitive::<Decimal128Type>().iter().flatten() {
                    self.value(&value.to_be_bytes()[16 - decimal_length(value)..]);
                }
            }
            DataType::Utf8View => column.as_string_view().iter().flatten().for_each(|text| self.value(text.as_bytes())),
            DataType::BinaryView => column.as_binary_view().iter().flatten().for_each(|bytes| self.value(bytes)),
            DataType::FixedSizeBinary(_) => {
                column.as_fixed_size_binary().iter().flatten().for_each(|it| self.value(it))
            }
            other => return Err(Error::Unsupported(format!("a sketch of the type {other}"))),
        }
        Ok(())
    }

    /// `T` has the width of the column's values.
    fn numbers<T: ArrowNativeType>(&mut self, column: &dyn Array, little_endian: impl Fn(T) -> T) {
        let data = column.to_data();
        let values = data.buffer::<T>(0)[..data.len()].iter().enumerate().filter(|(row, _)| data.is_valid(*row));
        values.for_each(|(_, value)| self.value(little_endian(*value).to_byte_slice()));
    }

    fn value(&mut self, bytes: &[u8]) {
        // The library's Java version, which other engines use, passes over these.
        if !bytes.is_empty() {
            self.own.update(raw_bytes::from_slice(bytes));
        }
    }

    /// Adds the values of a sketch in its compact form.
    pub fn merge(&mut self, other: &[u8]) -> Result<()> {
        self.merged.update(&CompactThetaSketch::deserialize(other).map_err(invalid)?).map_err(invalid)
    }

    /// The compact form.
    pub fn to_bytes(&mut self) -> Result<Vec<u8>> {
        self.merged.update(&self.own).map_err(invalid)?;
        Ok(self.merged.serialize(true))
    }

    pub(crate) fn estimate(compact: &[u8]) -> Result<u64> {
        Ok(CompactThetaSketch::deserialize(compact).map_err(invalid)?.estimate() as u64)
    }

    pub fn memory_size(&self) -> usize {
        self.own.estimated_size() + self.merged.estimated_size()
    }
}
