//! Flight's actions: prepared statements, transactions, cancellation and session options.

use arrow_flight::sql::{
    ActionCancelQueryRequest, ActionCancelQueryResult, ActionClosePreparedStatementRequest,
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, ProstMessageExt,
};
use arrow_flight::{Action, ActionType, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightInfo};
use calve_sql::Headway;
use prost::Message;

use super::client::{Arrival, Client};
use super::handle::Bound;
use super::{FlightSql, Result, columns, decode, encode, options};
use crate::session::Caller;
use crate::status::{invalid, unsupported};

pub(super) fn list() -> impl Iterator<Item = ActionType> {
    [
        ("CreatePreparedStatement", "Checks a statement, and gives its handle and schemas"),
        ("ClosePreparedStatement", "Releases a prepared statement"),
        ("BeginTransaction", "Gives the id of a new transaction"),
        ("EndTransaction", "Commits a transaction, or rolls it back"),
        ("CancelFlightInfo", "Cancels a query"),
        ("CancelQuery", "Cancels a query, for older clients"),
        ("SetSessionOptions", "Sets the session's catalog, schema or settings"),
        ("GetSessionOptions", "Gives the session's catalog, schema and settings"),
        ("CloseSession", "Ends the session"),
        (Headway::ACTION, "Tells how far the caller's statement with the given text has got"),
    ]
    .into_iter()
    .map(|(name, description)| ActionType { r#type: name.into(), description: description.into() })
}

impl FlightSql {
    /// The body of the action's result, if it has one. Flight SQL wraps its messages in `Any`, and Flight does not.
    pub(super) async fn act(&self, arrival: Arrival, client: Client, action: Action) -> Result<Option<Vec<u8>>> {
        if action.r#type == "SetSessionOptions" {
            return options::set(self.engine.catalog(), &arrival, &action.body).await.map(Some);
        }
        let caller = &arrival.caller(self.engine.catalog()).await?;
        Ok(Some(match action.r#type.as_str() {
            "CreatePreparedStatement" => self.prepare(caller, client, unpack(&action)?).await?.as_any().encode_to_vec(),
            // A handle holds nothing on the server.
            "ClosePreparedStatement" => return unpack::<ActionClosePreparedStatementRequest>(&action).map(|_| None),
            "BeginTransaction" => self.begin_transaction(caller).await?.as_any().encode_to_vec(),
            "EndTransaction" => return self.end_transaction(caller, unpack(&action)?).await.map(|()| None),
            "CancelFlightInfo" => {
                let request: CancelFlightInfoRequest = decode::message(&action.r#type, &action.body)?;
                CancelFlightInfoResult::new(self.cancel(&request.info.unwrap_or_default()).await?).encode_to_vec()
            }
            "CancelQuery" => {
                let request: ActionCancelQueryRequest = unpack(&action)?;
                // The older action numbers its results as the newer one does.
                let result = self.cancel(&decode::message("FlightInfo", &request.info)?).await?.into();
                ActionCancelQueryResult { result }.as_any().encode_to_vec()
            }
            "GetSessionOptions" => options::get(&caller.session),
            "CloseSession" => options::close(&self.engine, caller).await?,
            Headway::ACTION => {
                self.engine.headway(&caller.session, &String::from_utf8_lossy(&action.body)).encode_to_vec()
            }
            other => return Err(unsupported(format_args!("the action {other}"))),
        }))
    }

    /// The result schema is empty unless the statement is a query, which is how JDBC tells.
    async fn prepare(
        &self,
        caller: &Caller,
        client: Client,
        request: ActionCreatePreparedStatementRequest,
    ) -> Result<ActionCreatePreparedStatementResult> {
        let bound = Bound::new(request.query, request.transaction_id.as_deref())?;
        // ADBC takes UNIMPLEMENTED here to mean that the server prepares no statements, and hides the message.
        let description = self.describe(caller, &bound).await.map_err(|status| match status.code() {
            tonic::Code::Unimplemented => invalid(status.message()),
            _ => status,
        })?;
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: bound.to_handle()?.encode_to_vec().into(),
            dataset_schema: encode::schema(&columns::of_result(client, &description.schema))?,
            parameter_schema: encode::schema(&columns::of_parameters(client, &description.parameters))?,
        })
    }

    async fn cancel(&self, info: &FlightInfo) -> Result<CancelStatus> {
        Ok(if self.cancellations.cancel(info).await? { CancelStatus::Cancelling } else { CancelStatus::NotCancellable })
    }
}

fn unpack<M: ProstMessageExt>(action: &Action) -> Result<M> {
    let body = decode::message::<Any>(&action.r#type, &action.body)?.unpack().map_err(invalid)?;
    body.ok_or_else(|| invalid(format_args!("the action {} takes {}", action.r#type, M::type_url())))
}
