//! Manifests as Avro, checked against the `apache-avro` library in both directions.

use apache_avro::types::Value as Avro;
use calve_iceberg::FormatVersion::{V1, V2, V3};
use calve_iceberg::*;
use serde_json::json;

use crate::table::{Table, assert_fails, file, schema, spec, text};

fn every_type(version: FormatVersion) -> (Table, DataFile) {
    let (types, values): (Vec<_>, Vec<_>) = [
        ("boolean", Datum::Boolean(true)),
        ("int", Datum::Int(i32::MIN)),
        ("long", Datum::Long(i64::MAX)),
        ("float", Datum::Float(f32::NAN)),
        ("double", Datum::Double(-0.0)),
        ("decimal(9,2)", Datum::Decimal(-128)),
        ("decimal(38,0)", Datum::Decimal(10i128.pow(38) - 1)),
        ("date", Datum::Int(-1)),
        ("time", Datum::Long(1)),
        ("timestamp", Datum::Long(-1)),
        ("timestamptz", Datum::Long(2)),
        ("string", text("")),
        ("uuid", Datum::Bytes(vec![0x90; 16])),
        ("fixed[2]", Datum::Bytes(vec![1, 2])),
        ("binary", Datum::Bytes(vec![])),
    ]
    .into_iter()
    .unzip();
    let schema = schema(&types);
    let mut spec = spec(&schema, &(1..=15).map(|id| (id, "identity")).collect::<Vec<_>>());
    for (field, name) in spec.fields.iter_mut().zip(["a.b", "9x", "größe", "a_x2Eb"]) {
        field.name = name.into();
    }
    let mut file = file("a", 3, values.into_iter().map(Some).collect());
    (file.split_offsets, file.sort_order_id) = (vec![4, 50], Some(0));
    *file.metrics.entry(5) = ColumnMetrics {
        size: Some(1),
        value_count: Some(2),
        null_count: Some(3),
        nan_count: Some(4),
        lower_bound: Some(vec![5]),
        upper_bound: Some(vec![]),
    };
    (Table::new(version, schema, spec, &[]), file)
}

