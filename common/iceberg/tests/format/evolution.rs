//! Columns read from files of other schemas, layouts and writers.

use std::sync::Arc;

use ::arrow::array::*;
use ::arrow::buffer::OffsetBuffer;
use ::arrow::datatypes::{DataType, Field as ArrowField, Fields, Schema as ArrowSchema};
use calve_iceberg::arrow::{
    evolve, field_id, initial_default, schema_from_arrow, sql_field, sql_schema, storage_field, with_mapped_ids,
};
use calve_iceberg::{Datum, Field, NameMapping, PrimitiveType as P, Result, StructType, Type};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
use serde_json::{Value, json};

use crate::columns::show;
use crate::table::{assert_fails, schema};

fn read_as(array: impl Array, type_name: &str) -> Result<String> {
    let field = schema(&[type_name]).fields()[0].clone();
    read(&make_array(array.to_data()), &ArrowField::new("x", array.data_type().clone(), true), &field)
}

fn read(array: &ArrayRef, stored: &ArrowField, field: &Field) -> Result<String> {
    let read = evolve(array, stored, field)?;
    assert_eq!(read.data_type(), sql_field(field)?.data_type());
    read.to_data().validate_full().unwrap();
    Ok(show(&read))
}

/// The fields that the Parquet reader gives for a file's columns.
fn parquet(columns: &str) -> Fields {
    let message = parse_message_type(&format!("message m {{ {columns} }}")).unwrap();
    parquet_to_arrow_schema(&SchemaDescriptor::new(Arc::new(message)), None).unwrap().fields
}

/// One row, in which each list has one item and each number is 7.
fn sevens(data_type: &DataType) -> ArrayRef {
    let one = || OffsetBuffer::from_lengths([1]);
    match data_type {
        DataType::List(item) => Arc::new(ListArray::new(item.clone(), one(), sevens(item.data_type()), None)),
        DataType::Map(entries, _) => {
            let pairs = sevens(entries.data_type()).as_struct().clone();
            Arc::new(MapArray::new(entries.clone(), one(), pairs, None, false))
        }
        DataType::Struct(fields) => {
            Arc::new(StructArray::new(fields.clone(), fields.iter().map(|f| sevens(f.data_type())).collect(), None))
        }
        _ => Arc::new(Int32Array::from(vec![7])),
    }
}

fn mapping(json: Value) -> NameMapping {
    serde_json::from_value(json).unwrap()
}

fn read_mapped(column: &str, nested: Value, field_type: Type) -> Result<String> {
    let (file, mapping) = (parquet(column), mapping(json!([{"field-id": 1, "names": ["c"], "fields": nested}])));
    let mapped = with_mapped_ids(&file, Some(&mapping))?;
    assert_eq!(field_id(&mapped[0]), Some(1));
    read(&sevens(file[0].data_type()), &mapped[0], &Field::new(1, "c", field_type, false))
}

fn record(fields: Vec<Field>) -> Type {
    StructType { fields }.into()
}

