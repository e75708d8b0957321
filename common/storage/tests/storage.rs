//! Storage against a real disk, a real S3 server and a small HTTP server.
#![cfg(test)]

use calve_storage::{Error, Marker, Storage, StorageOptions, normalize};
use calve_tests::S3;
use futures::TryStreamExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::runtime::Handle;

fn local() -> Storage {
    Storage::new(StorageOptions::default(), Handle::current())
}

const ODD_NAMES: [&str; 5] = ["p=a%2Fb/f", "p=a/b/f", "q?x=1/#f", "sp ace+/é", "star*[1]"];

async fn keeps_keys_as_they_stand(storage: &Storage, root: &str, respelled: &str) {
    for name in ODD_NAMES {
        storage.write_new(&format!("{root}/{name}"), name.into()).await.unwrap();
    }
    for name in ODD_NAMES {
        let location = format!("{respelled}/{name}");
        assert_eq!(storage.read(&location).await.unwrap(), name);
        assert_eq!(storage.head(&location).await.unwrap().size, name.len() as u64);
        assert!(matches!(storage.write_new(&location, "other".into()).await, Err(Error::AlreadyExists { .. })));
    }
    let mut listed: Vec<_> = storage.list(root).map_ok(|file| file.location).try_collect().await.unwrap();
    listed.sort();
    assert_eq!(listed, ODD_NAMES.map(|name| format!("{root}/{name}")));

    let gone = format!("{root}/{}", ODD_NAMES[2]);
    storage.delete(&gone).await.unwrap();
    storage.delete(&gone).await.unwrap();
    assert_eq!(storage.read(&gone).await.unwrap_err().to_string(), format!("{gone} does not exist"));
}

#[tokio::test]
async fn local_keys_are_neither_decoded_nor_encoded() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().to_str().unwrap();
    keeps_keys_as_they_stand(&local(), &normalize(path), &format!("file:{path}")).await;
    assert_eq!(std::fs::read(dir.path().join("p=a%2Fb/f")).unwrap(), b"p=a%2Fb/f");
}

#[tokio::test]
async fn s3_keeps_keys_and_names_a_missing_bucket_and_a_dead_endpoint() {
    let mut s3 = S3::start();
    let vars = s3.env().into_iter().filter(|(name, _)| name != "AWS_ALLOW_HTTP");
    let storage = Storage::new(StorageOptions::from_vars(vars), Handle::current());
    let root = format!("s3://{}/w", s3.bucket());
    keeps_keys_as_they_stand(&storage, &root, &root.replace("s3:", "s3a:")).await;

    let error = Marker::read(&storage, "s3://no-such-bucket/w").await.unwrap_err();
    assert!(matches!(error, Error::NoBucket { .. }), "{error}");

    let endpoint = s3.endpoint().to_string();
    s3.kill();
    let error = Marker::read(&storage, &root).await.unwrap_err().to_string();
    assert!(error.contains(&root) && error.contains(&endpoint), "{error}");
}

#[tokio::test]
async fn s3_without_keys_says_what_to_set() {
    let options = StorageOptions::from_vars([("AWS_ENDPOINT_URL", "http://127.0.0.1:1")]);
    let error = Storage::new(options, Handle::current()).resolve("s3://b/k").unwrap_err();
    assert!(error.to_string().contains("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"), "{error}");
}

#[tokio::test]
async fn a_url_is_requested_as_written_and_its_query_stays_out_of_errors() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let mut lines = BufReader::new(socket).lines();
            let request = lines.next_line().await.unwrap().unwrap();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            let target = request.split(' ').nth(1).unwrap();
            let (status, body) = if target.contains("private") { (403, "") } else { (200, target) };
            let reply =
                format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            lines.get_mut().write_all(reply.as_bytes()).await.unwrap();
        }
    });
    let storage = local();
    for target in ["/f.csv", "/a%2Fb/c%20d.csv?sig=1%2B2", "/o/a%2Fb.csv", "/export/?id=3"] {
        assert_eq!(storage.read(&format!("{origin}{target}")).await.unwrap(), target);
    }
    let error = storage.read(&format!("{origin}/private?sig=secret")).await.unwrap_err();
    assert!(matches!(error, Error::Denied { .. }) && !error.to_string().contains("secret"), "{error}");
    assert!(matches!(storage.write_new(&format!("{origin}/f"), "x".into()).await, Err(Error::ReadOnly { .. })));
}

#[tokio::test]
async fn the_first_marker_stays_and_is_verified() {
    let dir = tempfile::tempdir().unwrap();
    let (storage, warehouse) = (local(), dir.path().to_str().unwrap());
    let first = Marker { catalog_id: "a".into(), epoch: 1 };
    let restored = Marker { epoch: 2, ..first.clone() };
    let error = Marker::verify(&storage, warehouse, &first).await.unwrap_err();
    assert!(error.to_string().contains("found none"), "{error}");

    assert_eq!(first.create(&storage, warehouse).await.unwrap(), first);
    assert_eq!(restored.create(&storage, warehouse).await.unwrap(), first);
    Marker::verify(&storage, warehouse, &first).await.unwrap();
    assert!(matches!(Marker::verify(&storage, warehouse, &restored).await, Err(Error::WrongWarehouse { .. })));

    std::fs::write(Marker::location(warehouse), r#"{"version": 2}"#).unwrap();
    let error = Marker::read(&storage, warehouse).await.unwrap_err();
    assert!(error.to_string().contains("version 2"), "{error}");
}

#[tokio::test]
async fn removes_only_within_the_warehouse_of_the_callers_marker() {
    let (folder, storage) = (tempfile::tempdir().unwrap(), local());
    let root = normalize(folder.path().to_str().unwrap());
    let (warehouse, outside) = (format!("{root}/lake"), format!("{root}/lake2/f"));
    let inside = format!("{warehouse}/staged/f");
    let marker = Marker { catalog_id: "a".into(), epoch: 2 }.create(&storage, &warehouse).await.unwrap();
    for file in [&inside, &outside] {
        storage.write_new(file, "x".into()).await.unwrap();
    }

    let staged = || calve_storage::Removal::Folder(format!("{warehouse}/staged"));
    let restored = Marker { epoch: 1, ..marker.clone() };
    assert!(matches!(storage.remove(&warehouse, &restored, staged()).await, Err(Error::Superseded { .. })));
    let both = calve_storage::Removal::Files(vec![inside.clone(), outside.clone()]);
    assert!(matches!(storage.remove(&warehouse, &marker, both).await, Err(Error::Denied { .. })));
    assert!(storage.head(&inside).await.is_ok() && storage.head(&outside).await.is_ok());

    storage.remove(&warehouse, &marker, staged()).await.unwrap();
    assert!(matches!(storage.head(&inside).await, Err(Error::NotFound { .. })));
}
