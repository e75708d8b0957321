//! Timestamps of any unit as numbers that can be compared, though no one unit has both their range and their digits.

use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, TimeUnit};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::on_arrays;

const NUMBER: DataType = DataType::Decimal128(38, 0);

/// A timestamp's nanoseconds since 1970.
pub fn instant() -> Arc<ScalarUDF> {
    Arc::new(Instant.into())
}

pub(super) fn nanos_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Instant;

impl ScalarUDFImpl for Instant {
    fn name(&self) -> &str {
        "instant_of"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(NUMBER)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        on_arrays(&args.args, |arrays| {
            let [times] = take_function_args(self.name(), arrays)?;
            let DataType::Timestamp(unit, _) = times.data_type() else {
                return exec_err!("INSTANT_OF takes a timestamp");
            };
            let (counts, step) = (cast(times, &DataType::Int64)?, i128::from(nanos_in(*unit)));
            let nanos = counts.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(|count| i128::from(count) * step);
            Ok(Arc::new(nanos.with_data_type(NUMBER)))
        })
    }

    /// Turns a comparison with a constant into one on the timestamp itself, which can skip files. The range is empty
    /// where the constant lies between two of the timestamp's values.
    fn preimage(&self, args: &[Expr], constant: &Expr, context: &SimplifyContext) -> Result<PreimageResult> {
        let [time] = take_function_args(self.name(), args)?;
        let data_type = context.get_data_type(time)?;
        if let (DataType::Timestamp(unit, _), Some(&ScalarValue::Decimal128(Some(nanos), _, 0))) =
            (&data_type, constant.as_literal())
            && let step = i128::from(nanos_in(*unit))
            && let Ok(floor) = i64::try_from(nanos.div_euclid(step))
            && let Some(next) = floor.checked_add(1)
        {
            let bound = |count: i64| ScalarValue::from(count).cast_to(&data_type);
            let interval = Interval::try_new(bound(if nanos % step == 0 { floor } else { next })?, bound(next)?)?;
            return Ok(PreimageResult::Range { expr: time.clone(), interval: Box::new(interval) });
        }
        Ok(PreimageResult::None)
    }
}
