//! Workers come and go, and a cluster that is set up wrongly says what is wrong.

use std::fs;
use std::path::Path;

use calve_tests::{Etcd, S3};
use tempfile::TempDir;

use crate::harness::{Cluster, Server, assert_mentions, coordinator, eventually, lists_worker, worker};

#[test]
fn workers_join_and_leave_by_lease() {
    const SUM: &str = "SELECT sum(n) FROM t";
    let mut cluster = Cluster::start(1, 0);
    let mut client = cluster.connect(0);
    assert!(client.run("SHOW WORKERS").is_empty());

    cluster.add_worker();
    cluster.add_worker();
    assert_eq!(client.run("SHOW WORKERS").len(), 2);
    client.run("CREATE TABLE t (n BIGINT)");
    client.run("INSERT INTO t VALUES (1), (2)");
    client.run("INSERT INTO t VALUES (4)");

    // A killed worker cannot say goodbye: only its lease takes it off the list.
    let mut kill_a_worker = |client: &mut _| {
        let mut worker = cluster.workers.remove(0);
        worker.process.kill();
        eventually("the lease lapses", || !lists_worker(client, &worker.address));
    };
    kill_a_worker(&mut client);
    assert_eq!(client.run("SHOW WORKERS").len(), 1);
    assert_eq!(client.run(SUM), [["7"]]);

    kill_a_worker(&mut client);
    assert_mentions(&client.try_run("INSERT INTO t SELECT n FROM t").unwrap_err().to_string(), "calve worker");

    cluster.add_worker();
    assert_eq!(client.run(SUM), [["7"]]);
}

#[test]
fn statements_run_again_without_a_worker_that_died_but_is_still_listed() {
    let mut cluster = Cluster::start(1, 2);
    let mut client = cluster.connect(0);
    client.run("CREATE TABLE t PARTITION BY (BUCKET(8, n)) AS SELECT value AS n FROM generate_series(1, 1000)");
    cluster.workers[0].process.kill();
    assert_eq!(client.run("INSERT INTO t SELECT n FROM t"), [["1000"]]);
    assert_eq!(client.run("SELECT count(DISTINCT n), sum(n) FROM t"), [["1000", "1001000"]]);
}

#[test]
fn an_unreachable_etcd_is_named() {
    let warehouse = TempDir::new().unwrap();
    let mut etcd = Etcd::start();
    etcd.kill();
    for mut command in [coordinator(&etcd, text(warehouse.path())), worker(&etcd)] {
        let message = Server::refused(&mut command);
        assert_mentions(&message, "etcd");
        assert_mentions(&message, etcd.url().trim_start_matches("http://"));
    }
}

#[test]
fn an_unreachable_s3_endpoint_is_named() {
    let (etcd, mut s3) = (Etcd::start(), S3::start());
    s3.kill();
    let message = Server::refused(coordinator(&etcd, &format!("s3://{}/warehouse", s3.bucket())).envs(s3.env()));
    assert_mentions(&message, s3.endpoint().trim_start_matches("http://"));
    assert!(!message.contains(S3::SECRET_KEY), "{message}");
}

#[test]
fn a_missing_bucket_is_named() {
    let (etcd, s3) = (Etcd::start(), S3::start());
    let message = Server::refused(coordinator(&etcd, "s3://never-made/warehouse").envs(s3.env()));
    assert_mentions(&message, "never-made");
    assert_mentions(&message.to_lowercase(), "bucket");
}

#[test]
fn a_worker_on_another_disk_is_refused() {
    let folder = TempDir::new().unwrap();
    let [warehouse, moved, foreign] = ["warehouse", "moved", "foreign"].map(|name| folder.path().join(name));
    let (etcd, foreign_etcd) = (Etcd::start(), Etcd::start());
    let server = Server::start(&mut coordinator(&etcd, text(&warehouse)));
    drop(Server::start(&mut coordinator(&foreign_etcd, text(&foreign))));

    let mut client = server.connect();
    let worker = Server::start(&mut worker(&etcd));
    eventually("the worker is listed", || lists_worker(&mut client, &worker.address));
    let mut assert_refused = || {
        let error = client.try_run("CREATE TABLE t AS SELECT 1 AS n").unwrap_err().to_string();
        assert_mentions(&error, "a worker does not see");
        assert_mentions(&error, text(&warehouse));
        assert!(!warehouse.join("main").exists());
    };

    // On the worker's disk, the warehouse's path is first an empty folder, then another catalog's warehouse.
    fs::rename(&warehouse, &moved).unwrap();
    fs::create_dir(&warehouse).unwrap();
    assert_refused();
    fs::rename(&foreign, &warehouse).unwrap();
    assert_refused();

    fs::remove_dir_all(&warehouse).unwrap();
    fs::rename(&moved, &warehouse).unwrap();
    client.run("SET distribute = 'always'");
    client.run("CREATE TABLE t AS SELECT 1 AS n");
    assert_eq!(client.run("SELECT n FROM t"), [["1"]]);
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
