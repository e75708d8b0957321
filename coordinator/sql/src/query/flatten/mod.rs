//! `FLATTEN`: a row for each element or field of a value.
//!
//! DataFusion cannot run a table function for each row of the tables before it. So [`syntax`] gives every call one
//! form, the SQL planner sees a table that only holds its arguments, and [`unnest`] puts a plan in that table's place.

mod syntax;
mod unnest;

pub(super) use syntax::{columns_of, normalize};
pub(super) use unnest::{placeholder, replace_placeholders, split_placeholder};

pub(super) const NAME: &str = "flatten";
/// It flattens the parts of a string.
pub(super) const SPLIT: &str = "split_to_table";
const SPLIT_COLUMNS: [&str; 3] = ["seq", "index", "value"];
const COLUMNS: [&str; 6] = ["seq", "key", "path", "index", "value", "this"];
