//! Tables at a location.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use calve_catalog::{CreateMode, Error, ErrorKind, External, Principal};
use calve_proto::store::CatalogObject;
use calve_store::RecordType;

use crate::fixture::{Fixture, admin, append, commit, table_object, table_path};

async fn create(fixture: &Fixture, name: &str, location: &str) -> Result<bool, Error> {
    let external = External::at(location);
    fixture.catalog.create_external_table(&admin(), &table_path(name), &external, CreateMode::Create, None).await
}

#[tokio::test]
async fn a_statement_sees_one_metadata_file_and_cannot_commit() {
    let fixture = Fixture::new().await;
    let managed = fixture.create("t").await;
    create(&fixture, "main.made.e", managed.metadata.location()).await.unwrap();
    let view = fixture.catalog.view(&admin()).await.unwrap();
    let external = view.table(&table_path("main.made.e")).await.unwrap();

    commit(&fixture.other, append(&managed, "a")).await.unwrap();
    let again = view.table_at(&External::at(managed.metadata.location())).await.unwrap();
    assert_eq!(again.metadata_location, external.metadata_location);
    assert_eq!(fixture.table("main.made.e").await.unwrap().metadata.snapshots().len(), 1);

    let error = commit(&fixture.catalog, append(&external, "b")).await.unwrap_err();
    assert!(matches!(error, Error::ReadOnly(_)), "{error}");

    let (guest, external) = (Principal::named("guest"), External::at(managed.metadata.location()));
    let denied =
        fixture.catalog.create_external_table(&guest, &table_path("g"), &external, CreateMode::Create, None).await;
    assert_eq!(denied.unwrap_err().kind(), ErrorKind::Denied);
}

#[tokio::test]
async fn an_older_calve_refuses_the_records_of_external_tables_only() {
    let fixture = Fixture::new().await;
    let managed = fixture.create("t").await;
    commit(&fixture.other, append(&managed, "a")).await.unwrap();
    create(&fixture, "e", managed.metadata.location()).await.unwrap();
    fixture.catalog.rename(&admin(), &table_object("e"), &table_object("f")).await.unwrap();
    let id = fixture.table("f").await.unwrap().id;

    let old = RecordType::<CatalogObject>::new("object", 1);
    let records = fixture.other.store().list_all("catalog/objects/", None).await.unwrap().entries;
    let refused: Vec<_> = records.iter().filter(|entry| old.decode(entry).is_err()).map(|entry| &entry.key).collect();
    assert_eq!(refused, [&format!("catalog/objects/{id}")]);
}

#[tokio::test]
async fn a_urls_secret_is_sent_and_never_shown() {
    let fixture = Fixture::new().await;
    let good = fixture.catalog.storage().read(&fixture.create("t").await.metadata_location).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/t/metadata/v1.metadata.json?sig=hunter2", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        for (status, body) in [(200, &good[..]), (200, &good[..]), (200, b"{"), (404, b"")] {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            assert!(request[0].contains("?sig=hunter2"));
            write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())
                .unwrap();
            stream.write_all(body).unwrap();
        }
    });

    create(&fixture, "e", &url).await.unwrap();
    let table = format!("{:?}", fixture.table("e").await.unwrap());
    let (corrupt, missing) = (fixture.table("e").await.unwrap_err(), fixture.table("e").await.unwrap_err());
    for shown in [table, corrupt.to_string(), missing.to_string()] {
        assert!(shown.contains("/t/metadata/v1.metadata.json") && !shown.contains("hunter2"), "{shown}");
    }
    server.join().unwrap();
}
