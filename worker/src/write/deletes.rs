//! Writes the delete files of merge-on-read: deletion vectors, or before format version 3, position deletes.
//!
//! Each belongs to one data file, and holds all of its deleted positions. So a file has one at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use calve_iceberg::puffin::PuffinFile;
use calve_iceberg::{DataFile, FileContent, FileFormat};
use calve_storage::Storage;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, ScalarValue};
use futures::{Stream, TryStreamExt};
use roaring::RoaringTreemap;
use uuid::Uuid;

use super::Layout;
use super::file::OpenFile;
use crate::external;

const PUFFIN_BYTES: usize = 32 << 20;
const BATCH_ROWS: usize = 8192;
const CONCURRENT_FILES: usize = 8;

/// The deleted positions of one data file.
pub struct Deleted {
    /// The entry that the delete file gets, with `referenced_data_file`, `spec_id` and `partition` filled in.
    pub entry: DataFile,
    pub positions: RoaringTreemap,
}

impl Deleted {
    fn data_file(&self) -> &str {
        self.entry.referenced_data_file.as_deref().unwrap_or_default()
    }
}

pub async fn vectors(
    storage: &Storage,
    table: &Layout,
    mut deleted: impl Stream<Item = Result<Deleted>> + Unpin,
) -> Result<Vec<DataFile>> {
    let (mut written, mut puffin, mut entries) = (Vec::new(), PuffinFile::default(), Vec::new());
    loop {
        let next = deleted.try_next().await?;
        if !entries.is_empty() && (next.is_none() || puffin.len() >= PUFFIN_BYTES) {
            let path = format!("{}/data/{}-deletes.puffin", table.location.trim_end_matches('/'), Uuid::now_v7());
            let mut upload = storage.upload(path).map_err(external)?;
            upload.write(std::mem::take(&mut puffin).finish().into()).await.map_err(external)?;
            let (path, size) = upload.finish().await.map_err(external)?;
            written.extend(entries.drain(..).map(|entry| DataFile { path: path.clone(), size: size as i64, ..entry }));
        }
        let Some(mut next) = next else { return Ok(written) };
        next.positions.optimize();
        let blob = puffin.add_vector(next.data_file(), &next.positions);
        entries.push(DataFile {
            content: FileContent::PositionDeletes,
            format: FileFormat::Puffin,
            record_count: next.positions.len() as i64,
            content_offset: Some(blob.start as i64),
            content_size: Some((blob.end - blob.start) as i64),
            ..next.entry
        });
    }
}

pub async fn position_files(
    storage: &Storage,
    table: &Layout,
    deleted: impl Stream<Item = Result<Deleted>>,
) -> Result<Vec<DataFile>> {
    let layout = table.for_position_deletes()?;
    let files = deleted.map_ok(|deleted| {
        let task = SpawnedTask::spawn(position_file(storage.clone(), Arc::clone(&layout), deleted));
        async { task.await.map_err(external)? }
    });
    files.try_buffer_unordered(CONCURRENT_FILES).try_collect().await
}

async fn position_file(storage: Storage, layout: Arc<Layout>, deleted: Deleted) -> Result<DataFile> {
    let paths = ScalarValue::Utf8View(Some(deleted.data_file().to_owned())).to_array_of_size(BATCH_ROWS)?;
    let mut positions = deleted.positions.into_iter();
    let mut next = || {
        let some: Vec<i64> = positions.by_ref().take(BATCH_ROWS).map(|position| position as i64).collect();
        layout.conform(&[paths.slice(0, some.len()), Arc::new(Int64Array::from(some)) as ArrayRef])
    };
    let mut batch = next()?;
    let mut file = OpenFile::create(&layout, &storage, &[], false)?;
    while batch.num_rows() > 0 {
        file.write(&batch).await?;
        batch = next()?;
        tokio::task::yield_now().await;
    }
    let DataFile { path, format, record_count, size, metrics, split_offsets, .. } = file.finish().await?;
    let content = FileContent::PositionDeletes;
    Ok(DataFile { content, path, format, record_count, size, metrics, split_offsets, ..deleted.entry })
}
