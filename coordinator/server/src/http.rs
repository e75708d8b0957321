//! The HTTP routes that probes and Prometheus read.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use calve_store::Store;
use http::StatusCode;
use http::header::CONTENT_TYPE;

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
