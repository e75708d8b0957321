//! The writer on local disk, read back with the Parquet library.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, Int32Array, RecordBatch};
use arrow::datatypes::Int32Type;
use calve_iceberg::{
    DataFile, Datum, Field, FormatVersion, PartitionSpec, PrimitiveType, Schema, SortOrder, TableMetadata, Transform,
};
use calve_storage::{Storage, StorageOptions};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::collect;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::{Layout, Report, Writers};
use crate::{Limits, Runtime};

/// A table of two integers, `part` and `value`.
pub(super) fn table(location: &str, partitioned: bool, properties: &[(&str, &str)]) -> TableMetadata {
    let fields = [(1, "part"), (2, "value")].map(|(id, name)| Field::new(id, name, PrimitiveType::Int, true));
    let schema = Schema::new(0, fields.into());
    let spec = match partitioned {
        true => PartitionSpec::builder(&schema).add(1, Transform::Identity, None).unwrap().build().unwrap(),
        false => PartitionSpec::unpartitioned(),
    };
    let properties = properties.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    TableMetadata::create(schema, spec, SortOrder::unsorted(), location.to_owned(), properties, FormatVersion::V2, 0)
        .unwrap()
}

/// Writes the values `0..rows`, each in partition `value % partitions`, from two streams.
async fn write(table: &TableMetadata, rows: i32, partitions: i32, memory_limit: usize) -> Vec<DataFile> {
    write_with(Writers::PerNode(2), table, rows, partitions, memory_limit).await
}

async fn write_with(
    writers: Writers,
    table: &TableMetadata,
    rows: i32,
    partitions: i32,
    memory_limit: usize,
) -> Vec<DataFile> {
    let storage = Storage::new(StorageOptions::default(), tokio::runtime::Handle::current());
    let runtime = Runtime::new(storage, Limits { threads: 2, memory_limit, spill_dir: None }).unwrap();
    let state = runtime.configure(SessionStateBuilder::new(), "UTC").build();
    let batch = |start: i32| {
        let values = Int32Array::from_iter_values(start..rows.min(start + 5000));
        let parts: Int32Array = values.unary(|value| value % partitions);
        RecordBatch::try_from_iter([("a", Arc::new(parts) as _), ("b", Arc::new(values) as _)]).unwrap()
    };
    let streams = [0, 5000].map(|first| (first..rows).step_by(10_000).map(batch).collect::<Vec<_>>());
    let input = MemorySourceConfig::try_new_exec(&streams, streams[0][0].schema(), None).unwrap();
    let plan = super::plan(input, Layout::of(table, table.properties().clone()).unwrap(), writers).unwrap();
    let (mut files, mut reported) = (Vec::new(), 0);
    for batch in collect(plan, state.task_ctx()).await.unwrap() {
        for report in Report::from_batch(&batch).unwrap() {
            match report {
                Report::File(file) => files.push(*file),
                Report::Rows(rows) => reported += rows,
                other => panic!("a plain write reported {other:?}"),
            }
        }
    }
    assert_eq!(reported, rows as u64);
    files
}

/// Checks each file against its entry, and returns all values in order.
fn read(files: &[DataFile]) -> Vec<i32> {
    let mut values = Vec::new();
    for file in files {
        let before = values.len();
        let bytes = bytes::Bytes::from(std::fs::read(&file.path).unwrap());
        assert_eq!(bytes.len() as i64, file.size);
        for batch in ParquetRecordBatchReader::try_new(bytes, 8192).unwrap() {
            let batch = batch.unwrap();
            if let [Some(Datum::Int(part))] = file.partition[..] {
                assert!(batch.column(0).as_primitive::<Int32Type>().values().iter().all(|&value| value == part));
            }
            values.extend(batch.column(1).as_primitive::<Int32Type>().values());
        }
        assert_eq!((values.len() - before) as i64, file.record_count);
    }
    values.sort_unstable();
    values
}

