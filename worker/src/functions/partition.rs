//! The partition that a row falls in, by any partitioning, as one value that can be looked up in a list.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::DataType;
use calve_iceberg::{Datum, Transform};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ScalarUDF;
use itertools::Itertools;

use super::kernel::Kernel;

/// Takes the name of a transform and then its column, for each field. Gives what [`partition_key`] gives.
pub fn partition_of() -> Arc<ScalarUDF> {
    let kernel = Kernel {
        name: "$partition_of",
        takes: "pairs of a transform and a column",
        types: |given| (!given.is_empty() && given.len() % 2 == 0).then(|| (given.to_vec(), DataType::Binary)),
        run: |arrays, _| run(arrays),
    };
    kernel.function()
}

/// Equal for two partitions of one spec exactly if their values are.
pub fn partition_key(values: impl IntoIterator<Item = Option<Datum>>) -> Vec<u8> {
    let mut key = Vec::new();
    for value in values {
        match value {
            None => key.push(0),
            Some(value) if value.is_nan() => key.push(1),
            Some(value) => {
                let bytes = value.to_bytes();
                key.push(2);
                key.extend((bytes.len() as u64).to_le_bytes());
                key.extend(bytes);
            }
        }
    }
    key
}

fn run(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let (rows, mut fields) = (arrays.first().map_or(0, |first| first.len()), Vec::new());
    for (names, column) in arrays.iter().tuples().filter(|_| rows > 0) {
        let Some(name) = names.as_string_opt::<i32>().and_then(|names| names.iter().next()?) else {
            return exec_err!("a transform must be named by a text");
        };
        fields.push(Transform::from(name.to_owned()).apply_array(column).map_err(|e| exec_datafusion_err!("{e}"))?);
    }
    let key = |row| partition_key(fields.iter().map(|field| Datum::from_array(field, row)));
    Ok(Arc::new(BinaryArray::from_iter_values((0..rows).map(key))))
}
