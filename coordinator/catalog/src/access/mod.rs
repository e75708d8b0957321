//! Who may do what. Every decision is made by a [`Guard`], from records that are read anew for each statement.

mod grants;
mod guard;
mod listing;
mod principal;
mod privilege;
mod protect;
mod protection;
mod rights;
mod roles;
mod users;

pub(crate) use grants::save as save_access;
pub use grants::{GrantOn, GranteeName};
pub(crate) use guard::{Guard, ids_of};
pub use listing::{GrantInfo, GrantsOf, Reference};
pub use principal::{ADMIN, Principal, RoleChoice};
pub use privilege::Privileges;
pub use protect::ProtectionChange;
pub(crate) use protect::{carry_over, user_of};
pub use protection::{Attached, Policy, Protection, Tagged, is_column};
pub use rights::Rights;
pub use users::{NewToken, Password, UserSettings, access_token_user, verify_password};

use crate::ErrorKind;

#[derive(Debug, Clone, thiserror::Error)]
pub enum AccessError {
    #[error("access denied: user {user} needs {needed} on {object}")]
    Denied { user: String, needed: String, object: String },
    #[error("access denied: {0}")]
    Refused(String),
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("{0} already exists")]
    AlreadyExists(String),
    #[error("{0}")]
    Invalid(String),
}

impl AccessError {
    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::Denied { .. } | Self::Refused(_) => ErrorKind::Denied,
            Self::NotFound(_) => ErrorKind::NotFound,
            Self::AlreadyExists(_) => ErrorKind::AlreadyExists,
            Self::Invalid(_) => ErrorKind::Invalid,
        }
    }
}

pub(crate) fn invalid<T>(reason: impl ToString) -> crate::Result<T> {
    Err(AccessError::Invalid(reason.to_string()).into())
}

/// The names of users and roles differ in more than letter case.
fn is_same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}
