//! Channels: rows that a client streams into a table, committed together with its offset token.
//!
//! Messages gather in a [`buffer`] while the one before is committed. Their rows are appended or, if the channel has a
//! key, applied as a [`feed`] of changes, which may come in the envelope of [`debezium`].

mod buffer;
mod debezium;
mod feed;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use calve_catalog::{
    Commit, ErrorKind, Marked, ObjectId, ObjectPath, Privileges, Table, TableChange, TablePath, Target, Token, View,
};
use calve_iceberg::PrimitiveType;
use calve_proto::plan::Rules;
use calve_proto::plan::rules::Matching;
use calve_proto::store as pb;
use calve_proto::v1::{ChannelName, ChannelStatus, OpenChannel};
use calve_worker::source::{Inference, Message};
use futures::StreamExt;
use futures::future::{BoxFuture, Fuse, FutureExt};
use futures::stream::BoxStream;
use itertools::Itertools;
use tokio::time::Instant;
use uuid::Uuid;

use self::buffer::Buffer;
pub use self::buffer::Sent;
use self::feed::Feed;
use crate::change::{Changing, Operation, Waits};
use crate::engine::without_panics;
use crate::load::evolve;
use crate::query::Planner;
use crate::run::Input;
use crate::statements::insert;
use crate::{Engine, Error, Result, Session};

const MOST_NAME_BYTES: usize = 200;
const MOST_CHANNELS: usize = 10_000;
const USUAL_LAG_MS: u32 = 500;
const MOST_LAG_MS: u32 = 600_000;

/// An open channel. It commits nothing more once another has opened it.
pub struct Channel {
    engine: Arc<Engine>,
    session: Session,
    path: TablePath,
    table: ObjectId,
    marked: Marked<pb::Channel>,
    lag: Duration,
    feed: Option<Arc<Feed>>,
    /// How many have been committed since it was opened.
    messages: u64,
}

fn status(record: &pb::Channel, messages: u64) -> ChannelStatus {
    let pb::Channel { offset_token, rows, committed_ms, .. } = record.clone();
    ChannelStatus { offset_token, rows, committed_ms, messages }
}

impl Engine {
    async fn find_channel(
        &self,
        session: &Session,
        table: &str,
        name: &str,
    ) -> Result<(View, Table, Marked<pb::Channel>)> {
        if session.principal.in_transaction() {
            return Err(Error::unsupported("a channel in a transaction"));
        } else if name.is_empty() || name.len() > MOST_NAME_BYTES || name.contains(char::is_control) {
            return Err(Error::option(
                "name of a channel",
                format!("give 1 to {MOST_NAME_BYTES} bytes, without control characters"),
            ));
        }
        let view = self.catalog.view(&session.principal).await?;
        let table = view.writable_table(&session.table_path(table)?, Privileges::INSERT).await?;
        let marked = view.marked(&table.id, name).await?;
        Ok((view, table, marked))
    }

