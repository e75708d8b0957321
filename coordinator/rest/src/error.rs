//! The one mapping from Calve's errors to the protocol's, on whose `type` clients branch.

use std::fmt::Display;

use calve_catalog::{Error as Catalog, ErrorKind, ObjectKind};
use http::StatusCode;
use serde_json::{Value, json};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

const MOST_MESSAGE_BYTES: usize = 4096;

#[derive(Debug, Clone)]
pub(crate) struct Error {
    pub(crate) status: StatusCode,
    name: &'static str,
    pub(crate) message: String,
}

impl Error {
    pub(crate) fn new(status: StatusCode, name: &'static str, message: impl Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MOST_MESSAGE_BYTES));
        Self { status, name, message }
    }

    pub(crate) fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequestException", message)
    }

    pub(crate) fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "ForbiddenException", message)
    }

    pub(crate) fn missing(name: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, name, message)
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "ServiceFailureException", message)
    }

    /// After any other answer to a commit, clients take it to have failed, and delete their files.
    pub(crate) fn of_commit(self) -> Self {
        match self.status.is_server_error() {
            true => Self { status: StatusCode::INTERNAL_SERVER_ERROR, name: "CommitStateUnknownException", ..self },
            false => self,
        }
    }

    /// Spark tries `db.t.refs` as a table of the namespace `db.t` first, and goes on only after these types.
    pub(crate) fn of_route(self, endpoint: &str) -> Self {
        match self.name {
            "NoSuchNamespaceException" if endpoint.ends_with("{table}") => {
                Self { name: "NoSuchTableException", ..self }
            }
            "NoSuchNamespaceException" if endpoint.ends_with("{view}") => Self { name: "NoSuchViewException", ..self },
            _ => self,
        }
    }

    pub(crate) fn body(&self) -> Value {
        json!({"error": {"message": self.message, "type": self.name, "code": self.status.as_u16()}})
    }
}

impl From<Catalog> for Error {
    fn from(error: Catalog) -> Self {
        use StatusCode as S;
        let (status, name) = match (&error, error.kind()) {
            (Catalog::NotFound(path) | Catalog::WrongKind { path, .. }, _) => match path.kind() {
                ObjectKind::Database => (S::NOT_FOUND, "NoSuchWarehouseException"),
                ObjectKind::Schema => (S::NOT_FOUND, "NoSuchNamespaceException"),
                ObjectKind::View => (S::NOT_FOUND, "NoSuchViewException"),
                _ => (S::NOT_FOUND, "NoSuchTableException"),
            },
            (Catalog::NotEmpty(_), _) => (S::CONFLICT, "NamespaceNotEmptyException"),
            // The server's own access to storage is at fault, and not the caller's.
            (Catalog::Storage(_), ErrorKind::Denied | ErrorKind::NotFound) => {
                (S::INTERNAL_SERVER_ERROR, "ServiceFailureException")
            }
            (_, ErrorKind::AlreadyExists) => (S::CONFLICT, "AlreadyExistsException"),
            (_, ErrorKind::Conflict) => (S::CONFLICT, "CommitFailedException"),
            (_, ErrorKind::Denied) => (S::FORBIDDEN, "ForbiddenException"),
            (_, ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::Unsupported) => {
                (S::BAD_REQUEST, "BadRequestException")
            }
            (_, ErrorKind::Unavailable | ErrorKind::Busy | ErrorKind::Cancelled | ErrorKind::TimedOut) => {
                (S::SERVICE_UNAVAILABLE, "ServiceUnavailableException")
            }
            (_, ErrorKind::Unknown) => (S::INTERNAL_SERVER_ERROR, "CommitStateUnknownException"),
            (_, ErrorKind::Corrupt | ErrorKind::Internal) => (S::INTERNAL_SERVER_ERROR, "ServiceFailureException"),
        };
        Self::new(status, name, error)
    }
}

impl From<calve_identity::Error> for Error {
    fn from(error: calve_identity::Error) -> Self {
        use calve_identity::Error::{Catalog, Issuer, Refused, Throttled};
        match error {
            Refused(_) => Self::new(StatusCode::UNAUTHORIZED, "NotAuthorizedException", error),
            Throttled => Self::new(StatusCode::TOO_MANY_REQUESTS, "NotAuthorizedException", error),
            Issuer(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableException", error),
            // The cause names hosts and paths, and the caller is nobody yet.
            Catalog(cause) => {
                tracing::warn!(%cause, "cannot check credentials");
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableException", "the catalog is unavailable")
            }
        }
    }
}

impl From<calve_store::Error> for Error {
    fn from(error: calve_store::Error) -> Self {
        Catalog::from(error).into()
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Catalog::from(error).into()
    }
}
