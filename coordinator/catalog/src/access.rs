//! The one point at which an action is allowed or denied.

use std::fmt;
use std::sync::Arc;

use crate::temporary::Temporary;
use crate::transaction::Part;
use crate::{Catalog, Error, ObjectPath, Result};

const ADMIN: &str = "admin";

/// Who a statement runs as. The front doors establish that; the catalog takes their word.
/// It also carries what sets its session's view of the catalog apart, so every call takes part in that.
#[derive(Debug, Clone, PartialEq)]
pub struct Principal {
    pub(crate) name: Arc<str>,
    pub(crate) transaction: Option<Part>,
    pub(crate) temporary: Option<Temporary>,
}

impl Principal {
    pub fn admin() -> Self {
        Self::named(ADMIN)
    }

    pub fn named(name: &str) -> Self {
        Self { name: name.into(), transaction: None, temporary: None }
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Look an object up, or list what it holds.
    Use,
    Read,
    Write,
    Create,
    Alter,
    Drop,
    /// Name a raw path or URL, which is then opened with the server's own access.
    NameLocation,
}

/// What an action is done to.
#[derive(Debug, Clone, Copy)]
pub enum Securable<'a> {
    Catalog,
    Object(&'a ObjectPath),
    Location(&'a str),
}

impl Catalog {
    /// The only principal with any privilege is the administrator, who has them all.
    pub fn authorize(&self, principal: &Principal, action: Action, on: Securable<'_>) -> Result<()> {
        if principal.name() == ADMIN {
            return Ok(());
        }
        Err(Error::Denied { principal: principal.name().to_owned(), action, object: on.to_string() })
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Use => "use",
            Self::Read => "read",
            Self::Write => "write to",
            Self::Create => "create",
            Self::Alter => "alter",
            Self::Drop => "drop",
            Self::NameLocation => "name",
        })
    }
}

impl fmt::Display for Securable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Catalog => f.write_str("the catalog"),
            Self::Object(path) => path.fmt(f),
            Self::Location(location) => write!(f, "the location {}", calve_storage::redact(location)),
        }
    }
}
