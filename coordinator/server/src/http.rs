//! A coordinator's HTTP routes: the console, and the REST catalog, which is told here what policies mean.

use std::sync::Arc;

use axum::Router;
use calve_catalog::{Principal, Table};
use calve_identity::Authenticator;
use calve_sql::Engine;
use calve_storage::Sts;
use calve_tasks::Jobs;
use futures::future::BoxFuture;

use crate::console::Console;

pub fn web(
    engine: Arc<Engine>,
    jobs: Arc<Jobs>,
    authenticator: Arc<Authenticator>,
    sts: Sts,
    grpc_port: u16,
) -> Router {
    let rest =
        calve_rest::router(engine.catalog().clone(), authenticator.clone(), Arc::new(Policies(engine.clone())), sts);
    let console = Console { engine, jobs, authenticator: authenticator.clone(), grpc_port };
    crate::sites::keep_out(rest.merge(console.routes()), authenticator)
}

struct Policies(Arc<Engine>);

impl calve_rest::Policies for Policies {
    fn restrict<'a>(&'a self, principal: &'a Principal, table: &'a Table) -> BoxFuture<'a, bool> {
        Box::pin(self.0.restricts(principal, table))
    }
}
