//! Ends a stream with an error from outside.

use futures::{Stream, StreamExt, TryStreamExt, stream};

/// The stream's items until `failure` gives its error. The stream is dropped then, and at its own first error.
pub fn fail_when<T, E>(
    items: impl Stream<Item = Result<T, E>>,
    failure: impl Future<Output = E>,
) -> impl Stream<Item = Result<T, E>> {
    let all = stream::try_unfold((Box::pin(items), Box::pin(failure)), async |(mut items, mut failure)| {
        let item = tokio::select! {
            biased;
            error = &mut failure => return Err(error),
            item = items.try_next() => item?,
        };
        Ok(item.map(|item| (item, (items, failure))))
    });
    all.fuse()
}
