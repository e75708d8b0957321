//! One module for each family of statements.

pub(crate) mod access;
pub(crate) mod alter;
pub(crate) mod analyze;
pub(crate) mod create_table;
mod defaults;
pub(crate) mod definition;
pub(crate) mod deliver;
pub(crate) mod explain;
pub(crate) mod functions;
pub(crate) mod history;
pub(crate) mod information_schema;
pub(crate) mod insert;
mod lazy;
pub(crate) mod listing;
pub(crate) mod objects;
pub(crate) mod operations;
mod parameters;
mod protection;
mod query_history;
pub(crate) mod rules;
pub(crate) mod select;
pub(crate) mod show;
mod table_options;
pub(crate) mod transaction;
pub(crate) mod upkeep;
mod values;
pub(crate) mod views;
