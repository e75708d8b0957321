//! The flags for TLS.

use std::path::{Path, PathBuf};

use calve_server::Tls;
use clap::Args;
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::error::{Error, Result};

/// What a server shows of itself.
#[derive(Args)]
pub(crate) struct Certified {
    /// Serve TLS on every port, with this PEM certificate chain
    #[arg(long, env = "CALVE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, env = "CALVE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Certified {
    pub(crate) fn read(&self) -> Result<Option<Tls>> {
        Ok(self.tls_cert.as_ref().zip(self.tls_key.as_ref()).map(|(chain, key)| Tls::read(chain, key)).transpose()?)
    }
}

/// Whom a caller believes.
#[derive(Debug, Clone, Args)]
pub(crate) struct Trust {
    /// The PEM certificates of the authorities to trust when calling over TLS [default: the system's]
    #[arg(long, env = "CALVE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl Trust {
    pub(crate) fn read(&self) -> Result<ClientTlsConfig> {
        trusting("--tls-ca", self.tls_ca.as_deref())
    }
}

/// Without a file, it trusts the system's authorities.
pub(crate) fn trusting(flag: &str, authorities: Option<&Path>) -> Result<ClientTlsConfig> {
    let Some(file) = authorities else { return Ok(ClientTlsConfig::new().with_native_roots()) };
    Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_pem(flag, file)?)))
}

pub(crate) fn read_pem(flag: &str, file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|cause| Error::Read { what: flag.into(), cause })
}
