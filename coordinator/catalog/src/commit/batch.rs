//! Tries a batch until each of its commits has an answer.
//!
//! A batch is either one commit, or several pure appends to one branch. So the changes at one position of every member
//! are to the same table.

use std::sync::Arc;

use calve_iceberg::FileContent;
use calve_storage::Removal;
use calve_store::{Compare, Op, Txn};
use futures::FutureExt;
use futures::future::{join_all, try_join_all};

use super::produce::{Produced, Producer};
use super::queue::Pending;
use super::remote::RemoteSwap;
use super::swap::{StoreSwap, Swap};
use super::turn::Turn;
use super::{Commit, Committed, CommittedTable, TableChange, check, foreign, race};
use crate::records::{Backoff, Sent, TOKEN, not_applied};
use crate::{Catalog, Error, ErrorKind, Result, Settled};

/// How many attempts may end in doubt before the tokens are settled instead.
const MAX_DOUBTS: u32 = 2;

pub(super) async fn run(catalog: Arc<Catalog>, members: Vec<Pending>) {
    let is_foreign = members.iter().any(|member| member.commit.is_foreign());
    let mut turn = match members.first().and_then(|first| first.commit.queue()) {
        Some(table) => Some(Turn::wait(&**catalog.store(), table, is_foreign).await),
        None => None,
    };
    let mut batches = vec![members];
    while let Some(members) = batches.pop() {
        let mut batch = Batch { catalog: &catalog, members, producers: Vec::new() };
        let Err(error) = batch.retry(&mut turn).await else { continue };
        if let Some(turn) = turn.take_if(|_| is_foreign && error.is_conflict()) {
            turn.keep_for_retry().await;
        }
        if batch.members.len() > 1 && !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown) {
            // The fault may be one member's alone.
            batches.extend(batch.members.into_iter().rev().map(|member| vec![member]));
        } else {
            batch.members.into_iter().for_each(|member| member.finish(Err(error.clone())));
        }
    }
    if let Some(turn) = turn {
        turn.end().await;
    }
}

struct Batch<'a> {
    catalog: &'a Arc<Catalog>,
    members: Vec<Pending>,
    /// One for each table. They keep the new manifests from one attempt to the next.
    producers: Vec<Producer>,
}

