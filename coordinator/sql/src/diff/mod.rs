//! How a table's rows differ between two snapshots.
//!
//! The files that differ are read as [`sides`] of a sum, in which each row has a weight: 1 if it came, and -1 if it went.
//! Netting that [`weighted`] sum leaves the changes, which a [`stream`] or a `CHANGES` clause shows as its [`rows`].

pub(crate) mod held;
pub(crate) mod keys;
pub(crate) mod rows;
pub(crate) mod sides;
pub(crate) mod stream;
pub(crate) mod weighted;
