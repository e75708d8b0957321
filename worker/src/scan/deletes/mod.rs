//! Loads each of a scan's delete files once, and keeps it from the first task that needs it until the last.

mod equality;
mod positions;

use std::collections::HashMap;
use std::sync::Arc;

use calve_iceberg::{Field, NameMapping};
use calve_proto::plan::{DeleteFile, DeleteSet, FileTask, TableFile, file_task::Kind};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err, internal_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use self::equality::DeletedKeys;
pub(super) use self::equality::KeyFilter;
pub(super) use self::positions::DeletedRows;
use self::positions::Positions;
use super::columns::Wanted;
use super::file::{self, Batches, Entry, Rows};
use super::meter::Meter;
use super::{Scan, sql_schema, tasks};
use crate::external;

const CONCURRENT_FILES: usize = 16;

/// Whichever task polls it drives it, so that a stream that is paused holds up no other.
type Load = Shared<BoxFuture<'static, Result<Loaded, Arc<DataFusionError>>>>;

#[derive(Clone)]
enum Loaded {
    Positions(Arc<Positions>),
    Keys(Arc<DeletedKeys>),
}

pub(super) struct Deletes {
    scan: Arc<Scan>,
    /// The sets that some task has yet to claim, by their index in the scan.
    slots: Mutex<HashMap<u32, Slot>>,
}

#[derive(Default)]
struct Slot {
    /// Indexes of the tasks that list the set.
    tasks: Vec<usize>,
    claims: usize,
    load: Option<Load>,
}

impl Deletes {
    pub(super) fn new(scan: Arc<Scan>) -> Self {
        let mut slots = HashMap::<u32, Slot>::new();
        for (index, task) in scan.tasks.iter().enumerate() {
            tasks::deletes(task).iter().for_each(|&set| slots.entry(set).or_default().tasks.push(index));
        }
        Self { scan, slots: Mutex::new(slots) }
    }

    /// What is deleted from a task's file. Each task asks once.
    pub(super) async fn of(
        &self,
        task: &FileTask,
        file: &TableFile,
        context: &Arc<TaskContext>,
        meter: &Meter,
    ) -> Result<(DeletedRows, Vec<KeyFilter>)> {
        let loads = file.deletes.iter().map(|&set| self.load(set, context, meter)).collect::<Result<Vec<_>>>()?;
        self.release(file);
        let (mut rows, mut keys) = (DeletedRows::default(), Vec::new());
        for loaded in try_join_all(loads).await.map_err(DataFusionError::Shared)? {
            match loaded {
                Loaded::Positions(positions) => rows.add(positions, tasks::recorded_path(task)),
                Loaded::Keys(deleted) => keys.push(KeyFilter::new(deleted, file.sequence_number)),
            }
        }
        Ok((rows, keys))
    }

    /// A task will not ask for its file's sets, or not again.
    pub(super) fn release(&self, file: &TableFile) {
        let mut slots = self.slots.lock();
        for set in &file.deletes {
            let Some(slot) = slots.get_mut(set) else { continue };
            slot.claims += 1;
            if slot.claims == slot.tasks.len() {
                slots.remove(set);
            }
        }
    }

    fn load(&self, index: u32, context: &Arc<TaskContext>, meter: &Meter) -> Result<Load> {
        let mut slots = self.slots.lock();
        let found = slots.get_mut(&index).zip(self.scan.deletes.get(index as usize));
        let (slot, set) = found.ok_or_else(|| internal_datafusion_err!("the scan lacks delete set {index}"))?;
        let start = || {
            let loader = Loader { scan: Arc::clone(&self.scan), context: Arc::clone(context), meter: meter.clone() };
            loader.load(set.clone(), slot.tasks.clone()).map(|loaded| loaded.map_err(Arc::new)).boxed().shared()
        };
        Ok(slot.load.get_or_insert_with(start).clone())
    }
}

