//! Real services for tests: each runs on free loopback ports in a temporary folder, and ends when it is dropped.
//!
//! Starting one blocks the calling thread until it is ready. Programs come from the tools folder that
//! `scripts/tools.sh` fills, or from `PATH`.
#![allow(clippy::expect_used, clippy::panic, reason = "a service that does not start fails the test that needs it")]

mod etcd;
mod process;
mod s3;
mod service;

pub use etcd::Etcd;
pub use process::Process;
pub use s3::S3;
