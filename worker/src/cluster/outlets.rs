//! The parts of results that wait on a worker for their clients, and the tickets that lead to them.
//!
//! A ticket is a signature, a part's random id, and a time. It is good for one fetch, while its query runs.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::Utc;
use datafusion::common::DataFusionError;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::ClusterKey;
use crate::Outage;

const TICKET_LIFETIME_MS: i64 = 3_600_000;

pub struct Outlets {
    key: [u8; blake3::KEY_LEN],
    pub(super) location: String,
    unclaimed: Mutex<HashMap<Uuid, Part>>,
}

pub struct Part {
    /// As the client was promised it. The batches may have other layouts of the same values.
    pub schema: SchemaRef,
    /// They end in an error unless all of them have come.
    pub batches: BoxStream<'static, Result<RecordBatch, Undelivered>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Undelivered {
    #[error("the ticket is not from a worker of this cluster")]
    Forged,
    #[error("the ticket has expired; run the query again")]
    Expired,
    #[error("this worker has no such part: it was fetched already, or its query has ended; run the query again")]
    Gone,
    #[error(
        "the query was cancelled, timed out or failed on another worker; information_schema.query_history tells which"
    )]
    Stopped,
    #[error(transparent)]
    Failed(DataFusionError),
}

enum Message {
    Rows(RecordBatch),
    /// Is answered once the client has had all.
    End(oneshot::Sender<()>),
}

/// The sending end of a part. Dropping it withdraws the part.
pub(super) struct Outlet {
    outlets: Arc<Outlets>,
    id: Uuid,
    expires_ms: i64,
    sender: mpsc::Sender<Message>,
    failure: Arc<OnceLock<Arc<DataFusionError>>>,
}

impl Outlets {
    /// `location` is this worker's Flight URI.
    pub fn new(key: &ClusterKey, location: String) -> Arc<Self> {
        Arc::new(Self { key: key.derive("calve result tickets, version 1"), location, unclaimed: Mutex::default() })
    }

    pub(super) fn open(self: &Arc<Self>, schema: SchemaRef) -> Outlet {
        let ((sender, receiver), failure) = (mpsc::channel(1), Arc::<OnceLock<Arc<DataFusionError>>>::default());
        let batches = stream::try_unfold((receiver, Arc::clone(&failure)), async |(mut receiver, failure)| {
            match (receiver.recv().await, failure.get().cloned()) {
                (Some(Message::Rows(batch)), _) => Ok(Some((batch, (receiver, failure)))),
                (Some(Message::End(taken)), _) => taken.send(()).map(|()| None).map_err(|()| Undelivered::Stopped),
                // Any end of the query reaches a stage as a broken link.
                (None, Some(error)) if Outage::of(&*error) != Some(Outage::Link) => {
                    Err(Undelivered::Failed(DataFusionError::Shared(error)))
                }
                (None, _) => Err(Undelivered::Stopped),
            }
        });
        let (id, expires_ms) = (Uuid::new_v4(), Utc::now().timestamp_millis() + TICKET_LIFETIME_MS);
        self.unclaimed.lock().insert(id, Part { schema, batches: batches.boxed() });
        Outlet { outlets: Arc::clone(self), id, expires_ms, sender, failure }
    }

    pub fn claim(&self, ticket: &[u8]) -> Result<Part, Undelivered> {
        let (signature, body) = ticket.split_first_chunk::<{ blake3::OUT_LEN }>().ok_or(Undelivered::Forged)?;
        // Hashes compare in constant time.
        let fields = body.split_first_chunk().filter(|_| blake3::keyed_hash(&self.key, body) == *signature);
        let (id, expires_ms) = fields.ok_or(Undelivered::Forged)?;
        if expires_ms.try_into().map_or(i64::MIN, i64::from_le_bytes) < Utc::now().timestamp_millis() {
            return Err(Undelivered::Expired);
        }
        self.unclaimed.lock().remove(&Uuid::from_bytes(*id)).ok_or(Undelivered::Gone)
    }
}

impl Outlet {
    pub(super) fn ticket(&self) -> Vec<u8> {
        let body = [&self.id.as_bytes()[..], &self.expires_ms.to_le_bytes()].concat();
        [blake3::keyed_hash(&self.outlets.key, &body).as_bytes(), &body[..]].concat()
    }

    /// Waits until there is room. Like [`Self::finish`], it gives false if the client has left.
    pub(super) async fn send(&self, batch: RecordBatch) -> bool {
        self.sender.send(Message::Rows(batch)).await.is_ok()
    }

    pub(super) async fn finish(&self) -> bool {
        let (end, taken) = oneshot::channel();
        self.sender.send(Message::End(end)).await.is_ok() && taken.await.is_ok()
    }

    pub(super) async fn abandoned(&self) {
        self.sender.closed().await;
    }

    /// Keeps the error for the client, and passes it on.
    pub(super) fn fail(&self, error: DataFusionError) -> DataFusionError {
        DataFusionError::Shared(Arc::clone(self.failure.get_or_init(|| Arc::new(error))))
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.outlets.unclaimed.lock().remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;

    use super::*;

    #[test]
    fn a_ticket_holds_once_unchanged_and_until_it_expires() {
        let outlets = Arc::new(Outlets { key: [7; 32], location: String::new(), unclaimed: Mutex::default() });
        let mut outlet = outlets.open(Arc::new(Schema::empty()));
        let ticket = outlet.ticket();
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert!(matches!(outlets.claim(&changed), Err(Undelivered::Forged)));
            assert!(matches!(outlets.claim(&ticket[..at]), Err(Undelivered::Forged)));
        }
        outlet.expires_ms -= TICKET_LIFETIME_MS + 1;
        assert!(matches!(outlets.claim(&outlet.ticket()), Err(Undelivered::Expired)));
        assert!(outlets.claim(&ticket).is_ok());
        assert!(matches!(outlets.claim(&ticket), Err(Undelivered::Gone)));
    }
}
