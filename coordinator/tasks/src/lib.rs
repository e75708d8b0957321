//! Leased background work: ingest jobs.
