//! Shares the memory limit among operators, so that none fails for memory that another could give back.
//!
//! DataFusion's fair pool counts a sort's merge as memory that cannot spill. But a sort merges in order to spill, so it
//! fails whenever a neighbour has just taken what was free. Here a merge may take as much as its sort, whose rows
//! move into it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, human_readable_size, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::{Mutex, MutexGuard};

use crate::scan::ColumnCache;

/// The name of a join's build side. It can go to disk, but only while it is being gathered.
pub(crate) const JOIN: &str = "a join";

/// What a join may hold however many others there are.
pub(crate) fn least_join_share(limit: usize) -> usize {
    limit / 32
}

#[derive(Debug)]
pub(crate) struct Shares {
    limit: usize,
    state: Mutex<State>,
    /// Lives on what operators leave.
    pub(crate) columns: Arc<ColumnCache>,
}

#[derive(Debug, Default)]
struct State {
    /// Held by operators that can neither spill nor wait, such as a join's hash table.
    fixed: usize,
    /// Held by those that can spill, and by their merges.
    yielding: usize,
    spillers: usize,
    /// For each merge, the most that a spiller has held in its time. It may have to sort that much, though shares
    /// have shrunk since.
    merges: HashMap<usize, usize>,
    /// The part of `fixed` that each join holds.
    joins: HashMap<usize, usize>,
}

impl Shares {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default(), columns: Arc::new(ColumnCache::new(limit)) }
    }

    fn change(&self, mut state: MutexGuard<State>, consumer: &MemoryConsumer, change: impl Fn(usize) -> usize) {
        state.change(consumer, change);
        self.columns.give_way_to(state.fixed + state.yielding);
    }
}

impl State {
    fn change(&mut self, consumer: &MemoryConsumer, change: impl Fn(usize) -> usize) {
        let yields = consumer.can_spill() || self.merges.contains_key(&consumer.id());
        let held = if yields { &mut self.yielding } else { &mut self.fixed };
        *held = change(*held);
        self.joins.entry(consumer.id()).and_modify(|held| *held = change(*held));
    }

    /// Joins leave half of the limit to the rest, and each leaves a third of what it finds to those after it.
    fn left_for_join(&self, own: usize, limit: usize) -> usize {
        let others = self.joins.values().sum::<usize>() - own;
        ((limit / 2).saturating_sub(others) / 3 * 2).max(least_join_share(limit)).saturating_sub(own)
    }
}

impl MemoryPool for Shares {
    fn name(&self) -> &str {
        "shares"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        let mut state = self.state.lock();
        state.spillers += usize::from(consumer.can_spill());
        if consumer.name().starts_with("ExternalSorterMerge") {
            state.merges.insert(consumer.id(), 0);
        } else if consumer.name() == JOIN {
            state.joins.insert(consumer.id(), 0);
        }
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        let mut state = self.state.lock();
        state.spillers -= usize::from(consumer.can_spill());
        state.merges.remove(&consumer.id());
        state.joins.remove(&consumer.id());
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.change(self.state.lock(), reservation.consumer(), |held| held + additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.change(self.state.lock(), reservation.consumer(), |held| held - shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let (consumer, mut state) = (reservation.consumer(), self.state.lock());
        let share = self.limit.saturating_sub(state.fixed) / state.spillers.max(state.merges.len()).max(1);
        let available = match state.merges.get(&consumer.id()) {
            Some(&most) => share.max(most).saturating_sub(reservation.size()),
            None if consumer.can_spill() => share.saturating_sub(reservation.size()),
            // What spillers hold beyond half of the limit, they give back when they next ask for more.
            None => self.limit.saturating_sub(state.fixed + state.yielding.min(self.limit / 2)),
        };
        let of_joins = state.joins.get(&consumer.id()).map(|&own| state.left_for_join(own, self.limit));
        let available = available.min(of_joins.unwrap_or(usize::MAX));
        if additional > available {
            let [additional, available, limit] = [additional, available, self.limit].map(human_readable_size);
            let name = consumer.name();
            return resources_err!("{name} needs {additional} more, and may have {available} of the limit of {limit}");
        }
        if consumer.can_spill() {
            state.merges.values_mut().for_each(|most| *most = (*most).max(reservation.size() + additional));
        }
        self.change(state, consumer, |held| held + additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        let state = self.state.lock();
        state.fixed + state.yielding
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl fmt::Display for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shares of {}", human_readable_size(self.limit))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, RecordBatch};
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use datafusion::prelude::{SessionConfig, SessionContext, col};

    use super::*;

    #[tokio::test]
    async fn a_real_sort_spills_beside_a_neighbour_that_holds_everything() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Shares::new(6 << 20));
        let neighbour = MemoryConsumer::new("neighbour").with_can_spill(true).register(&pool);
        neighbour.try_grow(6 << 20).unwrap();
        let mut config = SessionConfig::new().with_target_partitions(1);
        config.options_mut().execution.sort_spill_reservation_bytes = 0;
        let env = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().unwrap();
        let column = |start: i64| Arc::new(Int64Array::from_iter_values(start..start + 5000)) as _;
        let batches = (0..60).map(|n| RecordBatch::try_from_iter([("a", column(-n)), ("b", column(n))]).unwrap());
        let rows = SessionContext::new_with_config_rt(config, env).read_batches(batches).unwrap();
        let sorted = rows.sort_by(vec![col("a"), col("b")]).unwrap().collect().await.unwrap();
        assert_eq!(sorted.iter().map(RecordBatch::num_rows).sum::<usize>(), 300_000);
    }

    /// The two reservations of DataFusion's sort.
    fn sort(pool: &Arc<dyn MemoryPool>) -> [MemoryReservation; 2] {
        let rows = MemoryConsumer::new("ExternalSorter[0]").with_can_spill(true);
        [rows, MemoryConsumer::new("ExternalSorterMerge[0]")].map(|consumer| consumer.register(pool))
    }

    #[test]
    fn a_sort_can_spill_whatever_its_neighbour_holds() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Shares::new(1000));
        let [first, first_merge] = sort(&pool);
        first.try_grow(900).unwrap();
        let [second, second_merge] = sort(&pool);
        second.try_grow(500).unwrap();
        assert!(first.try_grow(1).is_err() && second.try_grow(1).is_err());
        second_merge.try_grow(second.free()).unwrap();
        first_merge.try_grow(first.free()).unwrap();
        assert!(first_merge.try_grow(1).is_err() && second_merge.try_grow(1).is_err());
        drop((first_merge, second_merge));
        assert_eq!(pool.reserved(), 0);
    }

    #[test]
    fn a_full_sort_leaves_room_for_what_cannot_spill_and_then_yields() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Shares::new(1000));
        let [rows, _merge] = sort(&pool);
        rows.try_grow(950).unwrap();
        let join = MemoryConsumer::new("join").register(&pool);
        join.try_grow(500).unwrap();
        assert!(join.try_grow(1).is_err() && rows.try_grow(1).is_err());
        rows.free();
        join.try_grow(500).unwrap();
        assert!(join.try_grow(1).is_err());
    }
}
