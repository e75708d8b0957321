//! Databases, schemas and tables: their names, who may touch them, the one commit function, and scan planning.

mod access;
mod catalog;
mod commit;
mod error;
mod external;
mod files;
mod names;
mod objects;
pub mod parameters;
mod pins;
mod readers;
mod records;
mod scan;
mod temporary;
mod token;
mod transaction;

pub use access::{Action, Principal, Securable};
pub use calve_proto::store::{SqlFunction, TypedName};
pub use catalog::{Catalog, CatalogOptions, Clock, DEFAULT_DATABASE, DEFAULT_SCHEMA};
pub use commit::{Commit, Committed, CommittedTable, TableChange, Target};
pub use error::{Error, ErrorKind, Result};
pub use external::{External, Located};
pub use names::{INFORMATION_SCHEMA, Ident, MAX_NAME_CHARS, ObjectKind, ObjectPath, SchemaPath, TablePath};
pub use objects::{
    CloneSource, CreateMode, FunctionError, ObjectId, ObjectInfo, StagedTable, Table, TableDefinition, View,
};
pub use scan::{DeleteSet, Paths, ScanCounts, ScanFile, ScanFilter, ScanPlan, TableState};
pub use temporary::Reach;
pub use token::{Settled, TOKEN_LIFETIME, Token};
pub use transaction::{Attendance, Fork, TableRead, TransactionError};
