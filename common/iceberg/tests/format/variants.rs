//! Variants, against Parquet's reference files and the `parquet-variant` crate.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ::arrow::array::*;
use ::arrow::buffer::OffsetBuffer;
use ::arrow::datatypes::Field as ArrowField;
use calve_iceberg::arrow::{Variants, evolve};
use calve_iceberg::variant::{EMPTY_METADATA, Encoded, MAX_DEPTH, Value, Variant};
use calve_iceberg::{Field, PrimitiveType, Result};
use itertools::Itertools;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::variant as library;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::corpus::corpus;
use crate::table::assert_fails;

fn read(column: &ArrayRef) -> Result<ArrayRef> {
    let stored = ArrowField::new("v", column.data_type().clone(), true);
    evolve(column, &stored, &Field::new(1, "v", PrimitiveType::Variant, false))
}

fn json_of(column: &ArrayRef) -> Vec<Option<String>> {
    let variants = Variants::new(column).unwrap();
    variants.iter().map(|variant| variant.unwrap().map(|variant| variant.to_json().unwrap())).collect()
}

fn group<const N: usize>(children: [(&str, ArrayRef); N]) -> ArrayRef {
    Arc::new(StructArray::try_from(children.to_vec()).unwrap())
}

fn bytes(value: &[u8]) -> ArrayRef {
    Arc::new(BinaryArray::from(vec![value]))
}

fn stored(metadata: &[u8], value: &[u8]) -> Result<String> {
    let column = read(&group([("value", bytes(value)), ("metadata", bytes(metadata))]))?;
    assert_eq!(column.as_struct().columns(), [bytes(metadata), bytes(value)]);
    Ok(json_of(&column).remove(0).unwrap())
}

fn key(json: &str) -> Vec<u8> {
    let (encoded, mut key) = (Encoded::from_json(json).unwrap(), Vec::new());
    Variant::new(&encoded.metadata, &encoded.value).unwrap().sort_key(&mut key).unwrap();
    key
}

fn first_batch(file: &Path) -> RecordBatch {
    let reader = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(file).unwrap()).unwrap();
    reader.build().unwrap().next().unwrap().unwrap()
}

#[test]
fn shredded_reference_files_are_rebuilt_whole() {
    let Some(folder) = corpus().map(|root| root.join("format/shredded_variant")) else { return };
    let cases: Vec<serde_json::Value> = serde_json::from_slice(&fs::read(folder.join("cases.json")).unwrap()).unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let column = read(&first_batch(&folder.join(case["parquet_file"].as_str().unwrap()))["var"]).unwrap();
        let files = case["variant_files"].as_array().cloned().unwrap_or_else(|| vec![case["variant_file"].clone()]);
        assert_eq!(column.len(), files.len());
        for (row, file) in files.iter().enumerate() {
            assert_eq!(column.is_null(row), file.is_null(), "{case}");
            let Some(both) = file.as_str().map(|file| fs::read(folder.join(file)).unwrap()) else { continue };
            let (metadata, value) = both.split_at(library::VariantMetadata::try_new(&both).unwrap().size());
            assert_eq!(json_of(&column)[row], Some(stored(metadata, value).unwrap()), "{case}");
            let child = |index| column.as_struct().column(index).as_binary::<i32>().value(row);
            library::Variant::try_new(child(0), child(1)).unwrap();
        }
    }
}

