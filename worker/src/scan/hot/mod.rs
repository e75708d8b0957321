//! Reads the row groups that are in frequent use from decoded columns, and the others from their file.
//!
//! What is kept is a table's column for all rows of a group, before deletes, so it serves every snapshot and filter.

mod cache;

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_proto::plan::{TableFile, TableFormat};
use datafusion::common::Result;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::task::coop::consume_budget;

pub(crate) use self::cache::ColumnCache;
use self::cache::{Column, Key};
use super::ahead::read_ahead;
use super::file::{self, Batches, Rows};
use super::formats::{Group, ParquetFile};
use super::packed::Packed;
use super::parts::Part;
use super::reader::{DataFile, Reader};
use crate::integers::Picked;
use crate::{Runtime, batch_of, external};

/// A remote task is read in up to so many parts, so that the next can be fetched while one is decoded.
const MOST_PARTS: usize = 32;

/// The columns of one row group, as far as they are at hand.
type Columns = Vec<Option<Arc<Column>>>;

struct Hot {
    data: DataFile,
    parquet: ParquetFile,
    cache: Arc<ColumnCache>,
    /// For each column.
    digests: Vec<u128>,
    batch_size: usize,
    may_fill: bool,
}

pub(super) async fn read(data: DataFile) -> Result<Batches> {
    if data.file.format() != TableFormat::Parquet || data.fields.is_empty() {
        return data.decode(Rows::default()).await;
    }
    let Reader { scan, context, meter, reads_ahead, .. } = &data.reader;
    let parquet = file::open_parquet(&data.entry(), !scan.hints.is_empty(), context, meter).await?;
    let (cache, batch_size) = (Arc::clone(Runtime::of(context)?.columns()), context.session_config().batch_size());
    let groups = parquet.groups_in(&data.bytes());
    let (ahead, most_in_part) = if *reads_ahead { (2, groups.len().div_ceil(MOST_PARTS)) } else { (1, usize::MAX) };
    // A scan that wants only a few rows must not wait for a whole row group.
    let may_fill = scan.limit.is_none() && data.schema.fields().iter().all(|field| !field.data_type().is_nested());
    let hot = Arc::new(Hot { digests: digests(&data, batch_size)?, data, parquet, cache, batch_size, may_fill });

    let is_hot = |group: &Group| hot.cache.serves(&hot.keys(group.index), may_fill);
    let mut parts: Vec<(bool, Vec<Group>)> = Vec::new();
    for (is_hot, group) in groups.into_iter().map(|group| (is_hot(&group), group)) {
        match parts.last_mut() {
            Some((was_hot, part)) if *was_hot == is_hot && part.len() < most_in_part => part.push(group),
            _ => parts.push((is_hot, vec![group])),
        }
    }
    let ahead = ahead.min(parts.len());
    let read = move |(is_hot, groups): (bool, Vec<Group>)| {
        let hot = Arc::clone(&hot);
        let batches = async move { if is_hot { hot.serve(groups) } else { hot.decode(&groups).await } };
        batches.try_flatten_stream().boxed()
    };
    Ok(read_ahead(stream::iter(parts).map(read), ahead))
}

/// Of all that a column's values depend on beside the file's bytes.
fn digests(data: &DataFile, batch_size: usize) -> Result<Vec<u128>> {
    let TableFile { edition, path, sequence_number, first_row_id, partition, .. } = &data.file;
    let (partition, mapping) = (partition.iter().sorted().collect_vec(), &data.reader.scan.name_mapping);
    let file = (&data.task.location, edition, path, sequence_number, first_row_id, partition, mapping, batch_size);
    let mut hasher = blake3::Hasher::new();
    serde_json::to_writer(&mut hasher, &file).map_err(external)?;
    let digest = |field| {
        let (mut hasher, mut digest) = (hasher.clone(), [0; 16]);
        let written = match Part::behind(field, &data.reader.scan.parts) {
            Some(part) => serde_json::to_writer(&mut hasher, &part.identity()),
            None => serde_json::to_writer(&mut hasher, field),
        };
        written.map_err(external)?;
        hasher.finalize_xof().fill(&mut digest);
        Ok(u128::from_le_bytes(digest))
    };
    data.fields.iter().map(digest).collect()
}

impl Hot {
    fn keys(&self, group: usize) -> Vec<Key> {
        self.digests.iter().map(|&digest| (digest, group)).collect()
    }

    async fn decode(self: Arc<Self>, groups: &[Group]) -> Result<Batches> {
        let this = Arc::clone(&self);
        let note = move |group| this.cache.note_decoded(&this.keys(group));
        let on_decoded = self.may_fill.then(|| Arc::new(note) as _);
        self.data.decode(Rows { groups: Some(groups.to_vec()), on_decoded, ..Rows::default() }).await
    }

