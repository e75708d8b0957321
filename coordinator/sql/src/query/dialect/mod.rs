//! Snowflake's spellings become those that DataFusion plans.
//!
//! [`clauses`] and [`pivot`] change what a query reads, so they run before its tables are loaded. The others run once
//! the result's columns are named, so that those names keep the user's text.

pub(super) mod aliases;
mod budget;
mod clauses;
mod columns;
mod ctes;
mod dates;
mod expressions;
mod functions;
mod groups;
pub(super) mod once;
pub(super) mod pivot;
pub(super) mod pivot_groups;
pub(super) mod routines;
mod spellings;

pub(super) use budget::Budget;
pub(super) use expressions::respell;
pub(crate) use spellings::is_built_in;
