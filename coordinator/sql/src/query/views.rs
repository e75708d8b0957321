//! A view in a query becomes the plan of its own query.

use std::sync::Arc;

use calve_catalog::{Ident, LEVEL_SEPARATOR, SavedView, SchemaPath};
use calve_iceberg::view::{Representation, ViewVersion};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;

use super::{Bound, Planner};
use crate::parse::view_query;
use crate::seal::seal;
use crate::{Error, Result};

pub(crate) const DIALECT: &str = "calve";
/// In a version's summary: what the query called its columns, as JSON. A `*` may give others later.
pub(crate) const QUERY_COLUMNS: &str = "calve.query-columns";
const SPARK_QUERY_COLUMNS: &str = "spark.query-column-names";
/// A view that names another twice doubles the plan at each level.
const MOST_NODES: usize = 10_000;

/// Calve's own text, or else another engine's. Says which.
pub(crate) fn sql_of(version: &ViewVersion) -> (&str, bool) {
    let texts =
        version.representations.iter().map(|Representation::Sql { sql, dialect }| (sql.as_str(), dialect == DIALECT));
    texts.rev().max_by_key(|(_, is_own)| *is_own).unwrap_or_default()
}

impl Planner<'_> {
    /// Also gives the tables that it reads.
    pub(super) async fn expand(&self, view: &SavedView) -> Result<(Arc<dyn TableProvider>, Vec<calve_catalog::Table>)> {
        let name = format!("view {}", view.path);
        let owners = self.view.as_owner_of(&view.id, &name, !view.shows_text).await?;
        let expanded = async {
            let (version, _) = view.metadata.current()?;
            let (sql, is_own) = sql_of(version);
            let named = version.default_namespace.join(LEVEL_SEPARATOR.encode_utf8(&mut [0]));
            let schema = if is_own || named.is_empty() { view.path.schema.clone() } else { Ident::exact(named) };
            let session = self.session.within(&SchemaPath { schema, ..view.path.parent() })?;
            let inner = self.within(&view.id, &session, owners, None)?;
            let bound = inner.bind(&*view_query(sql)?).await?;
            Ok::<_, Error>((select_columns(view, inner.unbound_plan(&bound, None)?, &bound)?, bound.tables().to_vec()))
        };
        let (plan, tables) = expanded.await.map_err(|error| match error.kind() {
            calve_catalog::ErrorKind::Unavailable => error,
            _ if view.shows_text => Error::Within { name, source: error.into() },
            _ => Error::option(name, "its query fails; its owner is told why"),
        })?;
        let plan = if view.shows_text { plan } else { seal(view.path.to_string(), plan) };
        Ok((Arc::new(ViewTable::new(plan, None)), tables))
    }
}

/// The view's columns, out of those that its query gives today.
fn select_columns(view: &SavedView, plan: LogicalPlan, bound: &Bound) -> Result<LogicalPlan> {
    let mut nodes = 0;
    plan.apply_with_subqueries(|_| {
        nodes += 1;
        Ok(if nodes > MOST_NODES { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if nodes > MOST_NODES {
        return Err(Error::TooLarge(format!("with its views written out, its plan has more than {MOST_NODES} steps")));
    }
    let ((version, schema), given) = (view.metadata.current()?, bound.labels.names(plan.schema().fields()));
    let own = version.summary.get(QUERY_COLUMNS).and_then(|json| serde_json::from_str::<Vec<String>>(json).ok());
    let sparks =
        view.metadata.properties.get(SPARK_QUERY_COLUMNS).map(|names| names.split(',').map(str::to_owned).collect());
    let is_own = own.is_some();
    let wanted = own.or(sparks).unwrap_or_else(|| schema.fields().iter().map(|field| field.name.clone()).collect());
    let find = |name: &String| {
        let alike = || given.iter().positions(|it| it.to_lowercase() == name.to_lowercase()).exactly_one().ok();
        given.iter().positions(|it| it == name).exactly_one().ok().or_else(alike)
    };
    let columns = plan.schema().columns();
    // Only a `*` can have come to stand for other columns, and those are never computed ones.
    let is_in_place =
        |(at, name): (usize, &String)| find(name).map_or(columns[at].relation.is_none(), |found| found == at);
    let keeps_places =
        || !sql_of(version).0.contains('*') || wanted.iter().enumerate().take(given.len()).all(is_in_place);
    let positions = match wanted.iter().map(find).collect::<Option<Vec<_>>>() {
        Some(positions) if positions.len() == schema.fields().len() => positions,
        // Engines have different names for a computed column, and a query may give one name twice.
        _ if given.len() == schema.fields().len() && (given == wanted || (!is_own && keeps_places())) => {
            (0..given.len()).collect()
        }
        _ => return Err(Error::option("definition", "its query no longer gives the view's columns; create it again")),
    };
    let named = positions
        .into_iter()
        .zip(schema.fields())
        .map(|(at, field)| Expr::Column(columns[at].clone()).alias(&field.name));
    Ok(LogicalPlanBuilder::from(plan.clone()).project(named.collect_vec())?.build()?)
}
