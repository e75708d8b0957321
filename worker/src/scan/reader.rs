//! Hands a task to the reader for its kind of file.

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_proto::plan::{FileTask, file_task::Kind};
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::meter::Meter;
use super::sieve::Sieve;
use super::{Scan, parquet, tasks};
use crate::{Runtime, catch_panics, source};

/// What the tasks of one stream share.
#[derive(Clone)]
pub(super) struct Reader {
    pub(super) scan: Arc<Scan>,
    pub(super) sieve: Arc<Sieve>,
    pub(super) context: Arc<TaskContext>,
    pub(super) meter: Meter,
}

impl Reader {
    /// The rows of one task. Nothing is opened until the stream is polled.
    pub(super) fn read(self, task: FileTask) -> BoxStream<'static, Result<RecordBatch>> {
        // The readers of source files name the file themselves, as the user knows it.
        let name = matches!(task.kind, Some(Kind::Data(_))).then(|| calve_storage::redact(&task.location));
        let open = async move {
            match &task.kind {
                Some(Kind::Data(file)) => parquet::open(self, &task, file),
                Some(Kind::Source(file)) => {
                    self.meter.read(tasks::weight(&task));
                    let (runtime, batch_size) =
                        (Runtime::of(&self.context)?, self.context.session_config().batch_size());
                    source::open(runtime.storage(), &task, file, &self.scan.columns, batch_size).await
                }
                None => internal_err!("a file task of unknown kind"),
            }
        };
        let batches = catch_panics(stream::once(open).try_flatten());
        match name {
            Some(name) => batches.map_err(move |error| error.context(format!("cannot read data file {name}"))).boxed(),
            None => batches.boxed(),
        }
    }
}
