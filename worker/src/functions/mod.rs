//! SQL functions of Calve's own. Some are for variants and geometries. The planner puts the others where DataFusion's
//! would wrap around, truncate or not apply.

mod arithmetic;
mod convert;
mod divide;
mod geometry;
mod instant;
mod kernel;
mod sum;
mod uuid;
mod variant;

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF};

pub use arithmetic::Checked;
pub use convert::convert_like;
pub use divide::divide;
pub use geometry::{geometry_to_text, wkb_to_wkt};
pub use instant::instant;
pub use sum::checked_sum;
pub use uuid::{is_uuid, to_uuid, uuid_field, uuid_to_text};
pub use variant::{VariantFunction, check_path, is_cast_from_variant};

pub(crate) fn scalars() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let checked = [Checked::Add, Checked::Subtract, Checked::Multiply].map(Checked::function);
    let conversions = [convert_like(), divide(), instant(), to_uuid(), uuid_to_text()];
    let variants = VariantFunction::ALL.map(VariantFunction::function);
    checked.into_iter().chain(conversions).chain(variants).chain(geometry::functions())
}

/// Runs a kernel over arrays of equal length. Constant arguments give a constant.
fn on_arrays(args: &[ColumnarValue], kernel: impl FnOnce(&[ArrayRef]) -> Result<ArrayRef>) -> Result<ColumnarValue> {
    let result = kernel(&ColumnarValue::values_to_arrays(args)?)?;
    Ok(match args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_))) {
        true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
        false => ColumnarValue::Array(result),
    })
}
