//! As much of Avro as manifests need.
//!
//! `apache-avro` matches fields by name and drops Iceberg's attributes from the schemas it writes, so it supplies only
//! the rarer compression codecs. Here a file's schema is parsed once, and records are decoded by field id with no tree of
//! values in between.

mod container;
mod decoder;
mod encoder;
mod shape;

pub(crate) use container::{Container, ContainerWriter};
pub(crate) use decoder::Decoder;
pub(crate) use encoder::Encoder;
pub(crate) use shape::Shape;