#[test]
fn reference_values_are_decoded() {
    let Some(folder) = corpus().map(|root| root.join("format/variant")) else { return };
    // The listing ends in a comma.
    let listing = fs::read_to_string(folder.join("data_dictionary.json")).unwrap();
    let listing = listing.trim_end().trim_end_matches('}').trim_end().trim_end_matches(',').to_owned() + "}";
    let mut expected: serde_json::Map<_, _> = serde_json::from_str(&listing).unwrap();
    for (name, ours) in [
        ("primitive_binary", r#""031337DEADBEEFCAFE""#),
        ("primitive_decimal16", "12345678912345678.90"),
        ("primitive_float", "1234568000.0"),
        ("primitive_time", r#""12:33:54.123456""#),
        ("primitive_timestamp", r#""2025-04-16T16:34:56.780000+00:00""#),
        ("primitive_timestampntz", r#""2025-04-16T12:34:56.780000""#),
    ] {
        expected[name] = serde_json::from_str(ours).unwrap();
    }
    for (name, expected) in expected {
        let part = |suffix| fs::read(folder.join(format!("{name}.{suffix}"))).unwrap();
        let (metadata, value) = (part("metadata"), part("value"));
        let json = stored(&metadata, &value).unwrap();
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap(), expected, "{name}");
        let mut again = Vec::new();
        if Variant::new(&metadata, &value).unwrap().decode().unwrap().encode(&mut again).is_ok() {
            assert_eq!(library::Variant::try_new(&metadata, &again).unwrap(), library::Variant::new(&metadata, &value));
        }
    }
}

#[test]
fn geometries_keep_their_bytes() {
    let Some(folder) = corpus().map(|root| root.join("format/geospatial")) else { return };
    for (file, name) in [("geospatial", "geometry"), ("crs-srid", "geometry"), ("crs-geography", "geography")] {
        let batch = first_batch(&folder.join(format!("{file}.parquet")));
        let field = Field::new(1, name, name.parse::<PrimitiveType>().unwrap(), false);
        let column = evolve(&batch[name], batch.schema().field_with_name(name).unwrap(), &field).unwrap();
        assert!(column.as_binary_view().iter().eq(batch[name].as_binary::<i32>()));
    }
}

#[test]
fn wrong_shredding_is_refused() {
    let object = Encoded::from_json(r#"{"a":1,"b":2}"#).unwrap();
    let shredded = |value: &[u8], typed: ArrayRef| {
        read(&group([("metadata", bytes(&object.metadata)), ("value", bytes(value)), ("typed_value", typed)]))
    };
    let int = || Arc::new(Int32Array::from(vec![5])) as ArrayRef;
    let fields = |name| group([(name, group([("typed_value", int())]))]);
    assert_eq!(json_of(&shredded(&object.value, fields("b")).unwrap()), [Some(r#"{"a":1,"b":5}"#.to_owned())]);
    assert_fails(shredded(&[0], int()), "\"v\": invalid variant: it has both a value and a typed_value");
    assert_fails(shredded(&[0], fields("b")), "a value that is no object");
    assert_fails(shredded(&object.value, fields("c")), "lacks the shredded field \"c\"");
    assert_fails(shredded(&[0], group([("a", int())])), "is not a group");
    assert_fails(shredded(&[0], Arc::new(UInt32Array::from(vec![5]))), "cannot hold the type UInt32");
    assert_fails(shredded(&[0], Arc::new(FixedSizeBinaryArray::new_null(4, 1))), "cannot hold the type Fixed");
    let both = group([("value", bytes(&[0])), ("typed_value", int())]);
    let item = Arc::new(ArrowField::new("element", both.data_type().clone(), false));
    let list = Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([1]), both, None));
    assert_fails(read(&group([("metadata", bytes(EMPTY_METADATA)), ("typed_value", list)])), "it has both");
    assert_fails(read(&group([("value", bytes(&[0]))])), "no metadata");
    assert_fails(read(&group([("metadata", bytes(EMPTY_METADATA))])), "no value");
}

#[test]
fn json_comes_back_as_it_went_in() {
    let wide = (0..300).map(|n| format!(r#""f{n:03}":"{}""#, "x".repeat(n))).join(",");
    let long = (0..300).join(",");
    for json in [
        r#"{"a":[1,-200,70000,5000000000,1.10,-0.05,1e300,true,null],"b":{"a":"é\n\"","c":{}},"c":[]}"#,
        "99999999999999999999999999999999999999",
        &format!("{{{wide}}}"),
        &format!("[{long}]"),
    ] {
        let encoded = Encoded::from_json(json).unwrap();
        library::Variant::try_new(&encoded.metadata, &encoded.value).unwrap();
        assert_eq!(stored(&encoded.metadata, &encoded.value).unwrap(), json);
    }
    let unnamed = Encoded::from_json(r#" { "b" : 1 , "" : 2 } "#).unwrap();
    assert_eq!(stored(&unnamed.metadata, &unnamed.value).unwrap(), r#"{"":2,"b":1}"#);
    assert_fails(Encoded::from_json(r#"{"a":1,"a":2}"#), "the field \"a\" twice");
    assert_fails(Encoded::from_json("[1,"), "invalid JSON");
}

#[test]
fn keys_order_by_value() {
    let ascending = r#"false true -1e300 -12.5 -12 -1.25 -1.2 -0.01 0 1e-300 0.5 1 1.01 10 9007199254740992
        9007199254740993 1e300 "" "\u0000" "a" "a\u0000" "ab" {} {"a":1} {"a":1,"b":0} {"a":2} [] [1] [1,0] [2] null"#;
    for (lower, higher) in ascending.split_whitespace().tuple_windows() {
        assert!(key(lower) < key(higher), "{lower} {higher}");
    }
    for (one, same) in [("100", "100.00"), ("1e2", "100"), ("-0e0", "0"), ("0.1", "1e-1")] {
        assert_eq!(key(&format!(r#"{{"x":[{one}],"a":0}}"#)), key(&format!(r#"{{"a":0,"x":[{same}]}}"#)));
    }
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let deepest = Encoded::from_json(&nested(MAX_DEPTH)).unwrap();
    assert_eq!(stored(&deepest.metadata, &deepest.value).unwrap(), nested(MAX_DEPTH));
    assert!(key(&nested(MAX_DEPTH)) > key("[]"));
    assert_fails(Encoded::from_json(&nested(MAX_DEPTH + 1)), "more than 500 levels");
    let levels = (0..100_000_u32)
        .rev()
        .flat_map(|inner| [[0x0f, 1, 0, 0, 0, 0].into(), (inner * 10 + 1).to_le_bytes().to_vec()].concat());
    assert_fails(stored(EMPTY_METADATA, &levels.chain([0]).collect_vec()), "more than 500 levels");
    // Both elements of each array are the same bytes.
    let doubling = (0..40).rev().flat_map(|inner| [3, 2, 0, 0, inner * 5 + 1]).chain([0]).collect_vec();
    assert_fails(stored(EMPTY_METADATA, &doubling), "overlap");
}

#[test]
fn damage_never_panics() {
    let mut extremes = Vec::new();
    Value::Date(i32::MAX).encode(&mut extremes).unwrap();
    assert_eq!(stored(EMPTY_METADATA, &extremes).unwrap(), "\"2147483647\"");
    let good = Encoded::from_json(r#"{"a":[1,300,1.5,1e0,"text",{"b":null}],"c":12345678901234567890.5}"#).unwrap();
    for length in 0..good.value.len() {
        assert_fails(stored(&good.metadata, &good.value[..length]), "cut short");
    }
    let (mut random, mut refused) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..5000 {
        let mut parts = [good.metadata.clone(), good.value.clone()];
        for _ in 0..random.random_range(1..3) {
            let part = &mut parts[usize::from(random.random_bool(0.8))];
            let at = random.random_range(0..part.len());
            part[at] = random.random();
        }
        match stored(&parts[0], &parts[1]) {
            Ok(json) => _ = serde_json::from_str::<serde_json::Value>(&json).unwrap(),
            Err(_) => refused += 1,
        }
    }
    assert!((1000..5000).contains(&refused), "{refused}");
}
