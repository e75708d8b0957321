//! The rules by which a table's definition may change.

use calve_iceberg::FormatVersion::{V1, V2, V3};
use calve_iceberg::*;
use serde_json::json;

use crate::table::{Table, assert_fails, schema, spec};

fn table(version: FormatVersion, types: &[&str], fields: &[(i32, &str)], properties: &[(&str, &str)]) -> Table {
    let schema = schema(types);
    let spec = spec(&schema, fields);
    Table::new(version, schema, spec, properties)
}

fn alter(table: &mut Table, steps: impl FnOnce(&mut Alteration) -> Result<()>) -> Result<()> {
    let mut alteration = Alteration::new(&table.metadata);
    steps(&mut alteration)?;
    let change = alteration.finish()?;
    table.commit(&change)
}

fn add(name: &str) -> impl FnOnce(&mut Alteration) -> Result<()> {
    move |alteration| alteration.add_column(None, Field::new(0, name, PrimitiveType::Int, false), Position::Last)
}

fn retype(to: &str) -> impl FnOnce(&mut Alteration) -> Result<()> {
    move |alteration| alteration.set_type(1, to.parse::<PrimitiveType>()?.into(), Matching::ByName)
}

fn partition_names(table: &Table) -> Vec<Vec<(i32, &str)>> {
    let specs = table.metadata.specs().iter();
    specs.map(|spec| spec.fields.iter().map(|field| (field.field_id, field.name.as_str())).collect()).collect()
}

#[test]
fn exactly_the_promotions_of_the_specification_are_allowed() {
    let old = ["int", "long", "float", "double", "decimal(9,2)", "decimal(12,2)", "decimal(12,3)", "date", "timestamp"];
    let old = [&old[..], &["timestamptz", "string", "binary", "fixed[16]", "uuid"]].concat();
    let always = [("int", "long"), ("float", "double"), ("decimal(9,2)", "decimal(12,2)")];
    for (version, types) in [(V2, old.clone()), (V3, [&old[..], &["timestamp_ns", "variant", "unknown"]].concat())] {
        for (from, to) in types.iter().flat_map(|from| types.iter().map(move |to| (*from, *to))) {
            let in_v3 = from == "unknown" || (from == "date" && ["timestamp", "timestamp_ns"].contains(&to));
            let allowed = from == to || always.contains(&(from, to)) || (version == V3 && in_v3);
            let outcome = alter(&mut table(version, &[from], &[], &[]), retype(to));
            assert_eq!(outcome.is_ok(), allowed, "{from} to {to} in version {version}: {outcome:?}");
        }
    }
}

#[test]
fn a_promotion_must_keep_partition_values() {
    for (transform, allowed) in [("identity", false), ("bucket[4]", false), ("day", true), ("year", true)] {
        let outcome = alter(&mut table(V3, &["date"], &[(1, transform)], &[]), retype("timestamp"));
        assert_eq!(outcome.is_ok(), allowed, "{transform}: {outcome:?}");
    }
    alter(&mut table(V2, &["int"], &[(1, "bucket[4]")], &[]), retype("long")).unwrap();
}

#[test]
fn the_initial_default_is_set_once_and_promoted_with_its_column() {
    let mut table = table(V3, &["int"], &[], &[]);
    let field = Field { write_default: Some(json!("2024-02-29")), ..Field::new(0, "d", PrimitiveType::Date, true) };
    alter(&mut table, |alteration| alteration.add_column(None, field, Position::First)).unwrap();
    alter(&mut table, |alteration| alteration.set_default(2, Some(json!("9999-01-01")))).unwrap();
    let promote = |to: PrimitiveType| |alteration: &mut Alteration| alteration.set_type(2, to.into(), Matching::ByName);
    assert_fails(alter(&mut table, promote(PrimitiveType::TimestampNs)), "default is beyond the range");
    alter(&mut table, promote(PrimitiveType::Timestamp)).unwrap();
    let field = &table.metadata.current_schema().fields()[0];
    assert_eq!(field.initial_default, Some(json!("2024-02-29T00:00:00.000000")));
    assert_eq!(field.write_default, Some(json!("9999-01-01T00:00:00.000000")));
}

