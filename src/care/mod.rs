//! `calve backup`, `calve restore` and `calve check`, which open the catalog's store themselves.

mod check;

use std::path::PathBuf;
use std::sync::Arc;

use calve_catalog::{BackupError, BackupSummary};
use calve_storage::{Storage, StorageOptions, redact};
use calve_store::{SqliteStore, Store};
pub(crate) use check::{CheckArgs, check};
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use tokio::runtime::Handle;

use crate::error::Result;
use crate::etcd::Etcd;
use crate::options::{DEFAULT_WAREHOUSE, store_file};
use crate::output::note;

#[derive(Args)]
pub(crate) struct BackupArgs {
    /// The file to write
    file: PathBuf,
    /// Save a store that a restore has put out of use, in order to undo that restore
    #[arg(long, env = "CALVE_SUPERSEDED", value_parser = BoolishValueParser::new())]
    superseded: bool,
    #[command(flatten)]
    home: Home,
}

#[derive(Args)]
pub(crate) struct RestoreArgs {
    /// The file that `calve backup` wrote
    file: PathBuf,
    #[command(flatten)]
    home: Home,
}

/// Where a catalog is.
#[derive(Args)]
struct Home {
    /// The warehouse [default: ./warehouse, or with --etcd the catalog's own]
    #[arg(long, env = "CALVE_WAREHOUSE", value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    warehouse: Option<String>,
    #[command(flatten)]
    etcd: Etcd,
}

/// A typed folder beside `CALVE_ETCD` could mean either store, and a restore into the wrong one fences off the other.
pub(crate) fn check_store_is_clear(matches: &ArgMatches) -> Result<(), clap::Error> {
    let is_folder = matches.get_one::<String>("warehouse").is_some_and(|it| store_file(it).is_ok());
    let sources = ["warehouse", "etcd"].map(|id| matches.value_source(id));
    if is_folder && sources == [Some(ValueSource::CommandLine), Some(ValueSource::EnvVariable)] {
        let text = "--warehouse names a folder while CALVE_ETCD is set; \
                    type --etcd for the catalog in etcd, or unset the variable for the folder's own\n";
        return Err(clap::Error::raw(ErrorKind::ArgumentConflict, text));
    }
    Ok(())
}

impl Home {
    fn warehouse(&self) -> Option<&str> {
        self.warehouse.as_deref().or((!self.etcd.is_given()).then_some(DEFAULT_WAREHOUSE))
    }

    /// A mistyped folder must not become a new warehouse.
    async fn store(&self, io: &Handle, may_be_new: bool) -> Result<Arc<dyn Store>> {
        let Some(warehouse) = self.warehouse().filter(|_| !self.etcd.is_given()) else {
            return self.etcd.clone().connect(io).await;
        };
        let file = store_file(warehouse)?;
        let sign = if may_be_new { file.with_file_name(calve_storage::Marker::FILE_NAME) } else { file.clone() };
        if !sign.exists() {
            let error = match may_be_new {
                true => BackupError::OtherMarker { warehouse: warehouse.to_owned(), found: "has no marker" },
                false => BackupError::NoCatalog(format!("the folder {warehouse}")),
            };
            return Err(calve_catalog::Error::from(error).into());
        }
        Ok(Arc::new(SqliteStore::open(file).await?))
    }
}

fn storage(io: &Handle) -> Storage {
    Storage::new(StorageOptions::from_env(), io.clone())
}

pub(crate) async fn backup(BackupArgs { file, superseded, home }: BackupArgs, io: Handle) -> Result<()> {
    let store = home.store(&io, false).await?;
    let storage = (!superseded).then(|| storage(&io));
    let BackupSummary { warehouse, records } =
        calve_catalog::back_up(&*store, storage.as_ref(), home.warehouse(), &file).await?;
    note(format_args!("saved {records} records of the catalog of {} in {}", redact(&warehouse), file.display()));
    Ok(())
}

pub(crate) async fn restore(RestoreArgs { file, home }: RestoreArgs, io: Handle) -> Result<()> {
    let store = home.store(&io, true).await?;
    let restored = calve_catalog::restore(&*store, &storage(&io), home.warehouse(), &file).await?;
    let (warehouse, records) = (redact(&restored.warehouse), restored.records);
    note(format_args!(
        "restored {records} records of the catalog of {warehouse} into {store:?}; `calve check` tells whether the tables' files are all there"
    ));
    Ok(())
}
