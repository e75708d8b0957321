//! The flags for TLS.

use std::path::PathBuf;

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
        let Some(file) = &self.tls_ca else { return Ok(ClientTlsConfig::new().with_native_roots()) };
        let pem = std::fs::read(file).map_err(|cause| Error::Read { what: "--tls-ca".into(), cause })?;
        Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))
    }
}
