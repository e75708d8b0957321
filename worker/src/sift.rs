//! Finds the rows of a batch that cannot be converted, by halving it.

use std::ops::Range;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::error::ArrowError;

/// Runs of rows that convert, and single rows that do not, in their order.
pub(crate) fn sift<T, E>(
    rows: Range<usize>,
    convert: &impl Fn(Range<usize>) -> Result<T, E>,
) -> Vec<(Range<usize>, Result<T, E>)> {
    match convert(rows.clone()) {
        Err(_) if rows.len() > 1 => {
            let middle = rows.start.midpoint(rows.end);
            let mut pieces = sift(rows.start..middle, convert);
            pieces.extend(sift(middle..rows.end, convert));
            pieces
        }
        outcome => vec![(rows, outcome)],
    }
}

/// Not a slice, which keeps the values of the other rows in nested arrays and dictionaries.
pub(crate) fn part(batch: &RecordBatch, rows: Range<usize>) -> Result<RecordBatch, ArrowError> {
    match rows.len() == batch.num_rows() {
        true => Ok(batch.clone()),
        false => take_record_batch(batch, &UInt32Array::from_iter_values(rows.map(|row| row as u32))),
    }
}
