//! Why a job is refused, or fails.

use calve_catalog::ErrorKind;
use calve_worker::source;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid request: {0}")]
    Request(&'static str),
    #[error("mode {0} is not supported; a job can append, overwrite, replace partitions or upsert")]
    Mode(i32),
    #[error("the job names table {0} twice; give all its sources together")]
    TableTwice(String),
    #[error("job {0} does not exist; a finished job is kept for {days} days", days = crate::jobs::JOB_LIFETIME.as_secs() / 86_400)]
    NoJob(String),
    #[error("job {0} was submitted before with another table, other input or other options; use a new job id")]
    DifferentRequest(String),
    #[error("{0} is relative; the server needs an absolute path, an s3:// location or a URL")]
    RelativePath(String),
    #[error("{0} matches no file")]
    NoFiles(String),
    #[error("a job can load at most {} files", crate::ingest::MAX_FILES)]
    ManyFiles,
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: String },
    #[error("the data that was sent cannot be loaded: {0}")]
    Sent(String),
    #[error("{0}; create it first, or pass --create")]
    NoTable(calve_catalog::Error),
    #[error("job {0} was cancelled, and committed nothing")]
    Cancelled(String),
    #[error("the process that ran the job stopped before it committed; submit it again")]
    Interrupted,
    #[error("this server is stopping; the job goes on, and can be followed through another, or after the restart")]
    HandedOver,
    #[error("the job was cut off {0} times by the loss of its coordinator, and is given up; submit it again")]
    GivenUp(u32),
    #[error("the job stopped on an internal fault, which the server's log describes")]
    Panicked,
    #[error("it is not known whether job {job} committed; ask for its state when the store is back: {cause}")]
    Unknown { job: String, cause: Box<Error> },
    #[error(transparent)]
    Source(#[from] source::Error),
    #[error(transparent)]
    Sql(#[from] calve_sql::Error),
    #[error(transparent)]
    Catalog(#[from] calve_catalog::Error),
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Source(error) if error.is_outage() => ErrorKind::Unavailable,
            Self::Request(_)
            | Self::TableTwice(_)
            | Self::RelativePath(_)
            | Self::ManyFiles
            | Self::Unreadable { .. }
            | Self::Sent(_)
            | Self::Source(_) => ErrorKind::Invalid,
            Self::Mode(_) => ErrorKind::Unsupported,
            Self::NoJob(_) | Self::NoFiles(_) | Self::NoTable(_) => ErrorKind::NotFound,
            Self::DifferentRequest(_) => ErrorKind::AlreadyExists,
            Self::Cancelled(_) => ErrorKind::Conflict,
            Self::Interrupted | Self::HandedOver | Self::GivenUp(_) => ErrorKind::Unavailable,
            Self::Panicked => ErrorKind::Internal,
            Self::Unknown { .. } => ErrorKind::Unknown,
            Self::Sql(error) => error.kind(),
            Self::Catalog(error) => error.kind(),
        }
    }

    pub(crate) fn unreadable(path: impl ToString, cause: impl ToString) -> Self {
        Self::Unreadable { path: path.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn sent(cause: impl ToString) -> Self {
        Self::Sent(cause.to_string())
    }
}

impl From<calve_store::Error> for Error {
    fn from(error: calve_store::Error) -> Self {
        Self::Catalog(error.into())
    }
}

impl From<calve_storage::Error> for Error {
    fn from(error: calve_storage::Error) -> Self {
        Self::Catalog(error.into())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(_: tokio::task::JoinError) -> Self {
        Self::Panicked
    }
}
