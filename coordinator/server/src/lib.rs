//! The front doors: Flight SQL, gRPC jobs and HTTP.

mod channels;
mod console;
mod flight;
mod http;
mod jobs;
mod listen;
mod monitoring;
mod session;
mod sites;
mod stages;
mod status;
mod upload;

use std::sync::{Arc, Weak};
use std::time::Duration;

use calve_catalog::Catalog;
use calve_identity::Authenticator;
use calve_sql::Engine;
use calve_tasks::Jobs;
use tonic::service::Routes;

pub use self::flight::serve_parts;
pub use self::http::web;
pub use self::listen::{CONNECTION_WINDOW, Error, KEEP_ALIVE, Listeners, STREAM_WINDOW, Tls};
pub use self::monitoring::Monitor;

use self::flight::FlightSql;
use self::session::Gate;

/// The largest gRPC message that is accepted. Drivers send a record batch as one message, however large it is.
const MAX_MESSAGE_BYTES: usize = 512 << 20;

/// A coordinator's gRPC services.
pub async fn services(
    engine: Arc<Engine>,
    jobs: Arc<Jobs>,
    authenticator: Arc<Authenticator>,
) -> Result<Routes, Error> {
    let gate = Gate::new(engine.catalog().store().clone(), authenticator.clone());
    engine.catalog().storage().io().spawn(sweep_temporary_tables(Arc::downgrade(engine.catalog())));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(calve_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = FlightSql::routes(engine.clone(), jobs.clone())
        .await?
        .add_service(channels::service(engine.clone(), jobs.clone()))
        .add_service(stages::service(engine))
        .add_service(jobs::service(jobs))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok(sites::keep_out(gate.guard(routes).into_axum_router(), authenticator).into())
}

async fn sweep_temporary_tables(catalog: Weak<Catalog>) {
    while let Some(catalog) = catalog.upgrade() {
        catalog.sweep_temporary_tables().await;
        drop(catalog);
        tokio::time::sleep(Duration::from_secs(3600)).await;
    }
}
