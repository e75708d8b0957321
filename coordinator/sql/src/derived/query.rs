//! A derived table's query as a plan, and the tables that it reads.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use calve_catalog::{Mark, Marked, ObjectId, TablePath, TableState, View};
use calve_iceberg::{Field, Schema};
use calve_proto::store as pb;
use calve_proto::store::derivation::Mode;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility, cast};
use itertools::Itertools;

use super::rules;
use super::scope::Scope;
use crate::diff::weighted::project;
use crate::diff::{sides, weighted};
use crate::query::{Planner, StoredQuery};
use crate::statements::assignment::for_column;
use crate::{Error, Result, semantics, table};

/// The snapshots at which tables are read in place of their newest.
pub(crate) type Heads = HashMap<ObjectId, Option<i64>>;

/// A table that is derived, or about to be.
#[derive(Clone, Copy)]
pub(super) struct Derived<'a> {
    pub(super) id: &'a ObjectId,
    pub(super) path: &'a TablePath,
    pub(super) derivation: &'a pb::Derivation,
    pub(super) columns: &'a Schema,
}

pub(super) struct Query {
    /// With the table's columns, in their types.
    pub(super) analyzed: LogicalPlan,
    pub(super) optimized: LogicalPlan,
    /// The states that it reads, by the ids of their tables.
    pub(super) sources: BTreeMap<ObjectId, TableState>,
    /// Differs where the same sources could give other rows, as after a view or a policy has changed.
    pub(super) digest: Vec<u8>,
    /// Why its rows can change while its sources do not.
    pub(super) restless: Option<String>,
    /// Why it cannot be refreshed incrementally.
    pub(super) full_reason: Option<String>,
    pub(super) scope: Option<Scope>,
    pub(super) exact_columns: Vec<bool>,
}

