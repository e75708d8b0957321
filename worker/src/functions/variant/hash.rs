//! `HASH`. Users store its results, so they must stay the same in every version and on every machine.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use calve_iceberg::arrow::{Variants, to_variants};
use datafusion::common::Result;
use datafusion::logical_expr::ScalarFunctionArgs;

use super::is_held;
use crate::external;
use crate::functions::kernel::Kernel;

/// No variant's key starts with this byte.
const NULL: u8 = 0xff;

pub(super) const HASH: Kernel = Kernel {
    name: "hash",
    takes: "one or more values that a variant can hold",
    types: |given| (!given.is_empty() && given.iter().all(is_held)).then(|| (given.to_vec(), DataType::Int64)),
    run: hash,
};

/// Equal values have equal keys, whatever their types, and each key marks its own end.
fn hash(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let columns = arguments.iter().map(to_variants).collect::<Result<Vec<_>, _>>().map_err(external)?;
    let columns =
        columns.iter().map(|column| Variants::new(column)).collect::<Result<Vec<_>, _>>().map_err(external)?;
    let mut keys = Vec::new();
    let hashes = (0..arguments[0].len()).map(|row| {
        keys.clear();
        for column in &columns {
            match column.get(row).map_err(external)? {
                Some(value) => value.sort_key(&mut keys).map_err(external)?,
                None => keys.push(NULL),
            }
        }
        Ok(murmur3::murmur3_x64_128(&mut keys.as_slice(), 0)? as i64)
    });
    Ok(Arc::new(Int64Array::from(hashes.collect::<Result<Vec<_>>>()?)))
}
