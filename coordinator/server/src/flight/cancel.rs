//! Cancels a query on whichever coordinator runs it, through a short-lived key that they all watch.

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::FlightInfo;
use arrow_flight::sql::Command;
use calve_proto::store::{CancellationRecord, statement_ticket};
use calve_store::{Entry, Op, RecordType, Store, Txn};
use futures::{FutureExt, StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use uuid::Uuid;

use super::{Replies, Result, command, handle};
use crate::status::{OrStatus, invalid};

const PREFIX: &str = "sessions/cancelled/";
const RECORD: RecordType<CancellationRecord> = RecordType::new("cancellation", 1);
/// How long a cancellation waits for a fetch that has not started.
const LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct Cancellations {
    store: Arc<dyn Store>,
    cancelled: watch::Receiver<Vec<Entry>>,
}

impl Cancellations {
    pub(super) async fn watch(store: Arc<dyn Store>, io: &Handle) -> Result<Self, calve_store::Error> {
        Ok(Self { cancelled: calve_store::watch(store.clone(), PREFIX, io).await?, store })
    }

    /// Whether there was a query to cancel. Any other statement has finished by the time it has a `FlightInfo`.
    pub(super) async fn cancel(&self, info: &FlightInfo) -> Result<bool> {
        let ticket = info.endpoint.first().and_then(|endpoint| endpoint.ticket.as_ref());
        let ticket = ticket.ok_or_else(|| invalid("the FlightInfo to cancel has no ticket"))?;
        let Command::TicketStatementQuery(ticket) = command(&ticket.ticket)? else { return Ok(false) };
        let id = match handle::read_ticket(&ticket)? {
            statement_ticket::Result::Query(query) => query.id,
            statement_ticket::Result::Part(part) => part.id,
            _ => return Ok(false),
        };
        let id = Uuid::parse_str(&id).map_err(|_| invalid("the ticket is not from Calve"))?;
        let lease = self.store.grant(LIFETIME).await.or_status()?;
        let put = Op::put_leased(format!("{PREFIX}{id}"), RECORD.encode(&CancellationRecord {}), lease);
        self.store.commit(Txn::new([], [put])).await.or_status().map(|_| true)
    }

    /// Finishes, with the error for the client, once the query is cancelled.
    pub(super) fn wait(&self, id: &str) -> impl Future<Output = Status> + use<> {
        let (mut cancelled, key) = (self.cancelled.clone(), format!("{PREFIX}{id}"));
        async move {
            match cancelled.wait_for(|entries| entries.iter().any(|entry| entry.key == key)).await {
                Ok(_) => Status::cancelled("the query was cancelled"),
                Err(_) => Status::unavailable("the server is stopping"),
            }
        }
    }

    /// The query runs in a task of its own, so that it can be stopped while its client is not reading. Dropping the
    /// stream stops it too.
    pub(super) fn until_cancelled<T: Send + 'static>(&self, id: &str, mut messages: Replies<T>) -> Replies<T> {
        let (sender, receiver) = mpsc::channel(2);
        let forward = async move {
            while let Some(message) = messages.next().await {
                if sender.send(Ok(message?)).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let cancelled = self.wait(id);
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::select! {
                biased;
                status = cancelled => Err(status),
                forwarded = forward => forwarded,
            }
        }));
        // However the task ends early, the client gets an error and not a short result.
        let failure = task.map(|ended| {
            let ended = ended.unwrap_or_else(|error| Err(Status::internal(format!("the query failed: {error}"))));
            stream::iter(ended.err().map(Err))
        });
        ReceiverStream::new(receiver).chain(failure.flatten_stream()).boxed()
    }
}