#[test]
fn no_field_id_is_handed_out_twice() {
    let mut table = table(V2, &["int", "int"], &[], &[]);
    let mut loser = Alteration::new(&table.metadata);
    add("late")(&mut loser).unwrap();
    let late = loser.finish().unwrap();
    alter(&mut table, add("early")).unwrap();
    alter(&mut table, |alteration| alteration.drop_column(3)).unwrap();
    assert_fails(table.commit(&late), "changed meanwhile");
    alter(&mut table, add("early")).unwrap();
    assert_eq!(table.metadata.current_schema().field_by_name("early").unwrap().id, 4);
}

#[test]
fn identifier_fields_stay_present_and_required() {
    let mut fields = schema(&["int", "int"]).fields().to_vec();
    fields[0].required = true;
    let schema = Schema::new(0, fields).with_identifier_field_ids(vec![1]);
    let mut table = Table::new(V2, schema, PartitionSpec::unpartitioned(), &[]);
    assert_fails(alter(&mut table, |alteration| alteration.drop_column(1)), "identifier fields use it");
    assert_fails(alter(&mut table, |alteration| alteration.set_required(1, false)), "identifier must be a required");
}

#[test]
fn no_spec_keeps_a_name_that_a_column_or_a_newer_field_has_taken() {
    let mut table = table(V2, &["int", "int"], &[(1, "identity")], &[]);
    alter(&mut table, |alteration| alteration.rename_column(1, "renamed")).unwrap();
    assert_eq!(partition_names(&table), [[(1000, "c1")]]);
    alter(&mut table, add("c1")).unwrap();
    assert_eq!(partition_names(&table), [[(1000, "c1_1000")]]);
    let replace = |alteration: &mut Alteration| {
        alteration.drop_partition_field(1000);
        alteration.add_partition_field(0, 2, Transform::Bucket(2), Some("c1_1000"))
    };
    alter(&mut table, replace).unwrap();
    assert_eq!(partition_names(&table), [[(1000, "c1_1000_1000")], [(1001, "c1_1000")]]);
}

#[test]
fn version_1_keeps_a_dropped_partition_field_in_its_place() {
    let mut table = table(V1, &["int", "int"], &[(1, "identity"), (2, "identity")], &[]);
    let drop_first = |alteration: &mut Alteration| {
        alteration.drop_partition_field(1000);
        Ok(())
    };
    alter(&mut table, drop_first).unwrap();
    alter(&mut table, |alteration| alteration.add_partition_field(0, 1, Transform::Identity, None)).unwrap();
    let fields = table.metadata.default_spec().fields.iter();
    let fields: Vec<_> = fields.map(|field| (field.field_id, field.transform.to_string())).collect();
    assert_eq!(fields, [(1000, "void".into()), (1001, "identity".into()), (1002, "identity".into())]);
}

#[test]
fn a_mapped_name_never_passes_to_another_field() {
    let mapping = json!([{"field-id": 1, "names": ["c1"]}, {"field-id": 2, "names": ["c2"]}]).to_string();
    let mut table = table(V2, &["int", "int"], &[], &[("schema.name-mapping.default", &mapping)]);
    alter(&mut table, |alteration| alteration.drop_column(1).and_then(|()| alteration.rename_column(2, "b"))).unwrap();
    alter(&mut table, add("c1")).unwrap();
    alter(&mut table, add("fresh")).unwrap();
    let mapping = table.metadata.name_mapping().unwrap().unwrap();
    let ids = ["c1", "c2", "b", "fresh"].map(|name| mapping.find(name).and_then(|field| field.field_id));
    assert_eq!(ids, [1, 2, 2, 4].map(Some));
}
