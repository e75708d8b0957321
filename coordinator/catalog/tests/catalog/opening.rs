//! First use, and stores and warehouses that do not belong together.

use calve_catalog::{Catalog, Error, ObjectPath};
use calve_storage::{Marker, Storage, StorageOptions};
use calve_tests::S3;
use futures::future::join_all;

use crate::fixture::*;

#[tokio::test]
async fn racing_first_uses_agree_on_one_catalog() {
    let dir = tempfile::tempdir().unwrap();
    let warehouse = dir.path().display().to_string();
    let open = async |_| Catalog::open(sqlite(&dir, "db").await, storage(), warehouse.clone()).await.unwrap();
    for catalog in join_all((0..8).map(open)).await {
        Marker::verify(&storage(), &warehouse, catalog.marker()).await.unwrap();
        let view = catalog.view(&admin()).await.unwrap();
        assert_eq!(view.databases().await.unwrap().len(), 1);
        assert_eq!(view.schema(&schema_path("main.public")).await.unwrap().owner, "admin");
    }
}

#[tokio::test]
async fn a_store_and_a_warehouse_stay_together() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(name).display().to_string();
    let open = async |store, warehouse| Catalog::open(sqlite(&dir, store).await, storage(), at(warehouse)).await;
    let first = open("a.db", "a").await.unwrap();

    assert!(matches!(open("b.db", "a").await, Err(Error::ForeignWarehouse { .. })));
    open("b.db", "b").await.expect("the refusal bound the store");
    assert!(matches!(open("a.db", "b").await, Err(Error::ForeignStore { .. })));
    assert!(matches!(open("a.db", "empty").await, Err(Error::ForeignStore { .. })));

    // A copy has the right marker, but its tables would name the original's files.
    std::fs::create_dir(at("copy")).unwrap();
    std::fs::copy(Marker::location(&at("a")), Marker::location(&at("copy"))).unwrap();
    assert!(matches!(open("a.db", "copy").await, Err(Error::ForeignStore { .. })));
    std::os::unix::fs::symlink(at("a"), at("link")).unwrap();
    assert_eq!(open("a.db", "link").await.unwrap().warehouse(), first.warehouse());

    std::fs::remove_file(Marker::location(&at("a"))).unwrap();
    assert!(matches!(open("a.db", "a").await, Err(Error::MarkerMissing { .. })));
}

#[tokio::test]
async fn a_warehouse_on_s3_takes_commits_after_a_mistyped_bucket() {
    let (dir, s3) = (tempfile::tempdir().unwrap(), S3::start());
    let storage = Storage::new(StorageOptions::from_vars(s3.env()), tokio::runtime::Handle::current());
    let store = sqlite(&dir, "db").await;
    let error = Catalog::open(store.clone(), storage.clone(), "s3://mistyped/w".into()).await.unwrap_err();
    assert!(error.to_string().contains("the bucket of s3://mistyped/w"), "{error}");

    let catalog = Catalog::open(store, storage, format!("s3://{}/w/", s3.bucket())).await.unwrap();
    let mode = calve_catalog::CreateMode::Create;
    let staged = catalog.stage_table(&admin(), &table_path("t"), definition(), mode).await.unwrap().unwrap();
    let mut create = creation(staged.clone());
    create.changes[0].added.push(file(staged.metadata.location(), "a"));
    commit(&catalog, create).await.unwrap();
    let table = catalog.view(&admin()).await.unwrap().table(&table_path("t")).await.unwrap();
    assert!(table.metadata_location.starts_with(&format!("s3://{}/w/main/public/t.", s3.bucket())));
    assert_eq!(catalog.plan_scan(&current(&table), &calve_iceberg::Predicate::True).await.unwrap().files.len(), 1);
}

/// Servers call the catalog from spawned tasks, which needs every future to be `Send`.
#[tokio::test]
async fn the_whole_interface_runs_in_a_spawned_task() {
    let run = async {
        let dir = tempfile::tempdir().unwrap();
        let catalog = Catalog::open(sqlite(&dir, "db").await, storage(), dir.path().display().to_string()).await?;
        let (me, mode) = (admin(), calve_catalog::CreateMode::Create);
        let (schema, path) = (schema_path("d.s"), table_path("d.s.t"));
        catalog
            .create_container(&me, &ObjectPath::Database(schema.database.clone()), mode, &Default::default())
            .await?;
        catalog.create_schema(&me, &schema, mode, None).await?;
        let create = creation(catalog.stage_table(&me, &path, definition(), mode).await?.unwrap());
        let committed = catalog.commit(&me, create.clone()).await?;
        assert_eq!(catalog.abort(&create.token).await?, calve_catalog::Settled::Committed(committed));
        let view = catalog.view(&me).await?;
        let table = view.table(&path).await?;
        assert_eq!(view.tables(&schema).await?[0].id, table.id);
        assert!(catalog.plan_scan(&current(&table), &calve_iceberg::Predicate::True).await?.files.is_empty());
        catalog.set_pin(&me, &table, "holder", None).await?;
        catalog.rename(&me, &table_object("d.s.t"), &table_object("t")).await?;
        catalog.drop_object(&me, &table_object("t"), false, false).await
    };
    assert!(tokio::spawn(run).await.unwrap().unwrap());
}
