//! Planning within a view or a policy, which has its own schema and its owner's rights.

use arrow::datatypes::SchemaRef;
use calve_catalog::{ObjectId, SchemaPath, Tagged, View};

use super::Planner;
use crate::{Error, Result, Session};

const MOST_DEPTH: usize = 20;

#[derive(Clone, Default)]
pub(super) struct Nesting {
    /// The views and policies that are being read, the innermost last.
    open: Vec<ObjectId>,
    /// Set in a policy.
    pub(super) subject: Option<Subject>,
}

/// What a policy is applied to.
#[derive(Clone)]
pub(super) struct Subject {
    pub(super) columns: SchemaRef,
    pub(super) table_tags: Vec<Tagged>,
    pub(super) column_tags: Vec<Tagged>,
}

impl Nesting {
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
        let nesting = Nesting { open: [&self.nesting.open[..], std::slice::from_ref(id)].concat(), subject };
        Ok(Planner { engine: self.engine, session, view, state: self.state.clone(), nesting })
    }
}
