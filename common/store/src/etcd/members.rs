//! Calls to an etcd cluster: connecting, signing in, moving on from a member that fails, and reading its errors.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fmt, iter};

use etcd_client::{Client, ConnectOptions, GetOptions, GetResponse, ResponseHeader};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;
use tonic::transport::ClientTlsConfig;

use crate::{Error, Result, Revision};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// How long members that fail at once are asked again. By default an election starts within two seconds.
const PATIENCE: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct EtcdOptions {
    /// Calve's keys keep to this, so that the cluster can hold others.
    pub prefix: String,
    /// For `https://` endpoints.
    pub tls: Option<ClientTlsConfig>,
    /// A name and a password.
    pub user: Option<(String, String)>,
}

impl EtcdOptions {
    pub const DEFAULT_PREFIX: &str = "/calve/";
}

impl Default for EtcdOptions {
    fn default() -> Self {
        Self { prefix: Self::DEFAULT_PREFIX.to_owned(), tls: None, user: None }
    }
}

/// Whether a call may be sent again when its first sending may have arrived.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resend {
    Safe,
    Never,
}

pub(super) struct Members {
    name: String,
    /// A client for each endpoint: a balanced channel would go on sending a share of the calls to a dead member. Each
    /// is made at its first use, since that signs in, and a member that is down must not keep a process from starting.
    all: Vec<(String, OnceCell<Client>)>,
    options: ConnectOptions,
    io: Handle,
    preferred: AtomicUsize,
}

enum Failure {
    Declined(Error),
    Failed { cause: String, may_have_arrived: bool },
}

impl Members {
    pub(super) fn new(endpoints: &[&str], given: EtcdOptions) -> Result<Self> {
        if endpoints.is_empty() || endpoints.iter().any(|endpoint| endpoint.is_empty() || endpoint.contains('@')) {
            let reason = "an etcd endpoint is spelled http://HOST:PORT or https://HOST:PORT".into();
            return Err(Error::Invalid { reason });
        }
        let mut options = ConnectOptions::new()
            .with_connect_timeout(CONNECT_TIMEOUT)
            .with_keep_alive(Duration::from_secs(10), CALL_DEADLINE)
            .with_keep_alive_while_idle(false)
            // A member that is cut off from its cluster then ends its watches, rather than leaving them silent.
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some(tls) = given.tls {
            options = options.with_tls(tls);
        }
        if let Some((name, password)) = given.user {
            options = options.with_user(name, password);
        }
        let under = Some(given.prefix).filter(|prefix| prefix != EtcdOptions::DEFAULT_PREFIX);
        let under = under.map(|prefix| format!(" under {prefix}")).unwrap_or_default();
        Ok(Self {
            name: format!("etcd at {}{under}", endpoints.join(",")),
            all: endpoints.iter().map(|&endpoint| (endpoint.to_owned(), OnceCell::new())).collect(),
            options,
            io: Handle::current(),
            preferred: AtomicUsize::new(0),
        })
    }

    /// Runs a call with a deadline, moving on to the next member when one fails.
    pub(super) async fn call<T, F>(&self, resend: Resend, at: Option<Revision>, call: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let (started, first) = (Instant::now(), self.preferred.load(Ordering::Relaxed));
        let (mut turns, mut pause) = (0, FIRST_PAUSE);
        loop {
            let index = (first + turns) % self.all.len();
            let (cause, may_have_arrived) = match self.ask(index, at, &call).await {
                Ok(value) => return Ok(value),
                Err(Failure::Declined(error)) => return Err(error),
                Err(Failure::Failed { cause, may_have_arrived }) => (cause, may_have_arrived),
            };
            metrics::counter!("calve_etcd_failures_total").increment(1);
            self.preferred.store((index + 1) % self.all.len(), Ordering::Relaxed);
            if may_have_arrived && resend == Resend::Never {
                return Err(self.unknown(cause));
            }
            turns += 1;
            // The first member gets a second turn at once, for a connection that broke while it was idle.
            if turns > self.all.len() {
                if started.elapsed() >= PATIENCE {
                    return Err(self.unavailable(cause));
                }
                sleep(pause).await;
                pause = (2 * pause).min(PATIENCE / 8);
            }
        }
    }

