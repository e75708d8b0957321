//! Planning within a view or a policy, which has its own schema and its owner's rights.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use calve_catalog::{ObjectId, SchemaPath, TablePath, Tagged, View};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{Query, TableFactor};
use parking_lot::Mutex;

use super::policies::SUBJECT;
use super::{Planner, syntax};
use crate::derived::Heads;
use crate::parse::view_query;
use crate::run::Reads;
use crate::stage::query::Named;
use crate::{Error, Result, Session};

const MOST_DEPTH: usize = 20;

#[derive(Clone, Default)]
pub(super) struct Nesting {
    /// The views and policies that are being read, the innermost last.
    open: Vec<ObjectId>,
    /// Set in a policy.
    pub(super) subject: Option<Subject>,
    /// Set in the query of a derived table that is being computed.
    pub(super) heads: Option<Arc<Heads>>,
    only_describes: bool,
    /// Within such a query: it and each view and policy in it, as they were bound.
    texts: Option<Arc<Mutex<BTreeSet<String>>>>,
}

/// A derived table's query, before its types are settled.
pub(crate) struct StoredQuery {
    pub(crate) plan: LogicalPlan,
    pub(crate) names: Vec<String>,
    /// All the SQL that went into it.
    pub(crate) texts: BTreeSet<String>,
}

/// What a policy is applied to.
#[derive(Clone)]
pub(super) struct Subject {
    pub(super) columns: SchemaRef,
    pub(super) table_tags: Vec<Tagged>,
    pub(super) column_tags: Vec<Tagged>,
}

impl Nesting {
    pub(super) fn note(&self, query: &Query) {
        if let Some(texts) = &self.texts {
            texts.lock().insert(format!("{:?} {query}", self.scope()));
        }
    }

    /// Sets the names of its scans apart from those outside, where the same name may mean other rows.
    pub(super) fn scope(&self) -> Option<&ObjectId> {
        self.open.last()
    }
}

impl Session {
    /// Names are looked for in `schema`. The caller's branch has no say, since he may have no grant on what is read.
    pub(super) fn within(&self, schema: &SchemaPath) -> Result<Self> {
        let mut inner = Self { database: schema.database.stored(), schema: schema.schema.stored(), ..self.clone() };
        inner.unset("branch")?;
        Ok(inner)
    }
}

impl Planner<'_> {
    /// For a plan that will not be run, so that no changes need to be found for it.
    pub(crate) fn describing(mut self) -> Self {
        self.nesting.only_describes = true;
        self
    }

    /// The same for a session in another time zone.
    pub(crate) fn in_zone_of<'b>(&'b self, session: &'b Session) -> Result<Planner<'b>> {
        let mut state = self.state.clone();
        if session.time_zone() != self.session.time_zone() {
            state = self.engine.state(session);
            state.config_mut().set_extension(Reads::of(self.state.config())?);
        }
        Ok(Planner { engine: self.engine, session, view: self.view.clone(), state, nesting: self.nesting.clone() })
    }

    pub(crate) fn only_describes(&self) -> bool {
        self.nesting.only_describes
    }

    pub(crate) fn heads(&self) -> Option<Arc<Heads>> {
        self.nesting.heads.clone()
    }

    pub(crate) async fn stored_query(
        &self,
        id: &ObjectId,
        path: &TablePath,
        sql: &str,
        owners: View,
        heads: Option<Arc<Heads>>,
    ) -> Result<StoredQuery> {
        let session = self.session.within(&path.parent())?;
        let mut inner = self.within(id, &session, owners, None)?;
        inner.nesting.heads = heads;
        let texts = Arc::clone(inner.nesting.texts.get_or_insert_default());
        let bound = inner.bind(&*view_query(sql)?).await?;
        let plan = inner.unbound_plan(&bound, None)?;
        let names = bound.labels.names(plan.schema().fields()).into_iter().map(|name| name.to_string()).collect();
        Ok(StoredQuery { plan, names, texts: texts.lock().clone() })
    }

    /// The values of a COPY's select list, over files with these columns.
    pub(crate) async fn select_list(&self, query: &Query, columns: SchemaRef) -> Result<(Vec<Expr>, DFSchema)> {
        let (named, mut query) = (Named::in_query(query), query.clone());
        if let Some(select) = syntax::select_of(&mut query) {
            named.hide(select);
            if let Some(TableFactor::Table { name, .. }) = select.from.first_mut().map(|from| &mut from.relation) {
                *name = syntax::exact(SUBJECT).into();
            }
        }
        let mut planner = Planner::at(self.engine, self.session, self.view.clone(), self.state.clone());
        planner.nesting.subject = Some(Subject { columns, table_tags: Vec::new(), column_tags: Vec::new() });
        let plan = planner.unbound_plan(&planner.bind(&query).await?, None)?;
        let mut nodes = Vec::new();
        plan.apply_with_subqueries(|node| {
            nodes.extend((!matches!(node, LogicalPlan::SubqueryAlias(_))).then(|| node.clone()));
            Ok(TreeNodeRecursion::Continue)
        })?;
        match &nodes[..] {
            [LogicalPlan::Projection(select), LogicalPlan::TableScan(_)] => {
                Ok((select.expr.iter().cloned().map(Expr::unalias).collect(), DFSchema::clone(select.input.schema())))
            }
            _ => Err(Error::unsupported(
                "COPY with a WHERE, an aggregate, a subquery, ORDER BY, LIMIT or FLATTEN (write INSERT INTO ... SELECT ... FROM @stage)",
            )),
        }
    }

    pub(super) fn within<'b>(
        &'b self,
        id: &ObjectId,
        session: &'b Session,
        view: View,
        subject: Option<Subject>,
    ) -> Result<Planner<'b>> {
        if self.nesting.open.contains(id) {
            return Err(Error::unsupported("a view or policy that reads itself"));
        } else if self.nesting.open.len() == MOST_DEPTH {
            return Err(Error::TooLarge(format!("its views and policies nest more than {MOST_DEPTH} deep")));
        }
        let nesting = Nesting {
            open: [&self.nesting.open[..], std::slice::from_ref(id)].concat(),
            subject,
            ..self.nesting.clone()
        };
        Ok(Planner { engine: self.engine, session, view, state: self.state.clone(), nesting })
    }
}