#[test]
fn primitives_are_promoted_from_every_stored_form() {
    let decimal = |value, digits, scale| Decimal128Array::from(vec![value]).with_precision_and_scale(digits, scale);
    let uuid = "f79c3e09-677c-4bbd-a479-3f349cb785e7";
    for (read, expected) in [
        (read_as(Int8Array::from(vec![-1]), "int"), "-1"),
        (read_as(UInt32Array::from(vec![u32::MAX]), "long"), "4294967295"),
        (read_as(UInt64Array::from(vec![u64::MAX]), "decimal(20,0)"), "18446744073709551615"),
        (read_as(Float32Array::from(vec![0.1]), "double"), "0.10000000149011612"),
        (read_as(decimal(-5, 3, 0).unwrap(), "decimal(38,0)"), "-5"),
        (read_as(decimal(1500, 38, 3).unwrap(), "decimal(4,1)"), "1.5"),
        (read_as(Date32Array::from(vec![-1]), "timestamp"), "1969-12-31T00:00:00"),
        (read_as(Date32Array::from(vec![1]), "timestamp_ns"), "1970-01-02T00:00:00"),
        (read_as(TimestampMillisecondArray::from(vec![-1]), "timestamptz"), "1969-12-31T23:59:59.999Z"),
        (read_as(TimestampNanosecondArray::from(vec![-1]), "timestamp"), "1969-12-31T23:59:59.999999"),
        (read_as(TimestampNanosecondArray::from(vec![1]), "timestamptz_ns"), "1970-01-01T00:00:00.000000001Z"),
        (read_as(Time32MillisecondArray::from(vec![1]), "time"), "00:00:00.001"),
        (read_as(Int64Array::from(vec![1]), "time"), "00:00:00.000001"),
        (read_as(BinaryArray::from(vec![&b"ab"[..]]), "string"), "ab"),
        (read_as(BinaryArray::from(vec![&b"ab"[..]]), "fixed[2]"), "6162"),
        (read_as(BinaryArray::from(vec![Some(&[0xab; 16][..]), None]), "uuid"), &format!("{}; null", "ab".repeat(16))),
        (read_as(BinaryArray::from(vec![uuid.as_bytes()]), "uuid"), &uuid.replace('-', "")),
        (read_as(StringViewArray::from(vec![uuid]), "uuid"), &uuid.replace('-', "")),
        (read_as(Int8DictionaryArray::from_iter([Some("a"), None]), "string"), "a; null"),
        (read_as(NullArray::new(1), "variant"), "null"),
        (read_as(Int32Array::from(vec![1]), "unknown"), "null"),
    ] {
        assert_eq!(read.unwrap(), expected);
    }
    assert_fails(read_as(decimal(1501, 38, 3).unwrap(), "decimal(4,1)"), "more decimal places");
    assert_fails(read_as(decimal(1000, 4, 0).unwrap(), "decimal(3,0)"), "cannot convert '1000'");
    assert_fails(read_as(Date32Array::from(vec![200_000]), "timestamp_ns"), "cannot convert");
    assert_fails(read_as(BinaryArray::from(vec![&b"abc"[..]]), "fixed[2]"), "cannot convert");
    assert_fails(read_as(BinaryArray::from(vec![&b"abc"[..]]), "uuid"), "cannot convert");
    assert_fails(read_as(Float64Array::from(vec![1.5]), "long"), "cannot be read as long");
}

#[test]
fn names_are_mapped_exactly_first() {
    let names = mapping(json!([
        {"field-id": 1, "names": ["old", "new"]},
        {"field-id": 2, "names": ["a.b"]},
        {"field-id": 3, "names": ["Mixed"]},
        {"field-id": 4, "names": ["TWIN"]},
        {"field-id": 5, "names": ["Twin"]},
        {"names": ["NEW"]},
    ]));
    let ids = |columns: &[&str]| {
        let file = columns.iter().map(|column| {
            let (name, id) = column.split_once('=').unzip();
            let id = id.map(|id| ("PARQUET:field_id".to_owned(), id.to_owned()));
            ArrowField::new(name.unwrap_or(column), DataType::Int32, true).with_metadata(id.into_iter().collect())
        });
        let mapped = with_mapped_ids(&file.collect(), Some(&names));
        mapped.map(|fields| fields.iter().map(|field| field_id(field).unwrap_or(0)).collect::<Vec<_>>())
    };
    assert_eq!(ids(&["old", "a.b", "mixed", "a", "twin", "Twin"]).unwrap(), [1, 2, 3, 0, 0, 5]);
    assert_eq!(ids(&["mixed", "Mixed", "NEW"]).unwrap(), [0, 3, 0]);
    assert_eq!(ids(&["old=3", "Mixed", "new"]).unwrap(), [3, 0, 1]);
    assert_fails(ids(&["old", "new"]), "gives both the id 1");
    assert_fails(with_mapped_ids(&parquet("optional int32 a;"), None), "schema.name-mapping.default");
}

