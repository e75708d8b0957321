//! Loading a table: finding the files, staging what clients send, and the one commit.

pub(crate) mod arrow;
pub(crate) mod load;
pub(crate) mod local;
mod patience;
mod rounds;
mod sources;
pub(crate) mod staging;

use calve_proto::store::JobInput;
use calve_proto::v1::Mode;

pub(crate) const MAX_FILES: usize = 100_000;
/// Few enough that all can be created in one transaction of the store.
pub(crate) const MAX_TABLES: usize = 16;

/// Where in its table a job's rows go, and which rows they replace.
#[derive(Debug, Clone, Default)]
pub struct Placement {
    pub mode: Mode,
    pub key: Vec<String>,
    /// If empty, the session's.
    pub branch: String,
}

/// What the job does to each of its tables.
pub(crate) fn parts(input: &JobInput) -> impl Iterator<Item = &JobInput> {
    [input].into_iter().chain(&input.more)
}

/// Whether a file or folder that the user did not name is passed over: `.crc` files, `_SUCCESS` and the like. A
/// partition's folder is not, whatever its column is called.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

const WILDCARDS: [char; 3] = ['*', '?', '['];

const GLOB: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };
