//! Carries a join's keys to the scans of other stages, which wait for them before they read.
//!
//! Without it, all of a probe side that is shuffled would cross the network, however few of its rows have a match.
//! Each task of the join sends the keys that it has to every worker. Keys that are late or lost only cost time.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::Schema;
use calve_proto::plan::relay_client::RelayClient;
use calve_proto::plan::{Context, Delivered, KeyColumn, Keys, relay_server};
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, lit};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion_distributed::DistributedTaskContext;
use futures::FutureExt;
use futures::future::join_all;
use itertools::Itertools;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use super::Channels;
use crate::integers::Integers;
use crate::keys;
use crate::scan::ScanExec;
use crate::stand_in::{Plan, StandIn};

/// More keys than this, over all tasks and columns, are not sent.
const MOST_KEYS: usize = 1 << 20;
pub(super) const MOST_MESSAGE_BYTES: usize = MOST_KEYS * 10 + 1024;
/// A scan goes ahead after so long, and uses the keys from when they come.
const PATIENCE: Duration = Duration::from_secs(10);

/// Each part's columns of keys. A part with no columns had too many.
#[derive(Default)]
struct Parts {
    expected: usize,
    arrived: HashMap<u32, Vec<ArrayRef>>,
}

type Key = (String, u64);
type Mailbox = watch::Sender<Parts>;

/// The keys that have reached this worker, by attempt and filter.
#[derive(Clone)]
pub(super) struct Inbox {
    /// Some arrive before the stage that needs them, or where there is none.
    recent: Cache<Key, Arc<Mailbox>>,
    /// These stay for as long as a stage waits.
    awaited: Arc<Mutex<HashMap<Key, Weak<Mailbox>>>>,
}

impl Inbox {
    pub(super) fn new(bytes: usize) -> Self {
        let weight = |_: &_, parts: &Arc<Mailbox>| {
            let held: usize = parts.borrow().arrived.values().flatten().map(|it| it.get_array_memory_size()).sum();
            u32::try_from(held + 256).unwrap_or(u32::MAX)
        };
        let cache = Cache::builder().max_capacity(bytes as u64).eviction_policy(EvictionPolicy::lru());
        Self { recent: cache.weigher(weight).time_to_live(PATIENCE).build(), awaited: Arc::default() }
    }

    fn mailbox(&self, key: &Key) -> Arc<Mailbox> {
        let mut awaited = self.awaited.lock();
        awaited.retain(|_, mailbox| mailbox.strong_count() > 0);
        let known = awaited.get(key).and_then(Weak::upgrade);
        let mailbox = known.unwrap_or_else(|| self.recent.get_with_by_ref(key, Arc::default));
        awaited.insert(key.clone(), Arc::downgrade(&mailbox));
        mailbox
    }

    /// All keys, column by column, unless there are too many.
    async fn wait(&self, attempt: String, filter: u64) -> Option<Vec<Vec<ArrayRef>>> {
        let mailbox = self.mailbox(&(attempt, filter));
        let mut parts = mailbox.subscribe();
        let has_too_many = |parts: &Parts| parts.arrived.values().any(Vec::is_empty);
        let is_settled = |parts: &Parts| has_too_many(parts) || (1..=parts.arrived.len()).contains(&parts.expected);
        let parts = parts.wait_for(is_settled).await.ok()?;
        let width = parts.arrived.values().map(Vec::len).all_equal_value().ok().filter(|&width| width > 0)?;
        Some((0..width).map(|column| parts.arrived.values().map(|part| Arc::clone(&part[column])).collect()).collect())
    }
}

#[tonic::async_trait]
impl relay_server::Relay for Inbox {
    async fn deliver(&self, request: Request<Keys>) -> Result<Response<Delivered>, Status> {
        let Keys { attempt, filter, part, parts, columns } = request.into_inner();
        let columns = columns.into_iter().map(|column| Arc::new(Int64Array::from(column.numbers)) as _).collect();
        let key = (attempt, filter);
        let known = self.mailbox(&key);
        known.send_modify(|known| {
            known.expected = parts as usize;
            known.arrived.insert(part, columns);
        });
        // Only this has it weighed again.
        self.recent.insert(key, known);
        Ok(Response::new(Delivered {}))
    }
}

/// What one stage of a statement has to do with others.
pub(crate) struct Relay {
    pub(super) context: Context,
    pub(super) inbox: Inbox,
    pub(super) channels: Channels,
}

