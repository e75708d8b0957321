//! SQL functions of Calve's own. Some are for variants and geometries. The planner puts the others where DataFusion's
//! would wrap around, truncate or not apply.

mod arithmetic;
mod convert;
mod divide;
mod everyday;
mod extremes;
mod fingerprint;
mod geometry;
mod instant;
mod kernel;
mod partition;
mod single;
mod sketch;
mod sum;
mod uuid;
mod variant;
mod wall_clock;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{AggregateUDF, ColumnarValue, ScalarUDF};

pub use arithmetic::Checked;
pub use convert::convert_like;
pub use divide::divide;
pub(crate) use everyday::date_format::Format as DateFormat;
pub use everyday::{DatePart, append_to_list, join_lists, prepend_to_list, since_epoch, slice_list, to_moment};
pub use fingerprint::{Fingerprint, fingerprint, fingerprints};
pub(crate) use geometry::wkb_to_wkt;
pub use geometry::{Measure, cast_to_space, geometry_to_text, reads_geometry};
pub use instant::instant;
pub use partition::{partition_key, partition_of};
pub use single::at_most_one;
pub use sketch::theta_sketch;
pub use sum::checked_sum;
pub use uuid::{is_uuid, to_uuid, uuid_field, uuid_to_text};
pub(crate) use variant::follow;
pub use variant::{Step, VariantFunction, is_cast_from_variant, on_variant_array, parse_path, takes_variants};
pub use wall_clock::{wall_clock, without_zone};

pub(crate) fn scalars() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let checked = [Checked::Add, Checked::Subtract, Checked::Multiply].map(Checked::function);
    let conversions = [
        at_most_one(),
        convert_like(),
        divide(),
        fingerprint(),
        instant(),
        partition_of(),
        to_uuid(),
        uuid_to_text(),
        wall_clock(),
    ];
    let variants = variant::functions();
    checked.into_iter().chain(conversions).chain(variants).chain(geometry::functions()).chain(everyday::functions())
}

pub(crate) fn aggregates() -> impl Iterator<Item = Arc<AggregateUDF>> {
    [checked_sum(), everyday::listagg(), theta_sketch()].into_iter().chain(extremes::extremes())
}

/// Runs a kernel over arrays of equal length. Constant arguments give a constant.
fn on_arrays(args: &[ColumnarValue], kernel: impl FnOnce(&[ArrayRef]) -> Result<ArrayRef>) -> Result<ColumnarValue> {
    let result = kernel(&ColumnarValue::values_to_arrays(args)?)?;
    Ok(match args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_))) {
        // DataFusion would drop the metadata of the list's item.
        true if let Some(lists) = result.as_list_opt() => {
            ColumnarValue::Scalar(ScalarValue::List(Arc::new(lists.slice(0, 1))))
        }
        true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
        false => ColumnarValue::Array(result),
    })
}
