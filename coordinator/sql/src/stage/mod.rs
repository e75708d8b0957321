//! Users' files, as statements reach them: a stage is a [`place`], and a [`format`] says how its files are read.

pub(crate) mod files;
mod format;
mod place;
pub(crate) mod query;
pub(crate) mod template;
pub(crate) mod unload;

pub use files::Putting;
pub(crate) use format::{FileFormat, Shape};
pub(crate) use place::{Place, StagedFile, Wanted, access, check_url, normal_url};
