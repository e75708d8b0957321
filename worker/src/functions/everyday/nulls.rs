//! Functions that treat a null or a zero in their own way. Each computes its arguments once, which a `CASE` would not.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_not_null, nullif};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::functions::core::{coalesce, greatest, least};
use datafusion::functions_nested::concat::{array_append_udf, array_concat_udf, array_prepend_udf};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use itertools::{Itertools, izip};

use super::rows::DOUBLE;
use crate::functions::divide;
use crate::functions::kernel::Kernel;

/// A function of DataFusion's, whose result is null where one of certain arguments is.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Strict {
    name: &'static str,
    inner: Arc<ScalarUDF>,
    positions: Range<usize>,
}

fn strict(name: &'static str, inner: Arc<ScalarUDF>, positions: Range<usize>) -> Arc<ScalarUDF> {
    Arc::new(Strict { name, inner, positions }.into())
}

/// An array with one more element, or null for a null array.
pub fn append_to_list() -> Arc<ScalarUDF> {
    strict("calve_append", array_append_udf(), 0..1)
}

/// The same at the front. The element is the first argument.
pub fn prepend_to_list() -> Arc<ScalarUDF> {
    strict("calve_prepend", array_prepend_udf(), 1..2)
}

/// Two arrays as one, or null if either is.
pub fn join_lists() -> Arc<ScalarUDF> {
    strict("calve_concat", array_concat_udf(), 0..2)
}

pub(super) fn functions() -> [Arc<ScalarUDF>; 7] {
    [
        strict("greatest", greatest(), 0..usize::MAX),
        strict("least", least(), 0..usize::MAX),
        strict("greatest_ignore_nulls", greatest(), 0..0),
        strict("least_ignore_nulls", least(), 0..0),
        append_to_list(),
        prepend_to_list(),
        join_lists(),
    ]
}

impl ScalarUDFImpl for Strict {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(given)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.inner.return_type(given)
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(self.inner.return_field_from_args(given)?.as_ref().clone().with_nullable(true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut nulls = None;
        for argument in call.args.iter().take(self.positions.end).skip(self.positions.start) {
            match argument {
                ColumnarValue::Array(values) => {
                    nulls = NullBuffer::union(nulls.as_ref(), values.logical_nulls().as_ref());
                }
                ColumnarValue::Scalar(value) if value.is_null() => {
                    return ScalarValue::try_new_null(call.return_type()).map(ColumnarValue::Scalar);
                }
                ColumnarValue::Scalar(_) => (),
            }
        }
        let result = self.inner.invoke_with_args(call)?;
        let Some(nulls) = nulls.filter(|_| !result.data_type().is_null()) else { return Ok(result) };
        let is_null = BooleanArray::new(!nulls.inner(), None);
        Ok(ColumnarValue::Array(nullif(&result.into_array(nulls.len())?, &is_null)?))
    }
}

/// The quotient of `/`, but zero where the divisor gives none.
fn divide_or_zero(
    arguments: &[ArrayRef],
    call: &ScalarFunctionArgs,
    gives_none: fn(Option<f64>) -> bool,
) -> Result<ArrayRef> {
    let (dividends, divisors) = (&arguments[0], cast(&arguments[1], &DOUBLE)?);
    let is_zero: BooleanArray = izip!(0.., divisors.as_primitive::<Float64Type>())
        .map(|(row, divisor)| Some(dividends.is_valid(row) && gives_none(divisor)))
        .collect();
    let args = [Arc::clone(dividends), nullif(&arguments[1], &is_zero)?].map(ColumnarValue::Array).into();
    let quotients = divide().invoke_with_args(ScalarFunctionArgs { args, ..call.clone() })?;
    let zero = ScalarValue::new_zero(call.return_type())?.to_scalar()?;
    Ok(zip(&is_zero, &zero, &quotients.into_array(dividends.len())?)?)
}

const DIV0: Kernel = Kernel {
    name: "div0",
    takes: "two numbers",
    types: |given| {
        let operands = divide().coerce_types(given).ok()?;
        divide().return_type(&operands).ok().map(|result| (operands, result))
    },
    run: |arguments, call| divide_or_zero(arguments, call, |divisor| divisor == Some(0.0)),
};

pub(super) const KERNELS: &[Kernel] = &[
    DIV0,
    Kernel {
        name: "div0null",
        run: |arguments, call| divide_or_zero(arguments, call, |divisor| divisor.unwrap_or(0.0) == 0.0),
        ..DIV0
    },
    // DataFusion's COALESCE computes an argument again once it has found it not to be null.
    Kernel {
        name: "calve_coalesce",
        takes: "values of one type",
        types: |given| {
            let values = coalesce().coerce_types(given).ok()?;
            values.first().cloned().map(|result| (values, result))
        },
        run: |arguments, _| {
            let either = |first: ArrayRef, second: ArrayRef| zip(&is_not_null(&first)?, &first, &second);
            let first = arguments.iter().cloned().map(Ok).tree_reduce(|first, second| either(first?, second?));
            Ok(first.ok_or_else(|| internal_datafusion_err!("COALESCE has no argument"))??)
        },
    },
    // True. It keeps an argument that a user's function does not use in the plan, and so its errors.
    Kernel {
        name: "calve_computed",
        takes: "conditions",
        types: |given| Some((vec![DataType::Boolean; given.len()], DataType::Boolean)).filter(|_| !given.is_empty()),
        run: |arguments, _| Ok(Arc::new(BooleanArray::from(vec![true; arguments[0].len()]))),
    },
];
