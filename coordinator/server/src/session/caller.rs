//! Who is calling, and what a call does to its session.

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_catalog::Token;
use calve_sql::{Control, Engine, Outcome, Session, Statement};
use tonic::Status;

use super::{DriverTransaction, Sessions, Stored, to_state};
use crate::status::invalid;

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) session: Session,
    pub(super) session_id: String,
    pub(super) stored: Option<Stored>,
    /// Whether the client will not come back in this session, so that a change to it would be lost.
    pub(super) is_forgotten: bool,
    pub(super) sessions: Arc<Sessions>,
}

/// In place of a [`Caller`], on a call that was let through though the store could not say who makes it.
#[derive(Clone)]
pub(super) struct Unchecked(pub(super) Status);

impl Caller {
    pub(crate) fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| match request.extensions().get() {
            Some(Unchecked(status)) => status.clone(),
            None => Status::internal("the call was not authenticated"),
        })
    }

    /// Whether the session has ever changed anything.
    pub(crate) fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    pub(crate) fn driver_transaction(&self) -> Option<DriverTransaction> {
        self.stored?.driver_transaction
    }

    pub(crate) fn refuse_nesting(&self) -> Result<(), Status> {
        match self.session.principal.in_transaction() {
            true => Err(invalid("the session is in a transaction that BEGIN started; COMMIT or ROLLBACK first")),
            false => Ok(()),
        }
    }

    /// The session, in the transaction that a driver's `id` stands for.
    pub(crate) fn within(&self, id: Token) -> Session {
        let current = self.driver_transaction().filter(|driver| driver.named == id).map_or(id, |driver| driver.current);
        Session { principal: self.session.principal.with_transaction(Some(current)), ..self.session.clone() }
    }

    /// The session in which a call runs that may have named a driver's transaction.
    pub(crate) fn session_in(&self, named: Option<Token>) -> Result<Session, Status> {
        let Some(id) = named else { return Ok(self.session.clone()) };
        self.refuse_nesting().map(|()| self.within(id))
    }

    /// Runs a statement there, and keeps what it did to the session.
    pub(crate) async fn execute(
        &self,
        engine: &Arc<Engine>,
        named: Option<Token>,
        statement: &Statement,
        parameters: Option<&RecordBatch>,
    ) -> Result<(Session, calve_sql::Result<Outcome>), Status> {
        let mut session = self.session_in(named)?;
        let before = session.clone();
        let outcome = engine.execute(&mut session, statement, parameters).await;
        let is_as_before = Session { commit_failed: session.commit_failed, ..before } == session;
        let (mut kept, mut driver) = (session.clone(), self.driver_transaction());
        if let Some(id) = named {
            // The driver does not know of a COMMIT or ROLLBACK in SQL, so its id goes on to stand for a new one.
            if let Some(driver) = driver.as_mut().filter(|driver| driver.named == id) {
                driver.current = session.principal.transaction().unwrap_or_else(Token::random);
            }
            kept.principal = kept.principal.with_transaction(None);
        }
        match self.save_with(&kept, driver).await {
            // An error would have the client run again what it has just committed.
            Err(status) if statement.control() == Some(Control::Commit) => {
                tracing::warn!(%status, "a session is left in a transaction that has ended");
            }
            Err(status) if is_as_before => tracing::warn!(%status, "a session still remembers a failed COMMIT"),
            saved => saved?,
        }
        Ok((session, outcome))
    }

    /// Makes `session` what later calls see, on every coordinator.
    pub(crate) async fn save(&self, session: &Session) -> Result<(), Status> {
        self.save_with(session, self.driver_transaction()).await
    }

    pub(crate) async fn save_with(&self, session: &Session, driver: Option<DriverTransaction>) -> Result<(), Status> {
        if *session == self.session && driver == self.driver_transaction() {
            return Ok(());
        }
        self.store(session, driver).await
    }

    /// Saves `session` even if it is no change.
    pub(crate) async fn store(&self, session: &Session, driver: Option<DriverTransaction>) -> Result<(), Status> {
        if self.is_forgotten {
            let text = "this connection has no session, since the server was unavailable as it was made; connect again";
            return Err(Status::failed_precondition(text));
        }
        self.sessions.save(&self.session_id, self.stored, Some(to_state(session)), driver).await
    }

    /// Closes the session, rolls back its transaction and removes its temporary tables.
    pub(crate) async fn end(&self, engine: &Engine) -> Result<(), Status> {
        self.close().await?;
        let mut session = self.session.clone();
        let transaction = session.principal.transaction().or(self.driver_transaction().map(|ids| ids.current));
        session.principal = session.principal.with_transaction(transaction);
        // The transaction may have been committed, and whatever else is left expires.
        if let Err(error) = engine.close(&mut session).await {
            tracing::debug!(%error, "a closed session is not cleaned up");
        }
        Ok(())
    }

    pub(super) async fn close(&self) -> Result<(), Status> {
        if !self.is_stored() {
            return Ok(());
        }
        self.sessions.save(&self.session_id, self.stored, None, None).await
    }
}
