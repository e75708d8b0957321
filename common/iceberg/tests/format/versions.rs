//! Time travel.

use calve_iceberg::*;
use serde_json::json;

use crate::table::{Table, assert_fails, edited, schema};

/// Snapshots 1, 2 and 3 in a line. The schema changed before 2 and after 3, and at 4,000 ms `main` went back to 1.
fn history() -> TableMetadata {
    edited(&Table::plain(FormatVersion::V2, &[]).metadata, |json| {
        let snapshot = |id: i64| {
            json!({"snapshot-id": id, "parent-snapshot-id": (id > 1).then_some(id - 1), "sequence-number": id,
                "timestamp-ms": id * 1_000, "manifest-list": "l", "schema-id": i64::from(id > 1)})
        };
        let logged = |(id, ms)| json!({"snapshot-id": id, "timestamp-ms": ms});
        json["schemas"] = json!([0, 1, 2].map(|id| schema(&["long"; 3][..=id]).with_id(id as i32)));
        json["current-schema-id"] = 2.into();
        json["snapshots"] = json!([1, 2, 3].map(snapshot));
        json["snapshot-log"] = json!([(1, 1_000), (2, 2_000), (3, 3_000), (1, 4_000)].map(logged));
        json["current-snapshot-id"] = 1.into();
        json["refs"] = json!({"t": {"snapshot-id": 2, "type": "tag"}, "b": {"snapshot-id": 2, "type": "branch"}});
    })
    .unwrap()
}

fn ids(metadata: &TableMetadata, version: Version) -> Result<(Option<i64>, i32)> {
    metadata.at(&version).map(|(snapshot, schema)| (snapshot.map(|snapshot| snapshot.snapshot_id), schema.id()))
}

#[test]
fn each_version_has_its_snapshot_and_schema() {
    for (version, expected) in [
        (Version::Current, (Some(1), 2)),
        (Version::Snapshot(1), (Some(1), 0)),
        (Version::BeforeSnapshot(2), (Some(1), 0)),
        (Version::BeforeSnapshot(1), (None, 0)),
        (Version::Time(3_000), (Some(3), 1)),
        (Version::BeforeTime(3_000), (Some(2), 1)),
        (Version::Time(3_999), (Some(3), 1)),
        (Version::Time(i64::MAX), (Some(1), 0)),
        (Version::Ref("t".into()), (Some(2), 1)),
        (Version::Ref("b".into()), (Some(2), 2)),
    ] {
        assert_eq!(ids(&history(), version.clone()).unwrap(), expected, "{version:?}");
    }
    assert_eq!(ids(&Table::plain(FormatVersion::V2, &[]).metadata, Version::Ref("main".into())).unwrap(), (None, 0));
}

#[test]
fn a_missing_version_is_told_what_exists() {
    assert_fails(ids(&history(), Version::Snapshot(9)), "no snapshot 9; the newest are 3, 2, 1");
    assert_fails(ids(&history(), Version::Ref("T".into())), "no branch or tag 'T'; the table has 'main', 'b', 't'");
    for version in [Version::Time(999), Version::BeforeTime(1_000), Version::BeforeTime(i64::MIN)] {
        assert_fails(ids(&history(), version), "the oldest time to read is 1970-01-01T00:00:01.000Z");
    }
}

#[test]
fn an_expired_snapshot_is_not_replaced_by_a_neighbour() {
    for parent in [json!(2), json!(null)] {
        let expired = edited(&history(), |json| {
            json["refs"] = json!({});
            json["snapshots"].as_array_mut().unwrap().remove(1);
            json["snapshots"][1]["parent-snapshot-id"] = parent;
        });
        let expired = expired.unwrap();
        assert_fails(ids(&expired, Version::Time(2_500)), "snapshot 2, which was current at 1970-01-01T00:00:02.500Z");
        assert_fails(ids(&expired, Version::BeforeSnapshot(3)), "before snapshot 3 is no longer kept");
    }
}

#[test]
fn ids_beyond_a_long_can_be_named() {
    let large = 9_876_543_210_123_456_789_u64;
    let metadata = edited(&history(), |json| {
        json["refs"] = json!({"main": {"snapshot-id": large, "type": "branch"}});
        json["current-snapshot-id"] = large.into();
        json["snapshots"][1]["snapshot-id"] = large.into();
        json["snapshots"][2]["parent-snapshot-id"] = large.into();
        json["snapshot-log"][1]["snapshot-id"] = large.into();
    });
    let (metadata, id) = (metadata.unwrap(), parse_snapshot_id(&large.to_string()));
    for version in [Version::Current, Version::Snapshot(id.unwrap()), Version::BeforeSnapshot(3), Version::Time(2_000)]
    {
        assert_eq!(ids(&metadata, version).unwrap().0, id);
    }
    assert_eq!(["-5", "18446744073709551616", "1.0"].map(parse_snapshot_id), [Some(-5), None, None]);
}
