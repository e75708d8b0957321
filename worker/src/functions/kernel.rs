//! Functions that are no more than a name, the types of their arguments and result, and a kernel over arrays.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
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
        Ok((self.types)(given).map_or_else(|| given.to_vec(), |(arguments, _)| arguments))
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.settle(given).map(|(_, result)| result)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        on_arrays(&args.args, |arrays| (self.run)(arrays, &args))
    }
}
