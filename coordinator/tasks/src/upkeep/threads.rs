//! The threads that a coordinator's rewriting may take.

use tokio::sync::{Semaphore, SemaphorePermit};

/// Upkeep takes one thread in so many, and at least one.
const SHARE: usize = 4;
/// Jobs up to this size have one more thread, so that no large one keeps other tables' small files waiting.
const SMALL_JOB_BYTES: u64 = 64 << 20;

pub(super) struct Threads {
    any: Semaphore,
    small: Semaphore,
}

impl Threads {
    pub(super) fn new() -> Self {
        Self { any: Semaphore::new(0), small: Semaphore::new(1) }
    }

    /// Moves the share from `permits` towards what fits a cluster of this size, and gives what it is now.
    pub(super) fn resize(&self, permits: usize, total_threads: usize) -> usize {
        let wanted = (total_threads / SHARE).max(1);
        self.any.add_permits(wanted.saturating_sub(permits));
        permits.max(wanted) - self.any.forget_permits(permits.saturating_sub(wanted))
    }

    pub(super) fn if_free(&self) -> Option<SemaphorePermit<'_>> {
        self.any.try_acquire().ok()
    }

    /// Half of those that are free, or else the one for small jobs; and the largest job that they may do.
    pub(super) async fn for_any_jobs(&self) -> (Option<SemaphorePermit<'_>>, u64) {
        match self.any.try_acquire_many(self.any.available_permits().div_ceil(2).max(1) as u32) {
            Ok(permit) => (Some(permit), u64::MAX),
            Err(_) => tokio::select! {
                permit = self.any.acquire() => (permit.ok(), u64::MAX),
                permit = self.small.acquire() => (permit.ok(), SMALL_JOB_BYTES),
            },
        }
    }
}
