//! Operators that no user writes. They stand for what needs the schema in scope, which the syntax tree does not have.

use arrow::datatypes::DataType;
use calve_iceberg::arrow::holds_variant;
use calve_worker::functions::VariantFunction as F;
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};

use super::{coerce, is, paths};
use crate::change::is_own_column;
use crate::query::is_respelled_hidden;

/// Its left operand, cast to the type that it has.
pub(crate) const WITH_TYPE: &str = "with its type";
/// Its left operand as a variant, unless it is a string, which is a mistake to be reported later.
pub(crate) const AS_VARIANT: &str = "as a variant";
/// The function that is named on its right, of the columns of the relation on its left, or of all.
pub(crate) const OF_COLUMNS: &str = "object of columns";
/// Their left operand, cast to that type if it is a variant.
pub(crate) const AS_BOOLEAN: &str = "as a boolean";
pub(crate) const AS_DOUBLE: &str = "as a double";
pub(crate) const AS_STRING: &str = "as a string";
/// The part of its left operand that the name or index on its right picks.
pub(crate) const STEP: &str = "step of a path";
/// The different values that the call of `ARRAY_AGG` on its left gathers, as a variant.
pub(crate) const UNIQUE: &str = "without repeats";

pub(in crate::semantics) fn plan(operator: &str, left: &Expr, right: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let coerced = |to| {
        let mut value = left.clone();
        coerce(&mut value, &to, schema).map(|_| value)
    };
    Ok(Some(match operator {
        AS_BOOLEAN => coerced(DataType::Boolean)?,
        AS_DOUBLE => coerced(DataType::Float64)?,
        AS_STRING => coerced(DataType::Utf8View)?,
        STEP => paths::plan_step(left.clone(), right.clone(), schema)?,
        UNIQUE => {
            let mut values = left.clone();
            // That saves memory, but cannot tell which variants are equal.
            if let Expr::AggregateFunction(call) = &mut values {
                call.params.distinct = !call.params.args.iter().any(|value| is(value, schema, holds_variant));
            }
            F::Distinct.function().call(vec![values])
        }
        WITH_TYPE => cast(left.clone(), left.get_type(schema)?),
        AS_VARIANT if left.get_type(schema)?.is_string() => left.clone(),
        AS_VARIANT => F::ToVariant.function().call(vec![left.clone()]),
        OF_COLUMNS => {
            let relation = left.as_literal().and_then(|name| name.try_as_str()?);
            let is_wanted = |column: &Column| {
                let own = column.relation.as_ref().map(|own| own.table());
                relation.is_none_or(|name| own.is_some_and(|own| own.to_lowercase() == name.to_lowercase()))
                    && !is_respelled_hidden(&column.name)
                    && !is_own_column(&column.name)
            };
            let columns = schema.columns().into_iter().filter(is_wanted);
            let pairs: Vec<_> = columns.flat_map(|column| [lit(&column.name), Expr::Column(column)]).collect();
            if pairs.is_empty() {
                return plan_err!("the * in OBJECT_CONSTRUCT or HASH stands for no column");
            }
            match right.as_literal().and_then(|name| name.try_as_str()?) {
                Some("hash") => F::Hash.function().call(pairs.into_iter().skip(1).step_by(2).collect()),
                Some("object_construct") => F::Object.function().call(pairs),
                _ => F::ObjectWithNulls.function().call(pairs),
            }
        }
        _ => return Ok(None),
    }))
}
