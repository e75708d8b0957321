//! Makes a stage end in an error, and never in a short result, when it panics or its coordinator leaves.
//!
//! `datafusion-distributed` polls each stream of a stage in a task whose panic it takes for the stream's normal end.
//! And it keeps a finished stage's plan for a while, and with it the tasks that the plan's nodes have spawned.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_distributed::BroadcastExec;
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;

use crate::stand_in::{Plan, RECOMPUTE, StandIn};
use crate::{Outage, Runtime, catch_panics, fail_when};

/// Guards the top of a stage, and whatever runs in tasks that the plan owns. A shuffle's or broadcast's head is
/// replaced when the consumers call, so there the guard is only beneath it.
pub(super) fn guard(stage: Plan, ended: &CancellationToken) -> Result<Plan> {
    let spawns = |node: &Plan| node.is::<RepartitionExec>() || node.is::<BroadcastExec>();
    let guard_inputs = |node: Plan| {
        if !spawns(&node) {
            return Ok(Transformed::no(node));
        }
        let inputs = node.children().into_iter().map(|input| guarded(Arc::clone(input), ended.clone())).collect();
        node.replace_children(inputs, RECOMPUTE).map(Transformed::yes)
    };
    let stage = stage.transform_up(guard_inputs).data()?;
    Ok(if spawns(&stage) { stage } else { guarded(stage, ended.clone()) })
}

fn guarded(node: Plan, ended: CancellationToken) -> Plan {
    StandIn::around(node, move |this, partition, context| {
        let ended = ended.clone();
        let left = async move {
            ended.cancelled().await;
            Outage::Link.cause(exec_datafusion_err!("a worker lost its connection to the coordinator"))
        };
        let runtime = Runtime::of(&context).ok();
        let explain = move |error| Outage::keep(if let Some(it) = &runtime { it.explain(error) } else { error });
        let batches = catch_panics(this.node.execute(partition, context)?).map_err(explain);
        Ok(Box::pin(RecordBatchStreamAdapter::new(this.node.schema(), fail_when(batches, left))))
    })
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Schema};
    use datafusion::logical_expr::{Volatility, create_udf};
    use datafusion::physical_expr::ScalarFunctionExpr;
    use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
    use datafusion::physical_plan::projection::ProjectionExec;
    use datafusion::physical_plan::{PhysicalExpr, collect};

    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_stage_is_its_error() {
        let udf = create_udf("boom", vec![], DataType::Int32, Volatility::Volatile, Arc::new(|_| panic!("boom")));
        let call = ScalarFunctionExpr::try_new(Arc::new(udf), vec![], &Schema::empty(), Arc::default()).unwrap();
        let row = Arc::new(PlaceholderRowExec::new(Arc::new(Schema::empty())));
        let stage = ProjectionExec::try_new([(Arc::new(call) as Arc<dyn PhysicalExpr>, "x".to_owned())], row).unwrap();
        let stage = guard(Arc::new(stage), &CancellationToken::new()).unwrap();
        let error = collect(stage, Arc::default()).await.unwrap_err();
        assert!(error.to_string().contains("stopped unexpectedly: boom"), "{error}");
    }

    #[tokio::test]
    async fn a_stage_whose_coordinator_left_fails_as_a_broken_link() {
        let (row, ended) = (Arc::new(PlaceholderRowExec::new(Arc::new(Schema::empty()))), CancellationToken::new());
        ended.cancel();
        let error = collect(guard(row, &ended).unwrap(), Arc::default()).await.unwrap_err();
        assert_eq!(Outage::of(&error), Some(Outage::Link));
    }
}
