//! Pruning keeps every file with a matching row, and drops the obvious others.

use std::cmp::Ordering;

use calve_iceberg::FormatVersion::{V2, V3};
use calve_iceberg::*;
use rand::prelude::*;

use crate::metrics::measure;
use crate::table::{Table, file, schema, spec, text};

fn compare(op: Op, value: Datum) -> Predicate {
    Predicate::Compare { field_id: 1, op, value }
}

fn bounded(lower: Datum, upper: Datum) -> ColumnMetrics {
    ColumnMetrics { lower_bound: Some(lower.to_bytes()), upper_bound: Some(upper.to_bytes()), ..Default::default() }
}

fn keeps(schema: Schema, metrics: &ColumnMetrics, predicate: Predicate) -> bool {
    let mut table = Table::new(V3, schema, PartitionSpec::unpartitioned(), &[]);
    let mut file = file("a", 2, vec![]);
    *file.metrics.entry(1) = metrics.clone();
    table.append(&[file]);
    !table.scan(&predicate).is_empty()
}

/// A table with one file, and one manifest, for each partition value. Files are named by their position.
fn partitioned(type_name: &str, transform: &str, values: &[Datum]) -> Table {
    let schema = schema(&[type_name]);
    let mut table = Table::new(V2, schema.clone(), spec(&schema, &[(1, transform)]), &[]);
    for (at, value) in values.iter().enumerate() {
        table.append(&[file(&at.to_string(), 1, vec![Some(value.clone())])]);
    }
    table
}

#[test]
fn floats_are_pruned_only_when_known_to_have_no_nan() {
    for (nan_count, kept) in [(Some(0), false), (Some(1), true), (None, true)] {
        let metrics = ColumnMetrics { nan_count, ..bounded(Datum::Double(1.0), Datum::Double(1.0)) };
        for (op, value) in [(Op::Gt, 2.0), (Op::Lt, 0.5), (Op::NotEq, 1.0)] {
            assert_eq!(keeps(schema(&["double"]), &metrics, compare(op, Datum::Double(value))), kept);
        }
        assert!(!keeps(schema(&["double"]), &metrics, compare(Op::Eq, Datum::Double(2.0))));
    }
}

#[test]
fn missing_or_impossible_metrics_keep_the_file() {
    let equals = |value| compare(Op::Eq, value);
    assert!(keeps(schema(&["int"]), &bounded(Datum::Int(1), Datum::Int(2)), Predicate::IsNull(1)));
    assert!(keeps(schema(&["int"]), &ColumnMetrics { size: Some(1), ..Default::default() }, Predicate::NotNull(1)));
    assert!(keeps(schema(&["int"]), &bounded(Datum::Int(5), Datum::Int(2)), equals(Datum::Int(9))));
    assert!(keeps(schema(&["float"]), &bounded(Datum::Float(5.0), Datum::Float(f32::NAN)), equals(Datum::Float(1.0))));
    let uuid = |byte| Datum::Bytes(vec![byte; 16]);
    assert!(keeps(schema(&["uuid"]), &bounded(uuid(1), uuid(2)), equals(uuid(0x90))));
    assert!(!keeps(schema(&["fixed[16]"]), &bounded(uuid(1), uuid(2)), equals(uuid(0x90))));
}

#[test]
fn a_column_that_a_file_lacks_may_hold_its_default() {
    let field = Field { initial_default: Some("US".into()), ..Field::new(1, "c", PrimitiveType::String, false) };
    let no_values = ColumnMetrics { value_count: Some(0), null_count: Some(0), ..Default::default() };
    for metrics in [ColumnMetrics::default(), no_values] {
        for predicate in [compare(Op::Eq, text("US")), Predicate::NotNull(1)] {
            assert!(keeps(Schema::new(0, vec![field.clone()]), &metrics, predicate));
        }
    }
    let imported = partitioned("string", "identity", &[text("US"), text("DE")]);
    assert_eq!(imported.scan(&compare(Op::Eq, text("US"))), ["0"]);
    assert!(imported.scan(&Predicate::IsNull(1)).is_empty());
}

