//! The aggregate behind `ANALYZE`: a theta sketch of a column's values.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use calve_iceberg::Sketch;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use crate::external;

/// Gives the sketch in its compact form.
pub fn theta_sketch() -> Arc<AggregateUDF> {
    Arc::new(ThetaSketch.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ThetaSketch;

impl AggregateUDFImpl for ThetaSketch {
    fn name(&self) -> &str {
        "calve_theta_sketch"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Binary)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sketching(Sketch::new().map_err(external)?)))
    }
}

#[derive(Debug)]
struct Sketching(Sketch);

impl Accumulator for Sketching {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.add(&arguments[0]).map_err(external)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_binary::<i32>().iter().flatten().try_for_each(|other| self.0.merge(other)).map_err(external)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Binary(Some(self.0.to_bytes().map_err(external)?)))
    }

    fn size(&self) -> usize {
        self.0.memory_size()
    }
}