    pub fn open_channel<'a>(
        self: &'a Arc<Self>,
        session: &'a Session,
        open: &'a OpenChannel,
    ) -> BoxFuture<'a, Result<Channel>> {
        Box::pin(async move {
            let lag_ms = open.max_lag_ms.unwrap_or(USUAL_LAG_MS);
            if lag_ms > MOST_LAG_MS {
                return Err(Error::option("max_lag_ms", format!("give at most {MOST_LAG_MS}")));
            }
            loop {
                let (view, table, earlier) = self.find_channel(session, &open.table, &open.channel).await?;
                let feed = Feed::of(&Planner::new(self, session).await?, &table, open).await?.map(Arc::new);
                if !earlier.exists() && view.all_marked::<pb::Channel>(&table.id).await?.len() >= MOST_CHANNELS {
                    return Err(Error::option("channel", format!("a table has at most {MOST_CHANNELS}; drop some")));
                }
                let (name, writer, user) =
                    (open.channel.clone(), Uuid::new_v4().to_string(), session.principal.name().to_owned());
                let (mark, marked) = earlier.followed_by(pb::Channel {
                    name,
                    writer,
                    user,
                    opened_ms: self.catalog.now_ms(),
                    ..earlier.record.clone()
                });
                match self.catalog.commit_marks(&session.principal, vec![mark]).await {
                    // The earlier writer has committed once more.
                    Err(calve_catalog::Error::Fenced | calve_catalog::Error::Overtaken) => continue,
                    opened => opened?,
                }
                let (engine, lag) = (Arc::clone(self), Duration::from_millis(lag_ms.into()));
                return Ok(Channel {
                    engine,
                    session: session.clone(),
                    path: table.path(),
                    table: table.id,
                    marked,
                    lag,
                    feed,
                    messages: 0,
                });
            }
        })
    }

    /// With `drops`, the channel is then forgotten.
    pub fn channel_status<'a>(
        &'a self,
        session: &'a Session,
        name: &'a ChannelName,
        drops: bool,
    ) -> BoxFuture<'a, Result<ChannelStatus>> {
        Box::pin(async move {
            loop {
                let (_, table, marked) = self.find_channel(session, &name.table, &name.channel).await?;
                if !marked.exists() {
                    return Err(Error::Job {
                        kind: ErrorKind::NotFound,
                        message: format!("table {} has no channel '{}'", table.path(), name.channel),
                    });
                }
                match if drops {
                    self.catalog.commit_marks(&session.principal, vec![marked.removed()]).await
                } else {
                    Ok(())
                } {
                    Err(calve_catalog::Error::Fenced) => {}
                    done => return Ok(done.map(|()| status(&marked.record, 0))?),
                }
            }
        })
    }
}

impl Channel {
    pub fn status(&self) -> ChannelStatus {
        status(&self.marked.record, self.messages)
    }

