//! Arrow columns on their way into a table and out of its files.

use std::sync::Arc;

use ::arrow::array::*;
use ::arrow::buffer::OffsetBuffer;
use ::arrow::compute::cast;
use ::arrow::datatypes::{DataType, Field as ArrowField, Int32Type, Schema as ArrowSchema, TimeUnit};
use ::arrow::util::display::{ArrayFormatter, FormatOptions};
use calve_iceberg::arrow::{conform, evolve, initial_default, schema_from_arrow, sql_field, sql_schema, storage_field};
use calve_iceberg::{Field, PrimitiveType as P, Result, StructType, Type};
use serde_json::json;

use crate::table::{assert_fails, schema};

pub(crate) fn show(array: &ArrayRef) -> String {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("null")).unwrap();
    (0..array.len()).map(|row| formatter.value(row).to_string()).collect::<Vec<_>>().join("; ")
}

fn store(array: impl Array, field: &Field) -> Result<String> {
    let stored = conform(&make_array(array.to_data()), field)?;
    assert_eq!(stored.data_type(), storage_field(field)?.data_type());
    Ok(show(&stored))
}

fn store_as(array: impl Array, type_name: &str) -> Result<String> {
    store(array, &schema(&[type_name]).fields()[0])
}

fn strings(values: &[&str]) -> StringArray {
    StringArray::from(values.to_vec())
}

fn record(fields: &[(&str, Vec<Option<i32>>)], valid: &[bool]) -> StructArray {
    let names: Vec<_> = fields.iter().map(|(name, _)| ArrowField::new(*name, DataType::Int32, true)).collect();
    let columns = fields.iter().map(|(_, values)| Arc::new(Int32Array::from(values.clone())) as ArrayRef).collect();
    StructArray::new(names.into(), columns, Some(valid.into()))
}

#[test]
fn numbers_round_and_never_overflow_silently() {
    assert_eq!(store_as(Float64Array::from(vec![2.5, -2.5, 0.4]), "int").unwrap(), "3; -3; 0");
    let decimals = || Decimal128Array::from(vec![1250, -1250]).with_precision_and_scale(9, 3).unwrap();
    assert_eq!(store_as(decimals(), "decimal(3,1)").unwrap(), "1.3; -1.3");
    assert_eq!(store_as(decimals().with_precision_and_scale(9, 2).unwrap(), "long").unwrap(), "13; -13");
    assert_eq!(store_as(strings(&[" 1.005 "]), "decimal(9,2)").unwrap(), "1.01");
    assert_fails(
        store_as(Int64Array::from(vec![1, 2, 1 << 40, 3]), "int"),
        "\"c1\": cannot convert '1099511627776' to int",
    );
    assert_fails(store_as(Float64Array::from(vec![f64::NAN]), "long"), "'NaN'");
    assert_fails(store_as(Float64Array::from(vec![1e300]), "float"), "'1e300'");
    assert_fails(store_as(decimals(), "decimal(2,2)"), "'1.250'");
    assert_fails(store_as(Int32Array::from(vec![20240101]), "date"), "cannot hold values of type Int32");
}

#[test]
fn text_is_parsed_or_refused() {
    let uuid = strings(&["F79C3E09-677c-4bbd-a479-3f349cb785e7"]);
    assert_eq!(store_as(uuid, "uuid").unwrap(), "f79c3e09677c4bbda4793f349cb785e7");
    assert_eq!(store_as(DictionaryArray::<Int32Type>::from_iter([Some("a"), None]), "string").unwrap(), "a; null");
    assert_eq!(store_as(strings(&["ab"]), "fixed[2]").unwrap(), "6162");
    assert_eq!(store_as(strings(&["2024-01-01 01:00:00+01:00"]), "timestamptz").unwrap(), "2024-01-01T00:00:00Z");
    for (type_name, value) in [
        ("int", "x"),
        ("decimal(9,2)", ""),
        ("decimal(9,2)", "-"),
        ("double", "1e999"),
        ("date", "2023-02-30"),
        ("boolean", "maybe"),
        ("uuid", "sixteen bytes!!!"),
        ("fixed[2]", "abc"),
    ] {
        assert_fails(store_as(strings(&[value]), type_name), &format!("cannot convert '{value}'"));
    }
}

#[test]
fn zones_are_relabelled_and_nanoseconds_floored() {
    for zone in ["UTC", "Asia/Tokyo"] {
        let nanos = || TimestampNanosecondArray::from(vec![-1]).with_timezone(zone);
        assert_eq!(store_as(nanos(), "timestamptz").unwrap(), "1969-12-31T23:59:59.999999Z");
        assert_eq!(store_as(nanos(), "timestamp").unwrap(), "1969-12-31T23:59:59.999999");
        assert_eq!(store_as(nanos(), "date").unwrap(), "1969-12-31");
    }
    assert_eq!(store_as(Date32Array::from(vec![1]), "timestamptz").unwrap(), "1970-01-02T00:00:00Z");
    assert_eq!(store_as(Time32SecondArray::from(vec![61]), "time").unwrap(), "00:01:01");
    assert_fails(store_as(TimestampSecondArray::from(vec![i64::MAX]), "timestamp"), "\"c1\": cannot convert");
}

