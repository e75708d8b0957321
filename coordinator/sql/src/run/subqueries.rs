//! Runs each scalar subquery that stands alone before its query, and puts the value in its place.
//!
//! The value then prunes files like any literal. And it reaches every worker: DataFusion would keep it in the process
//! that computed it, or else plan a join, which repeats rows where it should fail.

use std::collections::hash_map::{Entry, HashMap};

use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};
use futures::TryStreamExt;

use super::Attempt;
use crate::{Error, Result};

impl Attempt<'_> {
    pub(super) async fn with_subquery_values(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let mut values = HashMap::new();
        for subquery in standalone(plan)? {
            if let Entry::Vacant(slot) = values.entry(subquery) {
                let value = self.value(&slot.key().subquery).await?;
                slot.insert(value);
            }
        }
        if values.is_empty() {
            return Ok(plan.clone());
        }
        let substitute = |expr: Expr| match &expr {
            Expr::ScalarSubquery(subquery) if let Some(value) = values.get(subquery) => {
                Ok(Transformed::yes(value.clone()))
            }
            _ => Ok(Transformed::no(expr)),
        };
        let substituted = plan.clone().transform_down_with_subqueries(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr.transform_down(substitute)?.update_data(|expr| name.restore(expr)))
            })
        });
        Ok(substituted.data()?)
    }

    async fn value(&self, query: &LogicalPlan) -> Result<Expr> {
        let field = query.schema().field(0);
        let mut batches = self.start(query).await?;
        let mut value = None;
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                if value.replace(ScalarValue::try_from_array(batch.column(0), row)?).is_some() {
                    return Err(Error::SeveralRows);
                }
            }
        }
        let value = value.map_or_else(|| ScalarValue::try_new_null(field.data_type()), Ok)?;
        Ok(Expr::Literal(value, Some(FieldMetadata::from(field.as_ref())).filter(|metadata| !metadata.is_empty())))
    }
}

/// The outermost scalar subqueries that depend on no row outside them.
fn standalone(plan: &LogicalPlan) -> DfResult<Vec<Subquery>> {
    let mut found = Vec::new();
    plan.apply(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                match expr {
                    Expr::ScalarSubquery(subquery) if stands_alone(subquery)? => found.push(subquery.clone()),
                    Expr::ScalarSubquery(subquery) => found.extend(standalone(&subquery.subquery)?),
                    Expr::InSubquery(test) => found.extend(standalone(&test.subquery.subquery)?),
                    Expr::Exists(test) => found.extend(standalone(&test.subquery.subquery)?),
                    _ => (),
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}

fn stands_alone(subquery: &Subquery) -> DfResult<bool> {
    let is_recursive_step = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => Ok(source_as_provider(&scan.source)?.is::<CteWorkTable>()),
        _ => Ok(false),
    };
    Ok(subquery.outer_ref_columns.is_empty() && !subquery.subquery.exists(is_recursive_step)?)
}
