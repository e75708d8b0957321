//! One batch of one column, in a form that is small, quick to test, and quick to make an Arrow array from.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::HashMap;

use crate::compact::compact_views;
use crate::integers::{Integers, Picked};

#[derive(Debug)]
pub(super) enum Packed {
    Plain(ArrayRef),
    /// Each number as its distance from the least.
    Narrow {
        data_type: DataType,
        numbers: Integers,
        bounds: (i64, i64),
        nulls: Option<NullBuffer>,
    },
    /// Text with few values, as indexes of them. Null is one of the values.
    Coded {
        values: ArrayRef,
        codes: Integers,
    },
}

impl Packed {
    pub(super) fn new(array: ArrayRef) -> Result<Self, ArrowError> {
        if let Some(numbers) = Integers::of(&array) {
            let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
            let bounds = numbers.bounds(nulls.as_ref()).unwrap_or_default();
            // Such a bound may stand for a larger decimal.
            if bounds.0 > i64::MIN && bounds.1 < i64::MAX {
                let data_type = array.data_type().clone();
                return Ok(Self::Narrow { data_type, numbers: numbers.narrowed(bounds), bounds, nulls });
            }
        }
        let views = array.as_string_view_opt().map(|it| it.views()).or(array.as_binary_view_opt().map(|it| it.views()));
        Ok(match views.and_then(|views| distinct(views, array.nulls())) {
            Some((firsts, codes)) => {
                let codes = Integers::from_numbers(codes).narrowed((0, firsts.len() as i64 - 1));
                Self::Coded { values: compact_views(take(&array, &UInt32Array::from(firsts), None)?)?, codes }
            }
            None => Self::Plain(compact_views(array)?),
        })
    }

    pub(super) fn bytes(&self) -> usize {
        let held = match self {
            Self::Plain(array) => array.get_array_memory_size(),
            Self::Narrow { numbers, nulls, .. } => {
                numbers.bytes() + nulls.as_ref().map_or(0, |it| it.buffer().capacity())
            }
            Self::Coded { values, codes } => values.get_array_memory_size() + codes.bytes(),
        };
        size_of::<Self>() + held
    }

    pub(super) fn numbers(&self) -> Option<(Integers, Option<&NullBuffer>)> {
        match self {
            Self::Plain(array) => Some((Integers::of(array)?, array.nulls())),
            Self::Narrow { numbers, nulls, .. } => Some((numbers.clone(), nulls.as_ref())),
            Self::Coded { .. } => None,
        }
    }

    pub(super) fn unpack(&self, picked: &Picked) -> Result<ArrayRef, ArrowError> {
        match (self, picked.rows()) {
            (Self::Plain(array), None) => Ok(Arc::clone(array)),
            (Self::Plain(array), Some(rows)) => take(array, &UInt32Array::from(rows.to_vec()), None),
            (Self::Coded { values, codes }, _) => {
                take(values, &UInt32Array::from(codes.map(picked, |it| it as u32)), None)
            }
            (Self::Narrow { data_type, numbers, nulls, .. }, rows) => {
                let nulls = nulls.as_ref().map(|nulls| match rows {
                    Some(rows) => {
                        BooleanBuffer::collect_bool(rows.len(), |at| nulls.is_valid(rows[at] as usize)).into()
                    }
                    None => nulls.clone(),
                });
                numbers.to_array(picked, data_type, nulls)
            }
        }
    }
}

/// The first row of each value, and each row's index among those, if there are few. Values from one entry of a Parquet
/// dictionary have the same view, so their bytes need not be compared.
fn distinct(views: &[u128], nulls: Option<&NullBuffer>) -> Option<(Vec<u32>, Vec<i64>)> {
    let (mut known, mut firsts, mut codes) = (HashMap::new(), Vec::new(), Vec::with_capacity(views.len()));
    for (row, &view) in views.iter().enumerate() {
        let key = if nulls.is_some_and(|nulls| nulls.is_null(row)) { u128::MAX } else { view };
        codes.push(*known.entry(key).or_insert_with(|| {
            firsts.push(row as u32);
            firsts.len() as i64 - 1
        }));
        if firsts.len() > views.len() / 4 {
            return None;
        }
    }
    (!firsts.is_empty()).then_some((firsts, codes))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, Decimal128Array, Float64Array, Int64Array, StringViewArray, new_null_array};

    use super::*;

    #[test]
    fn what_is_unpacked_is_what_was_packed() {
        let some = |n: i64| (n % 7 != 3).then_some(n);
        let longs = |step: i64| Int64Array::from_iter((-500..500).map(|n| Some(some(n)? * step)));
        let decimals = |step: i128| Decimal128Array::from_iter((-500..500).map(|n| Some(i128::from(some(n)?) * step)));
        let texts = |of: i64| StringViewArray::from_iter((0..1000).map(|n| Some("é".repeat((some(n)? % of) as usize))));
        let cases: [(ArrayRef, usize); 11] = [
            (Arc::new(longs(0)), 2),
            (Arc::new(longs(1)), 3),
            (Arc::new(longs(1 << 20)), 5),
            (Arc::new(longs(1 << 53)), 9),
            (Arc::new(Int64Array::from_iter_values([i64::MIN, i64::MAX].repeat(500))), 9),
            (Arc::new(Date32Array::from_iter_values([i32::MIN, i32::MAX].repeat(500))), 5),
            (Arc::new(decimals(1 << 40)), 9),
            (Arc::new(decimals(1 << 100)), 17),
            (Arc::new(Float64Array::from_iter_values([f64::NAN, -0.0].repeat(500))), 9),
            (Arc::new(texts(5)), 2),
            (new_null_array(&DataType::Int32, 1000), 2),
        ];
        for (array, most_bytes_per_row) in cases.into_iter().chain([(Arc::new(texts(40)) as _, 100)]) {
            for array in [array.slice(3, 900), array] {
                let packed = Packed::new(Arc::clone(&array)).unwrap();
                assert!(packed.bytes() <= most_bytes_per_row * 1000, "{} for {array:?}", packed.bytes());
                let mut picked = Picked::all(array.len());
                assert_eq!(&packed.unpack(&picked).unwrap(), &array);
                picked.keep(|row| row % 3 == 1);
                let rows = UInt32Array::from_iter_values((1..array.len() as u32).step_by(3));
                assert_eq!(&packed.unpack(&picked).unwrap(), &take(&array, &rows, None).unwrap());
            }
        }
    }
}
