//! Variant values, in Parquet's binary encoding: a dictionary of field names, and a value that refers to it.
//!
//! The `parquet-variant` crate is not used for this. It recurses without a limit, panics on some corrupt values, and
//! refuses valid ones: an empty field name, or fields that a Java writer sorted by their UTF-16 form.

mod build;
mod decode;
mod encode;
mod json;
mod order;
mod shape;

pub use build::Builder;
pub(crate) use decode::Dictionary;
pub use decode::{Container, Value, Variant};
pub(crate) use encode::ContainerBuilder;
pub use encode::{EMPTY_METADATA, Encoded};
pub(crate) use shape::{Kind, MOST_FIELDS, Shape};

use crate::Error;

/// How many arrays and objects may lie within each other.
pub const MAX_DEPTH: usize = 500;

pub(crate) fn invalid(reason: impl ToString) -> Error {
    Error::Variant(reason.to_string())
}

fn too_deep() -> Error {
    invalid(format_args!("it nests more than {MAX_DEPTH} levels deep"))
}
