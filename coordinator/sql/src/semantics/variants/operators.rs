//! Operators that no user writes. They stand for what needs the schema in scope, which the syntax tree does not have.

use calve_worker::functions::VariantFunction as F;
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};

use crate::change::is_own_column;
use crate::query::is_respelled_hidden;

/// Its left operand, cast to the type that it has.
pub(crate) const WITH_TYPE: &str = "with its type";
/// Its left operand as a variant, unless it is a string, which is a mistake to be reported later.
pub(crate) const AS_VARIANT: &str = "as a variant";
/// An object of the columns of the relation on its left, or of all. On its right is whether nulls are kept.
pub(crate) const OF_COLUMNS: &str = "object of columns";

pub(in crate::semantics) fn plan(operator: &str, left: &Expr, right: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    Ok(Some(match operator {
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
                return plan_err!("the * in OBJECT_CONSTRUCT stands for no column");
            }
            if *right == lit(true) { F::ObjectWithNulls } else { F::Object }.function().call(pairs)
        }
        _ => return Ok(None),
    }))
}
