//! Services and processes for tests.
