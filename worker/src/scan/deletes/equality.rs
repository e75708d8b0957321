//! Equality deletes, as a hash table from each key to the newest sequence number that deleted it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use arrow::datatypes::DataType;
use arrow::row::{Row, RowConverter, Rows, SortField};
use calve_iceberg::Field;
use calve_proto::plan::DeleteFile;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use itertools::Itertools;
use parking_lot::Mutex;

use super::Loader;
use crate::scan::{nan, sql_schema};

pub(super) struct DeletedKeys {
    /// For each field of the key, the column that holds it, cut down to that field.
    key: Vec<Field>,
    converter: RowConverter,
    /// The keys that are too long for the table's entries.
    long_keys: Rows,
    table: HashTable<Deleted>,
    /// Sixteen bits or more for each key. It fits the processor's cache where the table does not, and spares most rows
    /// a look at the table.
    bloom: Vec<u64>,
    memory: MemoryReservation,
}

struct Deleted {
    hash: u64,
    key: Key,
    sequence_number: i64,
}

/// A key in Arrow's row format. One that lies in its entry saves two cache misses for every deleted row.
#[derive(PartialEq)]
enum Key {
    /// Padded with zeros. No row is the start of another, so that makes no two alike.
    Short([u8; 15]),
    /// An index into [`DeletedKeys::long_keys`].
    Long(usize),
}

impl Key {
    fn short(row: Row) -> Option<Self> {
        let mut bytes = [0; 15];
        bytes.get_mut(..row.data().len())?.copy_from_slice(row.data());
        Some(Self::Short(bytes))
    }

    fn is(&self, row: Row, long_keys: &Rows) -> bool {
        match self {
            Self::Short(_) => Self::short(row).as_ref() == Some(self),
            Self::Long(index) => long_keys.row(*index) == row,
        }
    }
}

/// A hash's word in a Bloom filter whose length is a power of two, and its bits there.
fn bloom_bits(hash: u64, words: usize) -> (usize, u64) {
    let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (hash as usize & (words - 1), 1 << (mixed >> 58) | 1 << (mixed >> 52 & 63) | 1 << (mixed >> 46 & 63))
}

pub(super) async fn load(loader: &Loader, key: Vec<Field>, files: Vec<DeleteFile>) -> Result<DeletedKeys> {
    let no_rows = RecordBatch::new_empty(sql_schema(&key)?);
    let types = no_rows.columns().iter().map(|column| SortField::new(comparable(column).data_type().clone()));
    let converter = RowConverter::new(types.collect())?;
    let (long_keys, table, bloom) = (converter.empty_rows(0, 0), HashTable::new(), Vec::new());
    let deleted = DeletedKeys { key, converter, long_keys, table, bloom, memory: loader.reservation() };
    let add = |loader: Loader, file: DeleteFile, deleted: Arc<Mutex<DeletedKeys>>| async move {
        let key = deleted.lock().key.clone();
        let mut batches = loader.read(&file, &key, loader.scan.name_mapping.as_deref()).await?;
        while let Some(batch) = batches.try_next().await? {
            deleted.lock().add(&batch, file.sequence_number)?;
        }
        Ok(())
    };
    let mut deleted = loader.gather(deleted, files, add).await?;
    let words = deleted.table.len().div_ceil(4).next_power_of_two();
    deleted.memory.try_grow(words * size_of::<u64>())?;
    deleted.bloom = vec![0; words];
    for (word, bits) in deleted.table.iter().map(|known| bloom_bits(known.hash, words)) {
        deleted.bloom[word] |= bits;
    }
    Ok(deleted)
}

impl DeletedKeys {
    fn add(&mut self, batch: &RecordBatch, sequence_number: i64) -> Result<()> {
        let columns = batch.columns().iter().map(comparable).collect_vec();
        let rows = self.converter.convert_columns(&columns)?;
        let Self { long_keys, table, memory, .. } = self;
        for (row, hash) in rows.iter().zip(hashes(&columns, batch.num_rows())?) {
            match table.entry(hash, |known| known.hash == hash && known.key.is(row, long_keys), |known| known.hash) {
                Entry::Occupied(mut known) => {
                    known.get_mut().sequence_number = known.get().sequence_number.max(sequence_number);
                }
                Entry::Vacant(free) => {
                    let key = Key::short(row).unwrap_or_else(|| {
                        long_keys.push(row);
                        Key::Long(long_keys.num_rows() - 1)
                    });
                    free.insert(Deleted { hash, key, sequence_number });
                }
            }
        }
        memory.try_resize(long_keys.size() + table.allocation_size())
    }
}

/// A set of equality deletes, as it applies to one data file.
pub(in crate::scan) struct KeyFilter {
    deleted: Arc<DeletedKeys>,
    /// The data file's. Only a delete with a greater one applies.
    sequence_number: i64,
}

impl KeyFilter {
    pub(super) fn new(deleted: Arc<DeletedKeys>, sequence_number: i64) -> Self {
        Self { deleted, sequence_number }
    }

    /// Adds the key's columns to those that are read, unless they are there, and says where they are.
    pub(in crate::scan) fn add_columns(&self, fields: &mut Vec<Field>) -> Vec<usize> {
        let place = |column: &Field| {
            let is_same = |field: &Field| field.id == column.id && field.field_type == column.field_type;
            fields.iter().position(is_same).unwrap_or_else(|| {
                fields.push(column.clone());
                fields.len() - 1
            })
        };
        self.deleted.key.iter().map(place).collect()
    }

    /// Which rows are left. Most are told by their hash alone; only the rest are encoded and compared.
    pub(in crate::scan) fn live(&self, batch: &RecordBatch, columns: &[usize]) -> Result<BooleanBuffer> {
        let DeletedKeys { converter, long_keys, table, bloom, .. } = &*self.deleted;
        let columns = columns.iter().map(|&index| comparable(batch.column(index))).collect_vec();
        let hashes = hashes(&columns, batch.num_rows())?;
        let is_suspect = |row: usize| {
            let (word, bits) = bloom_bits(hashes[row], bloom.len());
            bloom[word] & bits == bits
        };
        let suspects = BooleanArray::new(BooleanBuffer::collect_bool(hashes.len(), is_suspect), None);

        let columns: Vec<_> = columns.iter().map(|column| filter(column, &suspects)).try_collect()?;
        let mut live = BooleanBufferBuilder::new(hashes.len());
        live.append_n(hashes.len(), true);
        for (row, key) in suspects.values().set_indices().zip(&converter.convert_columns(&columns)?) {
            let found = table.find(hashes[row], |known| known.hash == hashes[row] && known.key.is(key, long_keys));
            live.set_bit(row, found.is_none_or(|known| known.sequence_number <= self.sequence_number));
        }
        Ok(live.finish())
    }
}

fn hashes(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(columns, &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

/// The key's field within its column, which is null wherever a struct around it is, with all NaNs made one.
fn comparable(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Struct(fields) if fields.len() == 1 => comparable(column.as_struct().column(0)),
        _ => nan::unified(Arc::clone(column)),
    }
}