#[tokio::test(flavor = "multi_thread")]
async fn files_roll_at_the_target_size() {
    let folder = tempfile::tempdir().unwrap();
    let table = table(folder.path().to_str().unwrap(), false, &[("write.target-file-size-bytes", "65536")]);
    let files = write(&table, 200_000, 1, 1 << 30).await;
    assert!(files.len() >= 8, "{} files", files.len());
    assert!(files.iter().all(|file| file.size < 2 * 65536));
    assert!(read(&files).into_iter().eq(0..200_000));
}

fn footer(file: &DataFile) -> ParquetMetaData {
    ParquetMetaDataReader::new().parse_and_finish(&std::fs::File::open(&file.path).unwrap()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn one_writer_on_two_threads_gives_up_a_dictionary_that_overflowed() {
    let folder = tempfile::tempdir().unwrap();
    let table = table(folder.path().to_str().unwrap(), false, &[]);
    let mut files = Vec::new();
    for distinct in [1000, 100_000] {
        let layout = Layout::of(&table, Default::default()).unwrap();
        let storage = Storage::new(StorageOptions::default(), tokio::runtime::Handle::current());
        let mut file = super::file::OpenFile::create(&layout, &storage, &[], true).unwrap();
        let values = Int32Array::from_iter_values(0..300_000);
        // In pairs, so that the first rows do not look distinct.
        let parts: Int32Array = values.unary(|value| value / 2 % distinct);
        file.write(&layout.conform(&[Arc::new(parts), Arc::new(values)]).unwrap()).await.unwrap();
        files.push(file.finish().await.unwrap());
    }
    let dictionaries = |file| -> Vec<bool> {
        let footer = footer(file);
        let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
        chunks.map(|chunk| chunk.dictionary_page_offset().is_some()).collect()
    };
    assert_eq!(dictionaries(&files[0]), [true, false, true, false]);
    assert_eq!(dictionaries(&files[1]), [true, false, false, false]);
    assert!(read(&files[1..]).into_iter().eq(0..300_000));
}

#[tokio::test(flavor = "multi_thread")]
async fn row_groups_end_at_their_size() {
    let folder = tempfile::tempdir().unwrap();
    let table = table(folder.path().to_str().unwrap(), false, &[("write.parquet.row-group-size-bytes", "30000")]);
    let files = write_with(Writers::One, &table, 60_000, 1, 1 << 30).await;
    let rows: Vec<_> = footer(&files[0]).row_groups().iter().map(|group| group.num_rows()).collect();
    assert!(files.len() == 1 && rows.len() >= 8 && rows.len() <= 12, "{rows:?}");
    assert!(read(&files).into_iter().eq(0..60_000));
}

#[tokio::test(flavor = "multi_thread")]
async fn more_partitions_than_open_files_or_memory_get_one_file_each() {
    let folder = tempfile::tempdir().unwrap();
    let table = table(folder.path().to_str().unwrap(), true, &[]);
    // The rows that wait for the sort take 7 MB, which the pool cannot hold.
    let files = write(&table, 600_000, 300, 6 << 20).await;
    let mut per_partition = BTreeMap::new();
    files.iter().for_each(|file| *per_partition.entry(format!("{:?}", file.partition)).or_insert(0) += 1);
    assert_eq!((per_partition.len(), files.len()), (300, 300));
    assert!(read(&files).into_iter().eq(0..600_000));
}

#[test]
fn fewer_files_are_open_at_once_when_variants_may_be_shredded_into_many_columns() {
    let open = |shreds: &str| {
        let schema = Schema::new(0, vec![Field::new(1, "v", PrimitiveType::Variant, false)]);
        let properties = [("write.parquet.shred-variants".to_owned(), shreds.to_owned())].into();
        let (spec, order) = (PartitionSpec::unpartitioned(), SortOrder::unsorted());
        super::files::most_open(&Layout::new(schema, spec, order, "/t".into(), properties).unwrap(), 128 << 20)
    };
    assert_eq!((open("false"), open("true")), (32, 1));
}