    /// Asks only the member that last answered.
    pub(super) async fn try_once<T, F>(&self, call: impl Fn(Client) -> F) -> Option<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        self.ask(self.preferred.load(Ordering::Relaxed), None, call).await.ok()
    }

    pub(super) async fn range(&self, key: Vec<u8>, options: GetOptions, at: Option<Revision>) -> Result<GetResponse> {
        let options = match at {
            // To etcd these would mean the newest revision.
            Some(revision @ ..=0) => return Err(Error::TooOld { revision }),
            Some(revision) => options.with_revision(revision),
            None => options,
        };
        self.call(Resend::Safe, at, |member| {
            let (key, options) = (key.clone(), options.clone());
            async move { member.kv_client().max_decoding_message_size(usize::MAX).get(key, Some(options)).await }
        })
        .await
    }

    pub(super) fn revision_of(&self, header: Option<&ResponseHeader>) -> Result<Revision> {
        let missing = || Error::Corrupt { what: format!("an answer of {self}"), cause: "no header".into() };
        header.map(ResponseHeader::revision).ok_or_else(missing)
    }

    async fn ask<T, F>(&self, index: usize, at: Option<Revision>, call: impl Fn(Client) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let silent = |may_have_arrived| Failure::Failed {
            cause: format!("no answer within {CALL_DEADLINE:?}"),
            may_have_arrived,
        };
        let client = timeout(CALL_DEADLINE, self.client(index)).await.map_err(|_| silent(false))??;
        match timeout(CALL_DEADLINE, call(client.clone())).await.map_err(|_| silent(true))? {
            Ok(value) => Ok(value),
            // A change to etcd's users or roles outdates every JSON web token, and the client renews only expired ones.
            Err(etcd_client::Error::GRpcStatus(status)) if status.message().contains("auth store is old") => {
                let _ = timeout(CALL_DEADLINE, client.refresh_token()).await;
                Err(Failure::Failed { cause: status.message().to_owned(), may_have_arrived: false })
            }
            Err(error) => Err(self.failure(&error, at, !was_never_sent(&error))),
        }
    }

    async fn client(&self, index: usize) -> Result<&Client, Failure> {
        let (endpoint, client) = &self.all[index];
        let connect =
            async || match self.io.spawn(Client::connect([endpoint.clone()], Some(self.options.clone()))).await {
                Ok(Ok(client)) => Ok(client),
                Ok(Err(error @ etcd_client::Error::GRpcStatus(_))) => Err(self.failure(&error, None, false)),
                Ok(Err(error)) => {
                    let reason = format!("etcd endpoint {endpoint}: {}", root_cause(&error));
                    Err(Failure::Declined(Error::Invalid { reason }))
                }
                Err(error) => Err(Failure::Failed { cause: error.to_string(), may_have_arrived: false }),
            };
        client.get_or_try_init(connect).await
    }

    fn failure(&self, error: &etcd_client::Error, at: Option<Revision>, may_have_arrived: bool) -> Failure {
        self.refusal(error, at)
            .map_or_else(|| Failure::Failed { cause: root_cause(error), may_have_arrived }, Failure::Declined)
    }

    /// The error for an answer in which etcd definitely declined. etcd tells these apart only by their text.
    fn refusal(&self, error: &etcd_client::Error, at: Option<Revision>) -> Option<Error> {
        let status = match error {
            etcd_client::Error::GRpcStatus(status) => status,
            etcd_client::Error::LeaseKeepAliveError(text) if text == "lease not found" => {
                return Some(Error::LeaseLapsed);
            }
            _ => return None,
        };
        let (text, revision) = (status.message(), at.unwrap_or_default());
        let answered = |hint| Error::Invalid { reason: format!("{self} answered: {text}{hint}") };
        Some(match status.code() {
            Code::OutOfRange if text.contains("compacted") => Error::TooOld { revision },
            Code::OutOfRange if text.contains("future revision") => Error::future_revision(revision),
            Code::NotFound if text.contains("lease not found") => Error::LeaseLapsed,
            Code::InvalidArgument if text.contains("user name is empty") => answered("; give --etcd-user"),
            Code::PermissionDenied => answered("; the user needs readwrite on the --etcd-prefix"),
            Code::FailedPrecondition if text.contains("authentication is not enabled") => answered(""),
            Code::InvalidArgument | Code::Unauthenticated => answered(""),
            // The write that crosses etcd's quota can be applied and still get "database space exceeded", so that
            // answer is not a refusal.
            _ => return None,
        })
    }

    pub(super) fn unavailable(&self, cause: String) -> Error {
        Error::Unavailable { store: self.name.clone(), cause }
    }

    pub(super) fn unknown(&self, cause: String) -> Error {
        Error::OutcomeUnknown { store: self.name.clone(), cause }
    }
}

impl fmt::Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn causes(error: &etcd_client::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    let first: &(dyn std::error::Error + 'static) = match error {
        etcd_client::Error::GRpcStatus(status) => status,
        other => other,
    };
    iter::successors(Some(first), |cause| cause.source())
}

fn was_never_sent(error: &etcd_client::Error) -> bool {
    causes(error).any(|cause| cause.is::<tonic::ConnectError>())
}

pub(super) fn root_cause(error: &etcd_client::Error) -> String {
    let text = causes(error).last().map(|cause| match cause.downcast_ref::<tonic::Status>() {
        Some(status) => status.message().to_owned(),
        None => cause.to_string(),
    });
    match text.unwrap_or_default() {
        text if text.contains("database space exceeded") => {
            format!("{text}; compact and defragment etcd, and run it with --auto-compaction-retention")
        }
        text => text,
    }
}
