//! Tests of the `calve` program as real processes, with real etcd and S3.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod client;
mod cluster;
mod command_line;
mod external;
mod harness;
mod slt;
mod writes;
