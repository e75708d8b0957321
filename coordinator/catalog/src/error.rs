//! The catalog's errors, and the few kinds that the front doors map to their own codes.

use std::sync::Arc;

use calve_remote::Fault;

use crate::parameters::Level;
use crate::{INFORMATION_SCHEMA, Ident, MAX_NAME_CHARS, ObjectKind, ObjectPath, TOKEN_LIFETIME, TablePath, Token};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    NotFound,
    AlreadyExists,
    /// Something else got in first. Nothing was changed, and the statement can be run again.
    Conflict,
    Denied,
    Unsupported,
    Unavailable,
    /// Too much is waiting to run. Nothing was changed.
    Busy,
    Cancelled,
    TimedOut,
    Corrupt,
    /// The write may or may not have happened.
    Unknown,
    Internal,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{0} does not exist")]
    NotFound(ObjectPath),
    #[error("{} is a {found}, and not a {}", path.dotted(), path.kind())]
    WrongKind { path: ObjectPath, found: ObjectKind },
    #[error("{path} is in use on {by}; take it off first")]
    InUse { path: String, by: String },
    #[error("a schema's properties may have {0} bytes together")]
    PropertiesLength(usize),
    #[error("{0} already exists")]
    AlreadyExists(ObjectPath),
    #[error("{0} is not empty; drop what it holds first, or use CASCADE")]
    NotEmpty(ObjectPath),
    #[error("{name} could mean {fits}; put the name in double quotes")]
    AmbiguousName { name: Ident, fits: String },
    #[error("a name must have 1 to {MAX_NAME_CHARS} characters, and the one that starts with {start:?} has {length}")]
    NameLength { start: String, length: usize },
    #[error("{INFORMATION_SCHEMA} is reserved for system views; choose another schema")]
    ReservedName,
    #[error("a comment may have {limit} bytes, and this one has {length}")]
    CommentLength { length: usize, limit: usize },
    #[error("cannot rename {from} to {to}, which is another kind of object")]
    RenameKind { from: String, to: String },
    #[error("cannot swap {path} with {reason}")]
    NotSwapped { path: String, reason: &'static str },
    #[error("{0} already exists; rename it to restore a dropped one of that name")]
    NameTaken(ObjectPath),
    #[error("there is no dropped {0}; SHOW TABLES, SCHEMAS or DATABASES HISTORY lists what can be restored")]
    NotDropped(ObjectPath),
    #[error("{0} was dropped, and its DATA_RETENTION_TIME_IN_DAYS has passed")]
    PastRetention(ObjectPath),
    #[error("cannot clone {path}: {reason}")]
    NotCloned { path: String, reason: &'static str },
    #[error("{0}; IGNORE TABLES WITH INSUFFICIENT DATA RETENTION leaves it out of the clone")]
    ShortHistory(Box<Error>),
    #[error("table {0} shares files with the table that it was cloned from, so 'gc.enabled' must stay false")]
    SharesFiles(TablePath),
    #[error("table {table} already has a branch or tag '{name}'")]
    RefExists { table: String, name: String },
    #[error("table {table} has no branch or tag '{name}'")]
    NoRef { table: String, name: String },
    #[error("the {level} option {name} is not supported")]
    NoParameter { name: String, level: Level },
    #[error("{name} cannot be set on the {level}; set it on the {levels}")]
    ParameterLevel { name: &'static str, level: Level, levels: String },
    #[error("invalid {name} '{value}': {hint}")]
    ParameterValue { name: &'static str, value: String, hint: &'static str },
    #[error("BASE_LOCATION {location:?} cannot be used: {reason}")]
    BaseLocation { location: String, reason: &'static str },
    #[error("the location {location} cannot be used: {reason}")]
    Location { location: String, reason: &'static str },
    #[error(transparent)]
    Access(#[from] crate::AccessError),

    #[error(
        "the warehouse {warehouse} belongs to catalog {marker}, and {store} does not hold that catalog; \
         use the warehouse with the store that created it, restore a backup into this one, or choose an empty warehouse"
    )]
    ForeignWarehouse { warehouse: String, marker: String, store: String },
    #[error(
        "{store} belongs to the warehouse {recorded}, not {given}; tables name their files by full path, \
         so a warehouse cannot be moved or copied. Use it at {recorded}, or start with an empty store"
    )]
    ForeignStore { store: String, recorded: String, given: String },
    #[error(
        "the warehouse {warehouse} has no marker, though its catalog was set up; check that the disk or bucket \
         is the one that the catalog was created with"
    )]
    MarkerMissing { warehouse: String },

    #[error("table {0} is external, and so read-only; CREATE TABLE ... AS SELECT makes a copy that can be written to")]
    ReadOnly(TablePath),
    #[error(
        "there is no Iceberg table at {location}; give a folder that has metadata/*.metadata.json, or one such file"
    )]
    NoTableAt { location: String },
    #[error("cannot tell which metadata file in {folder} is the newest: {}; give one of them as the location",
        candidates.join(", "))]
    SeveralNewest { folder: String, candidates: Vec<String> },
    #[error(
        "{location} names {named}, whose metadata file is missing; restore it, or give a metadata file as the location"
    )]
    BadHint { location: String, named: String },
    #[error("the projection of table {table} names the column {column:?}, {reason}")]
    Projection { table: String, column: String, reason: &'static str },
    #[error(
        "table {table} was written at {recorded}; if it has been moved, set the option allow_moved_paths to true ({cause})"
    )]
    Moved { table: String, recorded: String, cause: Box<Error> },

    #[error(
        "table {table} was replaced at its source: it had the UUID {known}, and now has {found}; it keeps its last \
         state, and CREATE OR REPLACE binds its name to the new table"
    )]
    Replaced { table: String, known: String, found: String },
    /// Of volumes, other catalogs, and what follows them.
    #[error("{reason}")]
    Lake { kind: ErrorKind, reason: String },
    #[error(transparent)]
    Remote(#[from] calve_remote::Error),
    #[error(transparent)]
    Import(calve_import::Error),

    #[error(transparent)]
    Transaction(#[from] crate::TransactionError),
    #[error(transparent)]
    Backup(#[from] crate::BackupError),
    #[error(transparent)]
    Function(#[from] crate::FunctionError),
    #[error(
        "the session's temporary tables are gone, since it was closed or ran no statement for a day; connect again"
    )]
    TemporaryTablesGone,
    #[error("table {table} is temporary, and cannot be {what}; copy it with CREATE TABLE ... AS SELECT")]
    Temporary { table: String, what: &'static str },
    #[error("{0} was dropped or replaced while this statement ran; nothing was written")]
    Dropped(ObjectPath),
    #[error("the {what} of table {table} changed while this statement ran; nothing was written, so run it again")]
    ConcurrentChange { table: String, what: &'static str },
    #[error(
        "nothing was written to table {table}: this write began so long ago that its files may have been removed as \
         orphans; run it again"
    )]
    Swept { table: String },
    #[error("no file of table {table} may be deleted: {reason}")]
    FilesKept { table: String, reason: crate::Kept },
    #[error(
        "no orphan of table {table} was removed: {location} is not among its files, but one of those that was not \
         found in its folder has the same name, and may be this very file under another spelling"
    )]
    Namesake { table: String, location: String },
    #[error("{table} is a {what}, whose rows and columns come from its query alone")]
    Derived { table: String, what: &'static str },
    #[error(
        "another statement read the same changes or loaded the same table first; nothing was written, so run it again"
    )]
    Overtaken,
    #[error(
        "nothing more was committed, because another has taken over: the channel was opened again or dropped, or the task's run was given up"
    )]
    Fenced,
    #[error("the definition of {0} may have {1} bytes")]
    DefinitionLength(String, usize),
    #[error("other writers got in first {attempts} times; nothing was written, so try again")]
    Contended { attempts: u32 },
    #[error("nothing was committed, because {key} changed: another process has taken over this work")]
    GuardFailed { key: String },
    #[error("write {0} was aborted and committed nothing; start it again")]
    Aborted(Token),
    #[error("write {token} may or may not have been committed ({cause}); check before you repeat it")]
    OutcomeUnknown { token: Token, cause: String },
    #[error("write {0} began more than {hours} hours ago, too long to commit it or to tell how it ended",
        hours = TOKEN_LIFETIME.as_secs() / 3600)]
    TokenExpired(Token),
    #[error("{0:?} is not a write token")]
    InvalidToken(String),
    #[error("cannot commit {path} to table {table}: {reason}")]
    InvalidFile { table: String, path: String, reason: &'static str },
    #[error("invalid commit: {0}")]
    InvalidCommit(&'static str),
    #[error("readers could not read it: {0}")]
    Unreadable(Box<Error>),
    #[error("table {table} has no snapshot {snapshot_id}")]
    NoSnapshot { table: String, snapshot_id: i64 },
    #[error("table {table} has no branch '{branch}'; create it with ALTER TABLE ... CREATE BRANCH")]
    NoBranch { table: String, branch: String },

    #[error("table {table}: {source}")]
    Table { table: String, source: Arc<calve_iceberg::Error> },
    #[error("cannot read {location}: {source}")]
    File { location: String, source: Arc<calve_iceberg::Error> },
    #[error("the {what} {location} is missing; restore it, or the table cannot be read")]
    MissingFile { what: &'static str, location: String },
    #[error("the catalog is inconsistent: the record {key} is missing or of the wrong kind")]
    Inconsistent { key: String },
    #[error(transparent)]
    Storage(#[from] calve_storage::Error),
    #[error(transparent)]
    Store(#[from] calve_store::Error),
    #[error("a background task of the catalog failed: {0}")]
    Task(Arc<tokio::task::JoinError>),
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        use calve_iceberg::Error as Format;
        use calve_storage::Error as Storage;
        use calve_store::Error as Store;
        match self {
            Self::Lake { kind, .. } => *kind,
            Self::Remote(error) => match error.fault {
                Fault::NotFound => ErrorKind::NotFound,
                Fault::AlreadyExists => ErrorKind::AlreadyExists,
                Fault::Conflict => ErrorKind::Conflict,
                Fault::Denied => ErrorKind::Denied,
                Fault::Refused => ErrorKind::Invalid,
                Fault::Unsupported => ErrorKind::Unsupported,
                Fault::Unavailable => ErrorKind::Unavailable,
                Fault::InDoubt => ErrorKind::Unknown,
            },
            Self::Import(calve_import::Error::Unsupported { .. }) => ErrorKind::Unsupported,
            Self::Import(calve_import::Error::Corrupt { .. }) => ErrorKind::Corrupt,
            Self::Import(_) => ErrorKind::NotFound,
            Self::Moved { cause, .. } => cause.kind(),
            Self::Transaction(error) => error.kind(),
            Self::Function(error) => error.kind(),
            Self::Access(error) => error.kind(),
            Self::Table { source, .. } | Self::File { source, .. } if matches!(**source, Format::Unsupported(_)) => {
                ErrorKind::Unsupported
            }
            Self::Table { source, .. } => match **source {
                Format::Conflict(_) => ErrorKind::Conflict,
                Format::NoVersion(_) => ErrorKind::NotFound,
                Format::CorruptMetadata(_) | Format::CorruptManifest(_) | Format::CorruptSnapshot(_) => {
                    ErrorKind::Corrupt
                }
                _ => ErrorKind::Invalid,
            },
            Self::Storage(error) => match error {
                Storage::InvalidLocation { .. }
                | Storage::NoCredentials { .. }
                | Storage::NoVolume { .. }
                | Storage::ReadOnly { .. }
                | Storage::Superseded { .. }
                | Storage::WrongWarehouse { .. } => ErrorKind::Invalid,
                Storage::NotFound { .. } | Storage::NoBucket { .. } => ErrorKind::NotFound,
                Storage::AlreadyExists { .. } => ErrorKind::AlreadyExists,
                Storage::Denied { .. } => ErrorKind::Denied,
                Storage::Unavailable { .. } | Storage::Sts { .. } => ErrorKind::Unavailable,
                Storage::BadMarker { .. } => ErrorKind::Corrupt,
            },
            Self::Store(error) => match error {
                Store::Unavailable { .. } => ErrorKind::Unavailable,
                Store::OutcomeUnknown { .. } => ErrorKind::Unknown,
                Store::TooOld { .. } | Store::LeaseLapsed => ErrorKind::Conflict,
                Store::TooLarge { .. } | Store::Invalid { .. } => ErrorKind::Invalid,
                Store::NewerVersion { .. } => ErrorKind::Unsupported,
                Store::Corrupt { .. } => ErrorKind::Corrupt,
            },
            Self::NotFound(_)
            | Self::NoSnapshot { .. }
            | Self::NoTableAt { .. }
            | Self::NoBranch { .. }
            | Self::NotDropped(_)
            | Self::PastRetention(_)
            | Self::ShortHistory(_)
            | Self::NoRef { .. } => ErrorKind::NotFound,
            Self::ReadOnly(_)
            | Self::SeveralNewest { .. }
            | Self::Projection { .. }
            | Self::NotSwapped { .. }
            | Self::NotCloned { .. }
            | Self::SharesFiles(_)
            | Self::Derived { .. }
            | Self::DefinitionLength(..)
            | Self::Replaced { .. }
            | Self::NotEmpty(_)
            | Self::AmbiguousName { .. }
            | Self::NameLength { .. }
            | Self::ReservedName
            | Self::CommentLength { .. }
            | Self::RenameKind { .. }
            | Self::BaseLocation { .. }
            | Self::ForeignWarehouse { .. }
            | Self::ForeignStore { .. }
            | Self::MarkerMissing { .. }
            | Self::InvalidToken(_)
            | Self::InvalidFile { .. }
            | Self::InvalidCommit(_)
            | Self::Backup(_)
            | Self::FilesKept { .. }
            | Self::Namesake { .. }
            | Self::TemporaryTablesGone
            | Self::Temporary { .. }
            | Self::ParameterLevel { .. }
            | Self::ParameterValue { .. }
            | Self::WrongKind { .. }
            | Self::InUse { .. }
            | Self::PropertiesLength(_)
            | Self::Location { .. }
            | Self::Unreadable(_) => ErrorKind::Invalid,
            Self::NameTaken(_) | Self::RefExists { .. } | Self::AlreadyExists(_) => ErrorKind::AlreadyExists,
            Self::BadHint { .. } | Self::File { .. } | Self::MissingFile { .. } | Self::Inconsistent { .. } => {
                ErrorKind::Corrupt
            }
            Self::NoParameter { .. } => ErrorKind::Unsupported,
            Self::Dropped(_)
            | Self::ConcurrentChange { .. }
            | Self::Swept { .. }
            | Self::Overtaken
            | Self::Fenced
            | Self::Contended { .. }
            | Self::GuardFailed { .. }
            | Self::Aborted(_) => ErrorKind::Conflict,
            Self::OutcomeUnknown { .. } | Self::TokenExpired(_) => ErrorKind::Unknown,
            Self::Task(_) => ErrorKind::Internal,
        }
    }

    /// Whether a race was lost, so that planning again, under a new token, may succeed. Work that was cancelled or
    /// taken over is not to be redone.
    pub fn is_conflict(&self) -> bool {
        match self {
            Self::GuardFailed { .. } | Self::Aborted(_) | Self::Fenced => false,
            Self::Transaction(error) => matches!(error, crate::TransactionError::Conflict(_)),
            _ => self.kind() == ErrorKind::Conflict,
        }
    }

    /// For a failure to read what a client has named. Only an outage is not the client's fault.
    pub(crate) fn unreadable(self) -> Self {
        match self.kind() {
            ErrorKind::Corrupt | ErrorKind::NotFound => Self::Unreadable(Box::new(self)),
            _ => self,
        }
    }

    pub(crate) fn file(location: &str, source: calve_iceberg::Error) -> Self {
        Self::File { location: calve_storage::redact(location), source: Arc::new(source) }
    }

    pub(crate) fn table(table: impl ToString, source: calve_iceberg::Error) -> Self {
        Self::Table { table: table.to_string(), source: Arc::new(source) }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Task(Arc::new(error))
    }
}

impl From<calve_import::Error> for Error {
    fn from(error: calve_import::Error) -> Self {
        if let calve_import::Error::Storage(error) = error { Self::Storage(error) } else { Self::Import(error) }
    }
}
