//! Why a statement failed, in words for its author.

use arrow::error::ArrowError;
use calve_catalog::ErrorKind;
use calve_iceberg::arrow::variant_type;
use calve_worker::{Outage, source};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("syntax error: {0}")]
    Syntax(String),
    #[error("the statement is too large: {0}")]
    TooLarge(String),
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("invalid {option}: {reason}")]
    Option { option: String, reason: String },
    #[error("{0} is given twice")]
    Repeated(String),
    #[error("table {table} has no column {column}")]
    NoColumn { table: String, column: String },
    #[error("table {table} already has a column {column}")]
    ColumnExists { table: String, column: String },
    #[error("column \"{column}\" cannot be made NOT NULL: a row of branch '{branch}' has a null in it")]
    HasNulls { column: String, branch: String },
    #[error("{column} could mean {fits}; put the table's name before it")]
    AmbiguousColumn { column: String, fits: String },
    #[error(
        "table {table} has no column {column}: row lineage needs format version 3, and the table has version {version}"
    )]
    NoLineage { table: String, column: String, version: i64 },
    #[error("table {table}: '{name}' {reason}")]
    Ref { table: String, name: String, reason: String },
    #[error("table {0} is not an external table; leave out EXTERNAL if it is the one that you mean")]
    NotExternal(String),
    #[error("{given} {} given for {expected} {} of table {table}", plural(*given, "value is", "values are"), plural(*expected, "column", "columns"))]
    ColumnCount { table: String, expected: usize, given: usize },
    #[error("column {column} is required, and is given no value")]
    MissingValue { column: String },
    #[error("row {row} of VALUES: {source}")]
    InRow { row: usize, source: Box<Error> },
    #[error("the statement has {expected} {}, and {given} {} bound", plural(*expected, "parameter", "parameters"), plural(*given, "is", "are"))]
    Parameters { expected: usize, given: usize },
    #[error("a subquery that is used as a value gave more than one row")]
    SeveralRows,
    #[error(
        "this {statement} would change one row of table {table} more than once, since several source rows match it; \
         leave one source row for each key, for example with QUALIFY ROW_NUMBER() OVER (PARTITION BY ...) = 1"
    )]
    SeveralMatches { table: String, statement: String },
    #[error("the columns of {0} and {1} cannot be told apart by those names; give one of the two an alias")]
    Homonyms(String, String),
    #[error("{clause} cannot use {column}: for such a row there is no match that it could come from")]
    AbsentRow { clause: &'static str, column: String },
    #[error("the statement lost to other writers {attempts} times, and changed nothing: {cause}")]
    Contended { attempts: u32, cause: calve_catalog::Error },
    #[error(
        "a statement that reads the table that it changes takes at most {limit} rows of parameters, and this has {rows}; \
         nothing was changed. Load the rows into a table, and MERGE from that"
    )]
    TooManyParameterRows { rows: usize, limit: usize },
    #[error("nothing was loaded into table {table}: {reason}")]
    Load { table: String, reason: String },
    #[error("stream {stream} is stale: {reason}; create it again")]
    Stale { stream: String, reason: String },
    /// A user's file cannot be read.
    #[error(transparent)]
    File(Box<source::Error>),
    #[error("access denied: {0}")]
    Restricted(String),
    /// `culprit` is set where the fault lies elsewhere than `source` says.
    #[error("{source}; did you mean {meant}?")]
    Advised { source: Box<Error>, meant: String, culprit: Option<Box<crate::Culprit>> },
    #[error("{name} cannot be used: {source}")]
    Within { name: String, source: Box<Error> },
    #[error("no worker is available; start one with `calve worker`")]
    NoWorker,
    #[error(
        "no worker can run this coordinator's plans: worker {address} is Calve {version}, with plans of version {plans}, \
         and this is Calve {}, with version {}; run one release on every node",
        env!("CARGO_PKG_VERSION"),
        calve_worker::cluster::PLAN_VERSION
    )]
    OtherRelease { address: String, version: String, plans: u32 },
    #[error("the server is busy: {0}; nothing was changed, so try again later")]
    Busy(String),
    #[error(transparent)]
    Stopped(crate::Stop),
    #[error(
        "no part of the result was read for {0} seconds; raise DIRECT_FETCH_IDLE_TIMEOUT_IN_SECONDS if that is to be expected"
    )]
    Unread(u64),
    #[error("query {0} is not running; SHOW QUERIES lists those that are")]
    NotRunning(String),
    /// Known only by its kind and its message: from a [`crate::JobDesk`], a task or a channel.
    #[error("{message}")]
    Job { kind: ErrorKind, message: String },
    #[error("worker {address} stopped answering: {source}")]
    WorkerLost { address: String, source: Box<Error> },
    #[error("there were {received} rows to write, but the files hold {written}; nothing was committed")]
    RowsLost { received: u64, written: u64 },
    #[error(transparent)]
    Catalog(#[from] calve_catalog::Error),
    #[error(transparent)]
    Format(#[from] calve_iceberg::Error),
    #[error("{}", explain(.0))]
    Query(DataFusionError),
}

pub(crate) fn plural<N: PartialEq + From<u8>>(count: N, one: &'static str, many: &'static str) -> &'static str {
    if count == N::from(1) { one } else { many }
}

impl Error {
    pub(crate) fn unsupported(what: impl ToString) -> Self {
        Self::Unsupported(what.to_string())
    }

    pub(crate) fn option(option: impl ToString, reason: impl ToString) -> Self {
        Self::Option { option: option.to_string(), reason: reason.to_string() }
    }

