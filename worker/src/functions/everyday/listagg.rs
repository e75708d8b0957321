//! `LISTAGG` over a window, which joins values in the order in which they come.
//!
//! To save a sort, the optimizer would run DataFusion's aggregates of lists and strings backwards.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use super::rows::TEXT;

pub(crate) fn listagg() -> Arc<AggregateUDF> {
    Arc::new(Listagg.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Listagg;

impl AggregateUDFImpl for Listagg {
    fn name(&self) -> &str {
        "listagg"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> =
            LazyLock::new(|| Signature::exact(vec![TEXT; 2], Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(TEXT)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Joined { text: None, seen: arguments.is_distinct.then(HashSet::new) }))
    }
}

#[derive(Debug)]
struct Joined {
    text: Option<String>,
    /// Kept only for DISTINCT.
    seen: Option<HashSet<String>>,
}

impl Accumulator for Joined {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for (value, separator) in arguments[0].as_string_view().iter().zip(arguments[1].as_string_view()) {
            let is_new = |value: &&str| self.seen.as_mut().is_none_or(|seen| seen.insert((*value).to_owned()));
            let Some(value) = value.filter(is_new) else { continue };
            match &mut self.text {
                Some(text) => text.extend([separator.unwrap_or_default(), value]),
                None => self.text = Some(value.to_owned()),
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Utf8View(Some(self.text.clone().unwrap_or_default())))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.text.as_ref().map_or(0, String::capacity) * (1 + usize::from(self.seen.is_some()))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        not_impl_err!("this form of LISTAGG outside a window")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }
}
