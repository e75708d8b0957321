//! Threads for blocking work that allocates.

use tokio::runtime::{Builder, Handle, Runtime};

/// The allocator leaves up to 20 MiB with every thread that takes a turn at such work, and after one burst tokio's own
/// pool hands the turns round among a hundred. Nothing that waits for other work may run here.
pub struct Pool(Option<Runtime>);

impl Pool {
    pub fn new(name: &str, threads_per_core: usize) -> Self {
        let threads = threads_per_core * std::thread::available_parallelism().map_or(1, usize::from);
        Self(Builder::new_current_thread().max_blocking_threads(threads).thread_name(name).build().ok())
    }

    pub fn handle(&self) -> Handle {
        self.0.as_ref().map_or_else(Handle::current, |pool| pool.handle().clone())
    }
}
