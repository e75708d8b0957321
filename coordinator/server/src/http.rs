//! Joins the REST catalog to the engine, which knows what policies mean.

use std::sync::Arc;

use axum::Router;
use calve_catalog::{Principal, Table};
use calve_identity::Authenticator;
use calve_sql::Engine;
use calve_storage::Sts;
use futures::future::BoxFuture;

pub fn rest_catalog(engine: Arc<Engine>, authenticator: Arc<Authenticator>, sts: Sts) -> Router {
    calve_rest::router(engine.catalog().clone(), authenticator, Arc::new(Policies(engine)), sts)
}

struct Policies(Arc<Engine>);

impl calve_rest::Policies for Policies {
    fn restrict<'a>(&'a self, principal: &'a Principal, table: &'a Table) -> BoxFuture<'a, bool> {
        Box::pin(self.0.restricts(principal, table))
    }
}
