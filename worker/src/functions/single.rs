//! The check that a subquery which is used as a value has at most one row for an outer row.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::max;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::exec_err;
use datafusion::logical_expr::ScalarUDF;

use super::kernel::Kernel;

/// True, or else an error.
pub fn at_most_one() -> Arc<ScalarUDF> {
    let kernel = Kernel {
        name: "calve_at_most_one",
        takes: "a count",
        types: |given| (given.len() == 1).then(|| (vec![DataType::Int64], DataType::Boolean)),
        run: |counts, _| match max(counts[0].as_primitive::<Int64Type>()) {
            Some(2..) => exec_err!("a subquery that is used as a value gave more than one row"),
            _ => Ok(Arc::new(BooleanArray::from(vec![true; counts[0].len()]))),
        },
    };
    kernel.function()
}
