//! Creating, finding, renaming and dropping.

use calve_catalog::CreateMode::{Create, IfNotExists, OrReplace};
use calve_catalog::parameters::Settings;
use calve_catalog::{Error, ErrorKind, Ident, ObjectInfo, ObjectPath, Principal, Privileges, SchemaPath};

use crate::fixture::*;

fn database(name: &str) -> ObjectPath {
    ObjectPath::Database(Ident::unquoted(name))
}

fn names(objects: Vec<ObjectInfo>) -> Vec<String> {
    objects.into_iter().map(|object| object.name).collect()
}

#[tokio::test]
async fn create_modes_and_missing_levels() {
    let f = Fixture::new().await;
    let create = async |mode| {
        let settings = Settings { comment: Some(Some("c".into())), ..Settings::default() };
        f.catalog.create_container(&admin(), &database("Shop"), mode, &settings).await
    };
    assert!(create(Create).await.unwrap());
    assert_eq!(create(Create).await.unwrap_err().to_string(), "database shop already exists");
    f.create("shop.public.t").await;
    assert!(!create(IfNotExists).await.unwrap());
    let stage = async |mode| f.catalog.stage_table(&admin(), &table_path("shop.public.T"), definition(), mode).await;
    assert!(stage(IfNotExists).await.unwrap().is_none());
    assert_eq!(stage(Create).await.unwrap_err().kind(), ErrorKind::AlreadyExists);

    assert!(create(OrReplace).await.unwrap());
    let shop = f.other.view(&admin()).await.unwrap().database(&Ident::unquoted("SHOP")).await.unwrap();
    assert_eq!((&*shop.name, shop.comment.as_deref()), ("shop", Some("c")));
    for (path, missing) in
        [("shop.public.t", "table shop.public.t"), ("shop.s.t", "schema shop.s"), ("x.public.t", "database x")]
    {
        assert_eq!(f.table(path).await.unwrap_err().to_string(), format!("{missing} does not exist"));
    }
    assert!(!f.catalog.drop_object(&admin(), &table_object("x.public.t"), true, false).await.unwrap());
}

#[tokio::test]
async fn names_keep_their_case_and_their_characters() {
    let f = Fixture::on_etcd().await;
    let path = |schema: Ident| SchemaPath { database: Ident::unquoted("main"), schema };
    let create = async |name| f.catalog.create_schema(&admin(), &path(name), Create, None).await;
    let find = async |name| f.other.view(&admin()).await?.schema(&path(name)).await.map(|schema| schema.name);
    for name in ["Mixed", "a/b", "a", "a.b", "../\0\n%2F", &"語".repeat(255)] {
        create(Ident::exact(name)).await.unwrap();
        assert_eq!(find(Ident::exact(name)).await.unwrap(), name);
    }
    assert_eq!(find(Ident::unquoted("MIXED")).await.unwrap(), "Mixed");
    assert!(matches!(find(Ident::exact("mixed")).await, Err(Error::NotFound(_))));
    assert!(matches!(create(Ident::unquoted("mixed")).await, Err(Error::AlreadyExists(_))));
    create(Ident::exact("MIXED")).await.unwrap();
    assert!(matches!(find(Ident::unquoted("mixed")).await, Err(Error::AmbiguousName { .. })));

    let (from, to) = (ObjectPath::Schema(path(Ident::exact("a"))), ObjectPath::Schema(path(Ident::exact("A"))));
    assert!(f.catalog.rename(&admin(), &from, &to).await.unwrap());
    assert_eq!(find(Ident::unquoted("a")).await.unwrap(), "A");

    assert!(matches!(create(Ident::exact("Information_Schema")).await, Err(Error::ReservedName)));
    for name in [String::new(), "x".repeat(256)] {
        assert!(matches!(create(Ident::exact(name)).await, Err(Error::NameLength { .. })));
    }
}

