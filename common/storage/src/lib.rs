//! Locations and credentials become object stores, with durable local writes.
