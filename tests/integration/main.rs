//! Tests of the `calve` program as real processes.
