//! Snowflake's everyday functions on dates, numbers and text, where DataFusion has none or gives another answer.
//!
//! One that has the name of a function of DataFusion's takes its place. The planner rewrites other spellings to these.

mod calendar;
mod clock;
pub(super) mod date_format;
mod dates;
mod listagg;
mod lists;
mod nulls;
mod number_format;
mod numbers;
mod patterns;
mod rows;
mod text;

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;

pub use dates::DatePart;
pub(crate) use listagg::listagg;
pub use lists::slice_list;
pub use nulls::{append_to_list, join_lists, prepend_to_list};

pub(super) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let kernels = [
        calendar::KERNELS,
        dates::KERNELS,
        lists::KERNELS,
        nulls::KERNELS,
        numbers::KERNELS,
        patterns::KERNELS,
        text::KERNELS,
    ];
    kernels.into_iter().flatten().map(|kernel| kernel.function()).chain(nulls::functions())
}

/// Reads text as a date, a time or a timestamp, whichever type its first argument has.
pub fn to_moment() -> Arc<ScalarUDF> {
    dates::TO_MOMENT.function()
}

/// Whole units since 1970, rounded down. The second argument is the number of nanoseconds in a unit.
pub fn since_epoch() -> Arc<ScalarUDF> {
    dates::SINCE_EPOCH.function()
}
