//! Leased background work. [`jobs`] records and owns loads of tables, and [`ingest`] does them. [`upkeep`] decides when
//! each table is looked after, and [`pipelines`] who runs each pipe, task and refresh.

mod error;
mod ingest;
mod jobs;
mod pipelines;
mod upkeep;

pub use calve_proto::store::JobTarget;
pub use error::{Error, Result};
pub use ingest::Placement;
pub use ingest::local::{LocalFile, LocalFiles};
pub use jobs::{Desk, Jobs, Submission};
pub use pipelines::run_pipelines;
pub use upkeep::look_after_tables;
