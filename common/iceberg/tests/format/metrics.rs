//! Metrics of real Parquet files.

use std::sync::Arc;

use ::arrow::array::{ArrayRef, Float64Array, RecordBatch, StructArray, new_null_array};
use ::arrow::datatypes::{DataType, Field as ArrowField};
use calve_iceberg::arrow::{conform, storage_schema};
use calve_iceberg::metrics::{MetricsCollector, split_offsets};
use calve_iceberg::*;
use parquet::arrow::ArrowWriter;
use parquet::basic::LogicalType;
use parquet::file::metadata::ParquetMetaData;

use crate::table::{properties, schema, text};

/// Writes a file of one column, with a row group for each array.
fn write(schema: &Schema, groups: &[ArrayRef], mode: &str) -> (MetricsCollector, ParquetMetaData) {
    let stored = Arc::new(storage_schema(schema).unwrap());
    let mut collector =
        MetricsCollector::new(schema, &properties(&[("write.metadata.metrics.default", mode)])).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), stored.clone(), None).unwrap();
    for group in groups {
        let batch = RecordBatch::try_new(stored.clone(), vec![conform(group, &schema.fields()[0]).unwrap()]).unwrap();
        collector.update(&batch);
        writer.write(&batch).unwrap();
        writer.flush().unwrap();
    }
    (collector, writer.close().unwrap())
}

fn arrays(type_name: &str, rows: &[Option<Datum>]) -> Vec<ArrayRef> {
    let array = |value: &Datum| value.to_array(&type_name.parse().unwrap()).unwrap();
    rows.iter().map(|row| row.as_ref().map_or_else(|| new_null_array(&DataType::Null, 1), array)).collect()
}

pub(crate) fn measure(type_name: &str, rows: &[Option<Datum>], mode: &str) -> Metrics {
    let (collector, footer) = write(&schema(&[type_name]), &arrays(type_name, rows), mode);
    collector.finish(&footer)
}

fn bounds(type_name: &str, rows: &[Option<Datum>], mode: &str) -> [Option<Vec<u8>>; 2] {
    let column = measure(type_name, rows, mode).get(1).unwrap().clone();
    [column.lower_bound, column.upper_bound]
}

#[test]
fn cut_upper_bounds_are_raised_or_left_out() {
    for (value, lower, upper) in [
        ("é€", "é€", Some("é€")),
        ("é€x", "é€", Some("é₭")),
        ("a\u{d7ff}x", "a\u{d7ff}", Some("a\u{e000}")),
        ("a\u{10ffff}x", "a\u{10ffff}", Some("b")),
        ("\u{10ffff}\u{10ffff}x", "\u{10ffff}\u{10ffff}", None),
    ] {
        assert_eq!(bounds("string", &[Some(text(value))], "truncate(2)"), [Some(lower.into()), upper.map(Vec::from)]);
    }
    assert_eq!(
        bounds("binary", &[Some(Datum::Bytes(vec![1, 255, 0]))], "truncate(2)"),
        [Some(vec![1, 255]), Some(vec![2])]
    );
}

#[test]
fn modes_are_honoured_whatever_parquet_cuts() {
    let (low, high) = ("a".repeat(200), "b".repeat(200));
    let rows = [Some(text(&high)), None, Some(text(&low))];
    assert_eq!(bounds("string", &rows, "full"), [Some(low.into()), Some(high.into())]);
    assert_eq!(bounds("string", &rows, "truncate(16)")[1], Some(format!("{}c", "b".repeat(15)).into()));
    assert_eq!(bounds("string", &rows, "counts"), [None, None]);
    assert_eq!(measure("string", &rows, "none"), Metrics::default());
}

#[test]
fn decimal_bounds_are_shortest_big_endian() {
    let rows = [Some(Datum::Decimal(128)), None, Some(Datum::Decimal(-128))];
    for type_name in ["decimal(9,2)", "decimal(18,2)", "decimal(38,2)"] {
        assert_eq!(bounds(type_name, &rows, "full"), [Some(vec![0x80]), Some(vec![0, 0x80])]);
    }
}

#[test]
fn nested_floats_count_nans_and_null_parents() {
    let floats: ArrayRef = Arc::new(Float64Array::from(vec![f64::NAN, 0.0, f64::NAN, 2.0, 9.0]));
    let nulls = Some(vec![true, true, false, true, false].into());
    let parents = StructArray::new(vec![ArrowField::new("f", DataType::Float64, false)].into(), vec![floats], nulls);
    let fields = vec![Field::new(2, "g", PrimitiveType::Float, false), Field::new(3, "f", PrimitiveType::Double, true)];
    let schema = Schema::new(0, vec![Field::new(1, "s", StructType { fields }, false)]);
    let (collector, footer) = write(&schema, &[Arc::new(parents)], "full");
    let column = collector.finish(&footer).get(3).unwrap().clone();
    assert_eq!((column.value_count, column.null_count, column.nan_count), (Some(5), Some(2), Some(1)));
    assert_eq!([column.lower_bound, column.upper_bound], [-0.0, 2.0].map(|v| Some(Datum::Double(v).to_bytes())));
}

#[test]
fn a_row_group_without_statistics_leaves_the_file_without_bounds() {
    let (collector, footer) =
        write(&schema(&["int"]), &arrays("int", &[Some(Datum::Int(1)), Some(Datum::Int(2))]), "full");
    let offsets = split_offsets(&footer);
    assert!(offsets.len() == 2 && offsets[0] == 4 && offsets[1] > 4, "{offsets:?}");
    let mut groups = footer.row_groups().to_vec();
    let chunk = &mut groups[1].columns_mut()[0];
    *chunk = chunk.clone().into_builder().clear_statistics().build().unwrap();
    let column =
        collector.finish(&ParquetMetaData::new(footer.file_metadata().clone(), groups)).get(1).unwrap().clone();
    assert_eq!((column.lower_bound, column.upper_bound, column.null_count), (None, None, None));
}

#[test]
fn files_have_field_ids_and_the_uuid_annotation() {
    let map = Type::map(0, PrimitiveType::String, 0, Type::list(0, PrimitiveType::Uuid, true), false);
    let schema = Schema::new(0, vec![Field::new(0, "m", map, false)]).with_fresh_ids();
    let (_, footer) = write(&schema, &arrays("int", &[None]), "full");
    let leaves = footer.file_metadata().schema_descr().columns();
    let found: Vec<_> = leaves
        .iter()
        .map(|leaf| format!("{} {}", leaf.path().string(), leaf.self_type().get_basic_info().id()))
        .collect();
    assert_eq!(found, ["m.key_value.key 2", "m.key_value.value.list.element 4"]);
    assert_eq!(leaves[1].logical_type_ref(), Some(&LogicalType::Uuid));
}
