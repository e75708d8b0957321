//! New snapshots, as pure steps between which the caller reads and writes files.
//!
//! [`AddedFiles`] is written once. Each attempt to commit it finds the change's [`Footprint`] on the table's latest
//! state, and judges by the [`FileDiff`] since the change was planned whether it still holds. It then makes a
//! [`SnapshotDraft`], rewrites the manifests that lose files, merges those that the draft names, and finishes it into a
//! [`NewSnapshot`].

mod added;
mod diff;
mod draft;
mod footprint;
mod merge;
mod regroup;
mod summary;

pub use added::AddedFiles;
pub use diff::FileDiff;
pub use draft::{NewSnapshot, SnapshotDraft};
pub use footprint::Footprint;
pub use regroup::scattered_manifests;

use crate::{DataFile, FileFormat, IndexedFile};

/// What tells the live files of a snapshot apart: the path, and for the vectors of a Puffin file also their data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileKey<'a>(&'a str, Option<&'a str>);

impl<'a> From<&'a DataFile> for FileKey<'a> {
    fn from(file: &'a DataFile) -> Self {
        Self(&file.path, file.referenced_data_file.as_deref().filter(|_| file.format == FileFormat::Puffin))
    }
}

impl<'a> From<&'a IndexedFile> for FileKey<'a> {
    fn from(file: &'a IndexedFile) -> Self {
        Self(&file.path, file.referenced_data_file.as_deref().filter(|_| file.is_vector()))
    }
}
