//! Transforms over whole Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryViewArray, Int32Array, Int64Array, StringArray, StringViewArray,
    make_array, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit};

use crate::value::decimal_length;
use crate::{Error, Result, Transform};

impl Transform {
    /// Transforms a column, keeping its nulls. `day` gives Date32; `bucket`, `year`, `month` and `hour` give Int32; the
    /// rest keep the input's type.
    pub fn apply_array(&self, array: &dyn Array) -> Result<ArrayRef> {
        match self {
            Self::Identity => Ok(make_array(array.to_data())),
            Self::Void => Ok(new_null_array(array.data_type(), array.len())),
            Self::Bucket(count @ 1..) => Ok(Arc::new(self.bucket(array, *count)?)),
            Self::Truncate(width @ 1..=0x7fff_ffff) => self.truncate(array, *width),
            Self::Year => Ok(Arc::new(self.days(array)?.unary::<_, Int32Type>(|days| months(days).div_euclid(12)))),
            Self::Month => Ok(Arc::new(self.days(array)?.unary::<_, Int32Type>(months))),
            Self::Day => Ok(Arc::new(self.days(array)?.reinterpret_cast::<Date32Type>())),
            Self::Hour => Ok(Arc::new(self.periods(array, 3_600)?)),
            Self::Unknown(_) | Self::Composite { .. } => Err(Error::Unsupported(format!("the transform '{self}'"))),
            Self::Bucket(_) | Self::Truncate(_) => Err(self.inapplicable(array.data_type())),
        }
    }

    fn bucket(&self, array: &dyn Array, count: u32) -> Result<Int32Array> {
        let bucket = |bytes: &[u8]| ((murmur3::murmur3_32_of_slice(bytes, 0) & 0x7fff_ffff) % count) as i32;
        let text = |value: Option<&str>| value.map(|text| bucket(text.as_bytes()));
        Ok(match array.data_type() {
            DataType::Int32
            | DataType::Int64
            | DataType::Date32
            | DataType::Time64(TimeUnit::Microsecond)
            | DataType::Timestamp(TimeUnit::Microsecond, _) => longs(array)?.unary(|v| bucket(&v.to_le_bytes())),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                longs(array)?.unary(|v| bucket(&v.div_euclid(1_000).to_le_bytes()))
            }
            DataType::Decimal128(..) => {
                array.as_primitive::<Decimal128Type>().unary(|v| bucket(&v.to_be_bytes()[16 - decimal_length(v)..]))
            }
            DataType::Utf8 => array.as_string::<i32>().iter().map(text).collect(),
            DataType::Utf8View => array.as_string_view().iter().map(text).collect(),
            DataType::Binary => array.as_binary::<i32>().iter().map(|v| v.map(bucket)).collect(),
            DataType::BinaryView => array.as_binary_view().iter().map(|v| v.map(bucket)).collect(),
            DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().iter().map(|v| v.map(bucket)).collect(),
            other => return Err(self.inapplicable(other)),
        })
    }

    fn truncate(&self, array: &dyn Array, width: u32) -> Result<ArrayRef> {
        fn text(value: Option<&str>, width: u32) -> Option<&str> {
            value.map(|text| text.char_indices().nth(width as usize).map_or(text, |(end, _)| &text[..end]))
        }
        fn bytes(value: Option<&[u8]>, width: u32) -> Option<&[u8]> {
            value.map(|bytes| bytes.get(..width as usize).unwrap_or(bytes))
        }
        // The lowest integers wrap around, as they do in Java, whose readers look for them in that partition.
        Ok(match array.data_type() {
            DataType::Int32 => Arc::new(
                array.as_primitive::<Int32Type>().unary::<_, Int32Type>(|v| v.wrapping_sub(v.rem_euclid(width as i32))),
            ),
            DataType::Int64 => Arc::new(
                array.as_primitive::<Int64Type>().unary::<_, Int64Type>(|v| v.wrapping_sub(v.rem_euclid(width.into()))),
            ),
            DataType::Decimal128(..) => Arc::new(
                (array.as_primitive::<Decimal128Type>())
                    .unary::<_, Decimal128Type>(|v| v.wrapping_sub(v.rem_euclid(width.into())))
                    .with_data_type(array.data_type().clone()),
            ),
            DataType::Utf8 => Arc::new(StringArray::from_iter(array.as_string::<i32>().iter().map(|v| text(v, width)))),
            DataType::Utf8View => {
                Arc::new(StringViewArray::from_iter(array.as_string_view().iter().map(|v| text(v, width))))
            }
            DataType::Binary => {
                Arc::new(BinaryArray::from_iter(array.as_binary::<i32>().iter().map(|v| bytes(v, width))))
            }
            DataType::BinaryView => {
                Arc::new(BinaryViewArray::from_iter(array.as_binary_view().iter().map(|v| bytes(v, width))))
            }
            other => return Err(self.inapplicable(other)),
        })
    }

    fn days(&self, array: &dyn Array) -> Result<Int32Array> {
        match array.as_primitive_opt::<Date32Type>() {
            Some(dates) => Ok(dates.reinterpret_cast()),
            None => self.periods(array, 86_400),
        }
    }

    /// Whole periods since 1970 in UTC, rounded down, whatever zone labels the timestamps.
    fn periods(&self, array: &dyn Array, seconds: i64) -> Result<Int32Array> {
        let ticks = match array.data_type() {
            DataType::Timestamp(TimeUnit::Microsecond, _) => seconds * 1_000_000,
            DataType::Timestamp(TimeUnit::Nanosecond, _) => seconds * 1_000_000_000,
            other => return Err(self.inapplicable(other)),
        };
        longs(array)?.try_unary(|v| {
            i32::try_from(v.div_euclid(ticks))
                .map_err(|_| Error::Partition(format!("timestamp {v} is too far from 1970 for {self}")))
        })
    }
}

fn longs(array: &dyn Array) -> Result<Int64Array> {
    Ok(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// Months since 1970-01. Calendar libraries stop short of the range of a date, so this counts in 400-year cycles of
/// years that begin in March, which puts the leap day last.
fn months(days: i32) -> i32 {
    let since_year_zero = i64::from(days) + 719_468;
    let (cycle, day) = (since_year_zero.div_euclid(146_097), since_year_zero.rem_euclid(146_097));
    let year = (day - day / 1_460 + day / 36_524 - day / 146_096) / 365;
    let day_of_year = day - (365 * year + year / 4 - year / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    ((cycle * 400 + year - 1970) * 12 + months_since_march + 2) as i32
}
