//! `calve worker`.

use calve_server::{Listeners, serve_parts};
use calve_worker::cluster::Outlets;
use calve_worker::{Registration, Service};
use clap::Args;
use clap::builder::BoolishValueParser;
use futures::TryFutureExt;
use tokio::runtime::Handle;

use super::monitor::Metrics;
use super::stop::Drain;
use super::{Cluster, announce, exposed};
use crate::error::{Result, Usage};
use crate::options::Resources;
use crate::output::note;
use crate::remote::parse_address;
use crate::telemetry::Telemetry;
use crate::tls::Certified;

#[derive(Args)]
pub(crate) struct WorkerArgs {
    #[command(flatten)]
    cluster: Cluster,
    /// Where to take work from coordinators and other workers; port 0 is any free one
    #[arg(long, env = "CALVE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// The HOST:PORT at which they reach this worker [default: the address that it listens on]
    #[arg(long, env = "CALVE_ADVERTISE", value_name = "ADDR", value_parser = parse_address)]
    advertise: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "CALVE_HTTP", value_name = "ADDR")]
    http: Option<String>,
    #[command(flatten)]
    tls: Certified,
    /// Listen beyond loopback without TLS
    #[arg(long, env = "CALVE_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    #[command(flatten)]
    pub(crate) resources: Resources,
    #[command(flatten)]
    drain: Drain,
    #[command(flatten)]
    pub(crate) telemetry: Telemetry,
}

pub(crate) async fn worker(args: WorkerArgs, io: Handle) -> Result<()> {
    let (tls, metrics) = (args.tls.read()?, Metrics::start(&io)?);
    match exposed(&args.listen, args.http.as_deref()).await?.filter(|_| tls.is_none()) {
        Some((_, address)) if args.insecure => {
            note(format_args!(
                "calve: warning: without TLS, whoever sees the traffic of {address} can use this worker"
            ));
        }
        Some((flag, address)) => return Err(Usage::OpenWorker { flag, address }.into()),
        None => {}
    }
    let listeners = Listeners::bind(&args.listen, args.http.as_deref(), tls).await?;
    if args.advertise.is_none() && listeners.grpc_address.ip().is_unspecified() {
        return Err(Usage::NoAdvertisedAddress(args.listen).into());
    }
    let address = args.advertise.unwrap_or_else(|| listeners.grpc_address.to_string());
    let runtime = args.resources.runtime(&io)?;
    let (store, key) = args.cluster.join(&runtime, &io).await?;
    if store.get(calve_catalog::ROOT_KEY, None).await?.is_none() {
        note(format_args!("calve: warning: {store:?} holds no catalog yet; is --etcd-prefix the coordinators'?"));
    }
    let outlets = Outlets::new(&key, format!("grpc+{}://{address}", if listeners.has_tls() { "tls" } else { "tcp" }));
    let (stop, service) = (args.drain.listen()?, Service::new(runtime.clone(), outlets.clone()));
    let monitor = metrics.monitor_worker(service.clone(), runtime, store.clone(), stop.asked.clone());
    let registration = Registration::start(store, address, listeners.has_tls(), args.resources.threads(), io).await?;
    announce(&listeners);
    // It listens until its stages have ended, since their consumers connect only when they want the rows.
    let asked = stop.asked.clone();
    let drained = async {
        asked.cancelled().await;
        registration.leave().await;
        service.stages.finished().await;
    };
    stop.run(listeners.serve(serve_parts(service.routes(key), outlets), monitor.routes(), drained).err_into()).await
}
