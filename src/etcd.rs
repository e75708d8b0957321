//! The flags that lead to etcd.

use std::path::PathBuf;
use std::sync::Arc;

use calve_catalog::ROOT_KEY;
use calve_store::{EtcdOptions, EtcdStore, Store};
use clap::Args;
use tokio::runtime::Handle;
use tonic::transport::Identity;

use crate::error::{Result, Usage};
use crate::options::secret;
use crate::tls::{read_pem, trusting};

#[derive(Args, Clone)]
pub(crate) struct Etcd {
    /// The etcd cluster's endpoints, separated by commas
    #[arg(long, env = "CALVE_ETCD", value_name = "URL", value_delimiter = ',')]
    etcd: Vec<String>,
    /// What all of Calve's keys start with, so that one etcd can hold several catalogs
    #[arg(long, env = "CALVE_ETCD_PREFIX", value_name = "PREFIX", default_value = EtcdOptions::DEFAULT_PREFIX)]
    #[arg(value_parser = parse_prefix, requires = "etcd")]
    etcd_prefix: String,
    /// The PEM certificates of the authorities to trust at https:// endpoints [default: the system's]
    #[arg(long, env = "CALVE_ETCD_CA", value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// A PEM certificate chain to show to etcd
    #[arg(long, env = "CALVE_ETCD_CERT", value_name = "FILE", requires_all = ["etcd", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// That certificate's private key, as PEM
    #[arg(long, env = "CALVE_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// The etcd user, whose password is in CALVE_ETCD_PASSWORD
    #[arg(long, env = "CALVE_ETCD_USER", value_name = "NAME", requires = "etcd")]
    etcd_user: Option<String>,
}

/// Without a closing slash, `/prod` would hold the keys of `/prod2` too.
fn parse_prefix(text: &str) -> Result<String, &'static str> {
    match text.trim_end_matches('/') {
        name if name.is_empty() || name.len() > 32 => Err("give 1 to 32 bytes, such as /calve/"),
        name => Ok(format!("{name}/")),
    }
}

impl Etcd {
    pub(crate) fn is_given(&self) -> bool {
        !self.etcd.is_empty()
    }

    /// The connections live on the I/O runtime, where busy queries cannot starve them.
    pub(crate) async fn connect(self, io: &Handle) -> Result<Arc<dyn Store>> {
        let has_tls = self.etcd.iter().any(|endpoint| endpoint.trim().starts_with("https://"));
        if !has_tls && (self.etcd_ca.is_some() || self.etcd_cert.is_some()) {
            return Err(Usage::EtcdWithoutTls.into());
        }
        let is_anonymous = has_tls && self.etcd_cert.is_none();
        let mut tls = trusting("--etcd-ca", self.etcd_ca.as_deref())?;
        if let Some((chain, key)) = self.etcd_cert.zip(self.etcd_key) {
            tls = tls.identity(Identity::from_pem(read_pem("--etcd-cert", &chain)?, read_pem("--etcd-key", &key)?));
        }
        let user = match (self.etcd_user, secret("CALVE_ETCD_PASSWORD")?) {
            (Some(name), Some(password)) => Some((name, password)),
            (None, None) => None,
            _ => return Err(Usage::HalfAnEtcdUser.into()),
        };
        let options = EtcdOptions { prefix: self.etcd_prefix.clone(), tls: has_tls.then_some(tls), user };
        let connected = io.spawn(async move { EtcdStore::connect_with(&self.etcd, options).await });
        let store = connected.await.map_err(calve_catalog::Error::from)?.map_err(|mut error| {
            // In TLS 1.3, a server that refuses the client may close the connection before its alert is read.
            if let (true, calve_store::Error::Unavailable { cause, .. }) = (is_anonymous, &mut error) {
                cause.push_str("; if it asks clients for a certificate, give --etcd-cert");
            }
            error
        })?;
        if store.get(ROOT_KEY, None).await?.is_none()
            && let Some(other) = store.overlapping_prefix(ROOT_KEY).await?
        {
            return Err(Usage::NestedPrefix { given: self.etcd_prefix, other }.into());
        }
        Ok(Arc::new(store))
    }
}
