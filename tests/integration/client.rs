//! A blocking Flight SQL client that gives results as text. It shares no code with the product's own client.

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow_flight::FlightDescriptor;
use arrow_flight::error::FlightError;
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{CommandStatementQuery, ProstMessageExt};
use futures::TryStreamExt;
use prost::Message;
use tokio::runtime::{Builder, Runtime};
use tonic::Request;
use tonic::transport::{Channel, Endpoint};

pub(crate) type Rows = Vec<Vec<String>>;

/// What the server said of a failed statement.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Failure(String);

impl From<FlightError> for Failure {
    fn from(error: FlightError) -> Self {
        match error {
            FlightError::Tonic(status) => Self(status.message().to_owned()),
            other => Self(other.to_string()),
        }
    }
}

/// One session on a server.
pub(crate) struct Client {
    flight: FlightSqlServiceClient<Channel>,
    runtime: Runtime,
}

impl Client {
    pub(crate) fn connect(address: &str) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let channel = runtime.block_on(Endpoint::from_shared(format!("http://{address}")).unwrap().connect());
        Self { flight: FlightSqlServiceClient::new(channel.expect("the server accepts connections")), runtime }
    }

    /// Runs a statement that must succeed.
    #[track_caller]
    pub(crate) fn run(&mut self, sql: &str) -> Rows {
        match self.try_run(sql) {
            Ok(rows) => rows,
            Err(failure) => panic!("`{sql}` failed: {failure}"),
        }
    }

    pub(crate) fn try_run(&mut self, sql: &str) -> Result<Rows, Failure> {
        let batches = self.runtime.block_on(fetch(&mut self.flight, sql))?;
        Ok(batches.iter().flat_map(as_text).collect())
    }
}

async fn fetch(flight: &mut FlightSqlServiceClient<Channel>, sql: &str) -> Result<Vec<RecordBatch>, FlightError> {
    // `execute` would drop the response's headers, and with them the session's token.
    let command = CommandStatementQuery { query: sql.to_owned(), transaction_id: None };
    let mut request = Request::new(FlightDescriptor::new_cmd(command.as_any().encode_to_vec()));
    if let Some(token) = flight.token() {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    let response = flight.inner_mut().get_flight_info(request).await?;
    if let Some(header) = response.metadata().get("authorization") {
        flight.set_token(header.to_str().unwrap().strip_prefix("Bearer ").expect("a bearer token").to_owned());
    }

    let mut batches = Vec::new();
    for endpoint in response.into_inner().endpoint {
        let stream = flight.do_get(endpoint.ticket.expect("an endpoint has a ticket")).await?;
        batches.extend(stream.try_collect::<Vec<_>>().await?);
    }
    Ok(batches)
}

fn as_text(batch: &RecordBatch) -> Rows {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> =
        batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options).unwrap()).collect();
    let cell = |text: String| if text.is_empty() { "(empty)".to_owned() } else { text };
    (0..batch.num_rows())
        .map(|row| columns.iter().map(|column| cell(column.value(row).to_string())).collect())
        .collect()
}
