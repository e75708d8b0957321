//! The Iceberg REST catalog. A database is a warehouse, and a schema a namespace.
//!
//! It decides nothing about access itself, and keeps no state that another coordinator would need.

mod call;
mod commits;
mod error;
mod namespaces;
mod oauth;
mod plan;
mod replay;
mod reply;
mod routes;
mod storage;
mod tables;
mod views;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::any;
use calve_catalog::{Catalog, Principal, Table};
use calve_identity::Authenticator;
use calve_storage::Sts;
use futures::future::BoxFuture;

use self::error::{Error, Result};

/// Policies are SQL, which this crate cannot evaluate.
pub trait Policies: Send + Sync {
    /// Whether they may hide a row or a value of the table from this principal.
    fn restrict<'a>(&'a self, principal: &'a Principal, table: &'a Table) -> BoxFuture<'a, bool>;
}

struct Rest {
    catalog: Arc<Catalog>,
    authenticator: Arc<Authenticator>,
    policies: Arc<dyn Policies>,
    lender: storage::Lender,
    rendered: reply::Rendered,
    plans: plan::Plans,
    replays: replay::Replays,
}

/// Serves everything under `/v1`.
pub fn router(
    catalog: Arc<Catalog>,
    authenticator: Arc<Authenticator>,
    policies: Arc<dyn Policies>,
    sts: Sts,
) -> Router {
    let (rendered, plans, replays) = Default::default();
    let rest = Rest { catalog, authenticator, policies, lender: storage::Lender::new(sts), rendered, plans, replays };
    let serve = async |State(rest): State<Arc<Rest>>, request: Request| routes::serve(rest, request).await;
    Router::new().route("/v1/{*rest}", any(serve)).with_state(Arc::new(rest))
}
