//! Schemas, the metadata file, and changes to it.

use calve_iceberg::FormatVersion::{V1, V2, V3};
use calve_iceberg::*;
use serde_json::json;

use crate::table::{Table, assert_fails, edited, file, properties, schema, spec};

fn nested(depth: usize) -> Schema {
    let wrap = |inner, _| Field::new(0, "s", StructType { fields: vec![inner] }, false);
    Schema::new(0, vec![(1..depth).fold(Field::new(0, "x", PrimitiveType::Int, false), wrap)]).with_fresh_ids()
}

#[test]
fn schemas_are_checked() {
    assert_fails(schema(&["int", "timestamp_ns"]).validate(V2), "\"c2\": type timestamp_ns needs format version 3");
    schema(&["int", "timestamp_ns"]).validate(V3).unwrap();
    let twice = Schema::new(0, vec![Field::new(0, "a", PrimitiveType::Int, false); 2]).with_fresh_ids();
    assert_fails(twice.validate(V2), "\"a\": the name is used more than once");
    assert_fails(schema(&["int"]).with_identifier_field_ids(vec![1]).validate(V2), "must be a required");
    assert_fails(nested(Schema::MAX_DEPTH + 1).validate(V2), "at most 32 levels");
    let column = |id| calve_iceberg::Field::new(id, format!("c{id}"), calve_iceberg::PrimitiveType::Int, false);
    assert_fails(Schema::new(0, (1..=100_001).map(column).collect()).validate(V2), "at most 100000 columns");
    let mut deepest = Table::new(V1, nested(Schema::MAX_DEPTH), PartitionSpec::unpartitioned(), &[]);
    deepest.append(&[]);
    assert_eq!(deepest.metadata.current_schema().field_by_id(32).unwrap().name, "x");
}

