//! Two catalogs on one store and one warehouse, as two processes would be.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use calve_catalog::{
    Catalog, CatalogOptions, Commit, Committed, CreateMode, Ident, ObjectPath, Principal, Result, SchemaPath,
    StagedTable, Table, TableChange, TableDefinition, TablePath, TableState, Target, Token,
};
use calve_iceberg::{DataFile, Field, FormatVersion, PartitionSpec, Predicate, PrimitiveType, Schema, SortOrder};
use calve_storage::{Storage, StorageOptions, local_path};
use calve_store::{EtcdStore, SqliteStore, Store};
use calve_tests::Etcd;
use tempfile::TempDir;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::faulty::Faulty;

pub(crate) struct Fixture {
    /// Reaches the store through `link`.
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) link: Arc<Faulty>,
    pub(crate) other: Arc<Catalog>,
    _dir: TempDir,
    _etcd: Option<Etcd>,
}

impl Fixture {
    pub(crate) async fn new() -> Self {
        Self::with(None, CatalogOptions::default()).await
    }

    pub(crate) async fn on_etcd() -> Self {
        Self::with(Some(Etcd::start()), CatalogOptions::default()).await
    }

    /// With the milliseconds by which the clock of `catalog` is ahead.
    pub(crate) async fn with_clock() -> (Self, Arc<AtomicI64>) {
        let (ahead, real) = (Arc::new(AtomicI64::new(0)), CatalogOptions::default().clock);
        let shift = ahead.clone();
        let clock = Arc::new(move || real() + shift.load(Ordering::Relaxed));
        (Self::with(None, CatalogOptions { clock, ..Default::default() }).await, ahead)
    }

    /// The options are for `catalog` alone.
    pub(crate) async fn with(etcd: Option<Etcd>, options: CatalogOptions) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let connect = async || -> Arc<dyn Store> {
            match &etcd {
                Some(etcd) => Arc::new(EtcdStore::connect(&[etcd.url()]).await.unwrap()),
                None => sqlite(&dir, "db").await,
            }
        };
        let warehouse = dir.path().join("w").display().to_string();
        let link = Faulty::new(connect().await);
        let catalog = Catalog::open_with(link.clone(), storage(), warehouse.clone(), options).await.unwrap();
        let other = Catalog::open(connect().await, storage(), warehouse).await.unwrap();
        Self { catalog, link, other, _dir: dir, _etcd: etcd }
    }

    pub(crate) async fn stage(&self, name: &str, definition: TableDefinition, mode: CreateMode) -> StagedTable {
        self.other.stage_table(&admin(), &table_path(name), definition, mode).await.unwrap().unwrap()
    }

    pub(crate) async fn create(&self, name: &str) -> Table {
        self.create_as(name, definition(), CreateMode::Create).await
    }

    pub(crate) async fn create_as(&self, name: &str, definition: TableDefinition, mode: CreateMode) -> Table {
        commit(&self.other, creation(self.stage(name, definition, mode).await)).await.unwrap();
        self.table(name).await.unwrap()
    }

    pub(crate) async fn table(&self, name: &str) -> Result<Table> {
        self.other.view(&admin()).await?.table(&table_path(name)).await
    }

    /// The names of the table's live files, sorted.
    pub(crate) async fn files(&self, name: &str) -> Vec<String> {
        let plan = self.other.plan_scan(&current(&self.table(name).await.unwrap()), &Predicate::True).await.unwrap();
        let mut names: Vec<_> =
            plan.files.iter().map(|f| f.file().path.rsplit('/').next().unwrap().to_owned()).collect();
        names.sort();
        names
    }

    pub(crate) async fn keys(&self, prefix: &str) -> Vec<String> {
        self.other.store().list_all(prefix, None).await.unwrap().entries.into_iter().map(|entry| entry.key).collect()
    }
}

pub(crate) async fn sqlite(dir: &TempDir, name: &str) -> Arc<dyn Store> {
    Arc::new(SqliteStore::open(dir.path().join(name)).await.unwrap())
}

pub(crate) fn current(table: &Table) -> TableState {
    table.located().state(None).unwrap()
}

pub(crate) fn storage() -> Storage {
    Storage::new(StorageOptions::default(), Handle::current())
}

pub(crate) fn admin() -> Principal {
    Principal::admin()
}

pub(crate) fn schema_path(text: &str) -> SchemaPath {
    let (database, schema) = text.split_once('.').unwrap();
    SchemaPath { database: Ident::unquoted(database), schema: Ident::unquoted(schema) }
}

/// `table` in `main.public`, or `database.schema.table`.
pub(crate) fn table_path(text: &str) -> TablePath {
    let (schema, table) = text.rsplit_once('.').unwrap_or(("main.public", text));
    schema_path(schema).table(Ident::unquoted(table))
}

pub(crate) fn table_object(text: &str) -> ObjectPath {
    ObjectPath::Table(table_path(text))
}

pub(crate) fn definition() -> TableDefinition {
    TableDefinition {
        schema: Schema::new(0, vec![Field::new(1, "n", PrimitiveType::Long, false)]),
        spec: PartitionSpec::unpartitioned(),
        sort_order: SortOrder::unsorted(),
        properties: Default::default(),
        format_version: FormatVersion::V2,
        place: calve_catalog::Place::Usual,
    }
}

/// The catalog never opens a data file, so this one need not exist.
pub(crate) fn file(location: &str, name: &str) -> DataFile {
    DataFile { path: format!("{location}/data/{name}"), record_count: 10, size: 100, ..DataFile::default() }
}

pub(crate) fn append(table: &Table, name: &str) -> Commit {
    append_files(table, vec![file(table.metadata.location(), name)])
}

pub(crate) fn append_files(table: &Table, files: Vec<DataFile>) -> Commit {
    Commit::new(Token::random(), vec![TableChange::append(Target::Existing(table.clone()), files)])
}

pub(crate) fn creation(staged: StagedTable) -> Commit {
    Commit::new(Token::random(), vec![TableChange::append(Target::New(staged), Vec::new())])
}

/// Starts at once, in a task of its own.
pub(crate) fn start(catalog: &Arc<Catalog>, commit: Commit) -> JoinHandle<Result<Committed>> {
    let catalog = catalog.clone();
    tokio::spawn(async move { catalog.commit(&admin(), commit).await })
}

pub(crate) async fn commit(catalog: &Arc<Catalog>, commit: Commit) -> Result<Committed> {
    catalog.commit(&admin(), commit).await
}

/// How many files in the table's metadata directory have `part` in their name.
pub(crate) fn metadata_files(table: &Table, part: &str) -> usize {
    let directory = std::fs::read_dir(local_path(table.metadata.location()).unwrap().join("metadata")).unwrap();
    directory.filter(|entry| entry.as_ref().unwrap().file_name().to_str().unwrap().contains(part)).count()
}

/// Lets every task on the test's single thread run until it waits.
pub(crate) async fn let_tasks_run() {
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
}