#[test]
fn every_layout_of_lists_and_maps_is_read() {
    let element = json!([{"field-id": 2, "names": ["element"]}]);
    for column in [
        "repeated int32 c;",
        "optional group c (LIST) { repeated int32 array; }",
        "optional group c (LIST) { repeated group bag { optional int32 array_element; } }",
        "optional group c (LIST) { repeated group array { optional int32 item; } }",
    ] {
        assert_eq!(read_mapped(column, element.clone(), Type::list(2, P::Long, false)).unwrap(), "[7]", "{column}");
    }
    let element = json!([{"field-id": 2, "names": ["element"], "fields": [{"field-id": 3, "names": ["x"]}]}]);
    for column in [
        "repeated group c { required int32 x; }",
        "optional group c (LIST) { repeated group array { required int32 x; } }",
        "optional group c (LIST) { repeated group c_tuple { required int32 x; } }",
        "optional group c (LIST) { repeated group element { required int32 x; } }",
        "optional group c (LIST) { repeated group element { required int32 y; required int32 X; } }",
    ] {
        let list = Type::list(2, record(vec![Field::new(3, "renamed", P::Long, true)]), true);
        assert_eq!(read_mapped(column, element.clone(), list).unwrap(), "[{renamed: 7}]", "{column}");
    }
    let pair = json!([
        {"field-id": 2, "names": ["key"]},
        {"field-id": 3, "names": ["value"], "fields": [{"field-id": 4, "names": ["x"]}]},
    ]);
    for outer in [
        "(MAP) { repeated group map (MAP_KEY_VALUE)",
        "(MAP_KEY_VALUE) { repeated group map",
        "(LIST) { repeated group array",
    ] {
        let column =
            format!("optional group c {outer} {{ required int32 k; optional group v {{ optional int32 x; }} }} }}");
        let map = Type::map(2, P::Long, 3, record(vec![Field::new(4, "x", P::Int, false)]), false);
        assert_eq!(read_mapped(&column, pair.clone(), map).unwrap(), "{7: {x: 7}}", "{column}");
    }
}

#[test]
fn a_struct_outlives_all_its_stored_fields() {
    let added = Field { initial_default: Some(json!("US")), ..Field::new(3, "x", P::String, true) };
    let nested = json!([{"field-id": 3, "names": ["x"]}]);
    let column = "optional group c { optional int32 gone; }";
    assert_eq!(read_mapped(column, nested.clone(), record(vec![added])).unwrap(), "{x: US}");
    let required = Field::new(3, "x", P::String, true);
    assert_fails(initial_default(&required, 1), "\"x\": it is required");
    assert_fails(read_mapped(column, nested, record(vec![required])), "\"c.x\": it is required");
}

#[test]
fn a_required_field_is_null_only_beneath_a_null() {
    let file = parquet("optional group s = 1 { required group t = 2 { optional int32 a = 3; required int32 b = 4; } }");
    let DataType::Struct(outer) = file[0].data_type() else { panic!() };
    let DataType::Struct(inner) = outer[0].data_type() else { panic!() };
    let stored = |valid: [bool; 2]| -> ArrayRef {
        let columns = [vec![Some(1), None], vec![Some(2), Some(99)]].map(|v| Arc::new(Int32Array::from(v)) as ArrayRef);
        let t = Arc::new(StructArray::new(inner.clone(), columns.into(), None));
        Arc::new(StructArray::new(outer.clone(), vec![t], Some(valid.to_vec().into())))
    };
    let added = record(vec![Field { initial_default: Some(json!(5)), ..Field::new(6, "d", P::Int, true) }]);
    let t = record(vec![
        Field::new(3, "a", P::Int, true),
        Field::new(4, "b", P::Int, true),
        Field { initial_default: Some(json!({})), ..Field::new(5, "c", added, true) },
        Field::new(7, "u", P::Unknown, false),
    ]);
    let field = Field::new(1, "s", record(vec![Field::new(2, "t", t, true)]), false);
    let column = evolve(&stored([true, false]), &file[0], &field).unwrap();
    assert_eq!(show(&column), "{t: {a: 1, b: 2, c: {d: 5}, u: null}}; null");
    let t = column.as_struct().column(0).as_struct();
    assert_eq!([show(t.column(1)), show(t.column(2).as_struct().column(0))], ["2; null", "5; null"]);
    assert_fails(evolve(&stored([true, true]), &file[0], &field), "\"s.t.a\": it is required");
}

