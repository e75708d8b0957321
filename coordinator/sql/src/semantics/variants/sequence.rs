//! The column SEQ of `FLATTEN`, which numbers the rows that go into it.
//!
//! Numbering takes all rows through one stream, and no filter passes it. So a function stands in for the number until
//! the optimizer has moved the filters, and has dropped the column if the query does not use it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::tree_node::{TransformedResult, TreeNode};
use datafusion::common::{Column, Result, internal_err};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Volatility, cast, create_udf};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

const NAME: &str = "row_sequence";

pub(crate) fn row_sequence() -> Expr {
    let unreachable = Arc::new(|_: &[_]| internal_err!("the optimizer has not numbered the rows for FLATTEN"));
    create_udf(NAME, Vec::new(), DataType::Int64, Volatility::Volatile, unreachable).call(Vec::new())
}

fn is_sequence(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == NAME)
}

/// Comes after the other rules.
#[derive(Debug)]
pub(in crate::semantics) struct NumberRows;

impl OptimizerRule for NumberRows {
    fn name(&self) -> &str {
        "number_rows"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let uses_it = |expr: &Expr| expr.exists(|part| Ok(is_sequence(part))).unwrap_or(false);
        let names = NamePreserver::new(&plan);
        let projection = match plan {
            LogicalPlan::Projection(projection) if projection.expr.iter().any(uses_it) => projection,
            other => return Ok(Transformed::no(other)),
        };
        let number = Column::new_unqualified("$number");
        let numbered = |expr: Expr| {
            let name = names.save(&expr);
            let replace = |part| match is_sequence(&part) {
                true => Ok(Transformed::yes(cast(Expr::Column(number.clone()), DataType::Int64))),
                false => Ok(Transformed::no(part)),
            };
            expr.transform_up(replace).data().map(|expr| name.restore(expr))
        };
        let columns = projection.expr.into_iter().map(numbered).collect::<Result<Vec<_>>>()?;
        let rows = LogicalPlanBuilder::from(projection.input).window([row_number().alias(&number.name)])?;
        rows.project(columns)?.build().map(Transformed::yes)
    }
}
