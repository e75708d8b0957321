//! Leased background work. [`jobs`] records and owns the work, and [`ingest`] is the work: loading a table.

mod error;
mod ingest;
mod jobs;

pub use calve_proto::store::JobTarget;
pub use error::{Error, Result};
pub use ingest::Placement;
pub use ingest::local::{LocalFile, LocalFiles};
pub use jobs::{Desk, JOB_LIFETIME, Jobs, Submission};
