//! Hides the latency of remote storage, by starting on the next parts of a scan while one is being read.

use datafusion::common::runtime::SpawnedTask;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::file::Batches;
use crate::external;

/// The batches of all parts in order. Up to `most` parts are begun at a time, each as far as its first batch.
pub(super) fn read_ahead(parts: impl Stream<Item = Batches> + Send + 'static, most: usize) -> Batches {
    if most <= 1 {
        return parts.flatten().boxed();
    }
    let begun = parts.map(|part| SpawnedTask::spawn(part.into_future()).join_unwind()).buffered(most);
    begun.map_ok(resumed).map_err(external).try_flatten().boxed()
}

/// A part as it was before its first item was taken.
pub(super) fn resumed((first, rest): (Option<<Batches as Stream>::Item>, Batches)) -> Batches {
    match first {
        Some(first) => stream::iter([first]).chain(rest).boxed(),
        None => stream::empty().boxed(),
    }
}
