//! The `calve.v1.Stages` service.

use std::sync::Arc;

use calve_proto::v1::put_request::Part;
use calve_proto::v1::stages_server::{self, StagesServer};
use calve_proto::v1::{PutRequest, PutResponse};
use calve_sql::Engine;
use tonic::{Request, Response, Status, Streaming};

use crate::MAX_MESSAGE_BYTES;
use crate::session::Caller;
use crate::status::{OrStatus, invalid};
use crate::upload::next;

pub(crate) fn service(engine: Arc<Engine>) -> StagesServer<Service> {
    StagesServer::new(Service(engine)).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub(crate) struct Service(Arc<Engine>);

#[tonic::async_trait]
impl stages_server::Stages for Service {
    async fn put(&self, request: Request<Streaming<PutRequest>>) -> Result<Response<PutResponse>, Status> {
        let (caller, mut messages) = (Caller::of(&request)?, request.into_inner());
        let out_of_order = || invalid("the stream must start with `file` and end with `finish`");
        let Some(Part::File(file)) = next(&mut messages).await?.part else { return Err(out_of_order()) };
        let Some(mut putting) = self.0.put(&caller.session, &file).await.or_status()? else {
            return Ok(Response::new(PutResponse { was_skipped: true, size: 0 }));
        };
        loop {
            match next(&mut messages).await?.part {
                Some(Part::Data(data)) => putting.write(data.into()).await.or_status()?,
                Some(Part::Finish(_)) => {
                    return Ok(Response::new(PutResponse {
                        was_skipped: false,
                        size: putting.finish().await.or_status()?,
                    }));
                }
                Some(Part::File(_)) | None => return Err(out_of_order()),
            }
        }
    }
}
