//! The stored rows that leave a derived table, and the rows that come, for it to equal its query again.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use calve_catalog::{ObjectId, TableState};
use datafusion::common::NullEquality;
use datafusion::logical_expr::{Aggregate, Expr, JoinType, LogicalPlan, cast, ident, lit};
use itertools::Itertools;

use super::additive::Additive;
use super::delta::{Delta, Deltas};
use super::query::Query;
use crate::Result;
use crate::change::{FILE, POSITION};
use crate::diff::keys::{Keys, is_key_type};
use crate::diff::weighted::{WEIGHT, digest, filter, project, total, with_number};
use crate::diff::{held, weighted};
use crate::query::Planner;

#[derive(Default)]
pub(super) struct Patch {
    /// With the file and the position of each.
    pub(super) leaving: Option<LogicalPlan>,
    /// How many those must be. If they are not, the table was not what its query gave.
    pub(super) expected: Option<u64>,
    pub(super) coming: Option<LogicalPlan>,
}

impl Patch {
    /// `stored` are the table's rows, with their files and positions.
    pub(super) async fn of(
        planner: &Planner<'_>,
        query: &Query,
        earlier: BTreeMap<ObjectId, TableState>,
        stored: LogicalPlan,
    ) -> Result<Self> {
        let (deltas, plan, own) =
            (Deltas::since(planner, earlier, &query.sources).await?, &query.optimized, weighted::columns(&stored));
        if let Some(additive) = Additive::of(plan, stored.schema())
            && let Some(patch) = additive.patch(&deltas, &stored).await?
        {
            return Ok(patch);
        }
        if let Some(scope) = &query.scope {
            let Some(keys) = deltas.keys_of(scope.input(plan), &scope.keys).await? else { return Ok(Self::default()) };
            let leaving = keys.restrict(stored, &scope.columns.iter().map(|at| own[*at].clone()).collect_vec())?;
            return Ok(Self { leaving: Some(leaving), expected: None, coming: Some(scope.rows(plan, &keys)?) });
        }
        let delta = match deltas.of(plan).await? {
            Some(delta) if delta.only_adds => Some(delta),
            other => deltas.settled(other).await?,
        };
        let Some(Delta { plan, only_adds }) = delta else { return Ok(Self::default()) };
        let values = weighted::values(&plan);
        let coming = Some(project(filter(plan.clone(), ident(WEIGHT).gt(lit(0_i64)))?, values.clone())?);
        if only_adds {
            return Ok(Self { coming, ..Self::default() });
        }
        let (leaving, expected) = copies(planner, filter(plan, ident(WEIGHT).lt(lit(0_i64)))?, stored).await?;
        Ok(Self { leaving, expected: Some(expected), coming })
    }
}

/// As many stored rows of the same values as there are of `gone`, and how many that is.
async fn copies(planner: &Planner<'_>, gone: LogicalPlan, stored: LogicalPlan) -> Result<(Option<LogicalPlan>, u64)> {
    let values = weighted::values(&gone);
    let own = weighted::columns(&stored)[..values.len()].to_vec();
    let counted =
        Aggregate::try_new(Arc::new(gone.clone()), Vec::new(), vec![total(planner, "count", ident(WEIGHT))?])?;
    let count = held::collect(planner, &LogicalPlan::Aggregate(counted))
        .await?
        .map_or(0, |rows| rows.column(0).as_primitive::<Int64Type>().value(0));

    let types = gone.schema().fields().iter().zip(stored.schema().fields()).take(values.len());
    let usable = types
        .positions(|(a, b)| a.data_type() == b.data_type() && is_key_type(a.data_type()))
        .take(MOST_KEYS)
        .collect_vec();
    let pick = |all: &[Expr]| usable.iter().map(|at| all[*at].clone()).collect_vec();
    let near = match usable.is_empty() {
        true => stored,
        false if let Some(keys) = Keys::of(planner, gone.clone(), &pick(&values)).await? => {
            keys.narrow(stored, &pick(&own))?
        }
        false => return Ok((None, 0)),
    };
    let near = project(near, [digest(own).alias("$stored"), ident(FILE), ident(POSITION)])?;
    let gone = Aggregate::try_new(
        Arc::new(gone),
        vec![digest(values).alias("$gone")],
        vec![total(planner, "count", ident(WEIGHT))?.alias("$copies")],
    )?;
    let (gone, on) = (LogicalPlan::Aggregate(gone), vec![(ident("$gone"), ident("$stored"))]);
    let found = weighted::join(gone, near, on, JoinType::Inner, NullEquality::NullEqualsNothing)?;
    let found = with_number(planner, found, vec![ident("$stored")], "$copy")?;
    Ok((Some(filter(found, cast(ident("$copy"), DataType::Int64).lt_eq(ident("$copies")))?), count.unsigned_abs()))
}

/// Stored rows are skipped by so many of their columns.
const MOST_KEYS: usize = 8;
