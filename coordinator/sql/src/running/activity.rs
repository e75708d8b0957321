//! One running statement, and the points at which it can be stopped: while it waits, plans, or runs a plan.
//!
//! A commit is none of them. So a statement that fails as cancelled or timed out has changed nothing.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use calve_catalog::Principal;
use calve_proto::store::RunningStatement;
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::plan::Followed;
use super::{Admission, Lane, Slot};
use crate::{Error, Result, Session};

/// A query whose client reads nothing for this long uses no thread, and gives its slot to another.
const UNREAD: Duration = Duration::from_secs(5);

type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum Stop {
    #[error("the statement was cancelled, and changed nothing")]
    Cancelled,
    #[error("the statement reached its timeout of {} seconds, and changed nothing", .0.as_secs())]
    TimedOut(Duration),
}

/// How far a statement has got. The Flight action [`Headway::ACTION`] gives it.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Headway {
    #[prost(bool, tag = "1")]
    pub is_queued: bool,
    /// Of the files that it scans in this process. What workers scan is not counted.
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(uint64, tag = "3")]
    pub bytes_read: u64,
}

impl Headway {
    pub const ACTION: &str = "GetHeadway";
}

pub(crate) struct Activity {
    admission: Arc<Admission>,
    shown: RunningStatement,
    pub(super) started: Instant,
    timeout: Option<Duration>,
    may_be_refused: bool,
    queued_timeout: Option<Duration>,
    stop: watch::Sender<Option<Stop>>,
    is_queued: AtomicBool,
    slot: Mutex<Option<Slot>>,
    result: Mutex<Unsent>,
    /// The one that it began last, if that may be shown.
    plan: Mutex<Weak<Followed>>,
}

/// A query's rows are kept here, so that they can be dropped while their client is not asking for any.
#[derive(Default)]
struct Unsent {
    batches: Option<Batches>,
    /// When the client last took a batch, unless it is waiting for the next.
    taken: Option<Instant>,
    /// The slot that it gave up meanwhile, and must have again to go on.
    yielded: Option<Lane>,
}

impl Activity {
    pub(super) fn in_background(admission: Arc<Admission>, id: String) -> Self {
        Self {
            admission,
            shown: RunningStatement { id, ..RunningStatement::default() },
            started: Instant::now(),
            timeout: None,
            may_be_refused: false,
            queued_timeout: None,
            stop: watch::Sender::new(None),
            is_queued: AtomicBool::new(false),
            slot: Mutex::default(),
            result: Mutex::default(),
            plan: Mutex::default(),
        }
    }

    pub(super) fn of_statement(
        admission: Arc<Admission>,
        shown: RunningStatement,
        timeout: Option<Duration>,
        session: &Session,
    ) -> Self {
        let queued_timeout = session.queued_timeout();
        Self { shown, timeout, may_be_refused: true, queued_timeout, ..Self::in_background(admission, String::new()) }
    }

    pub(crate) fn id(&self) -> &str {
        &self.shown.id
    }

    pub(super) fn shown(&self) -> RunningStatement {
        RunningStatement { is_queued: self.is_queued.load(Ordering::Relaxed), ..self.shown.clone() }
    }

    pub(super) fn is(&self, user: &str, text: &str) -> bool {
        self.shown.user == user && self.shown.text == text
    }

    /// The plan can be watched while this is held. One that runs with another's rights cannot.
    pub(crate) fn follow(&self, plan: &Arc<dyn ExecutionPlan>, principal: &Principal) -> Option<Arc<Followed>> {
        let followed =
            (principal.name() == self.shown.user).then(|| Arc::new(Followed::new(plan, principal.trace.clone())))?;
        *self.plan.lock() = Arc::downgrade(&followed);
        Some(followed)
    }

    pub(super) fn plan(&self) -> Option<Arc<Followed>> {
        self.plan.lock().upgrade()
    }

    pub(super) fn headway(&self) -> Headway {
        let gauges = self.plan().map(|plan| plan.gauges.clone()).unwrap_or_default();
        Headway {
            is_queued: self.is_queued.load(Ordering::Relaxed),
            bytes: gauges.iter().map(|gauge| gauge.bytes).sum(),
            bytes_read: gauges.iter().map(|gauge| gauge.bytes_read.load(Ordering::Relaxed)).sum(),
        }
    }

