//! The store on an etcd cluster.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fmt, iter};

use async_trait::async_trait;
use etcd_client::{Client, CompareOp, ConnectOptions, GetOptions, GetResponse, PutOptions, TxnOp, WatchOptions};
use tonic::Code;

use crate::store::key_range;
use crate::{Entry, Error, LeaseId, Op, Outcome, Page, Result, Revision, Store, Txn};

/// Calve's keys keep to this prefix, so that the cluster can hold others.
const NAMESPACE: &str = "/calve/";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CALL_DEADLINE: Duration = Duration::from_secs(5);

pub struct EtcdStore {
    name: String,
    /// One for each endpoint: a balanced channel would go on sending a share of the calls to a dead member.
    members: Vec<Client>,
    preferred: AtomicUsize,
}

/// Whether a call may be sent again when its first sending may have arrived.
#[derive(Clone, Copy, PartialEq)]
enum Resend {
    Safe,
    Never,
}

impl EtcdStore {
    /// Connections run on the runtime that calls this, which should be the I/O runtime.
    pub async fn connect(endpoints: &[impl AsRef<str>]) -> Result<Self> {
        let endpoints: Vec<&str> = endpoints.iter().map(|endpoint| endpoint.as_ref().trim()).collect();
        if endpoints.is_empty() || endpoints.iter().any(|endpoint| endpoint.is_empty() || endpoint.contains('@')) {
            return Err(Error::Invalid { reason: "an etcd endpoint is spelled http://HOST:PORT".into() });
        }
        let options = ConnectOptions::new()
            .with_connect_timeout(CONNECT_TIMEOUT)
            .with_keep_alive(Duration::from_secs(10), CALL_DEADLINE)
            .with_keep_alive_while_idle(false)
            // A member that is cut off from its cluster then ends its watches, rather than leaving them silent.
            .with_require_leader(true);
        let mut members = Vec::new();
        for endpoint in &endpoints {
            let member = Client::connect([endpoint], Some(options.clone())).await;
            members.push(member.map_err(|e| Error::Invalid { reason: format!("etcd endpoint {endpoint}: {e}") })?);
        }
        let store = Self { name: format!("etcd at {}", endpoints.join(",")), members, preferred: AtomicUsize::new(0) };
        store.revision().await?;
        Ok(store)
    }