impl Derived<'_> {
    /// The plan before its types are settled, with as many columns as the table. `view` has the owner's rights.
    pub(super) async fn unbound(
        self,
        planner: &Planner<'_>,
        view: View,
        heads: Option<Arc<Heads>>,
    ) -> Result<StoredQuery> {
        let StoredQuery { plan, names, texts } =
            planner.stored_query(self.id, self.path, &self.derivation.sql, view, heads).await?;
        let wanted = &self.derivation.columns;
        let find = |name: &String| names.iter().positions(|it| it == name).exactly_one().ok();
        let positions =
            if names == *wanted { Some((0..names.len()).collect_vec()) } else { wanted.iter().map(find).collect() };
        let positions = positions
            .ok_or_else(|| Error::option("definition", "its query no longer gives its columns; create it again"))?;
        let columns = weighted::columns(&plan);
        let plan = project(
            plan,
            positions.into_iter().zip(self.columns.fields()).map(|(at, field)| columns[at].clone().alias(&field.name)),
        )?;
        Ok(StoredQuery { plan, names, texts })
    }

    pub(super) async fn plan(self, planner: &Planner<'_>, view: View, heads: Arc<Heads>) -> Result<Query> {
        let state = &planner.state;
        let StoredQuery { plan, texts, .. } = self.unbound(planner, view, Some(heads)).await?;
        let plan = planner.analyzed(plan)?;
        let (schema, exact_columns) = (Arc::clone(plan.schema()), self.exact_columns(&plan)?);
        let stored = |(value, field): (Expr, &Field)| {
            let value = converted(for_column(value, &schema, field, planner.session)?, field)?;
            Ok::<_, Error>(semantics::settle(state, value, &schema)?.alias(&field.name))
        };
        let values: Vec<_> =
            weighted::columns(&plan).into_iter().zip(self.columns.fields()).map(stored).try_collect()?;
        let analyzed = rules::break_ties(project(plan, values)?)?;

        let (mut sources, mut scans, mut restless) = (BTreeMap::new(), Vec::new(), None);
        analyzed.apply_with_subqueries(|node| {
            match node {
                LogicalPlan::TableScan(scan) if let Some((id, read)) = table::source_of(scan) => {
                    scans.push((id.clone(), read.metadata.uuid().to_string(), read.schema.id()));
                    sources.insert(id, read);
                }
                LogicalPlan::TableScan(_) => {
                    restless = Some("it reads something other than the present rows of a table".to_owned())
                }
                _ => restless = restless.take().or(call(node, Volatility::Stable)?),
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let optimized = state.optimizer().optimize(analyzed.clone(), state, |_, _| ())?;
        optimized.apply_with_subqueries(|node| {
            restless = restless.take().or(call(node, Volatility::Volatile)?);
            Ok(TreeNodeRecursion::Continue)
        })?;

        let text = format!("{texts:?} {} {scans:?} {}", analyzed.display_indent_schema(), planner.session.time_zone());
        let scope = Scope::of(&optimized, self.columns)?;
        let asked = (self.derivation.mode() == Mode::Full).then(|| "REFRESH_MODE is FULL".to_owned());
        let full_reason = asked.or(restless.clone()).or(rules::obstacle(&optimized, scope.as_ref())?);
        Ok(Query {
            digest: blake3::hash(text.as_bytes()).as_bytes().to_vec(),
            analyzed,
            optimized,
            sources,
            restless,
            full_reason,
            scope,
            exact_columns,
        })
    }
}

/// The value in the type of its column. That of a nested or a special one is left to the writer.
pub(super) fn converted(value: Expr, column: &Field) -> Result<Expr> {
    let field = calve_iceberg::arrow::sql_field(column)?;
    let is_plain = column.field_type.as_primitive().is_some() && field.metadata().is_empty();
    Ok(if is_plain { cast(value, field.data_type().clone()) } else { value })
}

fn call(node: &LogicalPlan, volatility: Volatility) -> DfResult<Option<String>> {
    let mut found = None;
    node.apply_expressions(|expr| {
        expr.apply(|part| {
            if let Expr::ScalarFunction(call) = part
                && call.func.signature().volatility == volatility
            {
                found = Some(format!("{}() can give another value each time", call.name().to_uppercase()));
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(found)
}

impl Query {
    /// The states from which the table's rows were computed, unless something else has changed too. Otherwise why not.
    pub(super) fn earlier(&self, stored: &pb::Positions) -> Result<BTreeMap<ObjectId, TableState>, String> {
        if stored.plan != self.digest {
            return Err(if stored.plan.is_empty() {
                "it has no earlier refresh to go on from"
            } else {
                "a table's columns, a view, a function or a policy that it reads has changed"
            }
            .to_owned());
        }
        let earlier = |(id, now): (&ObjectId, &TableState)| {
            let gone = || format!("table {} no longer has the snapshot of the last refresh", now.name);
            let position =
                stored.positions.iter().find(|position| position.table_id == id.as_str()).ok_or_else(gone)?;
            let snapshot =
                position.snapshot_id.map(|id| now.metadata.snapshot(id).cloned().ok_or_else(gone)).transpose()?;
            Ok((id.clone(), sides::at(now, snapshot)))
        };
        self.sources.iter().map(earlier).collect()
    }

    /// Whether the table has the query's rows already.
    pub(super) fn is_met_by(&self, stored: &pb::Positions) -> bool {
        let is_same = |earlier: BTreeMap<_, _>| {
            earlier.values().zip(self.sources.values()).all(|(a, b)| sides::have_same_rows(a, b))
        };
        self.restless.is_none() && self.earlier(stored).is_ok_and(is_same)
    }

    /// The mark that notes that it has them.
    pub(super) fn mark(&self, stored: &Marked<pb::Positions>, as_of_ms: i64) -> Mark {
        let hold = |(id, state): (&ObjectId, &TableState)| pb::Hold {
            table_id: id.to_string(),
            snapshot_id: state.snapshot.as_ref().map(|it| it.snapshot_id),
            ..Default::default()
        };
        let more = pb::Positions {
            plan: self.digest.clone(),
            as_of_ms,
            full_reason: self.full_reason.clone().unwrap_or_default(),
            ..Default::default()
        };
        stored.moved_to(self.sources.iter().map(hold).collect(), more)
    }

    /// Whether the stored positions are just the snapshots that it reads.
    pub(super) fn is_at(&self, stored: &pb::Positions) -> bool {
        let ids = self.sources.values().map(|state| state.snapshot.as_ref().map(|it| it.snapshot_id));
        self.is_met_by(stored)
            && ids.eq(stored.positions.iter().map(|position| position.snapshot_id))
            && stored.full_reason == self.full_reason.clone().unwrap_or_default()
    }
}
