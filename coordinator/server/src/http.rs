//! The HTTP routes: the REST catalog, and those that probes and Prometheus read.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use calve_catalog::{Principal, Table};
use calve_identity::Authenticator;
use calve_sql::Engine;
use calve_storage::Sts;
use calve_store::Store;
use futures::future::BoxFuture;
use http::StatusCode;
use http::header::CONTENT_TYPE;

pub fn rest_catalog(engine: Arc<Engine>, authenticator: Arc<Authenticator>, sts: Sts) -> Router {
    calve_rest::router(engine.catalog().clone(), authenticator, Arc::new(Policies(engine)), sts)
}

struct Policies(Arc<Engine>);

impl calve_rest::Policies for Policies {
    fn restrict<'a>(&'a self, principal: &'a Principal, table: &'a Table) -> BoxFuture<'a, bool> {
        Box::pin(self.0.restricts(principal, table))
    }
}

/// `/healthz` answers while the process runs, and `/readyz` while its store does too.
pub fn monitoring(store: Arc<dyn Store>, metrics: fn() -> String) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(move || async move { ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics()) }))
        .with_state(store)
}

async fn ready(State(store): State<Arc<dyn Store>>) -> (StatusCode, &'static str) {
    match store.revision().await {
        Ok(_) => (StatusCode::OK, "ok\n"),
        Err(error) => {
            // The cause names hosts and paths, and this route asks for no credentials.
            tracing::warn!(%error, "not ready");
            (StatusCode::SERVICE_UNAVAILABLE, "the catalog's store is unavailable\n")
        }
    }
}
