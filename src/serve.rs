//! The long-running commands: `serve`, `coordinator` and `worker`.

use std::sync::Arc;
use std::time::Duration;

use calve_catalog::Catalog;
use calve_identity::{Authenticator, Oidc, Options};
use calve_server::{Listeners, monitoring, rest_catalog};
use calve_sql::Engine;
use calve_storage::Sts;
use calve_store::{EtcdStore, Store};
use calve_tasks::Jobs;
use calve_worker::{ClusterKey, Directory, Registration, Runtime, metrics};
use clap::Args;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Error, Result, Usage};
use crate::options::{Embedded, Resources, secret};
use crate::output::note;
use crate::remote::parse_address;
use crate::tls::{Certified, Trust};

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
    cluster: Cluster,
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
}

#[derive(Args)]
struct Cluster {
    /// The etcd cluster's endpoints, separated by commas
    #[arg(long, env = "CALVE_ETCD", value_name = "URL", value_delimiter = ',', required = true)]
    etcd: Vec<String>,
    #[command(flatten)]
    trust: Trust,
}

#[derive(Args)]
struct Doors {
    /// Where to serve Flight SQL and the job API
    #[arg(long, env = "CALVE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:50051")]
    listen: String,
    /// Where to serve the Iceberg REST catalog, /healthz, /readyz and /metrics
    #[arg(long, env = "CALVE_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8181")]
    http: String,
    #[command(flatten)]
    tls: Certified,
    /// Listen beyond loopback without CALVE_ADMIN_PASSWORD or any user, so that anyone who connects is admin
    #[arg(long, env = "CALVE_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    /// Accept JSON web tokens from this OpenID Connect issuer
    #[arg(long, env = "CALVE_OIDC_ISSUER", value_name = "URL", requires = "oidc_audience", value_parser = parse_url)]
    oidc_issuer: Option<String>,
    /// The audience that those tokens must name
    #[arg(long, env = "CALVE_OIDC_AUDIENCE", value_name = "NAME", requires = "oidc_issuer")]
    oidc_audience: Option<String>,
    /// Their claim that holds the user's name [default: sub]
    #[arg(long, env = "CALVE_OIDC_USER_CLAIM", value_name = "NAME", requires = "oidc_issuer")]
    oidc_user_claim: Option<String>,
    /// The role to assume for the storage credentials that REST clients are given
    #[arg(long, env = "CALVE_STS_ROLE_ARN", value_name = "ARN")]
    sts_role_arn: Option<String>,
    /// Where to ask for those credentials [default: the S3 endpoint if one is set, else AWS's STS]
    #[arg(long, env = "CALVE_STS_ENDPOINT", value_name = "URL", value_parser = parse_url)]
    sts_endpoint: Option<String>,
}

pub(crate) async fn serve(args: ServeArgs, io: Handle) -> Result<()> {
    args.doors.serve(args.embedded.open(&io), &io).await
}

pub(crate) async fn coordinator(args: CoordinatorArgs, io: Handle) -> Result<()> {
    let open = async {
        let runtime = args.resources.runtime(&io)?;
        let (store, _) = args.cluster.join(&runtime, &io).await?;
        let catalog = Catalog::open(store.clone(), runtime.storage().clone(), args.warehouse).await?;
        Ok(Engine::new(catalog, runtime, Some(Directory::watch(store).await?)))
    };
    args.doors.serve(open, &io).await
}

pub(crate) async fn worker(args: WorkerArgs, io: Handle) -> Result<()> {
    let tls = args.tls.read()?;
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
    let stop = stop_signal()?;
    let registration =
        Registration::start(store.clone(), address, listeners.has_tls(), args.resources.threads(), io).await?;
    announce(&listeners);
    // It leaves first, so that no new work arrives while the rest finishes.
    let leave = async {
        stop.await;
        registration.leave().await;
    };
    Ok(listeners.serve(calve_worker::service(&runtime, key), monitoring(store, metrics::render), leave).await?)
}

impl Doors {
    /// If it can, it opens the warehouse only once the addresses are known to be usable.
    async fn serve(self, open: impl Future<Output = Result<Arc<Engine>>>, io: &Handle) -> Result<()> {
        let (admin_password, exposed) =
            (secret("CALVE_ADMIN_PASSWORD")?, exposed(&self.listen, Some(&self.http)).await?);
        let user_claim = self.oidc_user_claim.unwrap_or_else(|| "sub".to_owned());
        let oidc =
            self.oidc_issuer.zip(self.oidc_audience).map(|(issuer, audience)| Oidc { issuer, audience, user_claim });
        let bind = Listeners::bind(&self.listen, Some(&self.http), self.tls.read()?);
        let may_be_open = exposed.is_none() || self.insecure;
        let (listeners, engine) = match &exposed {
            // Only the warehouse tells whether callers must sign in, and until then nothing may listen.
            Some((flag, address)) if !self.insecure && admin_password.is_none() && oidc.is_none() => {
                let engine = open.await?;
                if !engine.catalog().has_users().await? {
                    return Err(Usage::OpenServer { flag, address: address.clone() }.into());
                }
                (bind.await?, engine)
            }
            _ => (bind.await?, open.await?),
        };
        let catalog = engine.catalog().clone();
        let authenticator = Authenticator::open(catalog.clone(), Options { admin_password, oidc, may_be_open }).await?;
        match exposed {
            Some((_, address)) if authenticator.is_open().await? => {
                note(format_args!("calve: warning: there is no password, and {address} is open to the network"));
            }
            Some((_, address)) if !listeners.has_tls() => {
                note(format_args!("calve: warning: without TLS, passwords and rows reach {address} in the clear"));
            }
            _ => {}
        }
        let sts = Sts { role_arn: self.sts_role_arn, endpoint: self.sts_endpoint };
        let rest = rest_catalog(engine.clone(), authenticator.clone(), sts);
        let http = monitoring(catalog.store().clone(), metrics::render).merge(rest);
        let jobs = Jobs::start(engine.clone(), io.clone()).await?;
        let grpc = calve_server::services(engine, jobs, authenticator).await?;
        let stop = stop_signal()?;
        announce(&listeners);
        listeners.serve(grpc, http, stop).await?;
        // A store that does not answer must not keep the process from ending.
        let _ = tokio::time::timeout(Duration::from_secs(2), catalog.flush_history()).await;
        Ok(())
    }
}

impl Cluster {
    /// Connects to etcd, and lets `runtime` call the workers. The connections to etcd live on the I/O runtime, where
    /// busy queries cannot starve them.
    async fn join(self, runtime: &Runtime, io: &Handle) -> Result<(Arc<dyn Store>, ClusterKey)> {
        let trust = self.trust.read()?;
        let connected = io.spawn(async move { EtcdStore::connect(&self.etcd).await });
        let store = Arc::new(connected.await.map_err(calve_catalog::Error::from)??);
        let key = ClusterKey::read(&*store).await?;
        runtime.channels().join(key.clone(), trust);
        Ok((store, key))
    }
}

fn parse_url(text: &str) -> Result<String, &'static str> {
    let is_web = url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    if is_web { Ok(text.to_owned()) } else { Err("give an https:// or http:// URL") }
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
    let (http, grpc) = if listeners.has_tls() { ("https", "grpc+tls") } else { ("http", "grpc") };
    if let Some(address) = listeners.http_address {
        note(format_args!("calve: listening on {http}://{address}"));
    }
    note(format_args!("calve: listening on {grpc}://{}", listeners.grpc_address));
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
