//! The job service, in this process or on a server.

use std::sync::Arc;

use calve_catalog::Principal;
use calve_proto::v1::jobs_client::JobsClient;
use calve_proto::v1::{CancelRequest, Job, SubmitRequest, WatchRequest};
use calve_sql::Session;
use calve_storage::normalize;
use calve_tasks::Jobs;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;

use super::progress::Progress;
use super::{Interrupt, upload};
use crate::error::Result;
use crate::options::Target;
use crate::remote::{self, Channel};

pub(super) enum Client {
    Embedded(Arc<Jobs>),
    Remote(JobsClient<Channel>),
}

impl Client {
    pub(super) async fn open(target: &Target, io: &Handle) -> Result<Self> {
        Ok(match target {
            Target::Embedded(embedded) => Self::Embedded(Jobs::embedded(embedded.open(io).await?, io.clone()).await?),
            Target::Remote(remote) => Self::Remote(JobsClient::new(remote::connect(remote).await?)),
        })
    }

    /// The request's sources are as the user typed them.
    pub(super) async fn submit(
        &self,
        mut request: SubmitRequest,
        progress: &Progress,
        interrupt: &Interrupt,
    ) -> Result<Job> {
        match self {
            Self::Embedded(jobs) => {
                request.sources = request.sources.iter().map(|source| normalize(source)).collect();
                Ok(jobs.begin(&Session::new(Principal::admin()), request).await?.submit().await?)
            }
            Self::Remote(client) => upload::submit(client.clone(), request, progress, interrupt).await,
        }
    }

    pub(super) async fn watch(&self, id: &str) -> Result<BoxStream<'static, Result<Job>>> {
        Ok(match self {
            Self::Embedded(jobs) => jobs.watch(&Principal::admin(), id).err_into().boxed(),
            Self::Remote(client) => {
                client.clone().watch(WatchRequest { job_id: id.to_owned() }).await?.into_inner().err_into().boxed()
            }
        })
    }

    pub(super) async fn cancel(&self, id: &str) -> Result<Job> {
        Ok(match self {
            Self::Embedded(jobs) => jobs.desk.cancel(&Principal::admin(), id).await?,
            Self::Remote(client) => client.clone().cancel(CancelRequest { job_id: id.to_owned() }).await?.into_inner(),
        })
    }

    pub(super) async fn close(self) {
        if let Self::Embedded(jobs) = self {
            jobs.idle().await;
            jobs.catalog().close().await;
        }
    }
}
