//! Who a statement runs as. The front doors establish that; the catalog takes their word.

use std::sync::Arc;

use calve_proto::store::Grantee;

use crate::temporary::Temporary;
use crate::transaction::Part;
use crate::{Mark, Trace};

/// The user who always exists, and always has the role ACCOUNTADMIN.
pub const ADMIN: &str = "admin";

/// It also carries what sets its session's view of the catalog apart, so every call takes part in that.
#[derive(Debug, Clone, PartialEq)]
pub struct Principal {
    pub(crate) name: Arc<str>,
    pub roles: RoleChoice,
    /// Set if the user came with a token that expires, and then the one role to which that may be restricted.
    pub(crate) token: Option<Option<String>>,
    pub trace: Trace,
    /// Whether a dot in a schema's name is only a dot, and never stands between the levels of a nested namespace.
    pub has_plain_dots: bool,
    pub(crate) transaction: Option<Part>,
    pub(crate) temporary: Option<Temporary>,
    /// Set for background work, which has the rights of this user or role.
    pub(crate) owner: Option<Grantee>,
    /// Goes with each of its commits.
    pub(crate) receipt: Option<Arc<Mark>>,
}

/// Which of its user's roles a session has. By default it has all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RoleChoice {
    /// The role that owns what the session creates.
    pub primary: Option<String>,
    /// Whether the session has that role alone, with those granted to it.
    pub is_alone: bool,
}

impl Principal {
    pub fn admin() -> Self {
        Self::named(ADMIN)
    }

    pub fn named(name: &str) -> Self {
        let (roles, trace) = Default::default();
        Self {
            name: name.into(),
            roles,
            token: None,
            trace,
            has_plain_dots: false,
            transaction: None,
            temporary: None,
            owner: None,
            receipt: None,
        }
    }

    /// Its name is no user's if the owner is a role.
    pub(crate) fn acting_as(owner: Grantee) -> Self {
        let name = if owner.is_user { owner.name.clone() } else { format!("role {}", owner.name) };
        Self { owner: Some(owner), ..Self::named(&name) }
    }

    /// Whatever it commits then also commits this mark, and fails once another has changed the mark's record.
    pub fn with_receipt(&self, receipt: Mark) -> Self {
        Self { receipt: Some(Arc::new(receipt)), ..self.clone() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn with_access_token(self, restricted_to: Option<String>) -> Self {
        Self { token: Some(restricted_to), ..self }
    }

    pub(crate) fn restriction(&self) -> Option<&String> {
        self.token.as_ref()?.as_ref()
    }

    /// The choice that gives this user the same roles without the token, for work that outlives the call.
    pub fn lasting_roles(&self) -> RoleChoice {
        match self.restriction() {
            Some(role) => RoleChoice { primary: self.roles.primary.clone().or(Some(role.clone())), is_alone: true },
            None => self.roles.clone(),
        }
    }

    /// For changes to access, which hold at once and for everyone, whatever transaction is open.
    pub(crate) fn at_once(&self) -> Self {
        self.with_transaction(None)
    }
}
