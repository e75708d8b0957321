//! `/`: integers give a fraction, decimals stay decimal and are rounded, and a zero divisor is an error.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array};
use arrow::compute::try_binary;
use arrow::datatypes::{ArrowNativeTypeOp, DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Float64Type, i256};
use arrow::error::ArrowError;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::on_arrays;

pub fn divide() -> Arc<ScalarUDF> {
    Arc::new(Divide.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Divide;

impl ScalarUDFImpl for Divide {
    fn name(&self) -> &str {
        "divide"
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let [left, right] = take_function_args(self.name(), args)?;
        Ok(format!("({} / {})", left.schema_name(), right.schema_name()))
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &SIGNATURE
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let [left, right] = take_function_args(self.name(), types)?;
        if !types.iter().all(|operand| operand.is_numeric() || operand.is_null()) {
            return plan_err!("cannot divide {left} by {right}");
        }
        let exact = |operand: &DataType| match operand {
            DataType::Decimal128(_, scale) if *scale >= 0 => Some(operand.clone()),
            _ => operand.is_integer().then_some(DataType::Decimal128(20, 0)),
        };
        Ok(match (exact(left), exact(right)) {
            (Some(a), Some(b)) if !(left.is_integer() && right.is_integer()) => vec![a, b],
            _ => vec![DataType::Float64; 2],
        })
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match *take_function_args::<2, _>(self.name(), types)?[0] {
            // Snowflake's rule: six more digits than the dividend, up to twelve, and never fewer than it has.
            DataType::Decimal128(_, scale) => {
                DataType::Decimal128(DECIMAL128_MAX_PRECISION, (scale + 6).min(12).max(scale))
            }
            _ => DataType::Float64,
        })
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        on_arrays(&args.args, |arrays| {
            let [left, right] = take_function_args(self.name(), arrays)?;
            match *args.return_type() {
                DataType::Decimal128(_, scale) => decimals(left.as_primitive(), right.as_primitive(), scale),
                _ => {
                    let (left, right) = (left.as_primitive::<Float64Type>(), right.as_primitive::<Float64Type>());
                    let quotients: Float64Array = try_binary(left, right, |a: f64, b| a.div_checked(b))?;
                    Ok(Arc::new(quotients))
                }
            }
        })
    }
}

fn decimals(left: &Decimal128Array, right: &Decimal128Array, scale: i8) -> Result<ArrayRef> {
    let shift = i256::from(10).pow_checked((scale - left.scale() + right.scale()) as u32)?;
    let too_large = i256::from(10).pow_checked(DECIMAL128_MAX_PRECISION.into())?;
    let quotients = try_binary::<_, _, _, Decimal128Type>(left, right, |a: i128, b: i128| {
        let (dividend, divisor) = (i256::from_i128(a).mul_checked(shift)?, i256::from_i128(b));
        // Adding half of the divisor rounds half away from zero.
        let half = divisor.wrapping_abs() >> 1_u8;
        let quotient = dividend.add_checked(if a < 0 { half.wrapping_neg() } else { half })?.div_checked(divisor)?;
        match quotient.wrapping_abs() < too_large {
            true => Ok(quotient.as_i128()),
            false => Err(ArrowError::ArithmeticOverflow("a quotient has more than 38 digits".to_owned())),
        }
    })?;
    Ok(Arc::new(quotients.with_precision_and_scale(DECIMAL128_MAX_PRECISION, scale)?))
}