#[test]
fn every_partition_type_round_trips_and_is_valid_avro() {
    for version in [V1, V2, V3] {
        let (mut table, full) = every_type(version);
        let files = [full, file("b", 1, vec![None; 15])];
        let list = table.append(&files).manifest_list.unwrap();
        let read: Vec<_> = table.entries().into_iter().map(|e| DataFile { first_row_id: None, ..e.file }).collect();
        assert_eq!(read, files);

        let manifest = &table.objects[&table.manifests(MAIN_BRANCH)[0].path];
        let records = |bytes: &[u8]| {
            apache_avro::Reader::new(bytes).unwrap().map(|record| format!("{:?}", record.unwrap())).collect::<Vec<_>>()
        };
        assert!(records(manifest)[0].contains(r#"("record_count", Long(3)), ("file_size_in_bytes", Long(100))"#));
        assert!(records(manifest)[0].contains(r#"("sort_order_id", Union(1, Int(0)))"#));
        assert!(
            records(&table.objects[&list])[0].contains(&format!(r#"("manifest_length", Long({}))"#, manifest.len()))
        );
        assert!(String::from_utf8_lossy(&table.objects[&list]).contains(r#"{"type":"record","name":"manifest_file""#));

        let header = apache_avro::Reader::new(&manifest[..]).unwrap().user_metadata().clone();
        assert_eq!(serde_json::from_slice::<Schema>(&header["schema"]).unwrap(), **table.metadata.current_schema());
        assert_eq!(serde_json::from_slice::<Vec<PartitionField>>(&header["partition-spec"]).unwrap().len(), 15);
        let raw = String::from_utf8_lossy(manifest);
        for expected in [
            r#"{"type":"record","name":"manifest_entry""#,
            r#""name":"a_x2Eb","type":["null","boolean"],"default":null,"field-id":1000,"iceberg-field-name":"a.b""#,
            r#""name":"_9x""#,
            r#""name":"gr_xF6_xDFe""#,
            r#""logicalType":"timestamp-micros","adjust-to-utc":true"#,
            r#""size":4,"logicalType":"decimal""#,
            r#""size":16,"logicalType":"uuid""#,
            r#""logicalType":"map""#,
            r#""element-id":133"#,
        ] {
            assert!(raw.contains(expected), "{expected}");
        }
    }
}

#[test]
fn a_data_file_travels_as_one_value() {
    let (_, mut file) = every_type(V3);
    file.partition.push(None);
    (file.spec_id, file.content, file.equality_ids) = (7, FileContent::EqualityDeletes, vec![1]);
    (file.first_row_id, file.content_offset, file.content_size) = (Some(1), Some(2), Some(3));
    file.referenced_data_file = Some("x".into());
    let mut bytes = file.to_bytes();
    assert_eq!(DataFile::from_bytes(&bytes).unwrap(), file);
    assert!((0..bytes.len()).all(|end| DataFile::from_bytes(&bytes[..end]).is_err()));
    bytes[0] = 4;
    assert_fails(DataFile::from_bytes(&bytes), "version 2");
}

#[test]
fn only_added_entries_inherit_sequence_numbers() {
    let metadata = Table::plain(V3, &[]).metadata;
    let read = |entries: &[(EntryStatus, Option<i64>)], sequence_number| {
        let entries = entries.iter().map(|&(status, sequence_number)| ManifestEntry {
            status,
            snapshot_id: None,
            sequence_number,
            file_sequence_number: None,
            file: file("a", 10, vec![]),
        });
        let new = write_manifest(&metadata, 0, ManifestContent::Data, entries, "m".into())?;
        let listed = ManifestFile { sequence_number, first_row_id: Some(100), ..new.file };
        let entries = read_manifest(&new.bytes, &listed, metadata.default_spec())?;
        Ok(entries.iter().map(|entry| (entry.sequence_number, entry.file.first_row_id)).collect::<Vec<_>>())
    };
    use EntryStatus::{Added, Deleted, Existing};
    assert_eq!(
        read(&[(Added, None), (Deleted, None), (Added, Some(2)), (Existing, Some(3))], 9).unwrap(),
        [(Some(9), Some(100)), (None, None), (Some(2), Some(110)), (Some(3), Some(120))]
    );
    assert_fails(read(&[(Existing, None)], 9), "sequence_number");
    assert_eq!(read(&[(Existing, None)], 0).unwrap(), [(Some(0), Some(100))]);
}

#[test]
fn fields_are_found_by_id_under_any_name_and_codec() {
    let field = |id: i32, avro_type| json!({"name": format!("other_{id}"), "field-id": id, "type": avro_type});
    let record = |name: &str, fields| json!({"type": "record", "name": name, "fields": fields});
    let partition = record("p", vec![field(1001, json!("string")), field(1000, json!("int"))]);
    let long = || json!("long");
    let fields = vec![
        field(104, long()),
        field(9999, json!("double")),
        field(103, long()),
        field(102, partition),
        field(101, json!("string")),
        field(100, json!("string")),
    ];
    let avro_schema = record("e", vec![field(2, record("f", fields)), field(0, json!("int"))]);
    let avro_schema = apache_avro::Schema::parse(avro_schema).unwrap();
    let values =
        |pairs: Vec<(i32, Avro)>| Avro::Record(pairs.into_iter().map(|(id, v)| (format!("other_{id}"), v)).collect());
    let partition = values(vec![(1001, "x".into()), (1000, 5.into())]);
    let data_file = values(vec![
        (104, 100i64.into()),
        (9999, 0.5.into()),
        (103, 3i64.into()),
        (102, partition),
        (101, "parquet".into()),
        (100, "a".into()),
    ]);
    let spec = spec(&schema(&["timestamp", "string"]), &[(1, "day"), (2, "identity")]);
    use apache_avro::Codec::{Bzip2, Null, Snappy, Xz, Zstandard};
    for codec in [Null, Snappy, Zstandard(Default::default()), Bzip2(Default::default()), Xz(Default::default())] {
        let mut writer = apache_avro::Writer::with_codec(&avro_schema, Vec::new(), codec).unwrap();
        writer.append_value(values(vec![(2, data_file.clone()), (0, 0.into())])).unwrap();
        let entries = read_manifest(&writer.into_inner().unwrap(), &ManifestFile::default(), &spec).unwrap();
        assert_eq!(entries[0].file, file("a", 3, vec![Some(Datum::Int(5)), Some(text("x"))]));
        assert_eq!(entries[0].sequence_number, Some(0));
    }
}

#[test]
fn a_manifest_cut_anywhere_is_an_error() {
    let mut table = Table::plain(V2, &[]);
    table.append(&[file("a", 1, vec![])]);
    let manifest = &table.manifests(MAIN_BRANCH)[0];
    let bytes = &table.objects[&manifest.path];
    for end in 0..bytes.len() {
        assert!(read_manifest(&bytes[..end], manifest, table.metadata.default_spec()).is_err(), "{end}");
    }
    let uncounted = ManifestFile { added_files_count: None, ..manifest.clone() };
    assert!(
        (0..bytes.len()).all(|end| read_manifest(&bytes[..end], &uncounted, table.metadata.default_spec()).is_err())
    );
    for length in [1, i64::MAX] {
        let stale = ManifestFile { length, ..manifest.clone() };
        assert_eq!(read_manifest(bytes, &stale, table.metadata.default_spec()).unwrap().len(), 1);
    }
    assert_fails(read_manifest_list(b"Obj\x01\x02\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"), "ends in the middle");
}

#[test]
fn only_usable_split_offsets_reach_a_scan() {
    let mut table = Table::plain(V2, &[]);
    let offsets = [vec![4, 50], vec![], vec![50, 4], vec![4, 100]];
    let files = offsets.map(|split_offsets| DataFile {
        path: format!("{split_offsets:?}"),
        split_offsets,
        ..file("", 1, vec![])
    });
    table.append(&files);
    let manifest = &table.manifests(MAIN_BRANCH)[0];
    let index = ManifestIndex::new(&table.objects[&manifest.path], manifest, table.metadata.default_spec()).unwrap();
    assert_eq!(Vec::from_iter(index.files().iter().map(|file| file.split_offsets.len())), [2, 0, 0, 0]);
}

/// A file of one record.
fn avro_file(fields: serde_json::Value, values: Vec<(&str, Avro)>) -> Vec<u8> {
    let schema = apache_avro::Schema::parse(json!({"type": "record", "name": "r", "fields": fields})).unwrap();
    let mut writer = apache_avro::Writer::new(&schema, Vec::new()).unwrap();
    writer.append_value(Avro::Record(values.into_iter().map(|(name, v)| (name.into(), v)).collect())).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn key_metadata_is_refused_by_name() {
    let key = |id| json!([{"name": "key", "field-id": id, "type": "bytes"}]);
    assert_fails(read_manifest_list(&avro_file(key(519), vec![("key", Avro::Bytes(vec![1]))])), "encryption");
    let entry = json!([{"name": "file", "field-id": 2, "type": {"type": "record", "name": "f", "fields": key(131)}}]);
    let manifest = avro_file(entry, vec![("file", Avro::Record(vec![("key".into(), Avro::Bytes(vec![1]))]))]);
    assert_fails(read_manifest(&manifest, &ManifestFile::default(), &PartitionSpec::unpartitioned()), "encryption");
}

#[test]
fn ever_new_field_ids_do_not_blow_up_an_index() {
    let mut table = Table::plain(V2, &[]);
    let numbered = |id: i32| {
        let mut file = file(&id.to_string(), 1, vec![]);
        file.metrics.entry(id).null_count = Some(0);
        file
    };
    table.append(&Vec::from_iter((0..5_000).map(numbered)));
    let manifest = &table.manifests(MAIN_BRANCH)[0];
    let index = ManifestIndex::new(&table.objects[&manifest.path], manifest, table.metadata.default_spec()).unwrap();
    assert!(index.len() == 5_000 && index.memory_size() < 64 << 20, "{}", index.memory_size());
}

#[test]
fn a_file_listed_twice_is_found_whichever_manifests_passed_before() {
    let index = |paths: &[&str]| {
        let mut table = Table::plain(V2, &[]);
        table.append(&Vec::from_iter(paths.iter().map(|path| file(path, 1, vec![]))));
        let manifest = &table.manifests(MAIN_BRANCH)[0];
        ManifestIndex::new(&table.objects[&manifest.path], manifest, table.metadata.default_spec()).unwrap()
    };
    let differ = |indexes: &[&ManifestIndex]| {
        let mut live = LiveFiles::default();
        indexes.iter().for_each(|index| live.add(index));
        live.suspects().is_none()
    };
    let (ab, c, a) = (index(&["a", "b"]), index(&["c"]), index(&["a"]));
    for _ in 0..2 {
        assert!(differ(&[&ab, &c]) && !differ(&[&ab, &c, &a]) && !differ(&[&ab, &c, &c]));
        assert!(differ(&[&c, &a]) && !differ(&[&ab, &a]) && !differ(&[&ab, &c, &a]));
    }
}