#[test]
fn struct_fields_are_matched_by_name() {
    let fields = vec![Field::new(2, "a", P::Long, true), Field::new(3, "b", P::String, false)];
    let field = Field::new(1, "s", StructType { fields }, false);
    let swapped = record(&[("b", vec![Some(2), None]), ("A", vec![Some(1), None])], &[true, false]);
    assert_eq!(store(swapped, &field).unwrap(), "{a: 1, b: 2}; null");
    assert_eq!(store(record(&[("a", vec![Some(1)])], &[true]), &field).unwrap(), "{a: 1, b: null}");
    assert_fails(store(record(&[("a", vec![None])], &[true]), &field), "\"s.a\": it is required");
    assert_fails(store(record(&[("b", vec![None])], &[true]), &field), "\"s.a\": it is required");
    assert_fails(store(record(&[("c", vec![None])], &[true]), &field), "\"s.c\": the table has no such field");
    assert_fails(store(NullArray::new(1), &Field::new(1, "x", P::Int, true)), "\"x\": it is required");
}

#[test]
fn only_visible_list_items_are_judged() {
    let field = Field::new(1, "l", Type::list(2, P::Long, true), false);
    let item = Arc::new(ArrowField::new("item", DataType::Int32, true));
    let values = Arc::new(Int32Array::from(vec![None, Some(1), None, Some(2)]));
    let nulls = Some(vec![true, true, false, true].into());
    let lists = ListArray::new(item.clone(), OffsetBuffer::from_lengths([1; 4]), values.clone(), nulls.clone());
    assert_eq!(store(lists.slice(1, 3), &field).unwrap(), "[1]; null; [2]");
    assert_eq!(
        store(FixedSizeListArray::new(item.clone(), 1, values, nulls).slice(1, 3), &field).unwrap(),
        "[1]; null; [2]"
    );
    assert_eq!(store(cast(&lists.slice(1, 3), &DataType::LargeList(item)).unwrap(), &field).unwrap(), "[1]; null; [2]");
    assert_fails(store(lists, &field), "\"l.element\": it is required");
}

#[test]
fn nested_fields_are_read_by_id() {
    let table_field = |fields| Field::new(1, "m", Type::map(2, P::String, 3, StructType { fields }, true), false);
    let old = table_field(vec![Field::new(4, "a", P::Int, true), Field::new(5, "b", P::Int, false)]);
    let values = record(&[("a", vec![Some(1)]), ("b", vec![Some(2)])], &[true]);
    let map: ArrayRef = Arc::new(MapArray::new_from_strings(["k"].into_iter(), &values, &[0, 1]).unwrap());
    let (stored, stored_field) = (conform(&map, &old).unwrap(), storage_field(&old).unwrap());

    let new = table_field(vec![
        Field::new(6, "a", P::Int, false),
        Field::new(4, "renamed", P::Long, true),
        Field { initial_default: Some(json!("US")), ..Field::new(7, "c", P::String, true) },
    ]);
    let read = evolve(&stored, &stored_field, &new).unwrap();
    assert_eq!(show(&read), "{k: {a: null, renamed: 1, c: US}}");
    assert_eq!(read.data_type(), sql_field(&new).unwrap().data_type());

    let buffer = |map: &ArrayRef| map.as_map().values().as_struct().column(0).to_data().buffers()[0].as_ptr();
    assert_eq!(buffer(&evolve(&stored, &stored_field, &old).unwrap()), buffer(&stored));
    assert_fails(evolve(&map, &ArrowField::new("m", map.data_type().clone(), true), &new), "without field ids");
    assert_fails(evolve(&stored, &stored_field, &Field::new(1, "m", P::Int, false)), "cannot be read as int");
}

#[test]
fn a_struct_default_takes_its_fields_defaults() {
    let x = Field { initial_default: Some(json!([1, 2])), ..Field::new(2, "x", Type::list(3, P::Int, true), true) };
    let point = Field::new(1, "p", StructType { fields: vec![x] }, false);
    assert_eq!(show(&initial_default(&point, 1).unwrap()), "null");
    let point = Field { initial_default: Some(json!({})), ..point };
    assert_eq!(show(&initial_default(&point, 2).unwrap()), "{x: [1, 2]}; {x: [1, 2]}");
}

#[test]
fn schemas_convert_both_ways() {
    let infer = |data_type| schema_from_arrow(&ArrowSchema::new(vec![ArrowField::new("x", data_type, false)]));
    for (data_type, expected) in [
        (DataType::UInt32, "long"),
        (DataType::UInt64, "decimal(20, 0)"),
        (DataType::Decimal128(5, -2), "decimal(7, 0)"),
        (DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())), "timestamptz"),
        (DataType::Dictionary(DataType::Int8.into(), DataType::LargeUtf8.into()), "string"),
        (DataType::new_fixed_size_list(DataType::Int8, 2, false), "list<int>"),
    ] {
        assert_eq!(infer(data_type).unwrap().to_string(), format!("x: {expected}"));
    }
    assert_fails(infer(DataType::new_list(DataType::Null, true)), "\"x.element\": it holds only nulls");
    assert_fails(infer(DataType::Duration(TimeUnit::Second)), "\"x\": Iceberg has no interval");
    let table = schema(&["uuid", "fixed[16]", "time", "binary"]);
    assert_eq!(schema_from_arrow(&sql_schema(&table).unwrap()).unwrap(), table);
    let list = sql_field(&Field::new(1, "l", Type::list(2, P::String, true), true)).unwrap();
    assert_eq!(list, ArrowField::new("l", DataType::new_list(DataType::Utf8, true), false));
}
