//! Loading a table: finding the files, staging what clients send, and the one commit.

pub(crate) mod arrow;
pub(crate) mod load;
pub(crate) mod local;
mod sources;
pub(crate) mod staging;

pub(crate) const MAX_FILES: usize = 100_000;

/// Whether a file or folder that the user did not name is passed over: `.crc` files, `_SUCCESS` and the like. A
/// partition's folder is not, whatever its column is called.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

const WILDCARDS: [char; 3] = ['*', '?', '['];

const GLOB: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };
