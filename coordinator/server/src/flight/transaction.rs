//! Flight SQL's own transactions, which calls name by id.
//!
//! Drivers begin the next one the moment that they end one, and may then be idle for long. So one of these takes its
//! snapshot, and can expire, only from its first statement on.

use arrow_flight::sql::{
    ActionBeginTransactionResult, ActionEndTransactionRequest, CommandStatementIngest, EndTransaction,
};
use calve_catalog::{Reach, Token};
use calve_sql::Session;

use super::{FlightSql, Result};
use crate::session::{Caller, DriverTransaction};
use crate::status::{OrStatus, invalid};

/// The transaction that a message names, if any.
pub(super) fn named(id: Option<&[u8]>) -> Result<Option<Token>> {
    let parse = |id| str::from_utf8(id).ok().and_then(|id| id.parse().ok());
    let given = id.filter(|id| !id.is_empty());
    given.map(|id| parse(id).ok_or_else(|| invalid("the transaction_id is not from BeginTransaction"))).transpose()
}

/// The id of the driver's open transaction, unless the session has gone on to one that BEGIN started.
fn latest(caller: &Caller) -> Option<Token> {
    caller.driver_transaction().filter(|_| !caller.session.principal.in_transaction()).map(|driver| driver.named)
}

impl FlightSql {
    pub(super) async fn begin_transaction(&self, caller: &Caller) -> Result<ActionBeginTransactionResult> {
        caller.refuse_nesting()?;
        let id = Token::random();
        caller.save_with(&caller.session, Some(DriverTransaction { named: id, current: id })).await?;
        Ok(ActionBeginTransactionResult { transaction_id: id.to_string().into() })
    }

    pub(super) async fn end_transaction(&self, caller: &Caller, request: ActionEndTransactionRequest) -> Result<()> {
        let id =
            named(Some(&request.transaction_id))?.ok_or_else(|| invalid("EndTransaction needs a transaction_id"))?;
        let mut session = caller.within(id);
        match request.action() {
            EndTransaction::Commit => self.engine.commit(&mut session).await.or_status()?,
            EndTransaction::Rollback => self.engine.rollback(&mut session).await.or_status()?,
            EndTransaction::Unspecified => {
                return Err(invalid("EndTransaction must say whether to commit or roll back"));
            }
        }
        // An error would have the client run again what it has just committed.
        let driver = caller.driver_transaction().filter(|driver| driver.named != id);
        if let Err(status) = caller.save_with(&caller.session, driver).await {
            tracing::warn!(%status, "a session is left in a transaction that has ended");
        }
        Ok(())
    }

    /// The transaction in which a statement runs that was prepared in `id`. ADBC's cursors keep a prepared statement
    /// across commits, so it follows its session from one transaction to the next.
    pub(super) async fn successor(&self, caller: &Caller, id: Option<Token>) -> Result<Option<Token>> {
        let catalog = self.engine.catalog();
        match (id, latest(caller)) {
            (Some(id), Some(latest)) if id != latest && catalog.transaction_was_ended(id).await.or_status()? => {
                Ok(Some(latest))
            }
            _ => Ok(id),
        }
    }

    /// ADBC names no transaction in an ingest, even with autocommit off, and its user expects to roll that back too.
    pub(super) async fn session_for_ingest(
        &self,
        caller: &Caller,
        command: &CommandStatementIngest,
    ) -> Result<Session> {
        let mut session = caller.session_in(named(command.transaction_id.as_deref())?.or(latest(caller)))?;
        if command.temporary {
            let mut kept = caller.session.clone();
            let creating = self.engine.for_temporary_tables(&mut kept, Reach::Only).await.or_status()?;
            caller.save(&kept).await?;
            session.principal = creating.principal.with_transaction(session.principal.transaction());
        }
        Ok(session)
    }

    /// The session for a call that cannot name a transaction, such as a listing. It sees what the driver's has done.
    pub(super) async fn session_for_metadata(&self, caller: &Caller) -> Result<Session> {
        if let Some(session) = latest(caller).map(|id| caller.within(id))
            && self.engine.catalog().transaction_is_running(&session.principal).await.or_status()?
        {
            return Ok(session);
        }
        Ok(caller.session.clone())
    }
}
