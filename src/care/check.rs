//! `calve check`: every file that a table names is there, and whole.

use std::io::{Write, stdout};
use std::sync::Arc;

use calve_catalog::{
    Catalog, CatalogOptions, Ident, Named, ObjectKind, ObjectPath, Principal, Privileges, Relation, SchemaPath,
    TablePath, View,
};
use calve_iceberg::{DataFile, FileFormat};
use calve_sql::Session;
use calve_storage::{Storage, redact};
use clap::Args;
use futures::{StreamExt, stream};
use tokio::runtime::Handle;

use super::{Home, storage};
use crate::error::{Error, Result};
use crate::options::{SECRET_KEY, secret};
use crate::output::{note, printable};

const AT_ONCE: usize = 16;
/// Each holds a row group in memory.
const READ_AT_ONCE: usize = 2;

#[derive(Args)]
pub(crate) struct CheckArgs {
    /// The tables and views to check [default: all but the external ones]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Also decode every page of every Parquet file
    #[arg(long, env = "CALVE_DEEP", value_parser = clap::builder::BoolishValueParser::new())]
    deep: bool,
    #[command(flatten)]
    home: Home,
}

pub(crate) async fn check(args: CheckArgs, io: Handle) -> Result<()> {
    let store = args.home.store(&io, false).await?;
    let options = CatalogOptions { secret_key: secret(SECRET_KEY)?, ..CatalogOptions::default() };
    let catalog = Catalog::open_existing(store, storage(&io), args.home.warehouse(), options).await?;
    let (session, view) = (Session::new(Principal::admin()), catalog.view(&Principal::admin()).await?);
    let paths = match args.tables.is_empty() {
        true => all_tables(&view).await?,
        false => args.tables.iter().map(|name| session.table_path(name)).collect::<Result<_, _>>()?,
    };
    let (mut files, mut faults) = (0_u64, 0_u64);
    for path in &paths {
        let mut report = |fault: String| {
            faults += 1;
            // The exit code tells of the faults, whether or not anybody reads their list.
            let _ = writeln!(stdout(), "{}", printable(&format!("{path}: {fault}")));
        };
        // A check can outlast the history that the store keeps.
        let table = match catalog.view(&session.principal).await?.relation(path, Privileges::ANY).await {
            Ok(Relation::Table(table)) => table,
            Ok(Relation::View(_) | Relation::Stream(_)) => {
                files += 1;
                continue;
            }
            Err(calve_catalog::Error::NotFound(_)) if args.tables.is_empty() => continue,
            Err(error @ calve_catalog::Error::NotFound(_)) => return Err(error.into()),
            Err(error) => {
                report(error.to_string());
                continue;
            }
        };
        files += 1;
        let visit = async |named: Vec<Named>| {
            files += named.len() as u64;
            let checks = stream::iter(named).map(|named| fault_of(Arc::clone(&catalog), named, args.deep));
            let mut found = checks.map(tokio::spawn).buffered(if args.deep { READ_AT_ONCE } else { AT_ONCE });
            while let Some(fault) = found.next().await {
                fault.unwrap_or_else(|error| Some(error.to_string())).map(&mut report);
            }
        };
        catalog.walk_files(&table, visit).await;
    }
    catalog.close().await;
    let summary = format!("checked {files} files of {} tables and views", paths.len());
    if faults > 0 {
        return Err(Error::Faults { summary, faults });
    }
    note(format_args!("{summary}, and found no fault"));
    Ok(())
}

async fn all_tables(view: &View) -> Result<Vec<TablePath>> {
    let mut paths = Vec::new();
    for database in view.databases().await?.into_iter().map(|info| Ident::exact(info.name)) {
        for schema in view.schemas(&database).await? {
            let schema = SchemaPath { database: database.clone(), schema: Ident::exact(schema.name) };
            let own = view
                .tables(&schema)
                .await?
                .into_iter()
                .filter(|info| info.external.is_none() && info.ties.remote().is_none());
            let views = view.list(&ObjectPath::Schema(schema.clone()), ObjectKind::View).await?;
            paths.extend(own.chain(views).map(|info| schema.table(Ident::exact(info.name))));
        }
    }
    Ok(paths)
}

async fn fault_of(catalog: Arc<Catalog>, named: Named, is_deep: bool) -> Option<String> {
    let (fault, snapshot) = match named {
        Named::Read => return None,
        Named::Fault(error, snapshot) => (error.to_string(), snapshot),
        Named::File(file, snapshot) => (check_file(catalog.storage(), &file, is_deep).await.err()?, snapshot),
        Named::Statistics(file) => (
            check_size(catalog.storage(), &file.statistics_path, file.file_size_in_bytes).await.err()?,
            file.snapshot_id,
        ),
    };
    Some(format!("{fault} (snapshot {snapshot})"))
}

async fn check_size(storage: &Storage, location: &str, recorded: i64) -> Result<u64, String> {
    match storage.head(location).await.map_err(|error| error.to_string())?.size {
        size if size == recorded.cast_unsigned() => Ok(size),
        size => Err(format!("{} has {size} bytes, and the table records {recorded}", redact(location))),
    }
}

async fn check_file(storage: &Storage, file: &DataFile, is_deep: bool) -> Result<(), String> {
    let size = check_size(storage, &file.path, file.size).await?;
    if file.format != FileFormat::Parquet {
        return Ok(());
    }
    match calve_worker::source::parquet_rows(storage, &file.path, size, is_deep).await {
        Ok(rows) if rows == file.record_count.cast_unsigned() => Ok(()),
        Ok(rows) => Err(format!("{} has {rows} rows, and the table records {}", redact(&file.path), file.record_count)),
        Err(error) => Err(format!("{}: {error}", redact(&file.path))),
    }
}