/// For each of a scan's data files, its path and the positions that its delete files and vector name.
pub fn deleted_positions(
    mut scan: Scan,
    context: Arc<TaskContext>,
) -> BoxStream<'static, Result<(String, RoaringTreemap)>> {
    let by_position = |task: &FileTask| {
        let mut task = task.clone();
        if let Some(Kind::Data(file)) = &mut task.kind {
            file.deletes.retain(|&set| scan.deletes.get(set as usize).is_none_or(|set| set.key.is_none()));
        }
        task
    };
    scan.tasks = scan.tasks.iter().unique_by(|task| &task.location).map(by_position).collect();
    let (count, meter) = (scan.tasks.len(), Meter::default());
    let deletes = Arc::new(Deletes::new(Arc::new(scan)));
    let loads = stream::iter(0..count).map(move |index| {
        let (deletes, context, meter) = (Arc::clone(&deletes), Arc::clone(&context), meter.clone());
        async move {
            let task = &deletes.scan.tasks[index];
            let Some(Kind::Data(file)) = &task.kind else { return internal_err!("only a table's files have deletes") };
            Ok((tasks::recorded_path(task).to_owned(), deletes.of(task, file, &context, &meter).await?.0.all()))
        }
    });
    loads.buffered(CONCURRENT_FILES).boxed()
}

impl std::fmt::Debug for Deletes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Deletes").finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct Loader {
    scan: Arc<Scan>,
    context: Arc<TaskContext>,
    meter: Meter,
}

impl Loader {
    async fn load(self, set: DeleteSet, tasks: Vec<usize>) -> Result<Loaded> {
        Ok(match &set.key {
            Some(key) => {
                let key = serde_json::from_str(key).map_err(external)?;
                Loaded::Keys(Arc::new(equality::load(&self, key, set.files).await?))
            }
            None => {
                let targets = tasks.iter().map(|&index| &self.scan.tasks[index]).filter_map(|task| match &task.kind {
                    Some(Kind::Data(file)) => Some((tasks::recorded_path(task).to_owned(), file.sequence_number)),
                    _ => None,
                });
                Loaded::Positions(Arc::new(positions::load(&self, targets.collect(), set).await?))
            }
        })
    }

    fn reservation(&self) -> MemoryReservation {
        MemoryConsumer::new(format!("the deletes of {}", self.scan.name)).register(self.context.memory_pool())
    }

    /// Has `add` put each file into `loaded`, several at a time and on any thread.
    async fn gather<T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        loaded: T,
        files: Vec<DeleteFile>,
        add: impl Fn(Self, DeleteFile, Arc<Mutex<T>>) -> F + Send,
    ) -> Result<T> {
        let loaded = Arc::new(Mutex::new(loaded));
        let shared = Arc::clone(&loaded);
        let each = stream::iter(files).map(move |file| {
            self.meter.delete_file_read();
            let location = file.location.clone();
            let added = stream::once(add(self.clone(), file, Arc::clone(&shared)).boxed());
            let added = file::named("delete", &location, added).try_collect::<()>();
            SpawnedTask::spawn(added).map(|joined| joined.map_err(external)?)
        });
        each.buffer_unordered(CONCURRENT_FILES).try_collect::<()>().await?;
        let loaded =
            Arc::into_inner(loaded).ok_or_else(|| internal_datafusion_err!("deletes are still being loaded"))?;
        Ok(loaded.into_inner())
    }

    async fn read(&self, file: &DeleteFile, fields: &[Field], mapping: Option<&NameMapping>) -> Result<Batches> {
        // Some writers record too few, and no answer is taken from that count.
        let rows = file.rows..=u64::MAX;
        let entry = Entry { location: &file.location, edition: file.edition, format: file.format(), rows };
        let wanted = Wanted { fields, parts: &[], schema: sql_schema(fields)?, mapping, data: None };
        file::read(entry, wanted, Rows::default(), &self.context, &self.meter).await
    }
}