impl Batch<'_> {
    /// On success every member has had its answer.
    async fn retry(&mut self, turn: &mut Option<Turn<'_>>) -> Result<()> {
        let mut backoff = Backoff::default();
        let (mut doubts, mut lost_before) = (0, false);
        loop {
            let remote = self.members.first().filter(|it| it.commit.is_remote() && !it.principal.is_buffered());
            let remote = remote.map(|only| only.commit.clone());
            if let Some(commit) = &remote {
                self.catalog.settle_intent(commit.token).await?;
            }
            self.answer_decided_members().await;
            let Some(first) = self.members.first() else { return Ok(()) };
            let swap = StoreSwap::begin(self.catalog, first.principal.clone()).await?;
            let sent = match remote {
                Some(commit) => self.attempt(RemoteSwap::begin(swap, commit)?).boxed().await?,
                None => self.attempt(swap).await?,
            };
            match sent {
                Sent::Applied => return Ok(()),
                Sent::Rejected => match turn {
                    Some(turn) if lost_before => turn.ask().await,
                    _ => lost_before = true,
                },
                Sent::InDoubt(cause) => {
                    self.members.iter_mut().for_each(|member| member.in_doubt = true);
                    doubts += 1;
                    if doubts >= MAX_DOUBTS {
                        return Err(not_applied(cause));
                    }
                }
            }
            backoff.pause().await?;
        }
    }

    /// Takes out the members whose token is settled or whose guards have failed.
    async fn answer_decided_members(&mut self) {
        let verdicts = join_all(self.members.iter().map(|member| verdict(self.catalog, &member.commit))).await;
        for (member, verdict) in std::mem::take(&mut self.members).into_iter().zip(verdicts) {
            match verdict.transpose() {
                None => self.members.push(member),
                Some(result) => {
                    member.finish(result);
                    // The manifests list that member's files.
                    self.producers.clear();
                }
            }
        }
    }

    async fn attempt(&mut self, mut swap: impl Swap) -> Result<Sent> {
        let commits: Vec<Arc<Commit>> = self.members.iter().map(|member| member.commit.clone()).collect();
        let tables = commits.first().map_or(0, |first| first.changes.len());
        self.producers.resize_with(tables, Producer::default);

        // Every table is checked before any is written to, so that a lost race leaves no metadata behind.
        let mut checked = Vec::new();
        for position in 0..tables {
            let changes: Vec<&TableChange> = commits.iter().filter_map(|c| c.changes.get(position)).collect();
            let Some(&first) = changes.first() else { continue };
            let base = swap.base(&first.target).await?;
            changes.iter().try_for_each(|change| check::against(change, &base))?;
            if let Some(requirements) = &first.requirements {
                // Before any file is written, or read, at a location that the change names.
                swap.admit(&first.target, &base, &first.updates).boxed().await?;
                foreign::vet(self.catalog, first, requirements, &base).boxed().await?;
            }
            let losses = race::survey(self.catalog, first, &base).boxed().await?;
            checked.push((first, changes, base, losses));
        }
        let mut produced = Vec::new();
        for (producer, (first, changes, base, losses)) in self.producers.iter_mut().zip(checked) {
            let next = producer.produce(self.catalog, &base, first, &changes, losses).await?;
            if base.location.as_ref() != Some(&next.location) {
                swap.point(&first.target, &next.location, &next.metadata).await?;
            }
            produced.push(next);
        }

        self.catalog.check_in_use().await?;
        let results: Vec<Committed> = commits.iter().map(|commit| result(commit, &produced)).collect();
        let mut receipts = Txn::default();
        for (commit, result) in commits.iter().zip(&results) {
            // Checked as late as can be: a token that expired while it waited may have been swept.
            commit.token.check_fresh(self.catalog.now_ms())?;
            receipts.compares.push(Compare::Absent(commit.token.key()));
            receipts.compares.extend_from_slice(&commit.guards);
            receipts.ops.push(Op::put(commit.token.key(), TOKEN.encode(&result.clone().into())));
            receipts.ops.extend_from_slice(&commit.records);
            for mark in &commit.marks {
                swap.mark(mark).await?;
            }
        }
        let sent = swap.swap(receipts).await?;
        match sent {
            Sent::Applied => {
                for next in produced {
                    if let Some(id) = next.snapshot_id {
                        self.catalog.files.remember_manifests(&next.metadata, id, next.manifests).await;
                    }
                    self.catalog.files.remember_metadata(next.location, next.metadata).await;
                }
                self.members.drain(..).zip(results).for_each(|(member, result)| member.finish(Ok(result)));
            }
            Sent::Rejected => {
                // These were written under fresh names, and it is certain that they were not committed.
                let folders: Vec<_> = produced.iter().map(|next| next.metadata.location().to_owned()).collect();
                let lost = Removal::Files(produced.into_iter().flat_map(|next| next.attempt_files).collect());
                if let Err(error) = self.catalog.remove_within(&folders, lost).await {
                    tracing::debug!(%error, "files of a lost attempt are left behind");
                }
            }
            Sent::InDoubt(_) => {}
        }
        Ok(sent)
    }
}

/// The answer for a commit that needs no further attempt.
async fn verdict(catalog: &Catalog, commit: &Commit) -> Result<Option<Committed>> {
    let store = catalog.store();
    // The token is read last, because the commit's own records may be what changed a guarded key.
    let guarded = try_join_all(commit.guards.iter().map(|guard| store.get(guard.key(), None))).await?;
    match catalog.outcome(&commit.token).await? {
        Some(Settled::Committed(committed)) => return Ok(Some(committed)),
        Some(Settled::Aborted) => return Err(Error::Aborted(commit.token)),
        None => {}
    }
    let mut guards = commit.guards.iter().zip(guarded);
    match guards.find(|(guard, entry)| guard.expected() != entry.as_ref().map(|entry| entry.revision)) {
        Some((guard, _)) => Err(Error::GuardFailed { key: guard.key().to_owned() }),
        None => Ok(None),
    }
}

fn result(commit: &Commit, produced: &[Produced]) -> Committed {
    let table = |(change, next): (&TableChange, &Produced)| {
        let data = || change.added.iter().filter(|file| file.content == FileContent::Data);
        CommittedTable {
            id: change.target.id().clone(),
            metadata_location: next.location.clone(),
            snapshot_id: next.snapshot_id.filter(|_| change.has_files()),
            added_files: data().count() as u64,
            added_rows: data().map(|file| file.record_count.unsigned_abs()).fold(0, u64::saturating_add),
        }
    };
    Committed { tables: commit.changes.iter().zip(produced).map(table).collect() }
}
