use apache_avro::Codec;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type};
use arrow::util::display::array_value_to_string;
use calve_iceberg::arrow::field_id;
use datafusion::common::Result;
use prost::encoding::encode_varint;
use serde_json::{Value, json};

use super::open;
use crate::scan::formats::input::testing::{all, count, object, runs};

const MARKER: &[u8] = b"0123456789abcdef";

fn long(value: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(((value << 1) ^ (value >> 63)) as u64, &mut bytes);
    bytes
}

fn text(value: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(value.as_ref().len() as i64), value.as_ref()].concat()
}

fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn file(schema: &Value, codec: &str, blocks: &[(i64, Vec<u8>)]) -> Vec<u8> {
    let header = [long(2), text("avro.schema"), text(schema.to_string()), text("avro.codec"), text(codec), long(0)];
    let mut file = [b"Obj\x01", header.concat().as_slice(), MARKER].concat();
    for (count, mut bytes) in blocks.iter().cloned() {
        codec.parse::<Codec>().unwrap().compress(&mut bytes).unwrap();
        file.extend([long(count), text(bytes), MARKER.to_vec()].concat());
    }
    file
}

fn one_column(column_type: Value, blocks: &[(i64, Vec<u8>)]) -> Vec<u8> {
    file(&record("row", json!([{"name": "c", "type": column_type}])), "null", blocks)
}

/// Rows of a list of strings and of their own position, in blocks of these sizes.
fn numbered(codec: &str, sizes: &[i64]) -> Vec<u8> {
    let tags = json!({"name": "tags", "type": ["null", {"type": "array", "items": "string"}]});
    let mut rows = (0..).map(|n| [long(1), long(1), text("tag"), long(0), long(n)].concat());
    let blocks: Vec<_> =
        sizes.iter().map(|&size| (size, rows.by_ref().take(size as usize).flatten().collect())).collect();
    file(&record("row", json!([tags, {"name": "n", "type": "long"}])), codec, &blocks)
}

async fn read(file: &[u8]) -> Result<Vec<RecordBatch>> {
    all(open(object(file).await).await?).await
}

async fn refusal(file: &[u8]) -> String {
    read(file).await.unwrap_err().to_string()
}

#[tokio::test]
async fn every_type_gives_its_value() {
    let logical = |kind, name| json!({"type": kind, "logicalType": name});
    let fixed = |size, logical| json!({"type": "fixed", "name": "f", "size": size, "logicalType": logical, "precision": 4, "scale": 2});
    let instant = json!({"type": "long", "logicalType": "timestamp-nanos", "adjust-to-utc": true});
    let pair = record("pair", json!([{"name": "key", "type": "int"}, {"name": "value", "type": ["null", "string"]}]));
    let nested = record("nested", json!([{"name": "u", "type": "null"}, {"name": "n", "type": "int"}]));
    let uuid = "000102030405060708090a0b0c0d0e0f";
    let cases = [
        (json!("boolean"), vec![1], "true"),
        (json!("float"), 1.5f32.to_le_bytes().into(), "1.5"),
        (json!(["null", "int"]), [long(1), long(-7)].concat(), "-7"),
        (json!(["int", "null"]), [long(0), long(-7)].concat(), "-7"),
        (json!(["int", "null"]), long(1), ""),
        (json!(["int"]), [long(0), long(3)].concat(), "3"),
        (json!("null"), vec![], ""),
        (json!(["null"]), long(0), ""),
        (logical("int", "date"), long(-1), "1969-12-31"),
        (logical("long", "time-micros"), long(1_000_001), "00:00:01.000001"),
        (logical("long", "timestamp-micros"), long(-1), "1969-12-31T23:59:59.999999"),
        (logical("long", "local-timestamp-millis"), long(1), "1970-01-01T00:00:00.001"),
        (logical("long", "invented"), long(5), "5"),
        (instant, long(-1), "1969-12-31T23:59:59.999999999Z"),
        (fixed(2, "decimal"), (-1234i16).to_be_bytes().into(), "-12.34"),
        (json!({"type": "bytes", "logicalType": "decimal", "precision": 38}), text([0xff]), "-1"),
        (fixed(16, "uuid"), (0..16).collect(), uuid),
        (logical("string", "uuid"), text("00010203-0405-0607-0809-0a0b0c0d0e0f"), uuid),
        (json!({"type": "enum", "name": "e", "symbols": ["A", "B"]}), long(1), "B"),
        (json!({"type": "array", "items": "int"}), [long(-2), long(2), long(1), long(2), long(0)].concat(), "[1, 2]"),
        (json!({"type": "map", "values": "int"}), [long(1), text("k"), long(4), long(0)].concat(), "{k: 4}"),
        (
            json!({"type": "array", "logicalType": "map", "items": pair}),
            [long(1), long(9), long(1), text("v"), long(0)].concat(),
            "{9: v}",
        ),
        (json!({"type": "map", "values": "null"}), [long(1), text("k"), long(0)].concat(), "{k: }"),
        (nested.clone(), long(6), "{u: , n: 6}"),
        (json!(["null", nested]), long(0), ""),
    ];
    for (column_type, bytes, expected) in cases {
        let schema = record("row", json!([{"name": "c", "type": column_type}, {"name": "end", "type": "long"}]));
        let file = file(&schema, "null", &[(1, [bytes, long(42)].concat())]);
        let batches = read(&file).await.unwrap_or_else(|error| panic!("{column_type}: {error}"));
        assert_eq!(array_value_to_string(batches[0].column(0), 0).unwrap(), expected, "{column_type}");
        let skipped = runs(open(object(&file).await).await.unwrap(), &[1], 0..u64::MAX).await.unwrap();
        assert_eq!(skipped[0].batch.column(0).as_primitive::<Int64Type>().values(), &[42], "{column_type}");
    }
}