#[test]
fn items_hidden_by_a_null_or_a_slice_are_not_judged() {
    let item = Arc::new(ArrowField::new("item", DataType::Int32, true));
    let values = Arc::new(Int32Array::from(vec![None, Some(1), None, Some(2)]));
    let lists =
        ListArray::new(item, OffsetBuffer::from_lengths([1; 4]), values, Some(vec![true, true, false, true].into()));
    let (lists, field): (ArrayRef, _) = (Arc::new(lists), Field::new(1, "l", Type::list(2, P::Long, true), false));
    let stored = ArrowField::new("l", lists.data_type().clone(), true);
    assert_eq!(read(&lists.slice(1, 3), &stored, &field).unwrap(), "[1]; null; [2]");
    assert_eq!(read(&lists.slice(3, 1), &stored, &field).unwrap(), "[2]");
    assert_fails(read(&lists, &stored, &field), "\"l.element\": it is required");
}

#[test]
fn every_value_survives_as_a_default() {
    let longs = || {
        [i64::MIN, -62_167_219_200_000_001, -1, 0, 86_400_000_000, 253_402_300_800_000_000, i64::MAX].map(Datum::Long)
    };
    let doubles = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.1, 5e-324, f64::MAX];
    let ints = || [i32::MIN, -96_000_000, -719_529, -1, 2_932_897, 95_000_000, i32::MAX].map(Datum::Int).to_vec();
    let most = 10_i128.pow(38) - 1;
    let mut cases = vec![
        ("int", ints()),
        ("long", ints()),
        ("date", ints()),
        ("timestamp", vec![Datum::Int(-1)]),
        ("double", doubles.map(Datum::Double).into()),
        ("double", vec![Datum::Float(0.1)]),
        ("float", doubles.map(|value| Datum::Float(value as f32)).into()),
        ("decimal(38,38)", [-most, -1, 0, most].map(Datum::Decimal).into()),
        ("decimal(38,0)", [-most, 0, most].map(Datum::Decimal).into()),
        ("string", vec![Datum::String(String::new()), Datum::String("\0é".into())]),
        ("binary", vec![Datum::Bytes(Vec::new()), Datum::Bytes(vec![0, 0xff])]),
        ("uuid", vec![Datum::Bytes(vec![0xf0; 16])]),
    ];
    let counted = ["long", "time", "timestamp", "timestamptz", "timestamp_ns", "timestamptz_ns"];
    cases.extend(counted.map(|name| (name, longs().into())));
    for (name, values) in cases {
        let primitive: P = name.parse().unwrap();
        for value in values {
            let json = serde_json::from_str(&value.to_json(&primitive).to_string()).unwrap();
            let field = Field { initial_default: Some(json), ..Field::new(1, "x", primitive.clone(), true) };
            let column = initial_default(&field, 2).unwrap_or_else(|error| panic!("{name} {value:?}: {error}"));
            assert_eq!(Datum::from_array(&column, 1), value.promote(&primitive), "{name}");
        }
    }
    assert_eq!(Datum::from_json(&json!("1970-01-02"), &P::Timestamp).unwrap(), Datum::Long(86_400_000_000));
    assert_fails(Datum::from_json(&json!("20240101"), &P::Date), "not a valid date");
}

#[test]
fn version_three_types_keep_their_names_in_arrow() {
    for (name, extension) in [
        ("variant", Some(("arrow.parquet.variant", ""))),
        ("geometry", Some(("geoarrow.wkb", r#"{"crs":"OGC:CRS84"}"#))),
        (
            "geography(srid:4269, karney)",
            Some(("geoarrow.wkb", r#"{"crs":"4269","crs_type":"srid","edges":"karney"}"#)),
        ),
        ("unknown", None),
    ] {
        let field = Field::new(1, "l", Type::list(2, name.parse::<P>().unwrap(), false), false);
        let sql = sql_field(&field).unwrap();
        let DataType::List(item) = sql.data_type() else { panic!() };
        assert_eq!(item.extension_type_name().zip(item.extension_type_metadata()), extension);
        assert_eq!(storage_field(&field).unwrap().metadata()["PARQUET:field_id"], "1");
        let inferred =
            calve_iceberg::arrow::schema_in_version(&ArrowSchema::new(vec![sql]), calve_iceberg::FormatVersion::V3);
        assert_eq!(inferred.unwrap().fields(), [field]);
    }
    let unlabelled = sql_schema(&schema(&["variant"])).unwrap().field(0).clone().with_metadata([].into());
    assert_eq!(
        schema_from_arrow(&ArrowSchema::new(vec![unlabelled])).unwrap().fields()[0].field_type,
        P::Variant.into()
    );
}
