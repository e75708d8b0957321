//! The arguments of aggregates and window functions, while a query is planned.

use std::sync::LazyLock;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Column, DFSchema, Result, internal_err, plan_err};
use datafusion::functions::core::r#struct;
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
    when,
};
use itertools::Itertools;

use crate::change::is_own_column;
use crate::query::is_respelled_hidden;

/// An operator that gives what `COUNT(t.*)` counts. On its left is the qualifier, if any, and on its right whether the
/// count is of distinct rows.
pub(crate) const COUNTED: &str = "$counted";
pub(crate) const QUALIFIER_SEPARATOR: &str = "\0";

pub(super) fn counted(qualifier: &Expr, is_distinct: &Expr, schema: &DFSchema) -> Result<Expr> {
    let qualifier = qualifier.as_literal().and_then(|name| name.try_as_str()?);
    let is_wanted = |column: &Column| {
        let is_called = |name: &str| {
            column.relation.as_ref().is_some_and(|own| {
                let own = own.to_vec().into_iter().rev();
                own.zip(name.rsplit(QUALIFIER_SEPARATOR)).all(|(own, given)| own.to_lowercase() == given.to_lowercase())
            })
        };
        qualifier.is_none_or(is_called) && !is_respelled_hidden(&column.name) && !is_own_column(&column.name)
    };
    let columns = schema.columns().into_iter().filter(is_wanted).map(Expr::Column).collect_vec();
    let Some(is_whole) = columns.iter().cloned().map(Expr::is_not_null).tree_reduce(Expr::and) else {
        return plan_err!("the * in COUNT stands for no column; before it goes the name or alias of a table in FROM");
    };
    when(is_whole, if *is_distinct == lit(true) { r#struct().call(columns) } else { lit(1) }).end()
}

/// DataFusion tells calls apart by a name that leaves casts out, so `SUM(a)` could not stand beside `SUM(a::INT)`. This
/// wraps each value that has casts in a call whose name lists them.
pub(super) fn name_casts<'a>(values: impl Iterator<Item = &'a mut Expr>) -> Result<()> {
    for value in values {
        let (mut casts, mut position) = (Vec::new(), 0);
        value.apply(|part| {
            if let Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) = part {
                casts.push(format!("{} {position} to {}", part.variant_name(), field.data_type()));
            }
            position += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !casts.is_empty() {
            *value = ScalarUDF::from(Casts(format!("{CASTS}{}", casts.join(", ")))).call(vec![std::mem::take(value)]);
        }
    }
    Ok(())
}

/// Undoes [`name_casts`], once the columns have their names.
pub(super) fn unwrap_casts(expr: Expr) -> Transformed<Expr> {
    match expr {
        Expr::ScalarFunction(mut call) if call.name().starts_with(CASTS) => {
            Transformed::yes(call.args.pop().unwrap_or_default())
        }
        other => Transformed::no(other),
    }
}

const CASTS: &str = "with ";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Casts(String);

impl ScalarUDFImpl for Casts {
    fn name(&self) -> &str {
        &self.0
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("return_field_from_args answers this")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        take_function_args(self.name(), args.arg_fields).map(|[value]| FieldRef::clone(value))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        take_function_args(self.name(), args.args).map(|[value]| value)
    }
}
