//! Follows each stage on a worker from its plan's arrival to its end.
//!
//! A coordinator sends the plan at the start of a call, and keeps that call open until its statement ends or it dies.
//! So the call's request body lives exactly as long as the stage.

use std::time::{Duration, Instant};

use calve_proto::plan::Context;
use http::Request;
use http_body_util::BodyExt;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tonic::body::Body;
use tracing::Span;

use crate::trace;

const STAGE_CALL: &str = "/CoordinatorChannel";
/// A coordinator may have picked a worker just before it left, and sends a statement's stages one by one.
const QUIET: Duration = Duration::from_millis(500);

tokio::task_local! {
    /// Within the call that brings a plan: fires when that stage is over.
    pub(super) static ENDED: CancellationToken;
}

#[derive(Clone)]
pub struct Stages(TaskTracker);

impl Default for Stages {
    fn default() -> Self {
        let tracker = TaskTracker::new();
        tracker.close();
        Self(tracker)
    }
}

struct Stage {
    span: Span,
    started: Instant,
    _counted: TaskTrackerToken,
    _ends: DropGuard,
}

impl Stages {
    pub(super) fn follow(
        &self,
        request: Request<Body>,
        context: Option<Context>,
    ) -> (Request<Body>, CancellationToken) {
        let ended = CancellationToken::new();
        let Some(context) = context.filter(|_| request.uri().path().ends_with(STAGE_CALL)) else {
            return (request, ended);
        };
        let span = tracing::warn_span!(parent: None, "stage", query_id = context.query_id);
        trace::continue_from(&span, &context.trace);
        metrics::gauge!("calve_worker_tasks").increment(1);
        let stage =
            Stage { span, started: Instant::now(), _counted: self.0.token(), _ends: ended.clone().drop_guard() };
        let keep = move |frame| {
            let _ = &stage;
            frame
        };
        (request.map(|body| Body::new(body.map_frame(keep))), ended)
    }

    /// Waits until no stage runs, a moment after the last has ended.
    pub async fn finished(&self) {
        loop {
            self.0.wait().await;
            tokio::time::sleep(QUIET).await;
            if self.0.is_empty() {
                return;
            }
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        metrics::gauge!("calve_worker_tasks").decrement(1);
        self.span.in_scope(|| tracing::info!(elapsed_ms = self.started.elapsed().as_millis() as u64, "stage ended"));
    }
}
