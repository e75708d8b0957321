//! `calve serve` and `calve coordinator`, which open the same doors on another store.

use std::sync::Arc;
use std::time::Duration;

use calve_identity::{Authenticator, Oidc, Options};
use calve_server::Listeners;
use calve_sql::{Engine, Limits, Schedule};
use calve_storage::Sts;
use calve_tasks::Jobs;
use calve_worker::Directory;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::{Args, value_parser};
use futures::FutureExt;
use tokio::runtime::Handle;

use super::monitor::Metrics;
use super::stop::Drain;
use super::{Cluster, announce, exposed};
use crate::error::{Result, Usage};
use crate::options::{Embedded, Resources, engine, open_catalog, secret};
use crate::output::note;
use crate::telemetry::Telemetry;
use crate::tls::Certified;

#[derive(Args)]
pub(crate) struct ServeArgs {
    #[command(flatten)]
    pub(crate) doors: Doors,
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
    pub(crate) doors: Doors,
    #[command(flatten)]
    pub(crate) resources: Resources,
}

#[derive(Args)]
pub(crate) struct Doors {
    /// Where to serve Flight SQL and the job API
    #[arg(long, env = "CALVE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:50051")]
    listen: String,
    /// Where to serve the console, the Iceberg REST catalog, /healthz, /readyz and /metrics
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
    #[command(flatten)]
    admission: Admission,
    #[command(flatten)]
    upkeep: Upkeep,
    #[command(flatten)]
    drain: Drain,
    #[command(flatten)]
    pub(crate) telemetry: Telemetry,
}

#[derive(Args)]
struct Admission {
    /// How many short statements run at once
    #[arg(long, env = "CALVE_MAX_QUERIES", value_name = "N", value_parser = value_parser!(u16).range(1..))]
    #[arg(default_value_t = Limits::default().max_queries as u16)]
    max_queries: u16,
    /// How many statements and jobs that read over 64 MiB run beside them
    #[arg(long, env = "CALVE_MAX_BULK", value_name = "N", value_parser = value_parser!(u16).range(1..))]
    #[arg(default_value_t = Limits::default().max_bulk as u16)]
    max_bulk: u16,
    /// How many of either kind may wait, before more are refused as busy
    #[arg(long, env = "CALVE_MAX_QUEUED", value_name = "N", default_value_t = Limits::default().max_queued as u16)]
    max_queued: u16,
    /// Stop a statement that takes longer than this [default: never]
    #[arg(long, env = "CALVE_STATEMENT_TIMEOUT", value_name = "SECONDS")]
    statement_timeout: Option<u32>,
}

#[derive(Args)]
struct Upkeep {
    /// Leave compaction, expiry and clean-up to other servers, or to statements
    #[arg(long, env = "CALVE_NO_UPKEEP", value_parser = BoolishValueParser::new())]
    no_upkeep: bool,
    /// How long a table is left alone after a write [default: 30s]
    #[arg(long, env = "CALVE_UPKEEP_DELAY", value_name = "TIME", value_parser = parse_pause)]
    upkeep_delay: Option<Duration>,
    /// From what age a file that no snapshot names is deleted; longer than any write of another engine [default: 3d]
    #[arg(long, env = "CALVE_ORPHAN_AGE", value_name = "TIME", value_parser = parse_pause)]
    orphan_age: Option<Duration>,
}

fn parse_url(text: &str) -> Result<String, &'static str> {
    let is_web = url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    if is_web { Ok(text.to_owned()) } else { Err("give an https:// or http:// URL") }
}

fn parse_pause(text: &str) -> Result<Duration, &'static str> {
    Some(calve_sql::parse_duration(text)?).filter(|it| it.as_millis() >= 100).ok_or("give at least 100ms")
}

pub(crate) async fn serve(args: ServeArgs, io: Handle) -> Result<()> {
    let open = args.embedded.open_with(&io, args.doors.limits());
    args.doors.serve(open, &io).await
}

pub(crate) async fn coordinator(args: CoordinatorArgs, io: Handle) -> Result<()> {
    let limits = args.doors.limits();
    let open = async {
        let runtime = args.resources.runtime(&io)?;
        let (store, _) = args.cluster.join(&runtime, &io).await?;
        let catalog = open_catalog(store.clone(), &runtime, args.warehouse).await?;
        Ok(engine(catalog, runtime, Some(Directory::watch(store).await?), limits))
    };
    args.doors.serve(open, &io).await
}

impl Doors {
    /// If it can, it opens the warehouse only once the addresses are known to be usable.
    async fn serve(self, open: impl Future<Output = Result<Arc<Engine>>>, io: &Handle) -> Result<()> {
        let metrics = Metrics::start(io)?;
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
        let stop = self.drain.listen()?;
        let asked = stop.asked.clone();
        let monitor = metrics.monitor_coordinator(engine.clone(), asked.clone());
        let jobs = Jobs::start(engine.clone(), io.clone());
        let web =
            calve_server::web(engine.clone(), jobs.clone(), authenticator.clone(), sts, listeners.grpc_address.port());
        let grpc = calve_server::services(engine.clone(), jobs.clone(), authenticator).await?;
        if engine.schedule().is_automatic {
            tokio::spawn(asked.clone().run_until_cancelled_owned(calve_tasks::look_after_tables(engine.clone())));
        }
        tokio::spawn(asked.clone().run_until_cancelled_owned(calve_tasks::run_pipelines(engine.clone())));
        announce(&listeners);
        let serving = async {
            let leave = asked.cancelled().map(|()| jobs.start_leaving());
            listeners.serve(grpc, monitor.routes().merge(web), leave).await?;
            jobs.idle().await;
            engine.idle().await;
            Ok(())
        };
        stop.run(serving).await?;
        jobs.hand_over();
        // A store that does not answer must not keep the process from ending.
        let _ = tokio::time::timeout(Duration::from_secs(3), jobs.idle().then(|()| catalog.close())).await;
        Ok(())
    }

    fn limits(&self) -> Limits {
        let (Self { admission, upkeep, .. }, usual) = (self, Schedule::default());
        let timeout = admission.statement_timeout.filter(|&seconds| seconds > 0);
        Limits {
            max_queries: admission.max_queries.into(),
            max_bulk: admission.max_bulk.into(),
            max_queued: admission.max_queued.into(),
            upkeep: Schedule {
                is_automatic: !upkeep.no_upkeep,
                delay: upkeep.upkeep_delay.unwrap_or(usual.delay),
                orphan_age: upkeep.orphan_age.unwrap_or(usual.orphan_age),
            },
            statement_timeout: timeout.map(|seconds| Duration::from_secs(seconds.into())),
        }
    }
}
