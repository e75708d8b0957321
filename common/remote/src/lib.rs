//! Clients of other catalogs, behind one trait: Iceberg REST and AWS Glue.

mod error;
mod glue;
mod http;
mod rest;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use calve_iceberg::{Properties, TableMetadata};
use calve_proto::store::integration::Source;
use calve_proto::store::{Integration, StorageLocation};
use calve_storage::Storage;
pub use error::{Error, Fault, Result};
pub use http::DEADLINE;

/// The property of a namespace that holds its comment.
pub const COMMENT: &str = "comment";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableName {
    pub namespace: Vec<String>,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace.join("."), self.name)
    }
}

/// A table as its catalog has it now.
#[derive(Clone)]
pub struct Loaded {
    /// Empty for a table that is only staged.
    pub metadata_location: String,
    pub metadata: Arc<TableMetadata>,
    /// The way to the table's location, if the catalog vends one.
    pub lent: Option<StorageLocation>,
}

/// One table's part of a commit.
#[derive(Clone)]
pub struct Step {
    pub table: TableName,
    /// The state that must still be the newest. Nothing for a new table.
    pub base: Option<Loaded>,
    pub next: Arc<TableMetadata>,
    /// Where `next` is stored, unless the catalog [writes metadata](RemoteCatalog::writes_metadata) itself.
    pub next_location: String,
}

impl Step {
    pub fn change(&self) -> calve_iceberg::TableChange {
        self.base.as_ref().map_or_else(|| self.next.creation(), |base| base.metadata.change_to(&self.next))
    }
}

/// Only what reads is tried again after an answer was lost. Whatever else then fails is [`Fault::InDoubt`].
#[async_trait]
pub trait RemoteCatalog: Send + Sync {
    /// As messages call it.
    fn name(&self) -> &str;

    fn writes_metadata(&self) -> bool;

    /// Those directly in `parent`, which is empty for the top.
    async fn namespaces(&self, parent: &[String]) -> Result<Vec<Vec<String>>>;

    async fn namespace(&self, namespace: &[String]) -> Result<Properties>;

    async fn create_namespace(&self, namespace: &[String], comment: Option<&str>) -> Result<()>;

    async fn comment_on_namespace(&self, namespace: &[String], comment: Option<&str>) -> Result<()>;

    /// It must be empty.
    async fn drop_namespace(&self, namespace: &[String]) -> Result<()>;

    /// The names of its Iceberg tables.
    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>>;

    async fn load(&self, table: &TableName) -> Result<Loaded>;

    /// Gives a new table its identity and, unless it has one, its location. Nothing is registered.
    async fn stage(&self, table: &TableName, wanted: Arc<TableMetadata>) -> Result<Loaded>;

    /// Applies all steps or none. Gives the state of a single step's table afterwards, where the catalog tells it.
    async fn commit(&self, steps: &[Step]) -> Result<Option<Loaded>>;

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()>;

    /// No file is deleted.
    async fn drop_table(&self, table: &TableName) -> Result<()>;

    /// Points the name at a metadata file, whether or not it is in use.
    async fn register(&self, table: &TableName, metadata_location: &str) -> Result<()>;
}

/// No request is sent before the first call.
pub fn connect(name: &str, integration: &Integration, storage: &Storage) -> Result<Arc<dyn RemoteCatalog>> {
    Ok(match integration.source() {
        Source::IcebergRest => Arc::new(rest::Rest::new(name, integration, storage)?),
        Source::Glue => Arc::new(glue::Glue::new(name, integration, storage)?),
        Source::ObjectStore => {
            let reason = "it only finds tables by their locations, and has no namespaces".to_owned();
            return Err(Error { catalog: name.to_owned(), fault: Fault::Unsupported, reason });
        }
    })
}

/// On a thread of its own, since a long history takes a while.
async fn parse_metadata(file: impl AsRef<[u8]> + Send + 'static) -> Result<Arc<TableMetadata>, String> {
    let parsed = tokio::task::spawn_blocking(move || TableMetadata::from_bytes(file.as_ref())).await;
    parsed.map_err(|error| error.to_string())?.map(Arc::new).map_err(|error| error.to_string())
}
