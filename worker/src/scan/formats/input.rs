//! What the Avro and ORC readers share: a file's bytes, its fields, and what can be wrong with it.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;

use arrow::datatypes::{DataType, Field, TimeUnit};
use bytes::Bytes;
use calve_iceberg::Schema;
use datafusion::common::{DataFusionError, Result};
use object_store::ObjectStoreExt;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::Object;
use crate::external;
use crate::panic::unless_it_panics;

/// The scan adds the file's name.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("the file is truncated or corrupt: {0}")]
    Corrupt(String),
    #[error("{0} is not supported")]
    Unsupported(String),
}

pub(super) fn corrupt(reason: impl Display) -> DataFusionError {
    // A library may quote a whole schema, and an error has to fit a gRPC trailer.
    external(Fault::Corrupt(format!("{:.300}", reason.to_string())))
}

pub(super) fn unsupported(what: impl Display) -> DataFusionError {
    external(Fault::Unsupported(format!("{:.300}", what.to_string())))
}

/// Runs a library's decoder. `orc-rust` reports a chunk that does not decompress only by panicking.
pub(super) fn decode<T, E: Display>(decoder: impl FnOnce() -> Result<T, E>) -> Result<T> {
    unless_it_panics(decoder).ok_or_else(|| corrupt("its data cannot be decompressed or decoded"))?.map_err(corrupt)
}

/// A file whose real size is known.
pub(super) struct Input {
    object: Object,
    pub(super) size: u64,
}

impl Input {
    pub(super) async fn open(object: Object) -> Result<Self> {
        Ok(Self { size: object.store.head(&object.path).await?.size, object })
    }

    /// Gives exactly the bytes asked for. Ranges are checked first, since they come from the file.
    pub(super) async fn fetch_all(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.size) {
            return Err(corrupt("it ends before its data does"));
        }
        let filled: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
        let mut fetched = self.object.store.get_ranges(&self.object.path, &filled).await?.into_iter();
        let next = |range: &Range<u64>| {
            let bytes = if range.is_empty() { Some(Bytes::new()) } else { fetched.next() };
            self.object.meter.read(range.end - range.start);
            bytes
                .filter(|bytes| bytes.len() as u64 == range.end - range.start)
                .ok_or_else(|| corrupt("it shrank while it was read"))
        };
        ranges.iter().map(next).collect()
    }

    pub(super) async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.fetch_all(&[range]).await?.pop().unwrap_or_default())
    }
}

/// Every field may hold nulls: whether it must not is for the table to say.
pub(super) fn field(name: &str, data_type: DataType, id: Option<i32>) -> Field {
    let id = id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
    Field::new(name, data_type, true).with_metadata(HashMap::from_iter(id))
}

pub(super) fn map_of(key: Field, value: Field) -> DataType {
    DataType::Map(Field::new_struct("key_value", vec![key.with_nullable(false), value], false).into(), false)
}

pub(super) fn timestamp(unit: TimeUnit, is_instant: bool) -> DataType {
    DataType::Timestamp(unit, is_instant.then(|| "+00:00".into()))
}

/// The depth of a type's children. The file's root and a variant's struct take a level each that a table does not count.
pub(super) fn deeper(depth: usize) -> Result<usize> {
    if depth >= Schema::MAX_DEPTH + 2 {
        return Err(unsupported(format!("a type that nests more than {} deep", Schema::MAX_DEPTH)));
    }
    Ok(depth + 1)
}

#[cfg(test)]
pub(super) mod testing {
    use std::ops::Range;
    use std::sync::Arc;

    use arrow::array::RecordBatch;
    use datafusion::common::Result;
    use futures::TryStreamExt;
    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;

    use crate::scan::formats::{Object, Run, Sequential};
    use crate::scan::meter::Meter;

    pub(crate) const BATCH_SIZE: usize = 100;

    pub(in crate::scan::formats) async fn object(bytes: &[u8]) -> Object {
        let meter = Meter::default();
        let object = Object { store: Arc::new(InMemory::new()), path: "file".into(), meter };
        object.store.put(&object.path, bytes.to_vec().into()).await.unwrap();
        object
    }

    pub(in crate::scan::formats) async fn runs(
        file: Box<dyn Sequential>,
        columns: &[usize],
        bytes: Range<u64>,
    ) -> Result<Vec<Run>> {
        file.read(columns, bytes, BATCH_SIZE).try_collect().await
    }

    /// Every column and row, with the positions checked.
    pub(in crate::scan::formats) async fn all(file: Box<dyn Sequential>) -> Result<Vec<RecordBatch>> {
        let columns: Vec<_> = (0..file.fields().len()).collect();
        let (mut batches, mut next) = (Vec::new(), 0);
        for Run { position, batch } in runs(file, &columns, 0..u64::MAX).await? {
            assert_eq!(position, next);
            assert!((1..=BATCH_SIZE).contains(&batch.num_rows()));
            next += batch.num_rows() as u64;
            batches.push(batch);
        }
        Ok(batches)
    }

    pub(crate) fn count(batches: &[RecordBatch]) -> usize {
        batches.iter().map(RecordBatch::num_rows).sum()
    }
}
