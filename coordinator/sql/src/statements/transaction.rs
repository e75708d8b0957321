//! A session's way into and out of a transaction, and to its temporary tables.

use calve_catalog::{Attendance, ErrorKind, Reach, TableRead, Token, TransactionError};
use futures::future::BoxFuture;

use crate::{Control, Engine, Error, Outcome, Result, Session};

pub(crate) async fn run(engine: &Engine, session: &mut Session, control: Control) -> Result<Outcome> {
    // Whoever repeats a COMMIT has missed its answer, and would take "nothing to commit" for success.
    if control == Control::Commit
        && session.commit_failed
        && !engine.catalog.transaction_is_running(&session.principal).await?
    {
        return Err(calve_catalog::Error::from(TransactionError::RolledBack).into());
    }
    Ok(Outcome::done(match (control, session.principal.in_transaction()) {
        (Control::Begin, false) => engine.begin(session).await.map(|_| "transaction started")?,
        (Control::Begin, true) => match engine.attend(session).await {
            // The store failed between the commit and the saving of the session.
            Err(Error::Catalog(calve_catalog::Error::Transaction(TransactionError::Committed))) => {
                engine.begin(session).await.map(|_| "transaction started")?
            }
            attended => attended.map(|_| "a transaction is open; nothing was changed")?,
        },
        (Control::Commit, true) => engine.commit(session).await.map(|()| "transaction committed")?,
        (Control::Rollback, true) => engine.rollback(session).await.map(|()| "transaction rolled back")?,
        (_, false) => "no transaction is open; nothing was changed",
    }))
}

impl Engine {
    /// Fails if the session's transaction or temporary tables are gone, and keeps them while the result is held.
    /// [`Engine::describe`] and [`Engine::execute`] do this by themselves.
    pub fn attend<'a>(&'a self, session: &'a Session) -> BoxFuture<'a, Result<Attendance>> {
        Box::pin(async move { Ok(self.catalog.attend(&session.principal, session.idle_timeout()).await?) })
    }

    /// For a session that has no transaction.
    pub fn begin<'a>(&'a self, session: &'a mut Session) -> BoxFuture<'a, Result<Attendance>> {
        Box::pin(async move {
            let principal = session.principal.with_transaction(Some(Token::random()));
            let attendance = self.catalog.attend(&principal, session.idle_timeout()).await?;
            session.principal = principal;
            Ok(attendance)
        })
    }

    /// The session stays in its transaction only if it is unknown how that ended, so that it can ask again.
    pub fn commit<'a>(&'a self, session: &'a mut Session) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let outcome = self.catalog.commit_transaction(&session.principal).await;
            if !outcome.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown))
            {
                (session.principal, session.commit_failed) =
                    (session.principal.with_transaction(None), outcome.is_err());
            }
            Ok(outcome?)
        })
    }

    pub fn rollback<'a>(&'a self, session: &'a mut Session) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let outcome = self.catalog.roll_back(&session.principal).await;
            if let Ok(()) | Err(calve_catalog::Error::Transaction(TransactionError::Committed)) = outcome {
                session.principal = session.principal.with_transaction(None);
            }
            Ok(outcome?)
        })
    }

    /// Gives the session a place for temporary tables if it has none, and returns the session in which to make one.
    pub fn for_temporary_tables<'a>(
        &'a self,
        session: &'a mut Session,
        reach: Reach,
    ) -> BoxFuture<'a, Result<Session>> {
        Box::pin(async move {
            let space = Some(self.catalog.temporary_space(&session.principal).await?);
            session.principal = session.principal.with_temporary_space(space, Reach::Shadow);
            Ok(Session { principal: session.principal.with_temporary_space(space, reach), ..session.clone() })
        })
    }

    /// Rolls back what the session has left open, and removes its temporary tables.
    pub fn close<'a>(&'a self, session: &'a mut Session) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let rolled_back = self.rollback(session).await;
            self.catalog.remove_temporary_tables(&session.principal).await?;
            rolled_back
        })
    }

    /// Call this for every scan of a branch's head, before any row is given. Outside a transaction it does nothing.
    pub fn note_reads<'a>(&'a self, session: &'a Session, reads: Vec<TableRead>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { Ok(self.catalog.note_reads(&session.principal, reads).await?) })
    }
}
