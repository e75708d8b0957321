//! A cast that the optimizer cannot see through.

use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use super::instant::nanos_in;
use super::on_arrays;

/// Casts its first argument to the type of its second. A timestamp is rounded down, also before 1970.
pub fn convert_like() -> Arc<ScalarUDF> {
    Arc::new(ConvertLike.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ConvertLike;

impl ScalarUDFImpl for ConvertLike {
    fn name(&self) -> &str {
        "convert_like"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(2, Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(take_function_args::<2, _>(self.name(), types)?[1].clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value, _] = take_function_args(self.name(), &args.args)?;
        if let (DataType::Timestamp(from, zone), DataType::Timestamp(to, _)) = (value.data_type(), args.return_type())
            && let step @ 2.. = nanos_in(*to) / nanos_in(from)
        {
            let floored = on_arrays(std::slice::from_ref(value), |times| {
                let counts = cast(&times[0], &DataType::Int64)?;
                let counts = counts.as_primitive::<Int64Type>().unary::<_, Int64Type>(|count| count.div_euclid(step));
                Ok(cast(&counts, &DataType::Timestamp(*to, zone))?)
            });
            return floored?.cast_to(args.return_type(), None);
        }
        value.cast_to(args.return_type(), None)
    }
}
