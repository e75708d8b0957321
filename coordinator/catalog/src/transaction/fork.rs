//! Makes several commits within a transaction count as one statement: they go to a copy of it, which is then taken over
//! or dropped. A copy that is abandoned goes with the transaction's lease.

use std::sync::Arc;

use calve_proto::store as pb;
use calve_storage::Removal;
use calve_store::{Op, Outcome};

use super::{Buffer, PRIVATE_FOLDER, TransactionError, filter, key};
use crate::records::Backoff;
use crate::{Catalog, Committed, Principal, Result, Token};

pub struct Fork {
    id: Token,
    of: Principal,
    origin: Buffer,
}

impl Fork {
    /// Who to run the commits as.
    pub fn principal(&self) -> Principal {
        self.of.with_transaction(Some(self.id))
    }
}

impl Catalog {
    /// Gives nothing outside a transaction.
    pub async fn fork(&self, principal: &Principal) -> Result<Option<Fork>> {
        let Some(parent) = principal.transaction() else { return Ok(None) };
        let (id, origin) = (Token::random(), Buffer::load(&**self.store(), principal, parent, None).await?);
        let _: Outcome = self.store().commit(Buffer { id, record: origin.record.clone(), stored: None }.save()).await?;
        Ok(Some(Fork { id, of: principal.clone(), origin }))
    }

    /// Removes the metadata files of all but the last of `steps`, which one statement has committed to one table, in a
    /// fork or in a transaction of its own. Those of whole statements must stay, for queries that are fetched later.
    pub async fn discard_superseded(&self, mut steps: Vec<Committed>) {
        steps.pop();
        let files = steps.into_iter().flat_map(|step| step.tables).map(|table| table.metadata_location);
        let files: Vec<_> = files.filter(|file| file.rsplit('/').nth(1) == Some(PRIVATE_FOLDER)).collect();
        if !files.is_empty()
            && let Err(error) = self.remove(Removal::Files(files)).await
        {
            tracing::debug!(%error, "superseded metadata of a transaction is left behind");
        }
    }

    /// The transaction gets the copy's reads, and if `keep` also its writes.
    pub async fn join(&self, fork: Fork, keep: bool) -> Result<()> {
        let (store, mut backoff) = (&**self.store(), Backoff::default());
        loop {
            let copy = Buffer::find(store, &fork.of, fork.id, None).await?;
            let mut parent = Buffer::load(store, &fork.of, fork.origin.id, None).await?;
            // The two share a lease, so only an earlier attempt can have removed the one without the other.
            let Some(copy) = copy else { return Ok(()) };
            let record = Arc::make_mut(&mut parent.record);
            if keep {
                if record.writes != fork.origin.record.writes {
                    return Err(TransactionError::Busy.into());
                }
                *record = pb::Transaction { reads: std::mem::take(&mut record.reads), ..(*copy.record).clone() };
            }
            for (table_id, reads) in &copy.record.reads {
                let known = record.reads.entry(table_id.clone()).or_insert_with(|| reads.clone());
                for (branch, read) in &reads.filters {
                    filter::include(known.filters.entry(branch.clone()).or_insert_with(filter::nothing), read);
                }
            }
            let mut txn = parent.save();
            txn.compares.extend(copy.unchanged());
            txn.ops.push(Op::delete(key(fork.id)));
            match store.commit(txn).await {
                Ok(Outcome::Applied(_)) => return Ok(()),
                Ok(Outcome::Rejected) | Err(calve_store::Error::OutcomeUnknown { .. }) => backoff.pause().await?,
                Err(error) => return Err(error.into()),
            }
        }
    }
}
