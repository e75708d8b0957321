//! Tables at a location, and time travel: what needs a table's path or a snapshot's id, which SQL logic tests lack.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::client::Client;
use crate::harness::{Cluster, Server, assert_mentions, calve, output, sql};

#[test]
fn on_one_process() {
    let warehouse = TempDir::new().unwrap();
    let server = Server::serve(warehouse.path());
    reads_history_and_locations(&mut server.connect());
}

#[test]
fn on_a_cluster() {
    let cluster = Cluster::start(1, 2);
    reads_history_and_locations(&mut cluster.connect(0));
}

/// The rows, with spaces between their cells and commas between them.
#[track_caller]
fn text(db: &mut Client, query: &str) -> String {
    db.run(query).iter().map(|row| row.join(" ")).collect::<Vec<_>>().join(",")
}

#[track_caller]
fn assert_fails(db: &mut Client, statement: &str, message: &str) {
    assert_mentions(&db.try_run(statement).unwrap_err().to_string(), message);
}

fn location_of(db: &mut Client, table: &str) -> String {
    db.run(&format!("SHOW TABLES LIKE '{table}'")).remove(0).remove(9)
}

fn reads_history_and_locations(db: &mut Client) {
    db.run(r#"CREATE TABLE t (a INT, "B" STRING)"#);
    let [first, second] = ["(1, 'x')", "(2, 'y'), (4, 'z')"].map(|rows| {
        db.run(&format!("INSERT INTO t VALUES {rows}"));
        text(db, "SELECT snapshot_id FROM t$refs")
    });
    let location = location_of(db, "t");
    let create = |name: &str, options: &str| {
        format!("CREATE OR REPLACE EXTERNAL TABLE {name} USING ICEBERG LOCATION '{location}' {options}")
    };
    db.run("CREATE ZONE lake TYPE EXTERNAL");
    db.run(&create("lake.demos.e", ""));

    let scan = format!("iceberg_scan('{location}/metadata/')");
    for zone in ["UTC", "Asia/Tokyo"] {
        db.run(&format!("SET TIMEZONE = '{zone}'"));
        let time = text(db, &format!("SELECT committed_at FROM t$snapshots WHERE snapshot_id = {second}"));
        for table in ["t", "lake.demos.e", &scan] {
            let sum = |clause: &str| format!("(SELECT sum(a) FROM {table} {clause})");
            let sums = [
                format!("AT(SNAPSHOT => {first})"),
                format!("VERSION AS OF '{second}'"),
                format!("BEFORE(SNAPSHOT => {second})"),
                format!("BEFORE(SNAPSHOT => {first})"),
                format!("AT(TIMESTAMP => '{time}')"),
                format!("BEFORE(TIMESTAMP => '{time}')"),
                String::new(),
            ];
            let sums = sums.map(|clause| sum(&clause)).join(", ");
            assert_eq!(text(db, &format!("SELECT {sums}")), "1 7 1 NULL 7 1 7", "{table}");
            let added =
                format!("SELECT a FROM {table} EXCEPT SELECT a FROM {table} FOR VERSION AS OF {first} ORDER BY a");
            assert_eq!(text(db, &added), "2,4");
            let joined = format!(
                "SELECT count(*), count(o.a) FROM {table} n LEFT JOIN {table} o AT(VERSION => {first}) USING (a)"
            );
            assert_eq!(text(db, &joined), "3 1");
        }
    }
    assert_eq!(text(db, &format!("SELECT count(*) FROM lake.demos.e$files AT(SNAPSHOT => {first})")), "1");
    assert_eq!(text(db, &format!("SELECT *, iceberg_scan._pos FROM {scan} NATURAL JOIN {scan} WHERE a = 4")), "4 z 1");

    // Each option, in both of its forms.
    db.run(&create(
        "pinned",
        &format!("OPTIONS (snapshot_id = '{first}', projection = 'b, a', row_group_filter = false)"),
    ));
    assert_eq!(text(db, "SELECT * FROM pinned WHERE a > 0"), "x 1");
    assert_eq!(text(db, "SELECT count(*) FROM pinned AT(REF => 'main')"), "3");
    assert_eq!(text(db, "DETECT SCHEMA FOR TABLE pinned"), "B STRING Y NULL NULL,a INT Y NULL NULL");
    assert_eq!(
        text(db, &format!("SELECT * FROM iceberg_scan('{location}', projection = 'a', snapshot_id := {first})")),
        "1"
    );
    assert_eq!(text(db, &format!("SELECT count(*) FROM iceberg_scan('{location}', max_rows => 2)")), "2");
    assert_fails(db, &create("bad", "OPTIONS (projection = 'a,c')"), "\"c\", which the table does not have");
    assert_fails(db, &create("bad", "OPTIONS (snapshot_id = '1')"), "there is no snapshot 1");

    let definition = text(db, "SHOW CREATE TABLE pinned");
    db.run("DROP EXTERNAL TABLE pinned");
    db.run(&definition);
    db.run("ALTER TABLE pinned RENAME TO renamed");
    assert_eq!(text(db, "SELECT * FROM renamed"), "x 1");
    let kinds = "SELECT table_name, table_type FROM information_schema.tables ORDER BY 1";
    assert_eq!(text(db, kinds), "renamed EXTERNAL TABLE,t BASE TABLE");

    // Each query finds the newest metadata, and nothing is written or deleted through the external table.
    db.run(&format!("INSERT INTO t SELECT a * 8, b FROM {scan} WHERE a = 1"));
    assert_eq!(text(db, "SELECT sum(a) FROM lake.demos.e"), "15");
    assert_fails(db, "INSERT INTO lake.demos.e VALUES (1, 'x')", "read-only");
    db.run("CREATE OR REPLACE TABLE renamed AS SELECT * FROM renamed");
    db.run("INSERT INTO renamed VALUES ('y', 2)");
    db.run("DROP ZONE lake CASCADE");
    assert_eq!(text(db, "SELECT sum(a) FROM t"), "15");
}

#[test]
fn a_location_may_move_change_and_vanish() {
    let (warehouse, lake) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let server = Server::serve(warehouse.path());
    let db = &mut server.connect();
    let folder = lake.path().join("t");
    // Moves a new table to the folder, where its metadata file always has the same name.
    let put_table = |db: &mut Client, query: &str| {
        db.run(&format!("CREATE TABLE source AS {query}"));
        fs::rename(location_of(db, "source").trim_start_matches("file://"), &folder).unwrap();
        db.run("DROP TABLE source");
        let files = fs::read_dir(folder.join("metadata")).unwrap().map(|entry| entry.unwrap().path());
        let newest = files.filter(|path| path.extension().is_some_and(|extension| extension == "json")).max().unwrap();
        fs::rename(newest, folder.join("metadata/v1.metadata.json")).unwrap();
    };
    put_table(db, "SELECT 1 AS a");
    let create =
        "CREATE EXTERNAL TABLE IF NOT EXISTS e USING ICEBERG LOCATION 't' OPTIONS (allow_moved_paths = 'true')";
    output(sql(warehouse.path(), create).current_dir(lake.path()));
    assert_eq!(text(db, "SELECT * FROM e"), "1");
    assert_fails(db, &format!("SELECT * FROM iceberg_scan('{}')", folder.display()), "allow_moved_paths");
    assert_mentions(&refused_ingest(warehouse.path(), lake.path()), "read-only");

    fs::remove_dir_all(&folder).unwrap();
    put_table(db, "SELECT 2 AS a");
    assert_eq!(text(db, "SELECT * FROM e"), "2");

    fs::remove_dir_all(&folder).unwrap();
    assert_fails(db, "SELECT * FROM e", "there is no Iceberg table at");
    db.run("CREATE TABLE other (c INT)");
    db.run(create);
    assert_eq!(db.run("SHOW TABLES").len(), 2);
    assert_eq!(text(db, "SELECT table_name, column_name FROM information_schema.columns"), "other c");
    assert_mentions(&text(db, "SELECT GET_DDL('SCHEMA', 'public')"), "EXTERNAL TABLE main.public.e");
    db.run("DROP TABLE e");
}

fn refused_ingest(warehouse: &Path, folder: &Path) -> String {
    let file = folder.join("rows.csv");
    fs::write(&file, "a\n5\n").unwrap();
    let output = calve(&["ingest", "e"]).arg(file).arg("--warehouse").arg(warehouse).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}
