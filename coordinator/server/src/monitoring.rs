//! The routes that probes and Prometheus read. None asks for credentials.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use calve_store::Store;
use futures::future::BoxFuture;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// A service that takes longer counts as unavailable, so that a probe gets its answer in time.
const DEADLINE: Duration = Duration::from_secs(2);
/// How long an answer is used again, so that callers cannot make a process flood its services.
const REUSE: Duration = Duration::from_millis(500);

pub struct Monitor {
    pub store: Arc<dyn Store>,
    /// Reads from the warehouse, and gives the reason if it cannot.
    pub storage: Box<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>,
    pub metrics: Box<dyn Fn() -> String + Send + Sync>,
    /// Fires when the process is told to stop.
    pub stopping: CancellationToken,
}

type Verdict = Result<(), &'static str>;
type Shared = Arc<(Monitor, Mutex<Option<(Instant, Verdict)>>)>;

impl Monitor {
    /// `/healthz` answers while the process runs, and `/readyz` while it can do its work.
    pub fn routes(self) -> Router {
        let metrics =
            async |State(shared): State<Shared>| ([(CONTENT_TYPE, "text/plain; version=0.0.4")], (shared.0.metrics)());
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .with_state(Arc::new((self, Mutex::default())))
    }

    async fn check(&self) -> Verdict {
        let store = async { self.store.revision().await.map(drop).map_err(|error| error.to_string()) };
        let (store, storage) = tokio::join!(timeout(DEADLINE, store), timeout(DEADLINE, (self.storage)()));
        let checks = [(store, "the catalog's store is unavailable"), (storage, "the warehouse is unavailable")];
        checks.into_iter().try_for_each(|(outcome, reason)| {
            // The cause names hosts and paths, so it goes to the log alone.
            let outcome = outcome.unwrap_or_else(|_| Err(format!("no answer within {DEADLINE:?}")));
            outcome.inspect_err(|cause| tracing::warn!(cause, "not ready: {reason}")).map_err(|_| reason)
        })
    }
}

async fn ready(State(shared): State<Shared>) -> (StatusCode, String) {
    let (monitor, last) = &*shared;
    let mut last = last.lock().await;
    let verdict = match *last {
        _ if monitor.stopping.is_cancelled() => Err("this process is stopping"),
        Some((at, verdict)) if at.elapsed() < REUSE => verdict,
        _ => {
            let verdict = monitor.check().await;
            last.insert((Instant::now(), verdict)).1
        }
    };
    match verdict {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}
