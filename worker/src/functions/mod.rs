//! SQL functions of Calve's own. The planner puts them where DataFusion's would wrap around, truncate or not apply.

mod arithmetic;
mod convert;
mod divide;
mod sum;
mod uuid;

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF};

pub use arithmetic::Checked;
pub use convert::convert_like;
pub use divide::divide;
pub use sum::checked_sum;
pub use uuid::{is_uuid, to_uuid, uuid_field, uuid_to_text};

pub(crate) fn scalars() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let checked = [Checked::Add, Checked::Subtract, Checked::Multiply].map(Checked::function);
    checked.into_iter().chain([convert_like(), divide(), to_uuid(), uuid_to_text()])
}

/// Runs a kernel over arrays of equal length. Constant arguments give a constant.
fn on_arrays(args: &[ColumnarValue], kernel: impl FnOnce(&[ArrayRef]) -> Result<ArrayRef>) -> Result<ColumnarValue> {
    let result = kernel(&ColumnarValue::values_to_arrays(args)?)?;
    Ok(match args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_))) {
        true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
        false => ColumnarValue::Array(result),
    })
}
