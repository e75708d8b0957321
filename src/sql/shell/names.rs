//! The names that completion offers. They are listed in the shell's own session, when they are first wanted.

use std::collections::HashMap;
use std::time::Duration;

use arrow::array::AsArray;
use calve_catalog::Ident;
use futures::TryStreamExt;
use itertools::Itertools;
use tokio::sync::{mpsc, oneshot};

use crate::error::Result;
use crate::sql::{Connection, Reply};

const PATIENCE: Duration = Duration::from_secs(3);

/// Each holds the name of its parent, as it was typed. Without one, that is the session's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Listing {
    Databases,
    Schemas(Vec<Ident>),
    Tables(Vec<Ident>),
    Views(Vec<Ident>),
    Columns(Vec<Ident>),
}

type Question = (Listing, oneshot::Sender<Vec<String>>);

pub(super) struct Names(mpsc::Receiver<Question>);

/// The editor's end.
pub(super) struct Asker(mpsc::Sender<Question>);

impl Asker {
    pub(super) fn list(&self, listing: Listing) -> Vec<String> {
        let (answer, names) = oneshot::channel();
        self.0.blocking_send((listing, answer)).ok().and_then(|()| names.blocking_recv().ok()).unwrap_or_default()
    }
}

impl Names {
    pub(super) fn new() -> (Self, Asker) {
        let (asker, questions) = mpsc::channel(1);
        (Self(questions), Asker(asker))
    }

    /// Answers are kept only that long, since the statement that is being typed may change them.
    pub(super) async fn serve_during<T>(
        &mut self,
        mut typing: impl Future<Output = T> + Unpin,
        connection: &mut Connection,
    ) -> T {
        let mut known = HashMap::<Listing, Vec<String>>::new();
        loop {
            let (listing, answer) = tokio::select! {
                typed = &mut typing => return typed,
                Some(question) = self.0.recv() => question,
            };
            if !known.contains_key(&listing) {
                // A name that is half typed, or that may not be seen, has nothing in it.
                let names = tokio::time::timeout(PATIENCE, list(connection, &listing)).await;
                known.insert(listing.clone(), names.ok().and_then(Result::ok).unwrap_or_default());
            }
            let _ = answer.send(known[&listing].clone());
        }
    }
}

async fn list(connection: &mut Connection, listing: &Listing) -> Result<Vec<String>> {
    let (statement, preposition, parent) = match listing {
        Listing::Databases => ("SHOW DATABASES", "", &Vec::new()),
        Listing::Schemas(database) => ("SHOW SCHEMAS", "IN DATABASE", database),
        Listing::Tables(schema) => ("SHOW TABLES", "IN SCHEMA", schema),
        Listing::Views(schema) => ("SHOW VIEWS", "IN SCHEMA", schema),
        Listing::Columns(table) => ("DESCRIBE", "TABLE", table),
    };
    let part = |name: &Ident| if name.quoted { super::complete::quoted(&name.value) } else { name.value.clone() };
    let sql = match parent.is_empty() {
        true => statement.to_owned(),
        false => format!("{statement} {preposition} {}", parent.iter().map(part).join(".")),
    };
    let mut names = Vec::new();
    if let Reply::Rows { mut batches, .. } = connection.execute(&sql).await? {
        while let Some(batch) = batches.try_next().await? {
            let column = batch.column_by_name("name").and_then(|column| column.as_string_opt::<i32>());
            names.extend(column.into_iter().flatten().flatten().map(str::to_owned));
        }
    }
    Ok(names)
}