#[test]
fn a_range_of_uuid_partitions_has_no_summary() {
    let mut table = partitioned("uuid", "identity", &[]);
    let uuid = |byte| Datum::Bytes(vec![byte; 16]);
    table.append(&[file("low", 1, vec![Some(uuid(1))]), file("high", 1, vec![Some(uuid(0x90))])]);
    assert_eq!(table.manifests(MAIN_BRANCH)[0].partitions, None);
    assert_eq!(table.scan(&compare(Op::Gt, uuid(2))), ["high"]);
}

#[test]
fn a_nested_null_count_is_distrusted_for_floats_and_where_rows_are_uncounted() {
    use PrimitiveType::{Double, Int};
    // The file has 2 rows.
    let cases = [(Double, Some(2), true), (Int, Some(2), false), (Int, Some(1), true), (Int, None, true)];
    for (primitive, value_count, kept) in cases {
        let parent = Field::new(2, "s", StructType { fields: vec![Field::new(1, "f", primitive, true)] }, false);
        let metrics = ColumnMetrics { null_count: Some(0), value_count, ..Default::default() };
        assert_eq!(keeps(Schema::new(0, vec![parent]), &metrics, Predicate::IsNull(1)), kept);
    }
}

#[test]
fn values_from_before_a_promotion_are_widened() {
    let ints = bounded(Datum::Int(-2), Datum::Int(1));
    for (type_name, metrics, inside, outside) in [
        ("long", &ints, Datum::Long(-1), Datum::Long(2)),
        ("timestamp", &ints, Datum::Long(86_400_000_000), Datum::Long(86_400_000_001)),
        ("double", &bounded(Datum::Float(1.0), Datum::Float(2.0)), Datum::Double(1.5), Datum::Double(2.5)),
    ] {
        assert!(keeps(schema(&[type_name]), metrics, compare(Op::Eq, inside)));
        assert!(!keeps(schema(&[type_name]), metrics, compare(Op::Eq, outside)));
    }
    let mut table = partitioned("int", "identity", &[Datum::Int(-1), Datum::Int(2)]);
    table.commit(&TableChange::default().set_schema(&table.metadata, schema(&["long"]))).unwrap();
    assert_eq!(table.scan(&compare(Op::Lt, Datum::Long(0))), ["0"]);
}

#[test]
fn filters_project_through_transforms() {
    let days = partitioned("timestamp", "day", &[-2, -1, 0, 1].map(Datum::Int));
    // Partition 0 may hold the last day of 1969, from early writers.
    assert_eq!(days.scan(&compare(Op::Eq, Datum::Long(-1))), ["1", "2"]);
    assert_eq!(days.scan(&compare(Op::Lt, Datum::Long(86_400_000_000))), ["0", "1", "2"]);
    assert_eq!(days.scan(&compare(Op::Gt, Datum::Long(-1))), ["2", "3"]);

    let prefixes = partitioned("string", "truncate[2]", &[text("ab"), text("b")]);
    assert_eq!(prefixes.scan(&Predicate::StartsWith { field_id: 1, prefix: "abc".into() }), ["0"]);
    assert_eq!(prefixes.scan(&Predicate::NotStartsWith { field_id: 1, prefix: "abc".into() }), ["0", "1"]);
    assert_eq!(prefixes.scan(&Predicate::NotStartsWith { field_id: 1, prefix: "a".into() }), ["1"]);

    let buckets = partitioned("int", "bucket[2]", &[0, 1].map(Datum::Int));
    assert_eq!(buckets.scan(&compare(Op::Eq, Datum::Int(34))), ["1"]);
    assert_eq!(buckets.scan(&compare(Op::NotEq, Datum::Int(34))), ["0", "1"]);
    assert_eq!(buckets.scan(&compare(Op::Gt, Datum::Int(34))), ["0", "1"]);
    assert!(buckets.scan(&Predicate::IsNull(1)).is_empty());
}