    pub fn outage(&self) -> Option<Outage> {
        if let Self::Query(error) = self { Outage::of(error) } else { None }
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Unsupported(_) | Self::Format(calve_iceberg::Error::Unsupported { .. }) => ErrorKind::Unsupported,
            Self::NoWorker | Self::OtherRelease { .. } | Self::WorkerLost { .. } => ErrorKind::Unavailable,
            Self::Busy(_) => ErrorKind::Busy,
            Self::Stopped(crate::Stop::Cancelled) => ErrorKind::Cancelled,
            Self::Stopped(crate::Stop::TimedOut(_)) | Self::Unread(_) => ErrorKind::TimedOut,
            Self::NotRunning(_) => ErrorKind::NotFound,
            Self::Job { kind, .. } => *kind,
            Self::Query(_) if self.outage().is_some() => ErrorKind::Unavailable,
            Self::RowsLost { .. } => ErrorKind::Internal,
            Self::File(error) if error.is_outage() => ErrorKind::Unavailable,
            Self::Restricted(_) => ErrorKind::Denied,
            Self::InRow { source, .. } | Self::Within { source, .. } | Self::Advised { source, .. } => source.kind(),
            Self::Catalog(error) | Self::Contended { cause: error, .. } => error.kind(),
            Self::Query(error) => match error.find_root() {
                DataFusionError::External(cause) => cause.downcast_ref::<Self>().map_or(ErrorKind::Invalid, Self::kind),
                DataFusionError::NotImplemented(_) => ErrorKind::Unsupported,
                DataFusionError::ParquetError(_) => ErrorKind::Corrupt,
                DataFusionError::ObjectStore(_) | DataFusionError::IoError(_) => ErrorKind::Unavailable,
                DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_) => ErrorKind::Internal,
                _ => ErrorKind::Invalid,
            },
            _ => ErrorKind::Invalid,
        }
    }
}

fn explain(error: &DataFusionError) -> String {
    let text = describe(error).replace(&variant_type().to_string(), "VARIANT");
    // Users do not have this setting.
    let text = text.replace(" or disable the datafusion.sql_parser.enable_ident_normalization configuration", "");
    match Outage::of(error) {
        Some(Outage::Link) => format!("the connection to a worker broke: {text}"),
        _ => text,
    }
}

/// DataFusion's error without the names of the layers that it passed through.
fn describe(error: &DataFusionError) -> String {
    match error {
        DataFusionError::Shared(inner) => describe(inner),
        DataFusionError::Diagnostic(_, inner) => describe(inner),
        DataFusionError::Collection(errors) => errors.first().map(describe).unwrap_or_default(),
        // The context names settings of DataFusion, which users do not have.
        DataFusionError::Context(context, inner) if context.contains("'datafusion.") => describe(inner),
        // Of the contexts, only Calve's own speak to users; the others name a rule of the optimizer.
        DataFusionError::Context(context, inner) if context.contains(' ') && !context.starts_with("Optimizer rule") => {
            format!("{context}: {}", describe(inner))
        }
        DataFusionError::Context(_, inner) => describe(inner),
        DataFusionError::External(cause) => cause.downcast_ref().map_or_else(|| cause.to_string(), describe),
        DataFusionError::ArrowError(cause, _) => match cause.as_ref() {
            ArrowError::DivideByZero => "division by zero".to_owned(),
            ArrowError::ArithmeticOverflow(what) => {
                format!("overflow: {}", what.trim_start_matches("Overflow happened on: "))
            }
            ArrowError::CastError(what) | ArrowError::ParseError(what) | ArrowError::InvalidArgumentError(what) => {
                what.clone()
            }
            other => other.to_string(),
        },
        // The rest is a dump of the subquery's plan.
        DataFusionError::NotImplemented(what) if what.starts_with("Physical plan does not support") && what.contains("ubquery") => {
            "this subquery is not supported; write it as a join. Outside WHERE and HAVING, and wherever it gives a value, \
             a subquery may refer to the outer row only with ="
                .to_owned()
        }
        DataFusionError::NotImplemented(what) if what.starts_with("Physical plan does not support") && what.contains("OuterReferenceColumn") => {
            "this LATERAL or correlated subquery is not supported; write it as a join, or refer to the outer row only in \
             its WHERE, with no LIMIT or window function"
                .to_owned()
        }
        // What comes before is an internal error, which asks for a report to DataFusion.
        DataFusionError::Plan(what) if let Some(start) = what.find("No function matches") => {
            what[start..].split_whitespace().collect::<Vec<_>>().join(" ").replace("Utf8View", "STRING")
        }
        DataFusionError::NotImplemented(what) => format!("not supported: {what}"),
        DataFusionError::ResourcesExhausted(what) => format!("out of memory; raise --memory-limit ({what})"),
        other => other.message().into_owned(),
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        match error {
            DataFusionError::External(cause) => match cause.downcast::<Self>() {
                Ok(own) => *own,
                Err(cause) => Self::Query(DataFusionError::External(cause)),
            },
            other => Self::Query(other),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Query(error.into())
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

impl From<source::Error> for Error {
    fn from(error: source::Error) -> Self {
        Self::File(error.for_sql().into())
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::TokenizerError(what) | ParserError::ParserError(what) => Self::Syntax(what),
            ParserError::RecursionLimitExceeded => {
                Self::TooLarge(format!("it nests more than {} deep", crate::parse::MAX_NESTING))
            }
        }
    }
}
