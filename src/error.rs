//! Why a command failed.

use std::{io, iter};

use arrow::error::ArrowError;
use arrow_flight::error::FlightError;
use calve_sql::Culprit;
use prost::Message;
use tonic::Status;

use crate::ingest;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Usage(#[from] Usage),
    #[error("statement {number}, at line {line}{}: {source}", file.as_ref().map(|file| format!(" of {file}")).unwrap_or_default())]
    InScript { number: usize, line: usize, file: Option<String>, source: Box<Error> },
    #[error("{source}\n{excerpt}")]
    Placed { excerpt: String, source: Box<Error> },
    #[error("{source}\n{} not run", if *left == 1 { "the statement after it was".into() } else { format!("the {left} statements after it were") })]
    Skipped { left: usize, source: Box<Error> },
    #[error("the script ended inside a transaction, which was rolled back; end it with COMMIT to keep its changes")]
    Uncommitted,
    #[error("{0}\nthe transaction was rolled back, and nothing of it was committed")]
    InTransaction(Box<Error>),
    #[error("cannot read {what}: {cause}")]
    Read { what: String, cause: io::Error },
    /// Whoever reads the rows has seen enough, as `head` does. That is no failure unless statements are left.
    #[error("standard output was closed")]
    OutputClosed,
    #[error("cannot write the result: {0}")]
    Write(io::Error),
    #[error("cannot show the result: {0}")]
    Display(#[from] ArrowError),
    #[error("cannot use the terminal: {0}")]
    Terminal(io::Error),
    #[error("cannot start threads: {0}")]
    Threads(io::Error),
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
    #[error("cannot set up metrics or traces: {0}")]
    Telemetry(String),
    #[error("{summary}, and found {faults} {}", if *faults == 1 { "fault" } else { "faults" })]
    Faults { summary: String, faults: u64 },
    #[error("cannot use --spill-dir {folder}: {cause}")]
    SpillDir { folder: String, cause: io::Error },
    #[error("cannot use --cache-dir {folder}: {cause}")]
    CacheDir { folder: String, cause: io::Error },
    #[error("cannot connect to {url}: {}", unreachable(cause))]
    Connect { url: String, cause: tonic::transport::Error },
    #[error("{}", describe(.0))]
    Remote(#[from] Status),
    #[error("the server's answer is malformed: {0}")]
    Protocol(FlightError),
    #[error("`calve sql` does not fetch results from the workers; UNSET DIRECT_FETCH")]
    DirectFetch,
    #[error(transparent)]
    Catalog(#[from] calve_catalog::Error),
    #[error(transparent)]
    Identity(#[from] calve_identity::Error),
    #[error(transparent)]
    Store(#[from] calve_store::Error),
    #[error(transparent)]
    Sql(#[from] calve_sql::Error),
    #[error(transparent)]
    Tasks(#[from] calve_tasks::Error),
    #[error(transparent)]
    Server(#[from] calve_server::Error),
    #[error(transparent)]
    Ingest(#[from] ingest::Error),
}

/// Wrong usage that the argument parser cannot see.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Usage {
    #[error("--warehouse {0} is not a folder on this machine; a warehouse on S3 needs `calve coordinator` and etcd")]
    WarehouseNotLocal(String),
    #[error(
        "{flag} {address} is not a loopback address, and anyone who reached it would be admin; \
         set CALVE_ADMIN_PASSWORD, or create a user first, or pass --insecure"
    )]
    OpenServer { flag: &'static str, address: String },
    #[error(
        "{flag} {address} is not a loopback address, and the cluster's key and rows would travel in the clear; \
         give --tls-cert and --tls-key, or pass --insecure on a network that you trust"
    )]
    OpenWorker { flag: &'static str, address: String },
    #[error("other processes cannot dial --listen {0}; give this worker's HOST:PORT with --advertise")]
    NoAdvertisedAddress(String),
    #[error("--etcd-ca and --etcd-cert need https:// endpoints in --etcd")]
    EtcdWithoutTls,
    #[error("give both --etcd-user and a password in CALVE_ETCD_PASSWORD or CALVE_ETCD_PASSWORD_FILE, or neither")]
    HalfAnEtcdUser,
    #[error("--etcd-prefix {given} overlaps the catalog at {other}; no prefix may start with another")]
    NestedPrefix { given: String, other: String },
    #[error("--user needs a password in CALVE_PASSWORD or CALVE_PASSWORD_FILE")]
    NoPassword,
    #[error("{0} is empty; give it a value, or unset it")]
    EmptySecret(String),
    #[error("{0} has characters that it cannot hold")]
    MalformedSecret(String),
    #[error("both {0} and {0}_FILE are set; unset one")]
    SecretGivenTwice(String),
}

impl Error {
    pub(crate) fn culprit(&self) -> Option<Culprit> {
        match self {
            Self::Sql(error) => Culprit::of(error),
            Self::Remote(status) => Culprit::decode(status.metadata().get_bin(Culprit::HEADER)?.to_bytes().ok()?).ok(),
            _ => None,
        }
    }
}

impl From<FlightError> for Error {
    fn from(error: FlightError) -> Self {
        match error {
            FlightError::Tonic(status) => Self::Remote(*status),
            other => Self::Protocol(other),
        }
    }
}

/// A status that the server sent has no source.
fn describe(status: &Status) -> String {
    match std::error::Error::source(status) {
        Some(cause) => format!("the connection to the server failed: {}", root_cause(cause)),
        None if status.message().is_empty() => format!("the server answered: {}", status.code()),
        None => status.message().to_owned(),
    }
}

fn unreachable(error: &tonic::transport::Error) -> String {
    match root_cause(error) {
        cause if cause.contains("certificate") => format!("{cause}; --tls-ca names the authority to trust"),
        cause => format!("{cause}; check that `calve serve` or a coordinator listens there"),
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
