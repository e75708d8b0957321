//! A transactional key-value store with revisions, leases and watches.
