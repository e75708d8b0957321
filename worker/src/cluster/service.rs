//! The worker's gRPC service: it takes stages of plans, and streams their rows to whoever consumes them.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use calve_proto::plan::Context;
use calve_storage::Marker;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::SessionState;
use datafusion_distributed::{
    DistributedExt, Worker, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use http::{HeaderMap, HeaderName};
use moka::sync::Cache;
use prost::Message;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;

use super::ClusterKey;
use super::guard::guard;
use crate::{Runtime, external};

/// Rises whenever a plan gains something that an older worker would ignore, as protocol buffers let it.
pub const PLAN_VERSION: u32 = 4;

/// How long a worker trusts the marker that it last found.
const RECHECK_MARKER: Duration = Duration::from_mins(1);
const CONTEXT: HeaderName = HeaderName::from_static("calve-context");

/// The headers with which a coordinator sends a statement's stages.
pub fn context_headers(context: &Context) -> Result<HeaderMap> {
    Ok(HeaderMap::from_iter([(CONTEXT, BASE64.encode(context.encode_to_vec()).try_into().map_err(external)?)]))
}

pub fn service(runtime: &Runtime, key: ClusterKey) -> Routes {
    let sessions = Arc::new(Sessions {
        runtime: runtime.clone(),
        verified: Cache::builder().time_to_live(RECHECK_MARKER).build(),
    });
    let worker = Worker::from_session_builder(move |query| Arc::clone(&sessions).open(query));
    let server = worker.with_version(env!("CARGO_PKG_VERSION")).into_worker_server();
    Routes::new(InterceptedService::new(server, move |request| key.check(request)))
}

struct Sessions {
    runtime: Runtime,
    /// The marker that this worker found in each warehouse.
    verified: Cache<String, Marker>,
}

impl Sessions {
    async fn open(self: Arc<Self>, query: WorkerQueryContext) -> Result<SessionState> {
        let header = query
            .headers
            .get(CONTEXT)
            .ok_or_else(|| exec_datafusion_err!("the plan is not from a Calve coordinator"))?;
        let context = Context::decode(BASE64.decode(header).map_err(external)?.as_slice()).map_err(external)?;

        if context.version != PLAN_VERSION {
            let (theirs, version) = (context.version, env!("CARGO_PKG_VERSION"));
            return exec_err!(
                "a worker of Calve {version} takes plans of version {PLAN_VERSION}, not {theirs}; run one release on every node"
            );
        }

        // A worker that sees another disk or bucket under the same name would write files that no one else can read.
        let expected = (context.warehouse, Marker { catalog_id: context.catalog_id, epoch: context.epoch });
        if self.verified.get(&expected.0).as_ref() != Some(&expected.1) {
            let verified = Marker::verify(self.runtime.storage(), &expected.0, &expected.1).await;
            verified.map_err(|error| external(error).context("a worker does not see the coordinator's warehouse"))?;
            self.verified.insert(expected.0, expected.1);
        }

        let builder = self.runtime.configure(query.builder, &context.time_zone);
        let guarded = |event: WorkerPlanRewriteEvent| Ok(WorkerPlanRewriteEventResponse::new(guard(event.plan)?));
        Ok(builder.with_distributed_worker_plan_rewrite_handler(guarded).build())
    }
}
