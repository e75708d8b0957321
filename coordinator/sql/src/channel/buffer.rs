//! The messages that wait for a channel's next commit.

use std::ops::RangeInclusive;
use std::time::Duration;

use calve_worker::source::Message;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use tokio::time::Instant;

use crate::{Engine, Error, Result};

/// No more is taken from the client until a full buffer is being committed. A busy server takes longer for a larger one,
/// so only a client that allows a longer lag gets that.
const FULL_BYTES_PER_MS: usize = 12 << 10;
const FULL_BYTES: RangeInclusive<usize> = 6 << 20..=64 << 20;
const MOST_MESSAGE_BYTES: usize = 64 << 20;
const MOST_TOKEN_BYTES: usize = 1_000;

/// One message of a channel's client.
#[derive(Debug, Clone)]
pub struct Sent {
    pub offset_token: Option<String>,
    pub rows: Option<Message>,
    /// Whether to commit without waiting for more.
    pub flushes: bool,
}

impl Sent {
    pub(super) fn name(&self) -> String {
        self.offset_token
            .as_ref()
            .map_or("a message".to_owned(), |token| format!("the message with the token {token:?}"))
    }
}

pub(super) struct Buffer {
    sent: Vec<Sent>,
    memory: MemoryReservation,
    lag: Duration,
    due: Option<Instant>,
    is_full: bool,
}

impl Buffer {
    pub(super) fn new(engine: &Engine, lag: Duration) -> Self {
        let memory = MemoryConsumer::new("the rows of a channel").register(engine.runtime.memory_pool());
        Self { sent: Vec::new(), memory, lag, due: None, is_full: false }
    }

    pub(super) fn push(&mut self, sent: Sent) -> Result<()> {
        let size = sent.rows.as_ref().map_or(0, Message::size) + MOST_TOKEN_BYTES;
        if sent.offset_token.as_ref().is_some_and(|token| token.len() > MOST_TOKEN_BYTES) {
            return Err(Error::option("offset token", format!("it may have {MOST_TOKEN_BYTES} bytes")));
        } else if size > MOST_MESSAGE_BYTES {
            return Err(Error::option(
                sent.name(),
                format!("it may have {} MiB; send smaller ones", MOST_MESSAGE_BYTES >> 20),
            ));
        }
        let full = (self.lag.as_millis() as usize * FULL_BYTES_PER_MS).clamp(*FULL_BYTES.start(), *FULL_BYTES.end());
        match self.memory.try_grow(size) {
            Ok(()) => self.is_full = self.memory.size() >= full,
            Err(error) if self.sent.is_empty() => return Err(error.into()),
            Err(_) => self.is_full = true,
        }
        let now = Instant::now();
        self.due = Some(if sent.flushes || self.is_full { now } else { self.due.unwrap_or(now + self.lag) });
        self.sent.push(sent);
        Ok(())
    }

    /// When its commit should begin, unless it is empty.
    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    /// Their memory counts until this is dropped.
    pub(super) fn take(&mut self) -> Vec<Sent> {
        std::mem::take(&mut self.sent)
    }
}
