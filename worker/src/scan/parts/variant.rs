//! Takes the values at a path out of a file's variants, from their own columns as far as they are shredded.
//!
//! A *group* has an encoded `value`, a `typed_value`, or both. The outermost also has the `metadata`.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, NullBufferBuilder, StructArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Decimal128Type, Fields, Float64Type, TimeUnit};
use calve_iceberg::arrow::{Variants, sql_field, unshred, variant_array};
use calve_iceberg::variant::{EMPTY_METADATA, Value};
use calve_iceberg::{Field, Result, Type};

use super::Form;
use crate::functions::{Step, follow};

pub(super) const METADATA: &str = "metadata";
pub(super) const VALUE: &str = "value";
pub(super) const TYPED: &str = "typed_value";

pub(in crate::scan) fn is_group(stored: &DataType) -> bool {
    let DataType::Struct(children) = stored else { return false };
    children.find(METADATA).is_some() && children.find(VALUE).or(children.find(TYPED)).is_some()
}

/// How far a path leads through shredded objects.
pub(super) struct Descent<'a> {
    /// The position at each level, down to `group`.
    pub(super) route: Vec<usize>,
    pub(super) group: &'a Fields,
    pub(super) steps_left: &'a [Step],
}

impl<'a> Descent<'a> {
    /// The specification has every object in `typed_value`, so the values on the way hold nothing of the path.
    pub(super) fn new(outermost: &'a Fields, steps: &'a [Step]) -> Self {
        let child = |parent: &'a Fields, name: &str| match parent.find(name).map(|(at, it)| (at, it.data_type())) {
            Some((position, DataType::Struct(children))) => Some((position, children)),
            _ => None,
        };
        let mut descent = Self { route: Vec::new(), group: outermost, steps_left: steps };
        while let [Step::Field(name), steps_left @ ..] = descent.steps_left
            && let Some((typed, fields)) = child(descent.group, TYPED)
            && let Some((field, group)) = child(fields, name)
        {
            descent.route.extend([typed, field]);
            (descent.group, descent.steps_left) = (group, steps_left);
        }
        descent
    }

    /// The position of the group's typed column, unless the path goes on to a field that is not in it.
    pub(super) fn typed(&self) -> Option<usize> {
        self.group.find(TYPED).filter(|_| !matches!(self.steps_left, [Step::Field(_), ..])).map(|(at, _)| at)
    }

    pub(super) fn value(&self) -> Option<usize> {
        self.group.find(VALUE).map(|(position, _)| position)
    }
}

pub(super) fn take(outermost: &StructArray, steps: &[Step], form: &Form) -> Result<ArrayRef> {
    let (rows, descent) = (outermost.len(), Descent::new(outermost.fields(), steps));
    let (mut group, mut reached) = (outermost, valid(outermost));
    for &position in &descent.route {
        group = group.column(position).as_struct();
        reached &= &valid(group);
    }
    let [value, typed] = [descent.value(), descent.typed()].map(|position| Some(group.column(position?)));
    let widened = |to: &Type| -> Result<ArrayRef> {
        let to = sql_field(&Field::new(0, "", to.clone(), false))?.data_type().clone();
        Ok(match typed.filter(|_| descent.steps_left.is_empty()).and_then(|typed| exactly(typed, &to)) {
            Some(values) => nullif(&values, &BooleanArray::new(!&reached, None))?,
            None => new_null_array(&to, rows),
        })
    };
    let held = value.into_iter().chain(typed).fold(BooleanBuffer::new_unset(rows), |held, it| &held | &valid(it));
    let wanted = match form {
        Form::Typed(to) => return widened(to),
        Form::Rest(to) => &(&held & &reached) & &!&valid(&widened(to)?),
        Form::Variant => &held & &reached,
    };
    let wanted = NullBuffer::new(wanted);
    if wanted.null_count() == rows {
        return variant_array(BinaryArray::new_null(rows), BinaryArray::new_null(rows), Some(wanted));
    }

    let binary = |column: &ArrayRef| cast(column, &DataType::Binary).map(|bytes| bytes.as_binary::<i32>().clone());
    // It is not read where the file has only scalars at the path.
    let metadata = outermost.column_by_name(METADATA).map(binary).transpose()?;
    let metadata = metadata.unwrap_or_else(|| BinaryArray::from_iter_values(repeat_n(EMPTY_METADATA, rows)));
    let wholes = match (value, typed) {
        (Some(value), None) => variant_array(metadata.clone(), binary(value)?, Some(wanted))?,
        _ => {
            let names: ArrayRef = Arc::new(metadata.clone());
            let children = [(METADATA, Some(&names)), (VALUE, value), (TYPED, typed)];
            let children = children.into_iter().filter_map(|(name, column)| Some((name, Arc::clone(column?))));
            unshred(&StructArray::try_from(children.collect::<Vec<_>>())?, Some(wanted))?
        }
    };
    parts_of(&wholes, &metadata, descent.steps_left)
}

/// Only arrays and objects keep their metadata, which may be far larger than a scalar.
fn parts_of(wholes: &ArrayRef, metadata: &BinaryArray, steps: &[Step]) -> Result<ArrayRef> {
    let (mut names, mut values) = (BinaryBuilder::new(), BinaryBuilder::new());
    let mut nulls = NullBufferBuilder::new(wholes.len());
    for (row, whole) in Variants::new(wholes)?.iter().enumerate() {
        let part = whole?.map(|whole| follow(whole, steps)).transpose()?.flatten();
        names.append_value(match part.map(|part| part.validate().and_then(|()| part.decode())).transpose()? {
            Some(Value::Array(_) | Value::Object(_)) => metadata.value(row),
            Some(_) => EMPTY_METADATA,
            None => &[],
        });
        values.append_value(part.map(|part| part.bytes()).unwrap_or_default());
        nulls.append(part.is_some());
    }
    variant_array(names.finish(), values.finish(), nulls.finish())
}

fn valid(array: &dyn Array) -> BooleanBuffer {
    array.logical_nulls().map_or_else(|| BooleanBuffer::new_set(array.len()), NullBuffer::into_inner)
}

/// What a cast of variants with these values gives, for the types where that keeps their order and needs no text. A
/// value that does not fit becomes null.
pub(in crate::scan) fn exactly(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    use DataType as D;
    match (values.data_type(), to) {
        (D::Decimal128(_, scale @ 0..=22), D::Float64) => {
            // Both sides of the division are exact, so its result is the nearest double.
            let divisor = 10_i128.pow(scale.unsigned_abs().into()) as f64;
            let double = |digits: i128| (digits.unsigned_abs() <= 1 << 53).then(|| digits as i64 as f64 / divisor);
            Some(Arc::new(values.as_primitive::<Decimal128Type>().unary_opt::<_, Float64Type>(double)))
        }
        (D::Decimal128(_, from @ 0..), D::Decimal128(_, scale)) if from <= scale => cast(values, to).ok(),
        (D::Int8 | D::Int16 | D::Int32 | D::Int64, D::Int32 | D::Int64 | D::Float64 | D::Decimal128(..))
        | (D::Float32, D::Float32 | D::Float64)
        | (D::Float64, D::Float64)
        | (D::Boolean, D::Boolean)
        | (D::Date32, D::Date32)
        | (D::Timestamp(TimeUnit::Microsecond, None), D::Timestamp(TimeUnit::Microsecond, None))
        | (D::Utf8 | D::Utf8View, D::Utf8View) => cast(values, to).ok(),
        _ => None,
    }
}
