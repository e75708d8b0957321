//! Moves batches from the store to files in the warehouse, removes those when they are old, and reads both.

use std::time::Duration;

use calve_proto::store::{self as pb, JournalEntry};
use calve_storage::Removal;
use calve_store::{Compare, Entry, Op, Outcome, RecordType, Txn};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use uuid::Uuid;

use super::{BATCH, BATCHES};
use crate::{Catalog, Error, Result, View};

const ARCHIVES: &str = "journal/archives/";
const ARCHIVE: RecordType<pb::JournalArchive> = RecordType::new("journal-archive", 1);
const RETENTION: Duration = Duration::from_hours(30 * 24);
/// A file outlasts its entries by this much, so that no reader misses it.
const GRACE: Duration = Duration::from_hours(24);
/// So many batches, or so many bytes of them, make a file.
const MOST_BATCHES: usize = 100;
const MOST_BYTES: usize = 2 << 20;

impl Catalog {
    fn ms_ago(&self, age: Duration) -> i64 {
        self.now_ms().saturating_sub(age.as_millis() as i64)
    }

    pub(super) async fn archive_when_due(&self) -> Result<()> {
        let batches = self.store().list(BATCHES, None, MOST_BATCHES, None).await?.entries;
        if batches.len() < MOST_BATCHES && batches.iter().map(|batch| batch.value.len()).sum::<usize>() < MOST_BYTES {
            return Ok(());
        }
        let (mut all, id) = (pb::JournalBatch::default(), Uuid::now_v7());
        for batch in &batches {
            all.entries.extend(BATCH.decode(batch)?.entries);
        }
        let location = format!("{}/.history/{id}.pb", self.warehouse().trim_end_matches('/'));
        self.files.write(&location, all.encode_to_vec().into()).await?;
        let newest_ms = all.entries.iter().map(|entry| entry.started_ms).max().unwrap_or(0);
        let put = Op::put(
            format!("{ARCHIVES}{id}"),
            ARCHIVE.encode(&pb::JournalArchive { location: location.clone(), newest_ms }),
        );
        let unchanged = batches.iter().map(|batch| Compare::unchanged(&batch.key, Some(batch)));
        let moved = batches.iter().map(|batch| Op::delete(&batch.key)).chain([put]);
        if self.store().commit(Txn::new(unchanged, moved)).await? == Outcome::Rejected {
            // Another process has moved them.
            return self.remove(Removal::Files(vec![location])).await;
        }
        for entry in self.store().list(ARCHIVES, None, MOST_BATCHES, None).await?.entries {
            let pb::JournalArchive { location, newest_ms } = ARCHIVE.decode(&entry)?;
            if newest_ms < self.ms_ago(RETENTION + GRACE) {
                self.remove(Removal::Files(vec![location])).await?;
                self.write_keys(vec![Op::delete(entry.key)]).await?;
            }
        }
        Ok(())
    }

    async fn read_part(&self, part: &Entry, since_ms: i64) -> Result<Vec<JournalEntry>> {
        if part.key.starts_with(BATCHES) {
            return Ok(BATCH.decode(part)?.entries);
        }
        let archive = ARCHIVE.decode(part)?;
        if archive.newest_ms < since_ms {
            return Ok(Vec::new());
        }
        let file = pb::JournalBatch::decode(self.files.read("history file", &archive.location).await?);
        Ok(file.map_err(|_| Error::Inconsistent { key: part.key.clone() })?.entries)
    }
}

impl View {
    /// The caller's own entries, or for a monitor of the account all, a file at a time.
    pub async fn history(&self) -> Result<BoxStream<'static, Result<Vec<JournalEntry>>>> {
        let catalog = self.catalog().clone();
        let user = (!self.monitors_account().await?).then(|| self.caller().holder_name().to_owned());
        let since_ms = match &user {
            // An earlier user of the same name was someone else.
            Some(name) => catalog.user(name).await?.map_or(i64::MAX, |user| user.created_ms),
            None => 0,
        };
        let since_ms = since_ms.max(catalog.ms_ago(RETENTION));
        catalog.flush_history().await;
        let parts = catalog.store().list_all("journal/", None).await?.entries;
        let read = move |part: Entry| {
            let catalog = catalog.clone();
            async move { catalog.read_part(&part, since_ms).await }
        };
        let is_shown = move |entry: &JournalEntry| {
            entry.started_ms >= since_ms && user.as_ref().is_none_or(|user| *user == entry.user)
        };
        Ok(stream::iter(parts)
            .map(read)
            .buffered(2)
            .map_ok(move |all| all.into_iter().filter(&is_shown).collect())
            .boxed())
    }
}
