//! The folders that a table's files must lie in.
//!
//! A commit is checked for that, but a client that was lent a table's folder can overwrite a manifest afterwards. A
//! path elsewhere would then have Calve read, with its own keys, what the client has no grant for.

use std::sync::Arc;

use calve_storage::{is_within, redact};

use crate::{Error, Result};

/// By default there is none.
#[derive(Clone, Debug, Default)]
pub struct Fence(Option<Arc<[String]>>);

impl Fence {
    pub(crate) fn around(folders: impl IntoIterator<Item = String>) -> Self {
        Self(Some(folders.into_iter().collect()))
    }

    pub(crate) fn check<'a>(&self, table: &str, paths: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let Some(folders) = &self.0 else { return Ok(()) };
        let is_plainly_in = |path: &str, folder: &str| {
            path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/') && !rest.contains(".."))
        };
        let is_inside = |path: &&String| {
            folders.iter().any(|it| is_plainly_in(path, it)) || folders.iter().any(|it| is_within(path, it))
        };
        paths.into_iter().find(|path| !is_inside(path)).map_or(Ok(()), |path| {
            let reason = "it lies outside the table's location, so a manifest was changed after its commit";
            Err(Error::InvalidFile { table: table.to_owned(), path: redact(path), reason })
        })
    }
}
