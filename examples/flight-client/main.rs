//! Writes Arrow data to Calve over Flight SQL, and queries it with a parameter.
//!
//! It uses the crates `arrow`, `arrow-flight` (with `flight-sql`), `futures`, `tokio` and `tonic`.
//! If the server asks for a password, put that of `admin` in `CALVE_PASSWORD`.

use std::env;
use std::error::Error;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use arrow::util::pretty::pretty_format_batches;
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{CommandStatementIngest, TableDefinitionOptions, TableExistsOption, TableNotExistOption};
use futures::{TryStreamExt, stream};
use tonic::transport::Endpoint;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).unwrap_or_else(|| "http://127.0.0.1:50051".into());
    let mut client = FlightSqlServiceClient::new(Endpoint::from_shared(url)?.connect().await?);
    // The client keeps the token of the answer, so that its calls share one session.
    client.handshake("admin", &env::var("CALVE_PASSWORD").unwrap_or_default()).await?;

    let rides = RecordBatch::try_from_iter([
        ("city", Arc::new(StringArray::from(vec!["Oslo", "Lima", "Oslo"])) as ArrayRef),
        ("fare", Arc::new(Float64Array::from(vec![10.5, 4.0, 7.0]))),
    ])?;
    let ingest = CommandStatementIngest {
        table: "rides".into(),
        table_definition_options: Some(TableDefinitionOptions {
            if_not_exist: TableNotExistOption::Create.into(),
            if_exists: TableExistsOption::Append.into(),
        }),
        ..CommandStatementIngest::default()
    };
    println!("wrote {} rows", client.execute_ingest(ingest, stream::iter([Ok(rides)])).await?);

    let sql = "SELECT city, sum(fare) AS fares FROM rides WHERE fare > ? GROUP BY city ORDER BY city";
    let mut query = client.prepare(sql.into(), None).await?;
    query.set_parameters(RecordBatch::try_from_iter([(
        "least",
        Arc::new(Float64Array::from(vec![5.0])) as ArrayRef,
    )])?)?;
    for ticket in query.execute().await?.endpoint.into_iter().filter_map(|endpoint| endpoint.ticket) {
        let batches: Vec<_> = client.do_get(ticket).await?.try_collect().await?;
        println!("{}", pretty_format_batches(&batches)?);
    }
    Ok(query.close().await?)
}