    /// Commits the messages until they end, and reports each commit. Those before a break in the stream are committed too.
    pub fn run<'a>(
        self,
        mut messages: BoxStream<'a, Result<Sent>>,
        report: &'a (dyn Fn(ChannelStatus) + Sync),
    ) -> BoxFuture<'a, Result<()>> {
        without_panics(async move {
            let (engine, lag) = (Arc::clone(&self.engine), self.lag);
            let (mut buffer, mut idle, mut committing, mut end) =
                (Buffer::new(&engine, lag), Some(self), Fuse::terminated(), None);
            loop {
                if let Some(channel) =
                    idle.take_if(|_| buffer.due().is_some_and(|due| end.is_some() || due <= Instant::now()))
                {
                    committing =
                        channel.commit(std::mem::replace(&mut buffer, Buffer::new(&engine, lag))).boxed().fuse();
                } else if let Some(end) = end.take_if(|_| idle.is_some()) {
                    return end;
                }
                tokio::select! {
                    committed = &mut committing => report(idle.insert(committed?).status()),
                    next = messages.next(), if end.is_none() && !buffer.is_full() => {
                        end = next.map_or(Some(Ok(())), |sent| sent.and_then(|sent| buffer.push(sent)).err().map(Err));
                    }
                    () = tokio::time::sleep_until(buffer.due().unwrap_or_else(Instant::now)), if idle.is_some() && buffer.due().is_some() => {}
                }
            }
        })
    }

    async fn commit(mut self, mut buffer: Buffer) -> Result<Self> {
        let mut sent = buffer.take();
        self.messages += sent.len() as u64;
        if let Some(feed) = self.feed.clone() {
            sent = blocking(move || feed.unwrap(sent)).await?;
        }
        let (sent, this) = (&Arc::new(sent), &self);
        let attempt = move || -> BoxFuture<'_, _> { Box::pin(this.attempt(sent)) };
        let waits = if self.feed.is_some() { Waits::WhileOthersDo } else { Waits::AfterLosing };
        self.marked = self.engine.redo(&self.session, std::slice::from_ref(&self.path), waits, &attempt).await?;
        Ok(self)
    }

    async fn attempt(&self, sent: &Arc<Vec<Sent>>) -> Result<Marked<pb::Channel>> {
        let (mut planner, mut table) = self.table().await?;
        let takes_whole_rows = matches!(table.metadata.current_schema().fields(), [only] if only.field_type.as_primitive() == Some(&PrimitiveType::Variant));
        if !takes_whole_rows
            && table.inherited.evolves_schema(&table.metadata)
            && self.add_columns(&table, sent).await?
        {
            (planner, table) = self.table().await?;
        }
        let own = table.metadata.current_schema().fields();
        let columns = self.feed.as_ref().map_or_else(|| own.to_vec(), |feed| feed.columns(own));
        let (messages, rules) =
            (Arc::clone(sent), Rules { time_zone: self.session.time_zone().to_owned(), ..Rules::default() });
        let read = move |sent: &Sent| {
            let mut rules = rules.clone();
            if takes_whole_rows && matches!(sent.rows, Some(Message::Json(_))) {
                rules.set_matching(Matching::WholeRow);
            }
            sent.rows.as_ref().map_or(Ok(Vec::new()), |rows| rows.read(&sent.name(), &columns, rules))
        };
        let mut rows: Vec<RecordBatch> =
            blocking(move || Ok(messages.iter().map(read).flatten_ok().try_collect()?)).await?;
        rows.retain(|batch| batch.num_rows() > 0);
        let mut record = self.marked.record.clone();
        record.offset_token = sent.iter().rev().find_map(|sent| sent.offset_token.clone()).or(record.offset_token);
        record.rows += rows.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        record.committed_ms = Some(self.engine.catalog.now_ms());
        let ((mark, marked), branch) = (self.marked.followed_by(record), self.session.writable_branch(&table)?);
        let (mut changing, mut marks) = (Changing::new(&planner, table.clone(), branch, Operation::Merge)?, vec![mark]);
        if let Some(feed) = self.feed.as_ref().filter(|_| !rows.is_empty()) {
            marks.extend(feed.apply(&planner, &table, &mut changing, &mut rows).await?);
        }
        if !rows.is_empty() {
            changing.add(insert::write_input(&planner, &Target::Existing(table), Input::Received(rows)).await?);
        }
        let change = Some(changing.finish().await?).filter(TableChange::has_files);
        let commit = Commit { marks, ..Commit::new(Token::random(), change.into_iter().collect()) };
        self.engine.catalog.commit(&self.session.principal, commit).await?;
        Ok(marked)
    }

    async fn table(&self) -> Result<(Planner<'_>, Table)> {
        let (planner, needed) = (
            Planner::new(&self.engine, &self.session).await?,
            if self.feed.is_some() { feed::NEEDED } else { Privileges::INSERT },
        );
        match planner.view.writable_table(&self.path, needed).await? {
            table if table.id == self.table => Ok((planner, table)),
            _ => Err(calve_catalog::Error::Dropped(ObjectPath::Table(self.path.clone())).into()),
        }
    }

    /// Says whether the messages had any that the table lacked.
    async fn add_columns(&self, table: &Table, sent: &Arc<Vec<Sent>>) -> Result<bool> {
        let messages = Arc::clone(sent);
        let infer = move || {
            let mut input = Inference::default();
            for rows in messages.iter().flat_map(|sent| &sent.rows) {
                rows.sample()?.map(|sample| input.add(sample)).transpose()?;
            }
            Ok(input)
        };
        let others = self.feed.as_ref().map(|feed| feed.columns(&[])).unwrap_or_default();
        let Some((updates, _)) = evolve::with_new_columns(table, blocking(infer).await?, &others)? else {
            return Ok(false);
        };
        let change = TableChange { updates, ..TableChange::append(Target::Existing(table.clone()), Vec::new()) };
        self.engine.catalog.commit(&self.session.principal, Commit::new(Token::random(), vec![change])).await?;
        Ok(true)
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(calve_catalog::Error::from)?
}
