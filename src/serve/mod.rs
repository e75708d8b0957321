//! The long-running commands: `serve`, `coordinator` and `worker`.

mod doors;
mod monitor;
mod stop;
mod worker;

use std::sync::Arc;

use calve_server::Listeners;
use calve_store::Store;
use calve_worker::{ClusterKey, Runtime};
use clap::Args;
use tokio::runtime::Handle;

pub(crate) use self::doors::{CoordinatorArgs, ServeArgs, coordinator, serve};
pub(crate) use self::worker::{WorkerArgs, worker};
use crate::error::Result;
use crate::etcd::Etcd;
use crate::output::note;
use crate::tls::Trust;

#[derive(Args)]
#[command(mut_arg("etcd", |etcd| etcd.required(true)))]
struct Cluster {
    #[command(flatten)]
    etcd: Etcd,
    #[command(flatten)]
    trust: Trust,
}

impl Cluster {
    /// Connects to etcd, and lets `runtime` call the workers.
    async fn join(self, runtime: &Runtime, io: &Handle) -> Result<(Arc<dyn Store>, ClusterKey)> {
        let trust = self.trust.read()?;
        let store = self.etcd.connect(io).await?;
        let key = ClusterKey::read(&*store).await?;
        runtime.channels().join(key.clone(), trust);
        Ok((store, key))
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
    let (http, grpc) = if listeners.has_tls() { ("https", "grpc+tls") } else { ("http", "grpc") };
    if let Some(address) = listeners.http_address {
        note(format_args!("calve: listening on {http}://{address}"));
    }
    note(format_args!("calve: listening on {grpc}://{}", listeners.grpc_address));
}
