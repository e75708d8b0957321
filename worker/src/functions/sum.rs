//! `SUM` of long integers and decimals, in which an overflow is an error. DataFusion's wraps around.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray};
use arrow::compute::{not, nullif, prep_null_mask_filter, sum_checked};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Int64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
    utils::AggregateOrderSensitivity,
};
use datafusion::physical_expr::NullState;

pub fn checked_sum() -> Arc<AggregateUDF> {
    Arc::new(CheckedSum(Sum::new()).into())
}

/// Has the types and the partial state of the sum that it replaces.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedSum(Sum);

macro_rules! by_type {
    ($args:expr, $accumulator:ident) => {
        match $args.return_type() {
            DataType::Int64 => Ok(Box::new($accumulator::<Int64Type>::new(&$args))),
            DataType::Decimal128(..) => Ok(Box::new($accumulator::<Decimal128Type>::new(&$args))),
            other => plan_err!("checked_sum is for integers and decimals, not {other}"),
        }
    };
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        "checked_sum"
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        by_type!(args, Total)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        by_type!(args, Totals)
    }
}

fn overflow(data_type: &DataType) -> DataFusionError {
    match data_type {
        DataType::Int64 => exec_datafusion_err!("overflow: a SUM does not fit BIGINT; cast its argument to DECIMAL"),
        _ => exec_datafusion_err!("overflow: a SUM does not fit {data_type}; cast its argument to DOUBLE"),
    }
}

/// Refuses a decimal that fits its 128 bits but not its precision.
fn within_precision(sums: ArrayRef) -> Result<ArrayRef> {
    match sums.as_primitive_opt::<Decimal128Type>().map(|sums| sums.validate_decimal_precision(sums.precision())) {
        Some(Err(_)) => Err(overflow(sums.data_type())),
        _ => Ok(sums),
    }
}

/// One sum, which a sliding window can also take values out of.
#[derive(Debug)]
struct Total<T: ArrowPrimitiveType> {
    data_type: DataType,
    sum: T::Native,
    count: usize,
    /// For `SUM(DISTINCT ...)`: how often each value is present.
    seen: Option<HashMap<T::Native, usize>>,
}

impl<T: ArrowPrimitiveType> Total<T> {
    fn new(args: &AccumulatorArgs) -> Self {
        Self {
            data_type: args.return_type().clone(),
            sum: T::Native::ZERO,
            count: 0,
            seen: args.is_distinct.then(HashMap::new),
        }
    }

    fn array(&self, values: impl IntoIterator<Item = Option<T::Native>>) -> ArrayRef {
        Arc::new(values.into_iter().collect::<PrimitiveArray<T>>().with_data_type(self.data_type.clone()))
    }
}

impl<T> Accumulator for Total<T>
where
    T: ArrowPrimitiveType + std::fmt::Debug + Send + Sync,
    T::Native: Hash + Eq,
{
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = values[0].as_primitive::<T>();
        self.count += values.len() - values.null_count();
        let sum = match &mut self.seen {
            None => sum_checked(values).and_then(|sum| self.sum.add_checked(sum.unwrap_or(T::Native::ZERO))),
            Some(seen) => values.iter().flatten().try_fold(self.sum, |sum, value| {
                let times = seen.entry(value).or_default();
                *times += 1;
                if *times == 1 { sum.add_checked(value) } else { Ok(sum) }
            }),
        };
        self.sum = sum.map_err(|_| overflow(&self.data_type))?;
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<T>().iter().flatten() {
            self.count -= 1;
            if let Some(seen) = &mut self.seen
                && let Some(times @ 2..) = seen.remove(&value)
            {
                seen.insert(value, times - 1);
            } else {
                self.sum = self.sum.sub_checked(value).map_err(|_| overflow(&self.data_type))?;
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![match &self.seen {
            Some(seen) => {
                SingleRowListArrayBuilder::new(self.array(seen.keys().copied().map(Some))).build_list_scalar()
            }
            None => self.evaluate()?,
        }])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        match self.seen {
            Some(_) => states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values])),
            None => self.update_batch(states),
        }
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&within_precision(self.array([(self.count > 0).then_some(self.sum)]))?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.seen.as_ref().map_or(0, |seen| seen.capacity() * size_of::<(T::Native, usize)>())
    }
}

/// A sum for each group.
struct Totals<T: ArrowPrimitiveType> {
    data_type: DataType,
    sums: Vec<T::Native>,
    nulls: NullState,
}

impl<T: ArrowPrimitiveType> Totals<T> {
    fn new(args: &AccumulatorArgs) -> Self {
        Self { data_type: args.return_type().clone(), sums: Vec::new(), nulls: NullState::new() }
    }

    fn emit(&mut self, emit_to: EmitTo) -> ArrayRef {
        let sums = PrimitiveArray::<T>::new(emit_to.take_needed(&mut self.sums).into(), self.nulls.build(emit_to));
        Arc::new(sums.with_data_type(self.data_type.clone()))
    }
}

impl<T: ArrowPrimitiveType + Send> GroupsAccumulator for Totals<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.sums.resize(total, T::Native::ZERO);
        let (sums, mut overflowed) = (self.sums.as_mut_slice(), false);
        self.nulls.accumulate(groups, values[0].as_primitive::<T>(), filter, total, |group, value| {
            let (before, zero) = (sums[group], T::Native::ZERO);
            sums[group] = before.add_wrapping(value);
            // Without a branch: adding wraps exactly when the sum moves against the value's sign.
            overflowed |= sums[group].is_lt(before) != value.is_lt(zero);
        });
        if overflowed { Err(overflow(&self.data_type)) } else { Ok(()) }
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.update_batch(states, groups, None, total)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = values[0].as_primitive::<T>().clone().with_data_type(self.data_type.clone());
        Ok(vec![match filter {
            None => Arc::new(values),
            Some(filter) if filter.null_count() == 0 => nullif(&values, &not(filter)?)?,
            Some(filter) => nullif(&values, &not(&prep_null_mask_filter(filter))?)?,
        }])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.emit(emit_to)])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        within_precision(self.emit(emit_to))
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<T::Native>() + self.nulls.size()
    }
}
