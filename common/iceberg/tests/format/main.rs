//! Tests of the table format through its public API.
#![cfg(test)]

mod alterations;
mod columns;
mod corpus;
mod deletes;
mod evolution;
mod layout;
mod manifests;
mod metadata;
mod metrics;
mod pruning;
mod snapshots;
mod table;
mod variants;
mod vectors;
mod versions;
