//! What all statements of a process share: storage, memory, spill space, functions and settings.

pub(crate) mod folder;
pub(crate) mod memory;
pub(crate) mod pace;

use std::error::Error;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use calve_storage::Storage;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::DistributedExt;

use self::folder::OwnFolder;
use self::memory::Shares;
use self::pace::Scans;
use crate::cluster::Channels;
use crate::codec::Codec;
use crate::scan::{ColumnCache, DiskCache, Footers};
use crate::{Outage, functions};

#[derive(Debug, Clone)]
pub struct Limits {
    pub threads: usize,
    /// Bytes that operators may hold together. Sorts, aggregates, joins and writers spill past it.
    pub memory_limit: usize,
    /// Where they spill; by default the system's temporary folder.
    pub spill_dir: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Runtime {
    storage: Storage,
    limits: Limits,
    env: Arc<RuntimeEnv>,
    without_limit: Arc<RuntimeEnv>,
    footers: Footers,
    columns: Arc<ColumnCache>,
    pub(crate) disk_cache: Option<Arc<DiskCache>>,
    pub(crate) scans: Arc<Scans>,
    channels: Channels,
    _spill_folder: Option<Arc<OwnFolder>>,
}

impl Runtime {
    pub fn new(storage: Storage, limits: Limits) -> Result<Self> {
        let shares = Shares::new(limits.memory_limit);
        let columns = Arc::clone(&shares.columns);
        let mut env = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(shares));
        let footers = Footers::new((limits.memory_limit / 16).min(256 << 20));
        let spill_folder = limits.spill_dir.as_deref().map(|parent| OwnFolder::claim(parent, "calve-spill-"));
        let spill_folder = spill_folder.transpose()?.map(Arc::new);
        if let Some(folder) = &spill_folder {
            env = env.with_temp_file_path(folder.path());
        }
        let (env, without_limit) = (env.build_arc()?, RuntimeEnvBuilder::new().build_arc()?);
        Ok(Self {
            storage,
            limits,
            env,
            without_limit,
            footers,
            columns,
            disk_cache: None,
            scans: Arc::default(),
            channels: Channels::default(),
            _spill_folder: spill_folder,
        })
    }

    /// Keeps up to so many bytes of remote files in `folder`.
    pub fn with_disk_cache(self, folder: &Path, bytes: u64) -> io::Result<Self> {
        Ok(Self { disk_cache: Some(Arc::new(DiskCache::new(folder, bytes)?)), ..self })
    }

    /// The runtime of the process that executes a plan.
    pub fn of(context: &TaskContext) -> Result<Arc<Self>> {
        let runtime = context.session_config().get_extension::<Self>();
        runtime.ok_or_else(|| internal_datafusion_err!("the session was not configured by Calve's runtime"))
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn memory_pool(&self) -> &Arc<dyn MemoryPool> {
        &self.env.memory_pool
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The bytes that operators hold now.
    pub fn reserved_memory(&self) -> usize {
        self.env.memory_pool.reserved()
    }

    /// The bytes of the columns that are kept decoded.
    pub fn cached_memory(&self) -> usize {
        self.columns.bytes()
    }

    /// The bytes of the Parquet footers that are kept.
    pub fn cached_footers(&self) -> u64 {
        self.footers.bytes()
    }

    pub(crate) fn spill_dir(&self) -> PathBuf {
        self.limits.spill_dir.clone().unwrap_or_else(std::env::temp_dir)
    }

    /// Names the folder in an operator's failure to spill. No other error of a plan is a bare one of a full disk.
    pub fn explain(&self, error: DataFusionError) -> DataFusionError {
        let mut causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
        match causes
            .find_map(|cause| cause.downcast_ref::<io::Error>().filter(|it| it.kind() == ErrorKind::StorageFull))
        {
            Some(full) => {
                let text = format!(
                    "cannot spill to {}: {full}; make room, or choose another --spill-dir",
                    self.spill_dir().display()
                );
                Outage::Storage.cause(DataFusionError::Execution(text))
            }
            None => error,
        }
    }

    /// For an operator whose memory its caller has reserved.
    pub(crate) fn unaccounted(&self, context: &TaskContext) -> Arc<TaskContext> {
        context_like(context, context.session_config().clone(), Arc::clone(&self.without_limit))
    }

    /// For reading files that are about to be replaced, whose footers and columns would only push others out.
    pub(crate) fn forgetful(&self, context: &TaskContext) -> Arc<TaskContext> {
        let runtime =
            Arc::new(Self { footers: Footers::new(0), columns: Arc::new(ColumnCache::new(0)), ..self.clone() });
        context_like(context, context.session_config().clone().with_extension(runtime), context.runtime_env())
    }

    pub(crate) fn footers(&self) -> &Footers {
        &self.footers
    }

    pub(crate) fn columns(&self) -> &Arc<ColumnCache> {
        &self.columns
    }

    pub fn channels(&self) -> &Channels {
        &self.channels
    }

    /// Makes a session able to run Calve's plans. Coordinators and workers both come through here, so a plan means
    /// the same on either.
    pub fn configure(&self, mut builder: SessionStateBuilder, time_zone: &str) -> SessionStateBuilder {
        let config = builder.config().get_or_insert_default();
        config.set_extension(Arc::new(self.clone()));
        config.options_mut().execution.target_partitions = self.limits.threads.max(1);
        config.options_mut().execution.time_zone = Some(time_zone.to_owned());
        // A join lists a few keys of text for its scans, though they arrive in an array with room for a whole batch.
        config.options_mut().optimizer.hash_join_inlist_pushdown_max_size = 1 << 20;
        // The pool itself keeps room for a sort to merge.
        config.options_mut().execution.sort_spill_reservation_bytes = 0;
        let options = Arc::clone(config.options());

        let scalars = builder.scalar_functions().get_or_insert_default();
        for function in scalars.iter_mut() {
            // Functions such as `now` keep the time zone inside them.
            if let Some(updated) = function.inner().with_updated_config(&options) {
                *function = Arc::new(updated);
            }
        }
        scalars.extend(functions::scalars());
        builder.aggregate_functions().get_or_insert_default().extend(functions::aggregates());
        builder
            .with_runtime_env(Arc::clone(&self.env))
            .with_distributed_user_codec(Codec)
            .with_distributed_channel_resolver(self.channels.clone())
    }
}

/// Without the session's functions, which a physical plan holds itself.
fn context_like(context: &TaskContext, config: SessionConfig, env: Arc<RuntimeEnv>) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(None, context.session_id(), config, [].into(), [].into(), [].into(), [].into(), env))
}
