//! Values, transforms and partition specs.

use calve_iceberg::*;
use chrono::Datelike;
use serde_json::{Value, json};

use crate::table::{assert_fails, schema, spec, text};

fn apply(transform: &str, type_name: &str, value: Value) -> Datum {
    let primitive = type_name.parse().unwrap();
    let value = Datum::from_json(&value, &primitive).unwrap();
    Transform::from(transform.to_string()).apply(&value, &primitive).unwrap().unwrap()
}

#[test]
fn buckets_follow_the_specifications_hashes() {
    for (type_name, value, hash) in [
        ("int", json!(34), 2017239379),
        ("long", json!(34), 2017239379),
        ("decimal(4,2)", json!("14.20"), -500754589),
        ("date", json!("2017-11-16"), -653330422),
        ("time", json!("22:31:08"), -662762989),
        ("timestamp", json!("2017-11-16T22:31:08"), -2047944441),
        ("timestamp", json!("2017-11-16T22:31:08.000001"), -1207196810),
        ("timestamptz", json!("2017-11-16T14:31:08.000001-08:00"), -1207196810),
        ("timestamp_ns", json!("2017-11-16T22:31:08.000001001"), -1207196810),
        ("timestamptz_ns", json!("2017-11-16T14:31:08-08:00"), -2047944441),
        ("string", json!("iceberg"), 1210000089),
        ("uuid", json!("f79c3e09-677c-4bbd-a479-3f349cb785e7"), 1488055340),
        ("fixed[4]", json!("00010203"), -188683207),
        ("binary", json!("00010203"), -188683207),
    ] {
        assert_eq!(apply("bucket[2147483647]", type_name, value.clone()), Datum::Int(hash & i32::MAX), "{value}");
        assert_eq!(apply("bucket[7]", type_name, value), Datum::Int((hash & i32::MAX) % 7));
    }
}

#[test]
fn decimals_take_the_fewest_bytes() {
    let primitive = "decimal(38, 2)".parse().unwrap();
    for (unscaled, bytes) in [(-128, &[0x80][..]), (128, &[0, 0x80]), (0, &[0]), (-1, &[0xff]), (-129, &[0xff, 0x7f])] {
        assert_eq!(Datum::Decimal(unscaled).to_bytes(), bytes);
        assert_eq!(Datum::from_bytes(bytes, &primitive).unwrap(), Datum::Decimal(unscaled));
    }
    assert_eq!(apply("bucket[999]", "decimal(9,2)", json!("-1.28")), apply("bucket[999]", "binary", json!("80")));
    assert_eq!(apply("bucket[999]", "decimal(9,2)", json!("1.28")), apply("bucket[999]", "binary", json!("0080")));
}

#[test]
fn json_values_round_trip() {
    for (type_name, value) in [
        ("decimal(9,2)", json!("-0.05")),
        ("date", json!("1969-12-31")),
        ("time", json!("22:31:08.123456")),
        ("timestamptz", json!("1969-12-31T23:59:59.999999+00:00")),
        ("timestamp_ns", json!("2017-11-16T22:31:08.123456789")),
        ("uuid", json!("f79c3e09-677c-4bbd-a479-3f349cb785e7")),
        ("binary", json!("00FF")),
        ("double", json!(0.1)),
    ] {
        let primitive = type_name.parse().unwrap();
        assert_eq!(Datum::from_json(&value, &primitive).unwrap().to_json(&primitive), value);
    }
    assert_fails(Datum::from_json(&json!(1i64 << 40), &PrimitiveType::Int), "not a valid int");
}

#[test]
fn times_round_down() {
    for transform in ["year", "month", "day", "hour"] {
        assert_eq!(apply(transform, "timestamp", json!("1969-12-31T23:59:59.999999")), Datum::Int(-1));
        assert_eq!(apply(transform, "timestamptz_ns", json!("1970-01-01T00:59:59+01:00")), Datum::Int(-1));
    }
    for days in (-800_000..800_000).step_by(197) {
        let date = chrono::NaiveDate::from_epoch_days(days).unwrap();
        let months = Transform::Month.apply(&Datum::Int(days), &PrimitiveType::Date).unwrap();
        assert_eq!(months, Some(Datum::Int((date.year() - 1970) * 12 + date.month0() as i32)), "{date}");
    }
    assert_fails(Transform::Hour.apply(&Datum::Long(i64::MAX), &PrimitiveType::Timestamp), "too far");
}

#[test]
fn truncation_rounds_down_and_counts_code_points() {
    assert_eq!(apply("truncate[10]", "int", json!(-1)), Datum::Int(-10));
    assert_eq!(apply("truncate[50]", "decimal(9,2)", json!("10.65")), Datum::Decimal(1050));
    assert_eq!(apply("truncate[2]", "string", json!("é😀x")), text("é😀"));
    assert_eq!(apply("truncate[2]", "binary", json!("010203")), Datum::Bytes(vec![1, 2]));
}

#[test]
fn specs_are_named_and_checked() {
    let schema = schema(&["timestamp", "string", "double"]);
    let build = |fields: &[(i32, &str, Option<&str>)]| {
        let builder = PartitionSpec::builder(&schema);
        fields.iter().try_fold(builder, |b, (id, t, name)| b.add(*id, t.to_string().into(), *name))?.build()
    };
    let built = build(&[(1, "day", None), (2, "bucket[4]", None), (2, "truncate[1]", None), (3, "identity", None)]);
    let names: Vec<_> = built.unwrap().fields.iter().map(|f| format!("{} {}", f.field_id, f.name)).collect();
    assert_eq!(names, ["1000 c1_day", "1001 c2_bucket", "1002 c2_trunc", "1003 c3"]);
    assert_fails(build(&[(1, "day", None), (1, "hour", None)]), "redundant");
    assert_fails(build(&[(3, "bucket[4]", None)]), "\"c3\"");
    assert_fails(build(&[(2, "bucket[0]", None)]), "from 1 to");
    assert_fails(build(&[(1, "day", Some("c2"))]), "name of a column");
    assert_fails(build(&[(1, "zorder", None)]), "'zorder' is not supported");
}

#[test]
fn partition_paths_are_escaped_and_short() {
    let schema = schema(&["string", "timestamp"]);
    let mut spec = spec(&schema, &[(1, "identity"), (2, "hour")]);
    spec.fields[0].name = "a/b".into();
    let path = |value| spec.partition_path(&schema, &[value, Some(Datum::Int(-1))]);
    assert_eq!(path(Some(text("../#5%"))), "a%2Fb=..%2F%235%25/c2_hour=1969-12-31-23");
    assert_eq!(path(None), "a%2Fb=null/c2_hour=1969-12-31-23");
    assert!(path(Some(text(&"ß".repeat(1000)))).len() < 255);
}
