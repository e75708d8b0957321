//! Dynamic tables and materialized views: tables whose rows are those of a query.
//!
//! Each records the snapshots from which it was computed. The [`delta`] of its [`query`] since then gives a [`patch`]
//! for its rows, where the [`rules`] allow it. A [`refresh`] commits that patch, for every table of a [`chain`] at the
//! same snapshots. A read of a materialized [`view`] applies it on the way.

mod additive;
pub(crate) mod chain;
pub(crate) mod create;
mod delta;
mod patch;
mod query;
mod refresh;
mod rules;
mod scope;
mod types;
pub(crate) mod view;

pub(crate) use query::Heads;
