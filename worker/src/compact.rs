//! Copies of arrays that hold only their own bytes.
//!
//! A slice, or a view that was picked from others, still refers to all of their bytes. It would be written to a file
//! with them, and DataFusion counts them anew for each batch.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, AsArray, RecordBatch, UInt32Array, make_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::batch_of;

const VIEW_BYTES: usize = 16;
/// So much waste is not worth a copy.
const SLACK_BYTES: usize = 16 << 10;

/// The array, with its views at any depth pointing into buffers of their own.
pub fn compact_views(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        nested if nested.is_nested() => {
            let data = array.to_data();
            let child = |child: &ArrayData| Ok(compact_views(make_array(child.clone()))?.to_data());
            let children = data.child_data().iter().map(child).collect::<Result<_, ArrowError>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array,
    })
}

/// About the bytes that the array's own rows take.
pub fn used_bytes(array: &ArrayRef) -> usize {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().total_buffer_bytes_used() + VIEW_BYTES * array.len(),
        DataType::BinaryView => array.as_binary_view().total_buffer_bytes_used() + VIEW_BYTES * array.len(),
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

/// Copies the columns that refer to over twice their own bytes, and the nested ones, of which that is hard to tell.
pub(crate) fn trimmed(batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let (schema, columns, rows) = batch.into_parts();
    let trim = |column: ArrayRef| {
        let own = if column.data_type().is_nested() { 0 } else { used_bytes(&column) };
        if column.get_buffer_memory_size() <= 2 * own + SLACK_BYTES {
            return Ok(column);
        }
        compact_views(take(&column, &UInt32Array::from_iter_values(0..rows as u32), None)?)
    };
    let columns = columns.into_iter().map(trim).collect::<Result<_, _>>()?;
    batch_of(schema, columns, rows)
}
