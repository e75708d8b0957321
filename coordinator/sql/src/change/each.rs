//! Runs a statement once for each row of its parameters, each run seeing those before it, and commits all or none.

use arrow::array::RecordBatch;
use calve_catalog::Committed;
use futures::future::BoxFuture;

use crate::{Counts, Engine, Error, Result, Session};

/// Each row costs up to three writes to the store, and SQLite forgets a transaction's snapshot after 10,000.
const MOST_ROWS: usize = 2500;

/// What one run changed, and its commit, if it changed anything.
pub(crate) type Step = (Counts, Option<Committed>);

pub(crate) async fn each_row<'a>(
    engine: &Engine,
    outer: &Session,
    parameters: &RecordBatch,
    once: &(dyn Fn(Session, RecordBatch) -> BoxFuture<'a, Result<Step>> + Sync),
) -> Result<Counts> {
    if parameters.num_rows() > MOST_ROWS {
        return Err(Error::TooManyParameterRows { rows: parameters.num_rows(), limit: MOST_ROWS });
    }
    let mut session = outer.clone();
    let fork = engine.catalog.fork(&outer.principal).await?;
    let _attending = match &fork {
        Some(fork) => {
            session.principal = fork.principal();
            None
        }
        None => Some(engine.begin(&mut session).await?),
    };
    let (mut counts, mut commits) = (Ok(Counts::default()), Vec::new());
    for row in 0..parameters.num_rows() {
        let Ok(so_far) = counts else { break };
        counts = once(session.clone(), parameters.slice(row, 1)).await.map(|(more, commit)| {
            commits.extend(commit);
            Counts {
                inserted: so_far.inserted + more.inserted,
                updated: so_far.updated + more.updated,
                deleted: so_far.deleted + more.deleted,
            }
        });
    }
    engine.catalog.discard_superseded(commits).await;
    match (fork, &counts) {
        (Some(fork), _) => engine.catalog.join(fork, counts.is_ok()).await?,
        (None, Ok(_)) => engine.commit(&mut session).await?,
        // One that cannot be rolled back expires.
        (None, Err(_)) => drop(engine.rollback(&mut session).await),
    }
    counts
}
