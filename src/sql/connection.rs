//! A session, in this process or on a server.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{CommandStatementQuery, ProstMessageExt};
use arrow_flight::{Action, FlightDescriptor};
use calve_catalog::Principal;
use calve_proto::v1::stages_client::StagesClient;
use calve_sql::{Answer, Control, Engine, Headway, Rows, Session, Statement};
use futures::FutureExt;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use prost::Message;
use tokio::runtime::Handle;

use super::meter::Probe;
use crate::error::{Error, Result};
use crate::options::{Target, secret};
use crate::remote::{self, Channel};

pub(crate) struct Connection {
    pub(super) link: Link,
    pub(super) io: Handle,
}

pub(super) enum Link {
    Embedded(Arc<Engine>, Session),
    Remote {
        client: FlightServiceClient<Channel>,
        stages: Box<StagesClient<Channel>>,
        in_transaction: bool,
        /// A session that a token led to is someone else's to close.
        is_own: bool,
    },
}

pub(crate) enum Reply {
    Rows { schema: SchemaRef, batches: BoxStream<'static, Result<RecordBatch>> },
    Done(String),
}

impl From<Rows> for Reply {
    fn from(Rows { schema, batches }: Rows) -> Self {
        Self::Rows { schema, batches: batches.err_into().boxed() }
    }
}

impl Connection {
    pub(crate) fn embedded(engine: Arc<Engine>, session: Session, io: &Handle) -> Self {
        Self { link: Link::Embedded(engine, session), io: io.clone() }
    }

    pub(crate) async fn open(target: &Target, io: &Handle) -> Result<Self> {
        let link = match target {
            Target::Embedded(embedded) => Link::Embedded(embedded.open(io).await?, Session::new(Principal::admin())),
            Target::Remote(remote) => {
                let channel = remote::connect(remote).await?;
                Link::Remote {
                    stages: StagesClient::new(channel.clone()).into(),
                    client: FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX),
                    in_transaction: false,
                    is_own: secret("CALVE_TOKEN")?.is_none_or(|token| !calve_identity::names_session(&token)),
                }
            }
        };
        Ok(Self { link, io: io.clone() })
    }

    /// There is none for a statement that cannot run.
    pub(super) fn probe(&self, sql: &str) -> Option<Probe> {
        let text = Statement::parse(sql).ok()?.text().to_owned();
        Some(match &self.link {
            Link::Embedded(engine, session) => {
                let (engine, session) = (Arc::clone(engine), session.clone());
                Box::new(move || Box::pin(std::future::ready(engine.headway(&session, &text))))
            }
            Link::Remote { client, .. } => {
                let client = client.clone();
                Box::new(move || {
                    let (mut client, action) = (client.clone(), Action::new(Headway::ACTION, text.clone()));
                    let ask = async move {
                        let answer = client.do_action(action).await.ok()?.into_inner().message().await.ok()??;
                        Headway::decode(answer.body).ok()
                    };
                    Box::pin(ask.map(Option::unwrap_or_default))
                })
            }
        })
    }

    /// Dropping the future, or the rows, cancels the statement.
    pub(crate) async fn execute(&mut self, sql: &str) -> Result<Reply> {
        let statement = Statement::parse(sql).ok();
        if let Some(put) = statement.as_ref().and_then(Statement::put) {
            return Ok(Rows::from(super::put::run(self, put).await?).into());
        }
        match &mut self.link {
            Link::Embedded(engine, session) => {
                // The engine puts a text that does not parse in the history, and words the error.
                let statement = statement.map_or_else(|| engine.parse(session, sql), Ok)?;
                Ok(match engine.execute(session, &statement, None).await?.answer()? {
                    Answer::Rows(rows) => rows.into(),
                    Answer::Message(message) => Reply::Done(message),
                })
            }
            Link::Remote { client, in_transaction, .. } => {
                let reply = execute_remotely(client, sql).await;
                if let Some(control) = statement.and_then(|statement| statement.control()) {
                    *in_transaction = control == Control::Begin && (*in_transaction || reply.is_ok());
                }
                reply
            }
        }
    }

    pub(crate) fn in_transaction(&self) -> bool {
        match &self.link {
            Link::Embedded(_, session) => session.principal.in_transaction(),
            Link::Remote { in_transaction, .. } => *in_transaction,
        }
    }

    /// Rolls back an open transaction and removes temporary tables. If that fails, they expire.
    pub(crate) async fn close(self) {
        let closed = match self.link {
            Link::Embedded(engine, mut session) => {
                let closed = engine.close(&mut session).await;
                engine.catalog().close().await;
                closed.map_err(Error::from)
            }
            Link::Remote { mut client, is_own: true, .. } => {
                client.do_action(Action::new("CloseSession", "")).await.map(drop).map_err(Error::from)
            }
            Link::Remote { mut client, in_transaction: true, .. } => {
                execute_remotely(&mut client, "ROLLBACK").await.map(drop)
            }
            Link::Remote { .. } => Ok(()),
        };
        if let Err(error) = closed {
            tracing::debug!(%error, "the session is left to expire");
        }
    }
}

async fn execute_remotely(client: &mut FlightServiceClient<Channel>, sql: &str) -> Result<Reply> {
    let command = CommandStatementQuery { query: sql.to_owned(), transaction_id: None };
    let info = client.get_flight_info(FlightDescriptor::new_cmd(command.as_any().encode_to_vec())).await?.into_inner();
    // Calve puts the message of a statement that is not a query here.
    if !info.app_metadata.is_empty() {
        return Ok(Reply::Done(String::from_utf8_lossy(&info.app_metadata).into_owned()));
    }
    let ticket = match &info.endpoint[..] {
        [first, ..] if !first.location.is_empty() => return Err(Error::DirectFetch),
        [only] => only.ticket.clone().unwrap_or_default(),
        _ => return Err(FlightError::protocol("a result must have one endpoint").into()),
    };
    let schema = Arc::new(info.try_decode_schema().map_err(FlightError::from)?);
    let data = client.do_get(ticket).await?.into_inner().err_into();
    Ok(Reply::Rows { schema, batches: FlightRecordBatchStream::new_from_flight_data(data).err_into().boxed() })
}
