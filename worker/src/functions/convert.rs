//! A cast that the optimizer cannot see through.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

/// Casts its first argument to the type of its second.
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
        value.cast_to(args.return_type(), None)
    }
}