#[test]
fn each_manifest_is_judged_by_its_own_spec() {
    let mut table = partitioned("int", "identity", &[1, 15].map(Datum::Int));
    let tens = spec(table.metadata.current_schema(), &[(1, "truncate[10]")]);
    table.commit(&TableChange::default().set_partition_spec(&table.metadata, tens.clone())).unwrap();
    table.append(
        &[0, 10].map(|ten| DataFile { spec_id: 1, ..file(&format!("t{ten}"), 1, vec![Some(Datum::Int(ten))]) }),
    );
    let filter = compare(Op::Eq, Datum::Int(15));
    assert_eq!(table.scan(&filter), ["1", "t10"]);

    assert_eq!(filter.project(&schema(&[]), &tens), Predicate::True);
    for transform in [Transform::Unknown("zorder".into()), Transform::Void] {
        let spec = PartitionSpec { spec_id: 0, fields: vec![PartitionField { transform, ..tens.fields[0].clone() }] };
        assert_eq!(Predicate::NotNull(1).project(&schema(&["int"]), &spec), Predicate::True);
    }
}

/// Whether a value matches, for an engine that orders floats by their bits (`total`), or else with one NaN and one zero.
pub(crate) fn matches(predicate: &Predicate, row: Option<&Datum>, total: bool) -> bool {
    let order = |a: &Datum, b: &Datum| match (a, b) {
        (Datum::Double(a), Datum::Double(b)) if total => a.total_cmp(b),
        (Datum::Double(a), Datum::Double(b)) if a == b => Ordering::Equal,
        _ => a.partial_cmp(b).unwrap(),
    };
    match (predicate, row) {
        (Predicate::And(parts), _) => parts.iter().all(|part| matches(part, row, total)),
        (Predicate::Or(parts), _) => parts.iter().any(|part| matches(part, row, total)),
        (Predicate::IsNull(_), _) => row.is_none(),
        (Predicate::NotNull(_), _) => row.is_some(),
        (Predicate::IsNan(_), Some(row)) => row.is_nan(),
        (Predicate::NotNan(_), Some(row)) => !row.is_nan(),
        (Predicate::In { values, .. }, Some(row)) => values.iter().any(|value| order(row, value).is_eq()),
        (Predicate::NotIn { values, .. }, Some(row)) => values.iter().all(|value| order(row, value).is_ne()),
        (Predicate::StartsWith { prefix, .. }, Some(Datum::String(row))) => row.starts_with(prefix),
        (Predicate::NotStartsWith { prefix, .. }, Some(Datum::String(row))) => !row.starts_with(prefix),
        (Predicate::Compare { op, value, .. }, Some(row)) => match op {
            Op::Eq => order(row, value).is_eq(),
            Op::NotEq => order(row, value).is_ne(),
            Op::Lt => order(row, value).is_lt(),
            Op::LtEq => order(row, value).is_le(),
            Op::Gt => order(row, value).is_gt(),
            Op::GtEq => order(row, value).is_ge(),
        },
        _ => false,
    }
}

pub(crate) fn random_predicate(rng: &mut StdRng, pool: &[Datum], depth: u32) -> Predicate {
    let values: Vec<_> = (0..rng.random_range(1..4)).map(|_| pool.choose(rng).unwrap().clone()).collect();
    let (field_id, value) = (1, values[0].clone());
    match (rng.random_range(0..if depth < 2 { 16 } else { 14 }), value) {
        (0, _) => Predicate::IsNull(1),
        (1, _) => Predicate::NotNull(1),
        (2, _) => Predicate::In { field_id, values },
        (3, _) => Predicate::NotIn { field_id, values },
        (4, Datum::Double(_)) => Predicate::IsNan(1),
        (5, Datum::Double(_)) => Predicate::NotNan(1),
        (4, Datum::String(prefix)) => Predicate::StartsWith { field_id, prefix },
        (5, Datum::String(prefix)) => Predicate::NotStartsWith { field_id, prefix },
        (14, _) => Predicate::And((0..2).map(|_| random_predicate(rng, pool, depth + 1)).collect()),
        (15, _) => Predicate::Or((0..2).map(|_| random_predicate(rng, pool, depth + 1)).collect()),
        (_, value) => compare(*[Op::Eq, Op::NotEq, Op::Lt, Op::LtEq, Op::Gt, Op::GtEq].choose(rng).unwrap(), value),
    }
}

