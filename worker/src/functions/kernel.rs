//! Functions that are no more than a name, the types of their arguments and result, and a kernel over arrays.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Float64Type};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use super::on_arrays;

/// The types that the arguments are converted to, and that of the result.
pub(super) type Types = (Vec<DataType>, DataType);

#[derive(Debug, Clone, Copy)]
pub(super) struct Kernel {
    pub(super) name: &'static str,
    /// The arguments, as an error describes them.
    pub(super) takes: &'static str,
    /// Nothing for arguments that the function does not take.
    pub(super) types: fn(&[DataType]) -> Option<Types>,
    pub(super) run: fn(&[ArrayRef], &ScalarFunctionArgs) -> Result<ArrayRef>,
}

impl Kernel {
    pub(super) fn function(self) -> Arc<ScalarUDF> {
        Arc::new(self.into())
    }

    fn settle(&self, given: &[DataType]) -> Result<Types> {
        (self.types)(given).ok_or_else(|| plan_datafusion_err!("{} takes {}", self.name.to_uppercase(), self.takes))
    }
}

/// DataFusion's conversion would cut the fraction off, so such an argument is passed as it is, and rounded here.
fn needs_rounding(given: &DataType, wanted: &DataType) -> bool {
    *wanted == DataType::Int64 && (given.is_floating() || matches!(given, DataType::Decimal128(_, 1..)))
}

/// Half away from zero.
fn round(numbers: &ArrayRef) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let whole: ArrayRef = if numbers.data_type().is_floating() {
        Arc::new(cast(numbers, &DataType::Float64)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round))
    } else {
        cast_with_options(numbers, &DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0), &strict)?
    };
    Ok(cast_with_options(&whole, &DataType::Int64, &strict)?)
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &SIGNATURE
    }

    /// DataFusion would replace an error from here by a vague one. Asking for the result's type gives the real one.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let Some((wanted, _)) = (self.types)(given) else { return Ok(given.to_vec()) };
        let passed = |(given, wanted): (&DataType, DataType)| {
            if needs_rounding(given, &wanted) { given.clone() } else { wanted }
        };
        Ok(given.iter().zip(wanted).map(passed).collect())
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.settle(given).map(|(_, result)| result)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (wanted, _) = self.settle(&args.args.iter().map(ColumnarValue::data_type).collect::<Vec<_>>())?;
        on_arrays(&args.args, |arrays| {
            let converted = arrays.iter().zip(&wanted).map(|(array, wanted)| {
                if needs_rounding(array.data_type(), wanted) { round(array) } else { Ok(Arc::clone(array)) }
            });
            (self.run)(&converted.collect::<Result<Vec<_>>>()?, &args)
        })
    }
}