    /// Runs a call with a deadline, moving on to the next member when one fails.
    async fn call<T, F>(&self, resend: Resend, at: Option<Revision>, call: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut cause = String::new();
        // The first member gets a second turn, for a connection that broke while it was idle.
        for (index, member) in self.members.iter().enumerate().cycle().skip(first).take(self.members.len() + 1) {
            let may_have_arrived;
            (cause, may_have_arrived) = match tokio::time::timeout(CALL_DEADLINE, call(member.clone())).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(error)) => match self.refusal(&error, at) {
                    Some(refusal) => return Err(refusal),
                    None => (root_cause(&error), !was_never_sent(&error)),
                },
                Err(_) => (format!("no answer within {CALL_DEADLINE:?}"), true),
            };
            self.preferred.store((index + 1) % self.members.len(), Ordering::Relaxed);
            if may_have_arrived && resend == Resend::Never {
                return Err(Error::OutcomeUnknown { store: self.name.clone(), cause });
            }
        }
        Err(self.unavailable(cause))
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
        Some(match status.code() {
            Code::OutOfRange if text.contains("compacted") => Error::TooOld { revision },
            Code::OutOfRange if text.contains("future revision") => Error::future_revision(revision),
            Code::NotFound if text.contains("lease not found") => Error::LeaseLapsed,
            Code::InvalidArgument | Code::PermissionDenied | Code::Unauthenticated => {
                Error::Invalid { reason: format!("{} answered: {text}", self.name) }
            }
            // The write that crosses etcd's quota can be applied and still get "database space exceeded", so that
            // answer is not a refusal.
            _ => return None,
        })
    }

    fn unavailable(&self, cause: String) -> Error {
        Error::Unavailable { store: self.name.clone(), cause }
    }

    async fn range(&self, key: Vec<u8>, options: GetOptions, at: Option<Revision>) -> Result<GetResponse> {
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

    fn revision_of(&self, header: Option<&etcd_client::ResponseHeader>) -> Result<Revision> {
        let missing = || Error::Corrupt { what: format!("an answer of {}", self.name), cause: "no header".into() };
        header.map(etcd_client::ResponseHeader::revision).ok_or_else(missing)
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

fn root_cause(error: &etcd_client::Error) -> String {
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

fn namespaced(key: impl AsRef<[u8]>) -> Vec<u8> {
    [NAMESPACE.as_bytes(), key.as_ref()].concat()
}

fn entry(pair: etcd_client::KeyValue) -> Entry {
    let revision = pair.mod_revision();
    let (key, value) = pair.into_key_value();
    let key = String::from_utf8_lossy(key.get(NAMESPACE.len()..).unwrap_or_default()).into_owned();
    Entry { key, value: value.into(), revision }
}

fn to_etcd(txn: &Txn) -> etcd_client::Txn {
    let compares = txn.compares.iter().map(|compare| {
        // etcd gives an absent key revision 0, which a comparison with a revision must therefore never match.
        let expected = compare.expected().map_or(0, |revision| if revision == 0 { -1 } else { revision });
        etcd_client::Compare::mod_revision(namespaced(compare.key()), CompareOp::Equal, expected)
    });
    let ops = txn.ops.iter().map(|op| match op {
        Op::Put { key, value, lease } => {
            TxnOp::put(namespaced(key), value.to_vec(), lease.map(|lease| PutOptions::new().with_lease(lease.0)))
        }
        Op::Delete { key } => TxnOp::delete(namespaced(key), None),
    });
    etcd_client::Txn::new().when(compares.collect::<Vec<_>>()).and_then(ops.collect::<Vec<_>>())
}

#[async_trait]
impl Store for EtcdStore {
    async fn revision(&self) -> Result<Revision> {
        self.revision_of(self.range(namespaced(""), GetOptions::new(), None).await?.header())
    }

    async fn get(&self, key: &str, at: Option<Revision>) -> Result<Option<Entry>> {
        Ok(self.range(namespaced(key), GetOptions::new(), at).await?.take_kvs().pop().map(entry))
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize, at: Option<Revision>) -> Result<Page> {
        let (start, end) = key_range(prefix, after);
        let limit = i64::try_from(limit.max(1)).unwrap_or(0);
        let options = GetOptions::new().with_range(namespaced(end)).with_limit(limit);
        let mut response = self.range(namespaced(start), options, at).await?;
        let revision = at.unwrap_or(self.revision_of(response.header())?);
        Ok(Page { more: response.more(), entries: response.take_kvs().into_iter().map(entry).collect(), revision })
    }

    async fn commit(&self, txn: Txn) -> Result<Outcome> {
        txn.check()?;
        let txn = &txn;
        let response =
            self.call(Resend::Never, None, |mut member| async move { member.txn(to_etcd(txn)).await }).await?;
        if !response.succeeded() {
            return Ok(Outcome::Rejected);
        }
        let unknown = |error: Error| Error::OutcomeUnknown { store: self.name.clone(), cause: error.to_string() };
        self.revision_of(response.header()).map(Outcome::Applied).map_err(unknown)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        let granted =
            self.call(Resend::Safe, None, |mut member| async move { member.lease_grant(seconds, None).await });
        Ok(LeaseId(granted.await?.id()))
    }

    async fn renew(&self, lease: LeaseId) -> Result<()> {
        // Opening the stream sends one renewal and waits for its answer.
        self.call(Resend::Safe, None, |mut member| async move { member.lease_keep_alive(lease.0).await.map(drop) })
            .await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        match self.call(Resend::Safe, None, |mut member| async move { member.lease_revoke(lease.0).await }).await {
            Ok(_) | Err(Error::LeaseLapsed) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn changed(&self, prefix: &str, after: Revision) -> Result<()> {
        let options = &WatchOptions::new().with_prefix().with_start_revision(after.saturating_add(1));
        let open = |mut member: Client| async move { member.watch(namespaced(prefix), Some(options.clone())).await };
        let mut stream = self.call(Resend::Safe, None, open).await?;
        // A compaction at exactly the next revision erases a deletion there without cancelling the watch.
        self.range(namespaced(""), GetOptions::new(), Some(after)).await?;
        while let Some(response) = stream.message().await.map_err(|error| self.unavailable(root_cause(&error)))? {
            if response.compact_revision() > 0 {
                return Err(Error::TooOld { revision: after });
            } else if response.canceled() {
                break;
            } else if !response.events().is_empty() {
                return Ok(());
            }
        }
        Err(self.unavailable("it ended a watch".into()))
    }
}

impl fmt::Debug for EtcdStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
