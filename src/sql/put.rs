//! `PUT`, which sends files of this machine to a stage.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use calve_proto::v1::put_request::Part;
use calve_proto::v1::{Finish, PutFile, PutRequest, PutResponse};
use calve_sql::Put;
use flate2::Compression;
use flate2::read::GzEncoder;
use futures::StreamExt;
use itertools::Itertools;
use tokio::sync::mpsc;

use super::connection::{Connection, Link};
use crate::error::{Error, Result};

const PIECE_BYTES: u64 = 1 << 20;
/// These are compressed already.
const PACKED: [&str; 7] = ["gz", "zst", "bz2", "xz", "zip", "parquet", "avro"];

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn find(pattern: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = match Path::new(pattern).is_file() {
        true => vec![pattern.into()],
        false => glob::glob(pattern).map_err(io::Error::other)?.try_collect().map_err(io::Error::from)?,
    };
    paths.retain(|path: &PathBuf| !path.is_dir());
    match paths.iter().map(|path| file_name(path)).duplicates().next() {
        Some(name) => Err(io::Error::other(format!("two files are called {name}; put each in a folder of its own"))),
        None if paths.is_empty() => Err(io::Error::other("no file matches; for those in a folder, end it with /*")),
        None => Ok(paths),
    }
}

pub(super) async fn run(connection: &mut Connection, put: &Put) -> Result<RecordBatch> {
    let mut sent = Vec::new();
    for path in tokio::task::block_in_place(|| find(&put.files))
        .map_err(|cause| Error::Read { what: put.files.clone(), cause })?
    {
        let packs =
            put.compresses && !PACKED.iter().any(|it| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(it)));
        let (source, suffix) = (file_name(&path), if packs { ".gz" } else { "" });
        let file = PutFile { folder: put.folder.clone(), name: format!("{source}{suffix}"), overwrite: put.overwrites };
        sent.push((source, file.name.clone(), send(connection, file, path, packs).await?));
    }
    let texts = |values: Vec<&str>| Arc::new(StringArray::from(values)) as ArrayRef;
    Ok(RecordBatch::try_from_iter([
        ("source", texts(sent.iter().map(|(source, ..)| source.as_str()).collect())),
        ("target", texts(sent.iter().map(|(_, target, _)| target.as_str()).collect())),
        (
            "target_size",
            Arc::new(UInt64Array::from_iter(sent.iter().map(|(.., done)| (!done.was_skipped).then_some(done.size)))),
        ),
        (
            "status",
            texts(sent.iter().map(|(.., done)| if done.was_skipped { "SKIPPED" } else { "UPLOADED" }).collect()),
        ),
    ])?)
}

/// Without its last part, which follows only a whole read, the file does not appear.
async fn send(connection: &mut Connection, file: PutFile, path: PathBuf, packs: bool) -> Result<PutResponse> {
    let ((sender, mut parts), what) = (mpsc::channel(2), path.display().to_string());
    let reading = tokio::task::spawn_blocking(move || {
        let plain = File::open(path)?;
        let mut bytes: Box<dyn Read> =
            if packs { Box::new(GzEncoder::new(plain, Compression::fast())) } else { Box::new(plain) };
        loop {
            let mut piece = Vec::new();
            let is_last = bytes.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)? == 0;
            if sender.blocking_send(if is_last { Part::Finish(Finish {}) } else { Part::Data(piece) }).is_err()
                || is_last
            {
                return Ok(());
            }
        }
    });
    let sent = async move {
        match &mut connection.link {
            Link::Remote { stages, .. } => {
                let parts = futures::stream::iter([Part::File(file)])
                    .chain(futures::stream::poll_fn(move |context| parts.poll_recv(context)));
                Ok(stages.put(parts.map(|part| PutRequest { part: Some(part) })).await?.into_inner())
            }
            Link::Embedded(engine, session) => {
                let Some(mut putting) = engine.put(session, &file).await? else {
                    return Ok(PutResponse { was_skipped: true, size: 0 });
                };
                while let Some(part) = parts.recv().await {
                    let Part::Data(piece) = part else {
                        return Ok(PutResponse { was_skipped: false, size: putting.finish().await? });
                    };
                    putting.write(piece.into()).await?;
                }
                Ok(PutResponse::default())
            }
        }
    };
    let sent: Result<_> = sent.await;
    reading.await.map_err(io::Error::other).flatten().map_err(|cause| Error::Read { what, cause })?;
    sent
}