#[tokio::test]
async fn fields_keep_their_ids_and_real_names() {
    fn describe(field: &Field) -> String {
        let children = match field.data_type() {
            DataType::Struct(fields) => fields.iter().map(|field| describe(field)).collect(),
            DataType::List(item) | DataType::Map(item, _) => describe(item),
            _ => String::new(),
        };
        format!("({} {}{children})", field.name(), field_id(field).unwrap_or(0))
    }
    let pair = record(
        "k6_v7",
        json!([{"name": "key", "type": "int", "field-id": 6}, {"name": "value", "type": "n.f", "field-id": 7}]),
    );
    let fixed = json!({"type": "fixed", "name": "f", "namespace": "n", "size": 3});
    let fields = json!([
        {"name": "a_x2Eb", "iceberg-field-name": "a.b", "field-id": 1, "type": {"type": "array", "items": fixed, "element-id": 2}},
        {"name": "m", "field-id": 3, "type": ["null", {"type": "map", "values": "int", "key-id": 4, "value-id": 5}], "default": 1},
        {"name": "unnumbered", "type": {"type": "array", "logicalType": "map", "items": pair}},
    ]);
    let opened = open(object(&file(&record("row", fields), "null", &[])).await).await.unwrap();
    let described: Vec<_> = opened.fields().iter().map(|field| describe(field)).collect();
    let expected =
        ["(a.b 1(element 2))", "(m 3(key_value 0(key 4)(value 5)))", "(unnumbered 0(key_value 0(key 6)(value 7)))"];
    assert_eq!(described, expected);
    assert!(all(opened).await.unwrap().is_empty());
}

#[tokio::test]
async fn positions_run_on_through_blocks_of_every_codec() {
    for codec in ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"] {
        let file = numbered(codec, &[30, 0, 30, 250, 1, 99, 7]);
        let batches = read(&file).await.unwrap();
        let numbers = batches.iter().flat_map(|batch| batch.column(1).as_primitive::<Int64Type>().values().to_vec());
        assert!(numbers.eq(0..417), "{codec}");
        let counted = runs(open(object(&file).await).await.unwrap(), &[], 0..u64::MAX).await.unwrap();
        assert_eq!(counted.iter().map(|run| run.batch.num_rows()).sum::<usize>(), 417);
    }
}

#[tokio::test]
async fn blocks_may_straddle_and_exceed_what_is_fetched_at_once() {
    let lengths = [3 << 20, 3 << 20, 9 << 20, 5];
    let batches = read(&one_column(json!("bytes"), &lengths.map(|length| (1, text(vec![7; length]))))).await.unwrap();
    assert!(
        batches
            .iter()
            .flat_map(|batch| batch.column(0).as_binary::<i32>().iter().flatten())
            .map(<[u8]>::len)
            .eq(lengths)
    );
}

#[tokio::test]
async fn a_cut_is_an_error_except_between_blocks() {
    let file = numbered("deflate", &[5, 5, 5]);
    for length in 0..file.len() {
        assert_eq!(read(&file[..length]).await.is_ok(), file[..length].ends_with(MARKER), "{length}");
    }
}

#[tokio::test]
async fn a_changed_byte_never_loses_rows() {
    let file = numbered("null", &[4, 4]);
    for (index, flip) in (0..file.len()).flat_map(|index| [(index, 0x02), (index, 0x80), (index, 0xff)]) {
        let mut damaged = file.clone();
        damaged[index] ^= flip;
        assert!(read(&damaged).await.map_or(true, |batches| count(&batches) == 8), "{index} {flip}");
    }
}

#[tokio::test]
async fn a_block_must_hold_its_count() {
    let three = [long(1000), long(2000), long(3000)].concat();
    for claimed in [0, 2, 4, i64::MAX, -1] {
        assert!(
            refusal(&one_column(json!("long"), &[(claimed, three.clone())])).await.contains("corrupt"),
            "{claimed}"
        );
    }
}

#[tokio::test]
async fn schemas_that_would_exhaust_time_or_memory_are_refused() {
    let mut doubling = record("d0", json!([{"name": "n", "type": "int"}]));
    for level in 1..20 {
        let fields = json!([{"name": "a", "type": doubling}, {"name": "b", "type": format!("d{}", level - 1)}]);
        doubling = record(&format!("d{level}"), fields);
    }
    for (column_type, reason) in [
        (record("node", json!([{"name": "next", "type": ["null", "node"]}])), "nests more than"),
        (doubling, "more than 100000 types"),
        (json!({"type": "array", "items": record("empty", json!([]))}), "take no bytes"),
        (json!({"type": "fixed", "name": "f", "size": 1u64 << 40}), "fixed of"),
        (json!(["int", "string"]), "union"),
    ] {
        let message = refusal(&one_column(column_type, &[])).await;
        assert!(message.contains(reason), "{message}");
    }
}
