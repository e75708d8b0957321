//! Position deletes and deletion vectors, as a bitmap for each data file.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use calve_iceberg::{MappedField, NameMapping, puffin, read_deletion_vector, reserved};
use calve_proto::plan::{DeleteFile, DeleteSet, TableFormat};
use datafusion::common::{Result, exec_err, internal_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::{GetOptions, GetRange};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::Loader;
use crate::external;
use crate::scan::file;

/// One set of delete files, as far as it concerns this worker's data files.
pub(super) struct Positions {
    /// By the path in the manifest, which a delete must spell exactly.
    targets: HashMap<String, Target>,
    memory: MemoryReservation,
}

struct Target {
    sequence_number: i64,
    deleted: RoaringTreemap,
}

/// The deleted positions of one data file.
#[derive(Default, Clone)]
pub(in crate::scan) struct DeletedRows(Vec<(Arc<Positions>, String)>);

impl DeletedRows {
    pub(super) fn add(&mut self, positions: Arc<Positions>, path: &str) {
        self.0.push((positions, path.to_owned()));
    }

    pub(super) fn all(&self) -> RoaringTreemap {
        let targets = self.0.iter().filter_map(|(positions, path)| positions.targets.get(path));
        targets.fold(RoaringTreemap::new(), |all, target| all | &target.deleted)
    }

    /// Which of these rows are left, unless all are.
    pub(in crate::scan) fn live(&self, rows: &Range<u64>) -> Option<BooleanBuffer> {
        let mut live = None;
        for target in self.0.iter().filter_map(|(positions, path)| positions.targets.get(path)) {
            let mut deleted = target.deleted.iter();
            deleted.advance_to(rows.start);
            // Advancing past a bitmap that is absent may stop short.
            for position in deleted.skip_while(|&at| at < rows.start).take_while(|&at| at < rows.end) {
                let live = live.get_or_insert_with(|| {
                    let mut all = BooleanBufferBuilder::new(0);
                    all.append_n((rows.end - rows.start) as usize, true);
                    all
                });
                live.set_bit((position - rows.start) as usize, false);
            }
        }
        live.map(|mut live| live.finish())
    }
}

/// `targets` are the data files' paths and sequence numbers.
pub(super) async fn load(loader: &Loader, targets: HashMap<String, i64>, set: DeleteSet) -> Result<Positions> {
    let target = |(path, sequence_number)| (path, Target { sequence_number, deleted: RoaringTreemap::new() });
    let mut positions = Positions { targets: targets.into_iter().map(target).collect(), memory: loader.reservation() };
    if let Some(bytes) = &set.positions {
        positions.add(&positions.only_target()?, i64::MAX, || Ok(RoaringTreemap::deserialize_from(&bytes[..])?))?;
    }
    let add = |loader: Loader, file: DeleteFile, positions: Arc<Mutex<Positions>>| async move {
        if file.format() == TableFormat::Puffin {
            return add_vector(&loader, &file, &positions).await;
        }
        let fields = reserved::position_delete_columns();
        // The specification fixes the names too, so a writer that left the ids out is understood.
        let mapping = NameMapping(fields.iter().map(|field| MappedField::named(field.id, &field.name)).collect());
        let mut batches = loader.read(&file, &fields, Some(&mapping)).await?;
        while let Some(batch) = batches.try_next().await? {
            positions.lock().add_batch(&batch, file.sequence_number)?;
        }
        Ok(())
    };
    loader.gather(positions, set.files, add).await
}

async fn add_vector(loader: &Loader, file: &DeleteFile, positions: &Mutex<Positions>) -> Result<()> {
    let path = positions.lock().only_target()?;
    let range = file.offset.zip(file.length).map(|(offset, length)| offset..offset.saturating_add(length));
    let object = file::object(&loader.context, &file.location, &loader.meter)?;
    let options = GetOptions { range: range.clone().map(GetRange::Bounded), ..GetOptions::default() };
    let reply = object.store.get_opts(&object.path, options).await?;
    let (fetched, memory) = (reply.range.clone(), loader.reservation());
    if range.as_ref().is_some_and(|range| *range != fetched) {
        return exec_err!("it ends before its deletion vector does");
    }
    memory.try_grow((fetched.end - fetched.start) as usize)?;
    let bytes = reply.bytes().await?;
    object.meter.read(bytes.len() as u64);
    let blob = match range {
        Some(_) => &bytes[..],
        None => {
            let found = puffin::find_vector(&bytes, &path).map_err(external)?;
            bytes.get(found.start as usize..found.end as usize).unwrap_or_default()
        }
    };
    let deleted = read_deletion_vector(blob, file.rows).map_err(external)?;
    positions.lock().add(&path, file.sequence_number, || Ok(deleted))
}

impl Positions {
    fn only_target(&self) -> Result<String> {
        let only = self.targets.keys().cloned().exactly_one();
        only.or_else(|_| internal_err!("a deletion vector was planned for several data files"))
    }

    fn add_batch(&mut self, batch: &RecordBatch, sequence_number: i64) -> Result<()> {
        let (paths, positions) = (batch.column(0).as_string_view(), batch.column(1).as_primitive::<Int64Type>());
        for (path, rows) in &(0..batch.num_rows()).chunk_by(|&row| paths.value(row)) {
            self.add(path, sequence_number, || {
                let position = |row| u64::try_from(positions.value(row));
                rows.map(position).try_collect().or_else(|_| exec_err!("it deletes a negative position of {path}"))
            })?;
        }
        Ok(())
    }

    /// A position delete applies to rows of its own commit, too.
    fn add(&mut self, path: &str, sequence_number: i64, rows: impl FnOnce() -> Result<RoaringTreemap>) -> Result<()> {
        if let Some(target) = self.targets.get_mut(path).filter(|target| target.sequence_number <= sequence_number) {
            let rows = rows()?;
            // A union is never larger than its parts together.
            self.memory.try_grow(rows.serialized_size())?;
            target.deleted |= rows;
        }
        Ok(())
    }
}
