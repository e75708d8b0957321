//! Reads and writes that need no [`super::Edit`], since they belong to no transaction and depend on no other key.

use calve_store::{Compare, MAX_TXN_OPS, Op, Outcome, RecordType, Txn};
use prost::Message;

use super::Backoff;
use crate::{Catalog, Result};

impl Catalog {
    pub(crate) async fn newest<M: Message + Default>(&self, kind: &RecordType<M>, key: &str) -> Result<Option<M>> {
        Ok(self.store().get(key, None).await?.map(|entry| kind.decode(&entry)).transpose()?)
    }

    /// Whatever the keys hold now.
    pub(crate) async fn write_keys(&self, ops: Vec<Op>) -> Result<()> {
        let _: Outcome = self.store().commit(Txn::new([], ops)).await?;
        Ok(())
    }

    /// In their order, and in as many transactions as it takes.
    pub(crate) async fn delete_keys(&self, keys: Vec<String>) -> Result<()> {
        for keys in keys.chunks(MAX_TXN_OPS) {
            self.write_keys(keys.iter().map(Op::delete).collect()).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_prefix(&self, prefix: &str) -> Result<()> {
        let entries = self.store().list_all(prefix, None).await?.entries;
        self.delete_keys(entries.into_iter().map(|entry| entry.key).collect()).await
    }

    /// Runs `change` until it is applied to the record that it read, which is the default if there is none.
    pub(crate) async fn change_record<M: Message + Default + Clone + PartialEq>(
        &self,
        kind: &RecordType<M>,
        key: &str,
        change: impl Fn(&mut M),
    ) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let entry = self.store().get(key, None).await?;
            let before = entry.as_ref().map(|entry| kind.decode(entry)).transpose()?.unwrap_or_default();
            let mut record = before.clone();
            change(&mut record);
            let txn = Txn::new([Compare::unchanged(key, entry.as_ref())], [Op::put(key, kind.encode(&record))]);
            if record == before || self.store().commit(txn).await? != Outcome::Rejected {
                return Ok(());
            }
            backoff.pause().await?;
        }
    }
}
