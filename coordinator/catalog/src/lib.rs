//! Named objects, authorization and the commit queue.
