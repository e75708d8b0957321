//! The statements on files: `COPY` in either direction, `LIST`, `REMOVE`, and the server's side of `PUT`.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use calve_catalog::Privileges;
use calve_proto::v1::PutFile;
use calve_storage::Upload;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Place, StagedFile, Wanted};
use crate::outcome::counted;
use crate::parse::{FileStatement, Given, Location};
use crate::statements::listing::Listing;
use crate::{Engine, Error, Outcome, Result, Session, load};

const DELETES_AT_ONCE: usize = 8;

pub(crate) fn run<'a>(
    engine: &'a Engine,
    session: &'a Session,
    statement: &'a FileStatement,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        match statement {
            FileStatement::CopyIn(copy) => load::run(engine, session, copy).await,
            FileStatement::CopyOut(copy) => super::unload::run(engine, session, copy).await,
            FileStatement::List(location, pattern) => {
                let (place, files) = find(engine, session, location, pattern.as_ref(), Privileges::READ_STAGE).await?;
                Ok(Outcome::Rows(listing(&files, &|file| place.shown(&file.path))?.into()))
            }
            FileStatement::Remove(location, pattern) => remove(engine, session, location, pattern.as_ref()).await,
            FileStatement::Put(_) => {
                Err(Error::unsupported("PUT through a driver (use `calve sql`, or the Stages service)"))
            }
        }
    })
}

/// The columns of the result, if the statement only reads.
pub(crate) fn describe<'a>(
    engine: &'a Engine,
    session: &'a Session,
    statement: &'a FileStatement,
) -> BoxFuture<'a, Result<Option<SchemaRef>>> {
    Box::pin(async move {
        Ok(match statement {
            FileStatement::CopyIn(copy) if statement.only_reads() => Some(load::describe(engine, session, copy).await?),
            FileStatement::List(..) => Some(listing(&[], &|file| file.path.clone())?.schema()),
            _ => None,
        })
    })
}

/// The files that `LIST` or `REMOVE` names.
async fn find(
    engine: &Engine,
    session: &Session,
    location: &Location,
    pattern: Option<&String>,
    needed: Privileges,
) -> Result<(Place, Vec<StagedFile>)> {
    let view = engine.catalog.view(&session.principal).await?;
    let place = Place::of(&view, session, location, needed, &mut Given::default()).await?;
    let files = place.list(&Wanted::new(None, pattern.cloned())?, true).await?;
    Ok((place, files))
}

fn listing(files: &[StagedFile], name: &dyn Fn(&StagedFile) -> String) -> Result<RecordBatch> {
    Listing::of(files)
        .text("name", name)
        .count("size", |file| Some(file.info.size))
        .maybe_text("etag", |file| file.info.etag.as_deref().map(|etag| etag.trim_matches('"')))
        .time("last_modified", |file| file.info.modified_ms)
        .finish()
}

async fn remove(engine: &Engine, session: &Session, location: &Location, pattern: Option<&String>) -> Result<Outcome> {
    if session.principal.in_transaction() {
        return Err(Error::unsupported("REMOVE in a transaction, which could not take it back,"));
    }
    let (place, files) = find(engine, session, location, pattern, Privileges::WRITE_STAGE).await?;
    delete(&place, files.iter().map(|file| file.info.location.clone()).collect()).await?;
    let removed = files.len() as u64;
    Ok(Outcome::Done { message: format!("{} removed", counted(removed, "file")), rows: Some(removed) })
}

pub(crate) async fn delete(place: &Place, locations: Vec<String>) -> Result<()> {
    let deletes = stream::iter(locations).map(|location| async move { place.storage.delete(&location).await });
    Ok(deletes.buffer_unordered(DELETES_AT_ONCE).try_collect().await?)
}

/// A file on its way to a stage. It appears when it is finished, and not at all if this is dropped.
pub struct Putting(Upload);

impl Putting {
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        Ok(self.0.write(bytes).await?)
    }

    /// Gives its size.
    pub async fn finish(mut self) -> Result<u64> {
        Ok(self.0.finish().await?.1)
    }
}

impl Engine {
    /// Nothing if the stage has a file of that name, which is to stay.
    pub fn put<'a>(&'a self, session: &'a Session, file: &'a PutFile) -> BoxFuture<'a, Result<Option<Putting>>> {
        Box::pin(async move {
            let location @ Location::Stage { .. } = Location::parse(&file.folder)? else {
                return Err(Error::option("PUT", "files go to a stage, as in @inbox/may"));
            };
            if file.name.is_empty() || file.name.contains('/') {
                return Err(Error::option("PUT", "a file's name must not be empty, or have a slash"));
            }
            let view = self.catalog.view(&session.principal).await?;
            let place = Place::of(&view, session, &location, Privileges::WRITE_STAGE, &mut Given::default()).await?;
            let location = place.location(&place.path_of(&file.name)?);
            match place.storage.head(&location).await {
                Ok(_) if !file.overwrite => Ok(None),
                Ok(_) | Err(calve_storage::Error::NotFound { .. }) => {
                    Ok(Some(Putting(place.storage.upload(location)?)))
                }
                Err(error) => Err(error.into()),
            }
        })
    }
}