#[test]
fn older_spellings_load_and_unknown_fields_survive() {
    let mut table = Table::plain(V1, &[]);
    let empty = edited(&table.metadata, |json| assert_eq!(json["current-snapshot-id"], -1)).unwrap();
    assert!(empty.current_snapshot().is_none());
    let id = table.append(&[file("a", 1, vec![])]).snapshot_id;
    table.commit(&TableChange::default().update(TableUpdate::UpgradeFormatVersion { format_version: V3 })).unwrap();
    table.metadata = edited(&table.metadata, |json| {
        json.as_object_mut().unwrap().remove("refs");
        json["schemas"][0]["fields"][0]["type"] = "decimal( 9, 2 )".into();
        json["future"] = json!({"a": [1]});
        json["snapshots"][0]["future"] = 2.into();
    })
    .unwrap();
    let current = table.metadata.current_snapshot().unwrap();
    assert_eq!((current.snapshot_id, current.sequence_number, current.first_row_id), (id, 0, None));
    table.append(&[]);
    let json = serde_json::to_value(&table.metadata).unwrap();
    assert_eq!((&json["future"], &json["snapshots"][0]["future"]), (&json!({"a": [1]}), &json!(2)));
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let metadata = Table::plain(V3, &[]).metadata;
    assert_fails(TableMetadata::from_bytes(br#"{"format-version": 4}"#), "format version 4 is not supported");
    assert_fails(edited(&metadata, |json| json["encryption-keys"] = json!([{"key-id": "k"}])), "encryption");
    assert_fails(edited(&metadata, |json| json["properties"]["encryption.key-id"] = "k".into()), "encryption");
    let encrypted = json!([{"snapshot-id": 1, "timestamp-ms": 1, "manifest-list": "l", "key-id": "k"}]);
    assert_fails(edited(&metadata, |json| json["snapshots"] = encrypted), "encryption");
    let deep = (0..100).fold(json!("int"), |inner, _| json!({"type": "struct", "fields": [{"type": inner}]}));
    assert_fails(edited(&metadata, |json| json["schemas"][0] = deep), "nests more than 127 levels");
    assert_fails(edited(&metadata, |json| json["current-snapshot-id"] = 7.into()), "snapshot 7, which is missing");
}

#[test]
fn gzip_files_are_named_so() {
    let metadata = Table::plain(V2, &[("write.metadata.compression-codec", "GZIP")]).metadata;
    let bytes = metadata.to_bytes().unwrap();
    assert_eq!((&bytes[..2], TableMetadata::from_bytes(&bytes).unwrap()), (&[0x1f, 0x8b][..], metadata.clone()));
    for previous in ["/t/metadata/00041-x.metadata.json", "/t/metadata/v41.metadata.json"] {
        let next = metadata.next_file_location(Some(previous)).unwrap();
        assert!(next.starts_with("/t/metadata/00042-") && next.ends_with(".gz.metadata.json"), "{next}");
    }
}

#[test]
fn properties_are_checked() {
    let mut table = Table::plain(V2, &[("format-version", "2")]);
    assert!(table.metadata.properties().is_empty());
    for (name, value) in [
        ("write.target-file-size-bytes", "0"),
        ("write.parquet.compression-codec", "zip"),
        ("write.parquet.compression-level", "99"),
        ("write.metadata.metrics.column.c1", "truncate(0)"),
        ("commit.manifest-merge.enabled", "yes"),
        ("format-version", "3"),
        ("write.format.default", "orc"),
        ("write.data.path", "/elsewhere"),
    ] {
        assert_fails(table.commit(&TableChange::default().set_properties(properties(&[(name, value)]))), name);
    }
}

#[test]
fn a_change_for_another_table_or_schema_conflicts() {
    let mut table = Table::plain(V2, &[]);
    let base = table.metadata.clone();
    assert!(matches!(Table::plain(V2, &[]).commit(&TableChange::new(&base)), Err(Error::Conflict(_))));
    table.commit(&TableChange::new(&base).set_schema(&base, schema(&["long", "int"]))).unwrap();
    let rival = TableChange::new(&base).set_schema(&base, schema(&["long", "date"]));
    assert!(matches!(table.commit(&rival), Err(Error::Conflict(_))));
    let now = table.metadata.clone();
    table.commit(&TableChange::new(&now).set_schema(&now, schema(&["long"]))).unwrap();
    assert_eq!((table.metadata.current_schema().id(), table.metadata.last_column_id()), (0, 2));
}

#[test]
fn partition_fields_keep_their_ids() {
    let schema = schema(&["int", "date"]);
    for (version, expected) in [(V1, "1000 void, 1001 month, 1002 bucket[2]"), (V2, "1002 bucket[2], 1001 month")] {
        let mut table = Table::new(version, schema.clone(), spec(&schema, &[(1, "identity"), (2, "month")]), &[]);
        let wanted = spec(&schema, &[(1, "bucket[2]"), (2, "month")]);
        table.commit(&TableChange::default().set_partition_spec(&table.metadata, wanted)).unwrap();
        let fields = table.metadata.default_spec().fields.iter().map(|f| format!("{} {}", f.field_id, f.transform));
        assert_eq!(fields.collect::<Vec<_>>().join(", "), expected);
        let dropping = TableChange::default().set_schema(&table.metadata, crate::table::schema(&["int"]));
        assert_fails(table.commit(&dropping), "no source column with id 2");
    }
}

#[test]
fn a_slow_clock_never_takes_logs_backwards() {
    let mut table = Table::plain(V2, &[("write.metadata.previous-versions-max", "2")]);
    table.metadata = table.metadata.apply(&TableChange::default(), None, 500_000).unwrap();
    let snapshots: Vec<_> = (0..3).map(|_| table.append(&[])).collect();
    let metadata = &table.metadata;
    assert_eq!(Vec::from_iter(metadata.snapshot_log().iter().map(|e| e.timestamp_ms)), [500_001, 500_002, 500_003]);
    assert_eq!(Vec::from_iter(metadata.metadata_log().iter().map(|e| e.timestamp_ms)), [500_001, 500_002]);
    assert_eq!(metadata.last_updated_ms(), 500_003);

    let remove = |at: usize| TableUpdate::RemoveSnapshots { snapshot_ids: vec![snapshots[at].snapshot_id] };
    assert_fails(table.commit(&TableChange::default().update(remove(2))), "'main' points to");
    table.commit(&TableChange::default().update(remove(1))).unwrap();
    assert_eq!((table.metadata.snapshots().len(), table.metadata.snapshot_log().len()), (2, 1));
}

#[test]
fn changes_have_the_rest_protocols_form() {
    let json = json!({
        "requirements": [{"type": "assert-ref-snapshot-id", "ref": "v1", "snapshot-id": null}],
        "updates": [{"action": "set-snapshot-ref", "ref-name": "v1", "snapshot-id": 5, "type": "tag"}],
    });
    let change =
        TableChange::default().set_ref(&Table::plain(V2, &[]).metadata, "v1", Some(SnapshotRef::new(RefKind::Tag, 5)));
    assert_eq!(serde_json::to_value(&change).unwrap(), json);
    assert_eq!(serde_json::from_value::<TableChange>(json).unwrap(), change);
}

#[test]
fn a_transform_of_several_columns_prunes_nothing_and_is_kept() {
    let table = Table::new(V3, schema(&["int", "int"]), PartitionSpec::unpartitioned(), &[]);
    let partition = json!({"field-id": 1000, "name": "p", "source-ids": [1, 2], "transform": "bucket[4]"});
    let sort = json!({"source-ids": [2, 1], "transform": "zorder", "direction": "asc", "null-order": "nulls-last"});
    let metadata = edited(&table.metadata, |json| {
        json["partition-specs"][0]["fields"] =
            json!([partition, {"name": "q", "source-ids": [2], "transform": "identity"}]);
        json["sort-orders"][0]["fields"] = json!([sort]);
    });
    let metadata = metadata.unwrap();
    let project = |id| Predicate::IsNull(id).project(metadata.current_schema(), metadata.default_spec());
    assert_eq!([project(1), project(2)], [Predicate::True, Predicate::IsNull(1001)]);
    assert_fails(metadata.default_spec().validate(metadata.current_schema()), "'bucket[4]' of several columns");
    let json = serde_json::to_value(&metadata).unwrap();
    assert_eq!((&json["partition-specs"][0]["fields"][0], &json["sort-orders"][0]["fields"][0]), (&partition, &sort));
}

#[test]
fn a_name_mapping_has_aliases_and_levels() {
    let mapped = |text: &str| {
        let set = |json: &mut serde_json::Value| json["properties"]["schema.name-mapping.default"] = text.into();
        edited(&Table::plain(V2, &[]).metadata, set).unwrap().name_mapping()
    };
    let text = r#"[{"field-id": 1, "names": ["a.b", "old"], "fields": null},
        {"names": ["a"], "fields": [{"field-id": 3, "names": ["b"]}]}]"#;
    let mapping = mapped(text).unwrap().unwrap();
    let id = |name| mapping.find(name).map(|field| field.field_id);
    assert_eq!(["a.b", "old", "a", "b", "OLD"].map(id), [Some(Some(1)), Some(Some(1)), Some(None), None, None]);
    assert_eq!(mapping.find("a").unwrap().fields.find("b").unwrap().field_id, Some(3));
    assert_fails(mapped("{"), "schema.name-mapping.default");
}

#[test]
fn a_dropped_field_is_found_with_its_last_type() {
    let mut table = Table::new(V2, schema(&["int", "int"]), PartitionSpec::unpartitioned(), &[]);
    for types in [&["int", "long"][..], &["int"]] {
        table.commit(&TableChange::default().set_schema(&table.metadata, schema(types))).unwrap();
    }
    assert_eq!(table.metadata.any_field(2).unwrap(), [Field::new(2, "c2", PrimitiveType::Long, false)]);
    assert_eq!(table.metadata.any_field(3), None);
    let deep = Table::new(V2, nested(3), PartitionSpec::unpartitioned(), &[]).metadata;
    assert_eq!(Vec::from_iter(deep.any_field(3).unwrap().iter().map(|field| field.id)), [1, 2, 3]);
}
