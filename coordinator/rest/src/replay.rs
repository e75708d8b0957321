//! Idempotency keys: a change that is sent again gets its first answer, from any coordinator.

use std::time::{Duration, Instant};

use calve_catalog::Settled;
use calve_proto::store::RestReply;
use calve_store::{Compare, LeaseId, Op, Outcome, RecordType, Store, Txn};
use futures::future::BoxFuture;
use http::StatusCode;
use tokio::sync::Mutex;

use crate::call::Call;
use crate::reply::Reply;
use crate::{Error, Result, tables};

/// What clients are promised.
pub(crate) const LIFETIME: &str = "PT30M";
/// Records share a lease for a while, which outlasts the last of them by the promised time.
const LEASE_SHARED_FOR: Duration = Duration::from_mins(10);
const LEASE_TTL: Duration = Duration::from_mins(45);
/// How long a repeat waits for a first attempt that has no answer yet, before it tries itself.
const PATIENCE: Duration = Duration::from_secs(3);
const MOST_KEY_BYTES: usize = 128;
const MOST_BODY_BYTES: usize = 256 << 10;
const RECORD: RecordType<RestReply> = RecordType::new("rest-reply", 1);

#[derive(Default)]
pub(crate) struct Replays(Mutex<Option<(Instant, LeaseId)>>);

impl Replays {
    async fn lease(&self, store: &dyn Store) -> Result<LeaseId> {
        let mut current = self.0.lock().await;
        match current.filter(|(since, _)| since.elapsed() < LEASE_SHARED_FOR) {
            Some((_, lease)) => Ok(lease),
            None => Ok(current.insert((Instant::now(), store.grant(LEASE_TTL).await?)).1),
        }
    }
}

pub(crate) async fn once(
    call: &mut Call,
    handle: for<'a> fn(&'a Call) -> BoxFuture<'a, Result<Reply>>,
) -> Result<Reply> {
    let key = match call.parts.headers.get("idempotency-key").map(|key| key.as_bytes()) {
        None => return handle(call).await,
        Some(key) if key.is_empty() || key.len() > MOST_KEY_BYTES => {
            return Err(Error::bad("an Idempotency-Key is a UUID"));
        }
        Some(key) => format!("rest/replies/{}", digest(&[call.principal.name().as_bytes(), &key.to_ascii_lowercase()])),
    };
    let request = format!("{} {}", call.parts.method, call.parts.uri);
    let fingerprint = digest(&[request.as_bytes(), &call.body]).as_bytes().to_vec();
    let (rest, mut record) =
        (call.rest.clone(), RestReply { fingerprint, token: call.token.to_string(), ..Default::default() });
    let (store, mut has_waited) = (&**rest.catalog.store(), false);
    let lease = rest.replays.lease(store).await?;
    let put = |record: &RestReply| Op::put_leased(&key, RECORD.encode(record), lease);
    while store.commit(Txn::new([Compare::Absent(key.clone())], [put(&record)])).await? == Outcome::Rejected {
        let Some(entry) = store.get(&key, None).await? else { continue };
        let first = RECORD.decode(&entry)?;
        if first.fingerprint != record.fingerprint {
            return Err(Error::bad("the Idempotency-Key was used for another request"));
        } else if first.status != 0 {
            return replay(call, first).await;
        } else if std::mem::replace(&mut has_waited, true) {
            // Under the same token, at most one of the two commits.
            (call.token, record) = (first.token.parse()?, first);
            break;
        }
        let _ = tokio::time::timeout(PATIENCE, store.changed(&key, entry.revision)).await;
    }
    let mut reply = handle(call).await;
    // The first attempt may be what this one ran into, and a client that is refused deletes its files.
    if has_waited
        && reply.as_ref().is_err_and(|error| error.status.is_client_error())
        && let Settled::Committed(mut committed) = rest.catalog.abort(&call.token).await?
    {
        reply = match committed.tables.pop().filter(|_| !call.parts.uri.path().ends_with("/transactions/commit")) {
            Some(table) => tables::bare(call, table.metadata_location, false).await,
            None => Ok(Reply::Empty),
        };
    }
    let ops = match remember(&reply, record) {
        Some(record) => [put(&record)],
        None if reply.is_ok() => [Op::delete(&key)],
        None => return reply,
    };
    if let Err(error) = store.commit(Txn::new([], ops)).await {
        tracing::warn!(%error, "cannot keep the answer for an idempotency key");
    }
    reply
}

fn digest(parts: &[&[u8]; 2]) -> blake3::Hash {
    blake3::Hasher::new().update(&parts[0].len().to_le_bytes()).update(parts[0]).update(parts[1]).finalize()
}

/// Nothing for a failure of the server, after which the request may well succeed, and for a staged table, which has
/// changed nothing and comes with credentials.
fn remember(reply: &Result<Reply>, record: RestReply) -> Option<RestReply> {
    let ok = RestReply { status: StatusCode::OK.as_u16().into(), ..record };
    let with = |status: StatusCode, body: String| RestReply {
        status: status.as_u16().into(),
        body: body.into(),
        ..ok.clone()
    };
    match reply {
        Ok(Reply::Empty) => Some(with(StatusCode::NO_CONTENT, String::new())),
        Ok(Reply::Json(value)) => Some(with(StatusCode::OK, value.to_string())),
        Ok(Reply::Table(table)) => Some(RestReply {
            table_metadata: Some(table.form.metadata_location.clone()),
            forbids_deleting: table.form.forbids_deleting,
            ..ok.clone()
        }),
        Ok(Reply::View(file)) => Some(RestReply { view_metadata: Some(file.clone()), ..ok.clone() }),
        Err(error) if error.status.is_client_error() => Some(with(error.status, error.body().to_string())),
        _ => None,
    }
    .filter(|record| record.body.len() <= MOST_BODY_BYTES)
}

async fn replay(call: &Call, first: RestReply) -> Result<Reply> {
    Ok(match (first.table_metadata, first.view_metadata) {
        (Some(file), _) => tables::bare(call, file, first.forbids_deleting).await?,
        (_, Some(file)) => Reply::View(file),
        _ => {
            let status = u16::try_from(first.status).ok().and_then(|status| StatusCode::from_u16(status).ok());
            Reply::Replayed(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), first.body.into())
        }
    })
}
