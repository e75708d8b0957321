//! The long-running commands: `serve`, `coordinator` and `worker`.

use std::sync::Arc;

use calve_catalog::Catalog;
use calve_server::{Listeners, monitoring};
use calve_sql::Engine;
use calve_store::{EtcdStore, Store};
use calve_tasks::Jobs;
use calve_worker::{Directory, Registration, metrics};
use clap::Args;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Error, Result, Usage};
use crate::options::{Embedded, Resources, secret};
use crate::output::note;
use crate::remote::parse_address;

#[derive(Args)]
pub(crate) struct ServeArgs {
    #[command(flatten)]
    doors: Doors,
    #[command(flatten)]
    pub(crate) embedded: Embedded,
}

#[derive(Args)]
pub(crate) struct CoordinatorArgs {
    #[command(flatten)]
    etcd: Etcd,
    /// Where the tables are kept: s3://BUCKET/PREFIX, or a folder that every worker sees at the same path
    #[arg(long, env = "CALVE_WAREHOUSE", value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    warehouse: String,
    #[command(flatten)]
    doors: Doors,
    #[command(flatten)]
    pub(crate) resources: Resources,
}

#[derive(Args)]
pub(crate) struct WorkerArgs {
    #[command(flatten)]
    etcd: Etcd,
    /// Where to take work from coordinators and other workers; port 0 is any free one
    #[arg(long, env = "CALVE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// The HOST:PORT at which they reach this worker [default: the address that it listens on]
    #[arg(long, env = "CALVE_ADVERTISE", value_name = "ADDR", value_parser = parse_address)]
    advertise: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "CALVE_HTTP", value_name = "ADDR")]
    http: Option<String>,
    /// Listen beyond loopback, although a worker does not authenticate its callers
    #[arg(long, env = "CALVE_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    #[command(flatten)]
    pub(crate) resources: Resources,
}

#[derive(Args)]
struct Etcd {
    /// The etcd cluster's endpoints, separated by commas
    #[arg(long, env = "CALVE_ETCD", value_name = "URL", value_delimiter = ',', required = true)]
    etcd: Vec<String>,
}

#[derive(Args)]
struct Doors {
    /// Where to serve Flight SQL and the job API
    #[arg(long, env = "CALVE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:50051")]
    listen: String,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "CALVE_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8181")]
    http: String,
    /// Listen beyond loopback without CALVE_ADMIN_PASSWORD, so that anyone who connects is admin
    #[arg(long, env = "CALVE_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
}

pub(crate) async fn serve(args: ServeArgs, io: Handle) -> Result<()> {
    args.doors.serve(args.embedded.open(&io), &io).await
}

pub(crate) async fn coordinator(args: CoordinatorArgs, io: Handle) -> Result<()> {
    let open = async {
        let (runtime, store) = (args.resources.runtime(&io)?, args.etcd.connect(&io).await?);
        let catalog = Catalog::open(store.clone(), runtime.storage().clone(), args.warehouse).await?;
        Ok(Engine::new(catalog, runtime, Some(Directory::watch(store).await?)))
    };
    args.doors.serve(open, &io).await
}

pub(crate) async fn worker(args: WorkerArgs, io: Handle) -> Result<()> {
    match exposed(&args.listen, args.http.as_deref()).await? {
        Some((_, address)) if args.insecure => {
            note(format_args!("calve: warning: anyone who reaches {address} can use this worker's access to storage"));
        }
        Some((flag, address)) => return Err(Usage::OpenWorker { flag, address }.into()),
        None => {}
    }
    let listeners = Listeners::bind(&args.listen, args.http.as_deref()).await?;
    if args.advertise.is_none() && listeners.grpc_address.ip().is_unspecified() {
        return Err(Usage::NoAdvertisedAddress(args.listen).into());
    }
    let address = args.advertise.unwrap_or_else(|| listeners.grpc_address.to_string());
    let (runtime, store) = (args.resources.runtime(&io)?, args.etcd.connect(&io).await?);
    let stop = stop_signal()?;
    let registration = Registration::start(store.clone(), address, args.resources.threads(), io).await?;
    announce(&listeners);
    // It leaves first, so that no new work arrives while the rest finishes.
    let leave = async {
        stop.await;
        registration.leave().await;
    };
    Ok(listeners.serve(calve_worker::service(&runtime), monitoring(store, metrics::render), leave).await?)
}

impl Doors {
    /// Opens the warehouse only once the addresses are known to be usable.
    async fn serve(self, open: impl Future<Output = Result<Arc<Engine>>>, io: &Handle) -> Result<()> {
        let password = secret("CALVE_ADMIN_PASSWORD")?;
        match exposed(&self.listen, Some(&self.http)).await?.filter(|_| password.is_none()) {
            Some((_, address)) if self.insecure => {
                note(format_args!("calve: warning: there is no password, and {address} is open to the network"));
            }
            Some((flag, address)) => return Err(Usage::OpenServer { flag, address }.into()),
            None => {}
        }
        let listeners = Listeners::bind(&self.listen, Some(&self.http)).await?;
        let engine = open.await?;
        let http = monitoring(engine.catalog().store().clone(), metrics::render);
        let jobs = Jobs::start(engine.clone(), io.clone()).await?;
        let grpc = calve_server::services(engine, jobs, password.as_deref()).await?;
        let stop = stop_signal()?;
        announce(&listeners);
        Ok(listeners.serve(grpc, http, stop).await?)
    }
}

impl Etcd {
    /// The connections live on the I/O runtime, where busy queries cannot starve them.
    async fn connect(self, io: &Handle) -> Result<Arc<dyn Store>> {
        let connected = io.spawn(async move { EtcdStore::connect(&self.etcd).await });
        Ok(Arc::new(connected.await.map_err(calve_catalog::Error::from)??))
    }
}

/// The first flag whose address other machines can reach.
async fn exposed(listen: &str, http: Option<&str>) -> Result<Option<(&'static str, String)>> {
    for (flag, address) in [("--listen", listen)].into_iter().chain(http.map(|http| ("--http", http))) {
        if !Listeners::is_loopback(flag, address).await? {
            return Ok(Some((flag, address.to_owned())));
        }
    }
    Ok(None)
}

/// Scripts wait for the last line.
fn announce(listeners: &Listeners) {
    if let Some(address) = listeners.http_address {
        note(format_args!("calve: listening on http://{address}"));
    }
    note(format_args!("calve: listening on grpc://{}", listeners.grpc_address));
}

/// The signals are caught from this call on, before the future is polled.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        note("calve: stopping");
    })
}
