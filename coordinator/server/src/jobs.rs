//! The `calve.v1.Jobs` service.

use std::sync::Arc;

use calve_catalog::Reach;
use calve_proto::v1::jobs_server::{self, JobsServer};
use calve_proto::v1::{
    CancelRequest, GetRequest, IdentifyFilesRequest, IdentifyFilesResponse, Job, ListRequest, ListResponse,
    SubmitArrowRequest, SubmitFilesRequest, SubmitRequest, WatchRequest,
};
use calve_sql::Session;
use calve_tasks::Jobs;
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use crate::session::Caller;
use crate::status::{OrStatus, unsupported};
use crate::{MAX_MESSAGE_BYTES, upload};

pub(crate) fn service(jobs: Arc<Jobs>) -> JobsServer<Service> {
    JobsServer::new(Service(jobs)).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub(crate) struct Service(Arc<Jobs>);

type Reply<T> = Result<Response<T>, Status>;

fn open<T>(request: Request<T>) -> Result<(Session, T), Status> {
    Ok((Caller::of(&request)?.session, request.into_inner()))
}

fn open_to_submit<T>(request: Request<T>) -> Result<(Session, T), Status> {
    let (session, request) = open(request)?;
    Ok((to_submit(session)?, request))
}

/// A job outlasts its call, and may move to another coordinator, so it can be no part of a session's private state.
pub(crate) fn to_submit(mut session: Session) -> Result<Session, Status> {
    if session.principal.in_transaction() {
        return Err(unsupported("submitting a job inside a transaction"));
    }
    session.principal = session.principal.with_temporary_space(None, Reach::Shadow);
    Ok(session)
}

#[tonic::async_trait]
impl jobs_server::Jobs for Service {
    type WatchStream = BoxStream<'static, Result<Job, Status>>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Reply<Job> {
        let (session, request) = open_to_submit(request)?;
        self.0.begin(&session, request).await.or_status()?.submit().await.or_status().map(Response::new)
    }

    async fn submit_files(&self, request: Request<Streaming<SubmitFilesRequest>>) -> Reply<Job> {
        let (session, messages) = open_to_submit(request)?;
        upload::files(&self.0, &session, messages).await?.submit().await.or_status().map(Response::new)
    }

    async fn submit_arrow(&self, request: Request<Streaming<SubmitArrowRequest>>) -> Reply<Job> {
        let (session, messages) = open_to_submit(request)?;
        upload::arrow(&self.0, &session, messages).await?.submit().await.or_status().map(Response::new)
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<Job> {
        let (session, request) = open(request)?;
        self.0.desk.get(&session.principal, &request.job_id).await.or_status().map(Response::new)
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let (session, request) = open(request)?;
        Ok(Response::new(self.0.watch(&session.principal, &request.job_id).map(OrStatus::or_status).boxed()))
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        let (session, request) = open(request)?;
        self.0.desk.list(&session.principal, request).await.or_status().map(Response::new)
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Reply<Job> {
        let (session, request) = open(request)?;
        self.0.desk.cancel(&session.principal, &request.job_id).await.or_status().map(Response::new)
    }

    async fn identify_files(&self, request: Request<IdentifyFilesRequest>) -> Reply<IdentifyFilesResponse> {
        let (session, request) = open(request)?;
        let identity = self.0.identify(&session.principal, &request.sources).await.or_status()?;
        Ok(Response::new(IdentifyFilesResponse { identity: identity.unwrap_or_default() }))
    }
}
