//! What functions that work a row at a time share: their arguments' types, and the loop over rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use datafusion::common::Result;

use crate::functions::kernel::Types;

pub(super) const TEXT: DataType = DataType::Utf8View;
pub(super) const INT: DataType = DataType::Int64;
pub(super) const DOUBLE: DataType = DataType::Float64;
pub(super) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// Arguments of these types, of which all after the first `required` may be left out.
pub(super) fn takes(given: &[DataType], wanted: &[DataType], required: usize, result: DataType) -> Option<Types> {
    let wanted = wanted.get(..given.len()).filter(|_| given.len() >= required)?;
    let converts = |(given, wanted): (&DataType, &DataType)| {
        given == wanted
            || given.is_null()
            || given.is_string()
            || (given.is_numeric() && wanted.is_numeric())
            || (*wanted == TEXT && !given.is_nested() && !given.is_binary())
    };
    given.iter().zip(wanted).all(converts).then(|| (wanted.to_vec(), result))
}

/// The arguments of one row, none of them null. One that the call leaves out is `None`, or else empty or zero.
pub(super) struct Row<'a> {
    arguments: &'a [ArrayRef],
    pub(super) index: usize,
}

impl<'a> Row<'a> {
    pub(super) fn maybe_text(&self, position: usize) -> Option<&'a str> {
        Some(self.arguments.get(position)?.as_string_view_opt()?.value(self.index))
    }

    pub(super) fn text(&self, position: usize) -> &'a str {
        self.maybe_text(position).unwrap_or_default()
    }

    /// For a date, a time or a timestamp, the count of its units.
    pub(super) fn maybe_int(&self, position: usize) -> Option<i64> {
        Some(self.arguments.get(position)?.as_primitive_opt::<Int64Type>()?.value(self.index))
    }

    pub(super) fn int(&self, position: usize) -> i64 {
        self.maybe_int(position).unwrap_or_default()
    }

    pub(super) fn double(&self, position: usize) -> f64 {
        let values = self.arguments.get(position).and_then(|values| values.as_primitive_opt::<Float64Type>());
        values.map_or(0.0, |values| values.value(self.index))
    }
}

/// The function's value for each row, which is null where an argument is.
pub(super) fn values<T, C: FromIterator<Option<T>>>(
    arguments: &[ArrayRef],
    mut function: impl FnMut(Row) -> Result<Option<T>>,
) -> Result<C> {
    let as_counts =
        |array: &ArrayRef| if array.data_type().is_temporal() { cast(array, &INT) } else { Ok(Arc::clone(array)) };
    let arguments = &arguments.iter().map(as_counts).collect::<Result<Vec<_>, _>>()?;
    let nulls: Vec<_> = arguments.iter().filter_map(|array| array.logical_nulls()).collect();
    let value = |index| match nulls.iter().any(|nulls| nulls.is_null(index)) {
        true => Ok(None),
        false => function(Row { arguments, index }),
    };
    (0..arguments.first().map_or(0, |array| array.len())).map(value).collect()
}

pub(super) fn array<A: Array + FromIterator<Option<T>> + 'static, T>(
    arguments: &[ArrayRef],
    function: impl FnMut(Row) -> Result<Option<T>>,
) -> Result<ArrayRef> {
    Ok(Arc::new(values::<T, A>(arguments, function)?))
}

/// What was last made from an argument, such as a format, which is nearly always the same in the next row.
pub(super) struct Latest<T>(Option<(String, T)>);

impl<T> Latest<T> {
    pub(super) fn new() -> Self {
        Self(None)
    }

    pub(super) fn of(&mut self, text: &str, make: impl FnOnce(&str) -> Result<T>) -> Result<&T> {
        let latest = match self.0.take() {
            Some(latest) if latest.0 == text => latest,
            _ => (text.to_owned(), make(text)?),
        };
        Ok(&self.0.insert(latest).1)
    }
}
