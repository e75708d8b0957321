//! Tells the errors that an outage caused, and that may pass, from those of the statement or its data.

use std::error::Error;
use std::iter::successors;

use datafusion::common::DataFusionError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outage {
    /// The object store or a disk failed.
    Storage,
    /// A connection between two of the cluster's processes broke.
    Link,
}

impl Outage {
    /// Between processes an error keeps its contexts, and loses the types of its causes.
    fn mark(self) -> &'static str {
        match self {
            Self::Storage => "storage-outage",
            Self::Link => "link-outage",
        }
    }

    pub fn of(error: &(dyn Error + 'static)) -> Option<Self> {
        successors(Some(error), |&cause| cause.source()).find_map(Self::itself)
    }

    fn itself(error: &(dyn Error + 'static)) -> Option<Self> {
        // A box or an `Arc` passes on the source of what it holds, and so hides that.
        if let Some(error) = error.downcast_ref::<DataFusionError>() {
            return match error {
                DataFusionError::Context(context, inner) => [Self::Storage, Self::Link]
                    .into_iter()
                    .find(|it| it.mark() == context)
                    .or_else(|| Self::itself(&**inner)),
                DataFusionError::Shared(inner) => Self::itself(&**inner),
                DataFusionError::ObjectStore(inner) => Self::itself(&**inner),
                DataFusionError::IoError(_) => Some(Self::Storage),
                // A worker that was asked for a stage which it never got, as after a restart.
                DataFusionError::Execution(text) if text.contains("waiting for the plan to be set") => Some(Self::Link),
                _ => None,
            };
        }
        if let Some(status) = error.downcast_ref::<tonic::Status>() {
            return (status.code() != tonic::Code::Unauthenticated).then_some(Self::Link);
        }
        if let Some(object_store::Error::Generic { store, source }) = error.downcast_ref() {
            // A file that is cut short fails in the same way, and stays so.
            return (*store == "S3" && !source.to_string().contains("InvalidRange")).then_some(Self::Storage);
        }
        let is_storage = matches!(error.downcast_ref(), Some(calve_storage::Error::Unavailable { .. }))
            || error.downcast_ref::<crate::source::Error>().is_some_and(crate::source::Error::is_outage);
        is_storage.then_some(Self::Storage)
    }

    pub(crate) fn cause(self, error: DataFusionError) -> DataFusionError {
        error.context(self.mark())
    }

    /// For an error that is about to leave this process.
    pub(crate) fn keep(error: DataFusionError) -> DataFusionError {
        match Self::of(&error) {
            Some(outage) => outage.cause(error),
            None => error,
        }
    }
}
