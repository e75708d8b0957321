//! A table's list of entries that only grows, such as its load history: immutable objects behind one mark.
//!
//! Each addition writes one part, which takes in the newest parts while they are not much larger. So there are few small
//! parts, and an entry is written again only a few times.

use std::collections::HashSet;
use std::future::ready;

use calve_proto::store as pb;
use calve_storage::Removal;
use calve_store::{Entry, RecordType};
use futures::TryStreamExt;
use prost::Message;
use uuid::Uuid;

use crate::{Catalog, Mark, Marked, ObjectId, Result, TOKEN_LIFETIME};

const ENTRIES: RecordType<pb::LedgerEntries> = RecordType::new("ledger-entries", 1);
/// A part of this size is final. Readers hold one at a time.
const FULL_BYTES: u64 = 4 << 20;
/// A part that was taken in stays at least this long, for transactions and backups that still lead to it.
const GRACE_MS: i64 = TOKEN_LIFETIME.as_millis() as i64;

pub(super) fn area(catalog: &Catalog, table_id: &str) -> String {
    format!("{}/.ledgers/{table_id}", catalog.warehouse())
}

#[derive(Debug, Clone)]
pub struct Ledger {
    folder: String,
    marked: Marked<pb::Ledger>,
}

impl crate::View {
    /// The caller has authorized the use of the table.
    pub async fn ledger(&self, table: &ObjectId, name: &str) -> Result<Ledger> {
        let folder = format!("{}/{name}", area(self.catalog(), table.as_str()));
        Ok(Ledger { folder, marked: self.marked(table, name).await? })
    }
}

impl Ledger {
    pub fn record(&self) -> &pb::Ledger {
        &self.marked.record
    }

    pub async fn entries<M: Message + Default + 'static>(
        &self,
        catalog: &Catalog,
        part: &pb::LedgerPart,
    ) -> Result<Vec<M>> {
        let (entries, what) = (self.read(catalog, part).await?, self.location(part));
        let decode = move || entries.iter().map(|entry| M::decode(&entry[..])).collect::<Result<_, _>>();
        let decoded = tokio::task::spawn_blocking(decode).await?;
        Ok(decoded.map_err(|cause| calve_store::Error::Corrupt { what, cause: cause.to_string() })?)
    }

    fn location(&self, part: &pb::LedgerPart) -> String {
        format!("{}/{}", self.folder, part.name)
    }

    async fn read(&self, catalog: &Catalog, part: &pb::LedgerPart) -> Result<Vec<Vec<u8>>> {
        let location = self.location(part);
        let bytes = catalog.files.read("part of a table's load history", &location).await?;
        Ok(ENTRIES.decode(&Entry::unstored(location, bytes))?.entries)
    }

    /// Writes the entries, and gives the mark that adds them. The oldest parts go where all have more than `most_bytes`.
    pub async fn add<M: Message>(&self, catalog: &Catalog, new: &[M], most_bytes: u64) -> Result<Mark> {
        let mut record = self.record().clone();
        let mut entries: Vec<Vec<u8>> = new.iter().map(Message::encode_to_vec).collect();
        let mut bytes: u64 = entries.iter().map(|entry| entry.len() as u64).sum();
        while let Some(last) = record.parts.pop_if(|last| last.bytes < FULL_BYTES && last.bytes <= 2 * bytes) {
            entries.splice(..0, self.read(catalog, &last).await?);
            bytes += last.bytes;
        }
        let part = pb::LedgerPart { name: Uuid::now_v7().to_string(), bytes };
        catalog.storage().write_fresh(&self.location(&part), ENTRIES.encode(&pb::LedgerEntries { entries })).await?;
        while !record.parts.is_empty() && bytes + record.parts.iter().map(|it| it.bytes).sum::<u64>() > most_bytes {
            record.parts.remove(0);
        }
        record.parts.push(part);
        record.additions += 1;
        if catalog.now_ms().saturating_sub(record.earlier_ms) > GRACE_MS {
            if let Err(error) = self.sweep(catalog).await {
                tracing::warn!(%error, folder = self.folder, "superseded parts of a ledger are left behind");
            }
            let names = self.record().parts.iter().chain(record.parts.last()).map(|part| part.name.clone());
            (record.earlier_ms, record.earlier_parts) = (catalog.now_ms(), names.collect());
        }
        Ok(self.marked.followed_by(record).0)
    }

    /// The mark that only makes a commit fail if anything has been added since.
    pub fn unchanged(&self) -> Mark {
        self.marked.followed_by(self.record().clone()).0
    }

    /// The mark that notes that the table's rows are gone, if there is anything to note.
    pub fn cleared(&self) -> Option<Mark> {
        let record = self.record();
        let cleared = pb::Ledger { cleared: record.additions, ..record.clone() };
        (cleared != *record).then(|| self.marked.followed_by(cleared).0)
    }

    /// Deletes the parts that no state has led to since the earlier one.
    async fn sweep(&self, catalog: &Catalog) -> Result<()> {
        let record = self.record();
        if record.earlier_ms == 0 || !catalog.may_delete_files().await? {
            return Ok(());
        }
        let kept: HashSet<&str> =
            record.parts.iter().map(|part| &part.name).chain(&record.earlier_parts).map(String::as_str).collect();
        let unused = |file: calve_storage::FileInfo| {
            // A younger one may have been written before that time, and committed after.
            let is_old = file.modified_ms < record.earlier_ms - GRACE_MS;
            let is_kept = file.location.rsplit('/').next().is_some_and(|name| kept.contains(name));
            ready(Ok((is_old && !is_kept).then_some(file.location)))
        };
        let files = catalog.storage().list(&self.folder).try_filter_map(unused).try_collect().await?;
        catalog.remove(Removal::Files(files)).await
    }
}