impl Relay {
    /// Makes the nodes that use the filter of a join in another stage wait for its keys.
    pub(super) fn with_waiting(self: &Arc<Self>, stage: Plan) -> Result<Plan> {
        let mut awaited: HashSet<u64> = self.context.relayed_filters.iter().copied().collect();
        stage.apply(|node| {
            node.dynamic_expressions_produced()
                .iter()
                .flat_map(|it| it.expression_id())
                .for_each(|id| _ = awaited.remove(&id));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let wait = |node: Plan| {
            // A filter knows its keys only as its join names them, so it is replaced by one that has them as they are here.
            let mut filters = Vec::new();
            let mut replace = |condition: &Arc<dyn PhysicalExpr>| {
                let own = Arc::clone(condition).transform_down(|part| {
                    let Some(id) = part.expression_id().filter(|id| awaited.contains(id)) else {
                        return Ok(Transformed::no(part));
                    };
                    let filter = Arc::new(DynamicFilterPhysicalExpr::new(
                        part.children().into_iter().cloned().collect(),
                        lit(true),
                    ));
                    filters.push((id, Arc::clone(&filter)));
                    Ok(Transformed::new(filter, true, TreeNodeRecursion::Jump))
                });
                own.data()
            };
            let waiting = if let Some(exec) = node.downcast_ref::<ScanExec>() {
                let hints = exec.scan().hints.iter().map(replace).try_collect()?;
                (!filters.is_empty()).then(|| exec.with(|scan| scan.hints = hints))
            } else if let Some(exec) = node.downcast_ref::<FilterExec>().filter(|it| it.projection().is_none()) {
                let own = FilterExec::try_new(replace(exec.predicate())?, Arc::clone(exec.input()))?;
                (!filters.is_empty()).then(|| Arc::new(own) as Plan)
            } else {
                None
            };
            Ok(waiting.map_or(Transformed::no(node), |node| Transformed::yes(self.after_keys(node, filters))))
        };
        stage.transform_up(wait).data()
    }

    fn after_keys(self: &Arc<Self>, node: Plan, filters: Vec<(u64, Arc<DynamicFilterPhysicalExpr>)>) -> Plan {
        let (this, schema) = (Arc::clone(self), node.schema());
        let fill = async move { drop(join_all(filters.iter().map(|(id, it)| this.fill(*id, it, &schema))).await) };
        // Begun now, so that keys which come long before the scan starts are not missed. It ends with the plan.
        let filled = SpawnedTask::spawn(fill).map(drop).boxed().shared();
        StandIn::around(node, move |this, partition, context| {
            let (batches, filled) = (this.node.execute(partition, context)?, filled.clone());
            let batches = async move { tokio::time::timeout(PATIENCE, filled).map(|_| batches).await }.flatten_stream();
            Ok(Box::pin(RecordBatchStreamAdapter::new(this.node.schema(), batches)))
        })
    }

    async fn fill(&self, id: u64, filter: &DynamicFilterPhysicalExpr, schema: &Schema) -> Result<()> {
        let Some(columns) = self.inbox.wait(self.context.attempt.clone(), id).await else { return Ok(()) };
        let keys = filter.children().into_iter().cloned().collect_vec();
        keys::condition(&keys, schema, &columns)?.map_or(Ok(()), |(condition, _)| filter.update(condition))
    }
}

/// The duty of one task of a join to send its keys. If it is dropped first, it tells the scans not to wait.
pub(crate) struct Outbox {
    relay: Arc<Relay>,
    workers: Vec<String>,
    message: Keys,
}

impl Outbox {
    pub(crate) fn of(join: &HashJoinExec, context: &Arc<TaskContext>) -> Option<Self> {
        let relay = context.session_config().get_extension::<Relay>()?;
        let filter = join.dynamic_expressions_produced().pop()?.expression_id();
        let filter = filter.filter(|id| relay.context.relayed_filters.contains(id))?;
        let DistributedTaskContext { task_index, task_count } = *DistributedTaskContext::from_ctx(context);
        let workers = relay.context.workers.iter().cloned();
        // Where each task has all of the build side, the tasks divide the workers among them.
        let (workers, part, parts) = match join.mode {
            PartitionMode::CollectLeft => (workers.skip(task_index).step_by(task_count.max(1)).collect(), 0, 1),
            _ => (workers.collect(), task_index as u32, task_count as u32),
        };
        let message = Keys { attempt: relay.context.attempt.clone(), filter, part, parts, columns: Vec::new() };
        Some(Self { relay, workers, message })
    }

    pub(crate) fn send(mut self, columns: &[Vec<ArrayRef>]) {
        let count: usize = columns.iter().flatten().map(|array| array.len()).sum();
        let numbers = |arrays: &Vec<ArrayRef>| {
            let mut numbers = Vec::new();
            for array in arrays {
                Integers::of(array)?.for_each(array.nulls(), |number| numbers.push(number));
            }
            Some(KeyColumn { numbers })
        };
        if count * self.message.parts as usize <= MOST_KEYS {
            self.message.columns = columns.iter().map(numbers).collect::<Option<_>>().unwrap_or_default();
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        let (channels, message) = (self.relay.channels.clone(), std::mem::take(&mut self.message));
        let workers = std::mem::take(&mut self.workers);
        let deliver = async move {
            let to = async |worker: &String| {
                let channel = channels.to(&worker.parse().ok()?).ok()?;
                RelayClient::new(channel).deliver(message.clone()).await.ok()
            };
            _ = tokio::time::timeout(PATIENCE, join_all(workers.iter().map(to))).await;
        };
        _ = Handle::try_current().map(|runtime| runtime.spawn(deliver));
    }
}
