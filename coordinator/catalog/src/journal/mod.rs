//! Who ran what. Entries wait in memory for a moment, go to the store in batches, and from there to the [`archive`].
//!
//! Recording never fails a statement, or holds it up. The price is that a process which is killed loses its last second.

mod archive;
mod recording;

use std::sync::Arc;
use std::time::Duration;

use calve_proto::store::{self as pb, JournalEntry};
use calve_store::{Op, RecordType};
use parking_lot::Mutex;
use prost::Message;
pub use recording::{Recording, Trace};
use uuid::Uuid;

use crate::Catalog;

const BATCHES: &str = "journal/batches/";
const BATCH: RecordType<pb::JournalBatch> = RecordType::new("journal-batch", 1);
const DELAY: Duration = Duration::from_secs(1);
const BATCH_BYTES: usize = 256 << 10;
/// Past this, while the store takes nothing, new entries are dropped.
const MOST_WAITING_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Journal {
    waiting: Mutex<Waiting>,
    /// Held while entries are on their way, so that a reader who has flushed finds them.
    flushing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Waiting {
    entries: Vec<JournalEntry>,
    bytes: usize,
    is_scheduled: bool,
}

impl Catalog {
    fn record(self: &Arc<Self>, entries: Vec<JournalEntry>) {
        let mut waiting = self.journal.waiting.lock();
        if waiting.bytes > MOST_WAITING_BYTES {
            return tracing::warn!("the history cannot be stored, and loses entries");
        }
        waiting.bytes += entries.iter().map(Message::encoded_len).sum::<usize>();
        waiting.entries.extend(entries);
        if !std::mem::replace(&mut waiting.is_scheduled, true) {
            let catalog = Arc::downgrade(self);
            self.storage().io().spawn(async move {
                tokio::time::sleep(DELAY).await;
                let Some(catalog) = catalog.upgrade() else { return };
                catalog.flush_history().await;
            });
        }
    }

    /// Stores what this process has recorded. Call it before the process ends.
    pub async fn flush_history(self: &Arc<Self>) {
        let _flushing = self.journal.flushing.lock().await;
        let mut entries = std::mem::take(&mut *self.journal.waiting.lock()).entries;
        let has_any = !entries.is_empty();
        while !entries.is_empty() {
            let mut bytes = 0;
            let fits = |entry: &&JournalEntry| {
                bytes += entry.encoded_len();
                bytes <= BATCH_BYTES
            };
            let count = entries.iter().take_while(fits).count().max(1);
            let rest = entries.split_off(count);
            let batch = pb::JournalBatch { entries };
            let put = Op::put(format!("{BATCHES}{}", Uuid::now_v7()), BATCH.encode(&batch));
            match self.write_keys(vec![put]).await {
                // One whose outcome is unknown is not sent again, or it might be there twice.
                Err(error) if error.kind() == crate::ErrorKind::Unavailable => {
                    tracing::debug!(%error, "the history waits for the store");
                    return self.record([batch.entries, rest].concat());
                }
                Err(error) => tracing::warn!(%error, "entries of the history may be lost"),
                Ok(()) => {}
            }
            entries = rest;
        }
        if has_any && let Err(error) = self.archive_when_due().await {
            tracing::warn!(%error, "cannot move the history to the warehouse");
        }
    }
}