    pub(super) fn stop(&self, reason: Stop) {
        self.stop.send_if_modified(|stop| stop.is_none() && stop.replace(reason).is_none());
    }

    /// Finishes, with the statement's error, once it is to stop.
    pub(crate) fn stopped(&self) -> impl Future<Output = Error> + use<> {
        let stop = self.stop.clone();
        async move {
            let reason = stop.subscribe().wait_for(Option::is_some).await.ok().and_then(|reason| *reason);
            Error::Stopped(reason.unwrap_or(Stop::Cancelled))
        }
    }

    /// `work` must be safe to drop at any point.
    pub(crate) async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.stopped() => Err(error),
            done = work => done,
        }
    }

    /// Waits for a slot, unless the statement has one that is good enough.
    pub(crate) async fn admit(&self, lane: Lane) -> Result<()> {
        if self.slot.lock().as_ref().is_some_and(|slot| slot.lane >= lane) {
            return Ok(());
        }
        self.queue(lane, self.may_be_refused).await
    }

    async fn queue(&self, lane: Lane, may_be_refused: bool) -> Result<()> {
        self.release();
        self.is_queued.store(true, Ordering::Relaxed);
        let admitted = self.unless_stopped(self.admission.admit(lane, may_be_refused));
        let admitted = match self.queued_timeout.filter(|_| may_be_refused) {
            None => admitted.await,
            Some(most) => tokio::time::timeout(most, admitted).await.unwrap_or_else(|_| {
                Err(Error::Busy(format!("the statement was still queued after {} seconds", most.as_secs())))
            }),
        };
        self.is_queued.store(false, Ordering::Relaxed);
        *self.slot.lock() = Some(admitted?);
        Ok(())
    }

    pub(crate) fn release(&self) {
        self.slot.lock().take();
    }

    /// The statement's result, which ends in an error if it is stopped.
    pub(crate) fn send(self: &Arc<Self>, batches: Batches) -> Batches {
        *self.result.lock() = Unsent { batches: Some(batches), taken: Some(Instant::now()), yielded: None };
        let next = async |this: Arc<Self>| {
            if let Some(lane) = this.resume() {
                this.queue(lane, false).await?;
            }
            let batch = poll_fn(|context| this.poll_result(context)).await.transpose()?;
            Ok(batch.map(|batch| (batch, this)))
        };
        stream::try_unfold(Arc::clone(self), next).boxed()
    }

    fn resume(&self) -> Option<Lane> {
        let mut result = self.result.lock();
        result.taken = None;
        result.yielded.take()
    }

    fn poll_result(&self, context: &mut Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        let mut result = self.result.lock();
        let Some(batches) = &mut result.batches else {
            return Poll::Ready(Some(Err(Error::Stopped(self.stop.borrow().unwrap_or(Stop::Cancelled)))));
        };
        let polled = batches.poll_next_unpin(context);
        result.taken = polled.is_ready().then(Instant::now);
        polled
    }

    pub(super) fn enforce(&self) {
        self.plan().inspect(|plan| plan.release());
        if let Some(timeout) = self.timeout.filter(|&timeout| self.started.elapsed() >= timeout) {
            self.stop(Stop::TimedOut(timeout));
        }
        // Rows that are being polled, or waited for, see the stop themselves.
        let Some(mut result) = self.result.try_lock() else { return };
        let Some(taken) = result.taken else { return };
        let is_stopped = self.stop.borrow().is_some();
        if is_stopped {
            result.batches = None;
        }
        if (is_stopped || taken.elapsed() >= UNREAD)
            && let Some(slot) = self.slot.lock().take()
        {
            result.yielded = Some(slot.lane);
        }
    }

    /// Whether it has been stopped, and only its client has yet to learn that.
    pub(super) fn is_over(&self) -> bool {
        let is_dropped = |result: &Unsent| result.taken.is_some() && result.batches.is_none();
        self.result.try_lock().is_some_and(|result| is_dropped(&result))
    }

    /// The rows refer back to the activity.
    pub(super) fn end(&self) {
        self.result.lock().batches = None;
        self.release();
    }
}
