//! One module for each family of statements.

pub(crate) mod create_table;
pub(crate) mod definition;
pub(crate) mod explain;
pub(crate) mod information_schema;
pub(crate) mod insert;
pub(crate) mod listing;
pub(crate) mod objects;
pub(crate) mod select;
pub(crate) mod show;
mod values;
