//! Lets a running plan be stopped from outside.

use std::time::{Duration, Instant};

use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::stream::Fuse;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{Plan, StandIn};

const TURN: Duration = Duration::from_millis(5);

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

/// Makes the operators that multiply rows give way to other tasks. DataFusion yields only where a plan reads its input,
/// which a cross join may not do for hours. Until then it could not be cancelled, and would have its thread to itself.
pub(super) fn with_pauses(plan: Plan) -> datafusion::common::Result<Plan> {
    let multiplies = |node: &Plan| {
        node.is::<CrossJoinExec>()
            || node.is::<NestedLoopJoinExec>()
            || node.is::<HashJoinExec>()
            || node.is::<UnnestExec>()
            || node.is::<RecursiveQueryExec>()
    };
    StandIn::wherever(plan, multiplies, |this, partition, context| {
        let batches = pausing(this.node.execute(partition, context)?);
        Ok(Box::pin(RecordBatchStreamAdapter::new(this.node.schema(), batches)))
    })
}

fn pausing<T>(items: impl Stream<Item = T> + Unpin) -> impl Stream<Item = T> {
    let next = async |(mut items, mut since): (Fuse<_>, Instant)| {
        if since.elapsed() >= TURN {
            tokio::task::yield_now().await;
            since = Instant::now();
        }
        items.next().await.map(|item| (item, (items, since)))
    };
    stream::unfold((items.fuse(), Instant::now()), next).fuse()
}
