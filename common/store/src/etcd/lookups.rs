//! Sends the reads of single keys that wait together as one request, since a request costs far more than a key does.
//!
//! A read joins only a request that has not been sent yet, so it is as current as one of its own would be.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetOptions, KeyValue, Txn, TxnOp, TxnOpResponse};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::members::Members;
use crate::{MAX_TXN_OPS, Result, Revision};

/// How long reads wait for the request before theirs, so that a slow one holds up no others.
const LONGEST_WAIT: Duration = Duration::from_millis(5);
/// After this long, the reads of a shared request are each sent alone.
const SHARED_DEADLINE: Duration = Duration::from_secs(1);

type Question = (Vec<u8>, Option<Revision>);
/// The store's newest revision, and what the key held.
type Answer = (Revision, Option<KeyValue>);
type Reply = oneshot::Sender<Result<Answer>>;

pub(super) struct Lookups {
    members: Arc<Members>,
    waiting: mpsc::UnboundedSender<(Question, Reply)>,
}

impl Lookups {
    pub(super) fn start(members: Arc<Members>) -> Self {
        let (waiting, queue) = mpsc::unbounded_channel();
        tokio::spawn(work_through(members.clone(), queue));
        Self { members, waiting }
    }

    pub(super) async fn get(&self, key: Vec<u8>, at: Option<Revision>) -> Result<Answer> {
        let (reply, answer) = oneshot::channel();
        let _ = self.waiting.send(((key, at), reply));
        answer.await.unwrap_or_else(|_| Err(self.members.unavailable("this process is stopping".into())))
    }
}

async fn work_through(members: Arc<Members>, mut queue: mpsc::UnboundedReceiver<(Question, Reply)>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, MAX_TXN_OPS).await > 0 {
        let mut askers = HashMap::<Question, Vec<Reply>>::new();
        waiting.drain(..).for_each(|(question, reply)| askers.entry(question).or_default().push(reply));
        let _ = timeout(LONGEST_WAIT, tokio::spawn(answer(members.clone(), askers.into_iter().collect()))).await;
    }
}

/// An error may be one read's alone, and an etcd that is full refuses even a transaction that only reads. So a shared
/// request is tried once, and never decides that a read fails.
async fn answer(members: Arc<Members>, askers: Vec<(Question, Vec<Reply>)>) {
    let tell = |replies: Vec<Reply>, answer: Result<Answer>| {
        replies.into_iter().for_each(|reply| drop(reply.send(answer.clone())));
    };
    if askers.len() > 1
        && let Ok(Some(answers)) = timeout(SHARED_DEADLINE, together(&members, &askers)).await
    {
        return askers.into_iter().zip(answers).for_each(|((_, replies), answer)| tell(replies, Ok(answer)));
    }
    let mut alone = tokio::task::JoinSet::new();
    for ((key, at), replies) in askers {
        let members = members.clone();
        alone.spawn(async move {
            let response = members.range(key, GetOptions::new(), at).await;
            tell(replies, response.and_then(|mut it| Ok((members.revision_of(it.header())?, it.take_kvs().pop()))));
        });
    }
    alone.join_all().await;
}

async fn together(members: &Members, askers: &[(Question, Vec<Reply>)]) -> Option<Vec<Answer>> {
    let get = |((key, at), _): &(Question, _)| match *at {
        Some(..=0) => None,
        at => Some(TxnOp::get(key.clone(), at.map(|revision| GetOptions::new().with_revision(revision)))),
    };
    let txn = &Txn::new().and_then(askers.iter().map(get).collect::<Option<Vec<_>>>()?);
    let response = members
        .try_once(
            |member| async move { member.kv_client().max_decoding_message_size(usize::MAX).txn(txn.clone()).await },
        )
        .await?;
    let revision = response.header()?.revision();
    let answers = response.op_responses().into_iter().map(|found| match found {
        TxnOpResponse::Get(mut found) => Some((revision, found.take_kvs().pop())),
        _ => None,
    });
    answers.collect::<Option<Vec<_>>>().filter(|answers| answers.len() == askers.len())
}
