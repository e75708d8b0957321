//! Arrow tells NaNs apart by their bits, and sorts those with the sign bit below every number. NumPy's `0 / 0` is one.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

/// The column with all of its NaNs made the same.
pub(super) fn unified(column: ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => replaced::<Float32Type>(column, f32::is_nan, f32::NAN),
        DataType::Float64 => replaced::<Float64Type>(column, f64::is_nan, f64::NAN),
        _ => column,
    }
}

fn replaced<T: ArrowPrimitiveType>(column: ArrayRef, is_nan: impl Fn(T::Native) -> bool, nan: T::Native) -> ArrayRef {
    let floats = column.as_primitive::<T>();
    // A fold, which unlike `any` is vectorized.
    if floats.values().iter().fold(false, |found, &value| found | (is_nan(value) & value.is_ne(nan))) {
        return Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value }));
    }
    column
}