    fn serve(self: Arc<Self>, groups: Vec<Group>) -> Result<Batches> {
        let (data, count) = (&self.data, groups.len());
        let hints = data.without_nans(&data.reader.scan.hints);
        let groups = file::matching_groups(&self.parquet, &data.wanted(), hints, groups)?;
        data.reader.meter.row_groups_skipped(count - groups.len());
        Ok(stream::iter(groups).then(move |group| Arc::clone(&self).serve_group(group)).try_flatten().boxed())
    }

    async fn serve_group(self: Arc<Self>, group: Group) -> Result<Batches> {
        consume_budget().await;
        let (sieve, meter) = (&self.data.reader.sieve, &self.data.reader.meter);
        let mut columns: Columns = self.keys(group.index).iter().map(|key| self.cache.get(key)).collect();
        let pieces = 0..((group.rows.end - group.rows.start) as usize).div_ceil(self.batch_size);
        if !self.fill(&group, &mut columns, sieve.columns()?).await? {
            return self.decode(&[group]).await;
        }
        // The other columns are worth decoding only if some row passes.
        let passes = |piece| Ok(self.pick(&group, &columns, piece)?.count() > 0);
        let first = pieces.clone().map(passes).find_position(|passes: &Result<bool>| !matches!(passes, Ok(false)));
        let Some((first, passes)) = first else {
            meter.row_group_from_cache();
            return Ok(stream::empty().boxed());
        };
        if passes? && !self.fill(&group, &mut columns, (0..self.digests.len()).collect()).await? {
            return self.decode(&[group]).await;
        }
        meter.row_group_from_cache();
        let batches = (first..pieces.end).filter_map(move |piece| self.batch(&group, &columns, piece).transpose());
        Ok(stream::iter(batches).boxed())
    }

    fn pick(&self, group: &Group, columns: &Columns, piece: usize) -> Result<Picked> {
        let start = group.rows.start + (piece * self.batch_size) as u64;
        let rows = start..group.rows.end.min(start + self.batch_size as u64);
        let piece = columns.iter().map(|column| column.as_ref()?.pieces.get(piece)).collect_vec();
        let mut picked = self.data.reader.sieve.pick(&piece, (rows.end - start) as usize, true)?;
        if let Some(live) = (picked.count() > 0).then(|| self.data.deleted.live(&rows)).flatten() {
            picked.keep(|row| live.value(row));
        }
        Ok(picked)
    }

    fn batch(&self, group: &Group, columns: &Columns, piece: usize) -> Result<Option<RecordBatch>> {
        let picked = self.pick(group, columns, piece)?;
        if picked.count() == 0 {
            return Ok(None);
        }
        let arrays = columns.iter().flatten().map(|column| column.pieces[piece].unpack(&picked)).try_collect()?;
        Ok(Some(batch_of(Arc::clone(&self.data.schema), arrays, picked.count())?))
    }

    /// Decodes and keeps those of the `wanted` columns that are missing. Says whether there was room.
    async fn fill(&self, group: &Group, columns: &mut Columns, mut wanted: Vec<usize>) -> Result<bool> {
        wanted.retain(|&index| columns[index].is_none());
        if wanted.is_empty() {
            return Ok(true);
        }
        let (data, keys) = (&self.data, self.keys(group.index));
        let fields = wanted.iter().map(|&index| data.fields[index].clone()).collect_vec();
        let rows = Rows { groups: Some(vec![group.clone()]), ..Rows::default() };
        let wanted_fields = data.wanting(&fields, data.reader.scan.schema_of(&fields)?);
        let mut batches =
            file::read(data.entry(), wanted_fields, rows, &data.reader.context, &data.reader.meter).await?;

        let mut filled = wanted.iter().map(|_| self.cache.empty_column()).collect_vec();
        let mut left = (group.rows.end - group.rows.start) as usize;
        while let Some(batch) = batches.try_next().await? {
            // All columns must be cut at the same rows.
            if batch.num_rows() != left.min(self.batch_size) {
                return Ok(false);
            }
            left -= batch.num_rows();
            for (column, array) in filled.iter_mut().zip(batch.columns()) {
                column.push(Packed::new(Arc::clone(array))?);
            }
            if filled.iter().map(|column| column.bytes).sum::<usize>() > self.cache.most_per_group() {
                self.cache.note_too_large(&keys);
                return Ok(false);
            }
            if !self.cache.make_room() {
                return Ok(false);
            }
            consume_budget().await;
        }
        for (index, column) in wanted.into_iter().zip(filled) {
            columns[index] = Some(self.cache.keep(keys[index], column));
        }
        Ok(true)
    }
}
