//! The `calve.v1.Channels` service, and what Flight shares of it.

use std::sync::Arc;

use calve_catalog::ErrorKind;
use calve_proto::v1::channel_rows::Data;
use calve_proto::v1::channels_server::{self, ChannelsServer};
use calve_proto::v1::write_request::Part;
use calve_proto::v1::{ChannelName, ChannelStatus, OpenChannel, WriteRequest};
use calve_sql::{Engine, Sent, Session};
use calve_tasks::Jobs;
use calve_worker::source::Message;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status, Streaming};

use crate::MAX_MESSAGE_BYTES;
use crate::flight::decode;
use crate::session::Caller;
use crate::status::{OrStatus, invalid};

pub(crate) fn service(engine: Arc<Engine>, jobs: Arc<Jobs>) -> ChannelsServer<Service> {
    ChannelsServer::new(Service { engine, jobs }).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub(crate) struct Service {
    engine: Arc<Engine>,
    jobs: Arc<Jobs>,
}

type Statuses = BoxStream<'static, Result<ChannelStatus, Status>>;

/// The channel runs whether or not its client reads the statuses, of which a slow one gets only the newest.
pub(crate) async fn write(
    engine: &Arc<Engine>,
    jobs: &Jobs,
    session: &Session,
    open: &OpenChannel,
    messages: impl Stream<Item = Result<Sent, Status>> + Send + 'static,
) -> Result<Statuses, Status> {
    let channel = engine.open_channel(session, open).await.or_status()?;
    let (first, failure) =
        (channel.status(), |kind, message: &str| calve_sql::Error::Job { kind, message: message.to_owned() });
    let stopping = jobs.leaving();
    let stopping = futures::stream::once(async move {
        stopping.await;
        Some(Err(failure(ErrorKind::Unavailable, "the server is stopping; open the channel again")))
    });
    let messages = messages
        .map_err(move |status| failure(ErrorKind::Invalid, status.message()))
        .map(Some)
        .chain(futures::stream::iter([None]));
    let messages = futures::stream::select(messages, stopping).scan((), |(), next| std::future::ready(next)).boxed();
    let (sender, statuses) = watch::channel(first.clone());
    let running =
        tokio::spawn(async move { channel.run(messages, &move |status| drop(sender.send(status))).await.or_status() });
    let end = futures::stream::once(running)
        .filter_map(async |end| end.unwrap_or_else(|error| Err(Status::internal(error.to_string()))).err());
    Ok(futures::stream::iter([first]).chain(WatchStream::from_changes(statuses)).map(Ok).chain(end.map(Err)).boxed())
}

fn sent(request: WriteRequest) -> Result<Sent, Status> {
    let Some(Part::Rows(message)) = request.part else { return Err(invalid("only `rows` may follow `open`")) };
    let rows = message.data.map(|data| match data {
        Data::Arrow(bytes) => decode::stream(bytes).map(Message::Arrow),
        Data::Json(text) => Ok(Message::Json(text.into())),
    });
    Ok(Sent { offset_token: message.offset_token, rows: rows.transpose()?, flushes: message.flush })
}

#[tonic::async_trait]
impl channels_server::Channels for Service {
    type WriteStream = Statuses;

    async fn write(&self, request: Request<Streaming<WriteRequest>>) -> Result<Response<Statuses>, Status> {
        let (caller, mut messages) = (Caller::of(&request)?, request.into_inner());
        let Some(Part::Open(open)) = messages.message().await?.and_then(|first| first.part) else {
            return Err(invalid("the stream must start with `open`"));
        };
        let messages = messages.map(|next| sent(next?));
        write(&self.engine, &self.jobs, &caller.session, &open, messages).await.map(Response::new)
    }

    async fn get_channel(&self, request: Request<ChannelName>) -> Result<Response<ChannelStatus>, Status> {
        let session = Caller::of(&request)?.session;
        self.engine.channel_status(&session, request.get_ref(), false).await.or_status().map(Response::new)
    }

    async fn drop_channel(&self, request: Request<ChannelName>) -> Result<Response<ChannelStatus>, Status> {
        let session = Caller::of(&request)?.session;
        self.engine.channel_status(&session, request.get_ref(), true).await.or_status().map(Response::new)
    }
}