#[test]
fn pruning_never_drops_a_matching_row() {
    const DAY: i64 = 86_400_000_000;
    let ints = [i32::MIN, i32::MIN + 1, -32, -11, -10, -1, 0, 1, 9, 10, 31, 365, i32::MAX];
    let longs = [-400 * DAY, -DAY - 1, -DAY, -1, 0, 1, DAY / 24, DAY - 1, DAY, 31 * DAY, i32::MIN.into()];
    let doubles = [f64::NAN, -f64::NAN, f64::NEG_INFINITY, -1.0, -0.0, 0.0, 1.0, f64::INFINITY];
    let strings = ["", "a", "ab", "abc", "abd", "ac", "é", "éé€", "a\u{d7ff}z", "a\u{e000}", "\u{10ffff}\u{10ffff}a"];
    let cases: [(&str, Vec<Datum>, &[&str]); 8] = [
        ("int", ints.map(Datum::Int).into(), &["truncate[10]", "bucket[3]"]),
        ("date", ints.map(Datum::Int).into(), &["year", "month", "day"]),
        ("long", longs.into_iter().chain([i64::MIN, i64::MAX]).map(Datum::Long).collect(), &["truncate[10]"]),
        ("timestamptz", longs.map(Datum::Long).into(), &["year", "month", "day", "hour", "bucket[3]"]),
        ("decimal(12,2)", ints.map(|v| Datum::Decimal(v.into())).into(), &["truncate[10]", "bucket[3]"]),
        ("double", doubles.map(Datum::Double).into(), &[]),
        ("string", strings.map(text).into(), &["truncate[1]", "truncate[2]", "bucket[3]"]),
        ("binary", strings.map(|v| Datum::Bytes(v.into())).into(), &["truncate[2]"]),
    ];
    let mut rng = StdRng::seed_from_u64(1);
    for (type_name, pool, transforms) in cases {
        for transform in transforms.iter().chain(&["identity", "void"]) {
            let (schema, primitive) = (schema(&[type_name]), type_name.parse().unwrap());
            let mut table = Table::new(V2, schema.clone(), spec(&schema, &[(1, transform)]), &[]);
            let partition_of = |row: &Option<Datum>| {
                row.as_ref().and_then(|v| Transform::from(transform.to_string()).apply(v, &primitive).unwrap())
            };
            let (mut contents, mut files) = (Vec::new(), Vec::new());
            for number in 0..24 {
                let mut draw = || pool.get(rng.random_range(0..=pool.len())).cloned();
                let mut rows: Vec<_> = (0..=number % 4).map(|_| draw()).collect();
                let partition = partition_of(&rows[0]);
                rows.retain(|row| partition_of(row) == partition);
                let mode = ["truncate(2)", "full", "none"][number % 3];
                let metrics = measure(type_name, &rows, mode);
                files.push(DataFile { metrics, ..file(&number.to_string(), rows.len() as i64, vec![partition]) });
                contents.push(rows);
            }
            for commit in [0..1, 1..3, 3..6, 6..24] {
                table.append(&files[commit]);
            }
            let mut dropped = 0;
            for _ in 0..60 {
                let predicate = random_predicate(&mut rng, &pool, 0);
                let kept = table.scan(&predicate);
                for (_, rows) in contents.iter().enumerate().filter(|(at, _)| !kept.contains(&at.to_string())) {
                    let lost = rows
                        .iter()
                        .any(|row| [true, false].iter().any(|total| matches(&predicate, row.as_ref(), *total)));
                    assert!(!lost, "{transform} of {type_name}: {predicate:?} dropped {rows:?}");
                    dropped += 1;
                }
            }
            assert!(dropped > 100, "{transform} of {type_name} pruned only {dropped} files");
        }
    }
}
