//! New snapshots, as pure steps between which the caller reads and writes files.
//!
//! [`AddedFiles`] is written once. Each attempt to commit it then makes a [`SnapshotDraft`] on the table's latest
//! state, merges the manifests that the draft names, and finishes it into a [`NewSnapshot`].

mod added;
mod draft;
mod merge;
mod summary;

pub use added::AddedFiles;
pub use draft::{NewSnapshot, SnapshotDraft};