#[tokio::test]
async fn a_view_stays_at_its_revision_and_a_rename_moves_no_file() {
    let f = Fixture::new().await;
    let table = f.create("t").await;
    f.create("taken").await;
    let before = f.catalog.view(&admin()).await.unwrap();
    f.other.create_schema(&admin(), &schema_path("main.s"), Create, None).await.unwrap();
    let rename = async |from, to| f.other.rename(&admin(), &table_object(from), &table_object(to)).await;
    assert!(matches!(rename("t", "taken").await, Err(Error::AlreadyExists(_))));
    assert!(!rename("t", "t").await.unwrap());
    assert!(rename("t", "main.s.u").await.unwrap());

    assert_eq!(names(before.tables(&schema_path("main.public")).await.unwrap()), ["t", "taken"]);
    assert_eq!(names(before.schemas(&Ident::unquoted("main")).await.unwrap()), ["public"]);
    let moved = f.table("main.s.u").await.unwrap();
    assert_eq!((moved.id, moved.metadata_location), (table.id, table.metadata_location));
    assert!(matches!(f.table("t").await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn a_database_with_more_tables_than_a_transaction_holds_is_renamed_and_dropped() {
    let f = Fixture::on_etcd().await;
    let tables = futures::future::join_all((0..140).map(async |i| f.create(&format!("t{i}")).await)).await;
    f.catalog.rename(&admin(), &database("main"), &database("old")).await.unwrap();
    let view = f.catalog.view(&admin()).await.unwrap();
    assert_eq!(view.tables(&schema_path("old.public")).await.unwrap().len(), 140);

    assert!(matches!(f.catalog.drop_object(&admin(), &database("old"), false, false).await, Err(Error::NotEmpty(_))));
    f.catalog.drop_object(&admin(), &database("old"), false, true).await.unwrap();
    assert!(f.catalog.view(&admin()).await.unwrap().databases().await.unwrap().is_empty());
    assert_eq!(f.keys("catalog/tombstones/").await.len(), 1);
    assert_eq!(metadata_files(&tables[0], ".json"), 1);
    assert!(matches!(commit(&f.catalog, append(&tables[0], "a")).await, Err(Error::Dropped(_))));
}

#[tokio::test]
async fn a_create_does_not_slip_past_a_restricted_drop() {
    for parent in [database("main"), ObjectPath::Schema(schema_path("main.public"))] {
        let f = Fixture::new().await;
        let mut held = f.link.hold_next();
        let create = async {
            held.reached().await;
            f.create("t").await;
            drop(held);
        };
        let principal = admin();
        let (dropped, ()) = tokio::join!(f.catalog.drop_object(&principal, &parent, false, false), create);
        assert!(matches!(dropped, Err(Error::NotEmpty(_))));
    }
}

#[tokio::test]
async fn a_create_leaves_no_orphan_under_a_dropped_parent() {
    let f = Fixture::new().await;
    let staged = f.stage("t", definition(), Create).await;
    let mut held = f.link.hold_next();
    let create = start(&f.catalog, creation(staged.clone()));
    held.reached().await;
    f.other.drop_object(&admin(), &database("main"), false, false).await.unwrap();
    drop(held);
    assert!(matches!(create.await.unwrap(), Err(Error::Dropped(_))));
    assert!(f.keys(&format!("catalog/objects/{}", staged.id)).await.is_empty());
}

#[tokio::test]
async fn a_user_who_does_not_exist_may_do_nothing() {
    let f = Fixture::new().await;
    let table = f.create("t").await;
    let (guest, catalog) = (Principal::named("guest"), &f.catalog);
    let before = catalog.store().revision().await.unwrap();
    for error in [
        catalog.view(&guest).await.unwrap_err(),
        catalog.create_container(&guest, &database("d"), Create, &Settings::default()).await.unwrap_err(),
        catalog.create_schema(&guest, &schema_path("main.s"), Create, None).await.unwrap_err(),
        catalog.stage_table(&guest, &table_path("u"), definition(), Create).await.unwrap_err(),
        catalog.rename(&guest, &table_object("t"), &table_object("u")).await.unwrap_err(),
        catalog.drop_object(&guest, &table_object("t"), true, true).await.unwrap_err(),
        catalog.commit(&guest, append(&table, "a")).await.unwrap_err(),
        catalog.set_pin(&guest, &table, "h", None).await.unwrap_err(),
        catalog.authorize(&guest, Privileges::USE_LOCATION).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
    }
    assert_eq!(catalog.store().revision().await.unwrap(), before);
}
