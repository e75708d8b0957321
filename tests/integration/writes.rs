//! A write is all or nothing when its process dies, and concurrent appends all land, once each.

use std::path::Path;
use std::thread;

use calve_tests::Process;
use tempfile::TempDir;

use crate::harness::{Cluster, eventually, output, sql};

const WRITERS: usize = 4;
const APPENDS: usize = 5;

#[test]
fn a_killed_write_leaves_all_or_none() {
    const ROWS: u64 = 200_000;
    let warehouse = TempDir::new().unwrap();
    let warehouse = warehouse.path();
    let insert = format!("INSERT INTO t SELECT value FROM generate_series(1, {ROWS})");
    // Unlike a bare count, the sum has to read every file.
    let whole_writes = || {
        let answer = output(&mut sql(warehouse, "SELECT count(*) AS n, coalesce(sum(id), 0) AS total FROM t"));
        let (count, total) = answer.lines().last().unwrap().split_once(',').unwrap();
        let writes = count.parse::<u64>().unwrap() / ROWS;
        assert_eq!([count, total], [writes * ROWS, writes * ROWS * (ROWS + 1) / 2].map(|number| number.to_string()));
        writes
    };
    output(&mut sql(warehouse, "CREATE TABLE t (id BIGINT) PARTITION BY (BUCKET(16, id))"));

    // Each kind of file marks a later step of the write, up to the moment before the pointer moves.
    let mut writes = 0;
    for suffix in [".parquet", ".avro", ".metadata.json"] {
        let before = count_files(warehouse, suffix);
        let mut process = Process::spawn(&mut sql(warehouse, &insert));
        eventually("a new file appears", || {
            let ended = process.status().is_some();
            let appeared = count_files(warehouse, suffix) > before;
            assert!(appeared || !ended, "the write ended without a {suffix} file");
            appeared
        });
        process.kill();
        let now = whole_writes();
        assert!(now == writes || now == writes + 1, "{writes} writes became {now}");
        writes = now;
    }

    output(&mut sql(warehouse, &insert));
    assert_eq!(whole_writes(), writes + 1);
}

fn count_files(folder: &Path, suffix: &str) -> usize {
    let pattern = format!("{}/**/*{suffix}", glob::Pattern::escape(folder.to_str().unwrap()));
    glob::glob(&pattern).unwrap().flatten().count()
}

/// The appends of one writer. Those of all writers hold each number below `WRITERS * APPENDS` once.
fn appends(writer: usize) -> Vec<String> {
    (0..APPENDS).map(|append| format!("INSERT INTO t VALUES ({})", writer * APPENDS + append)).collect()
}

fn all_appended() -> Vec<String> {
    (0..WRITERS * APPENDS).map(|number| number.to_string()).collect()
}

#[test]
fn processes_append_to_one_warehouse_at_once() {
    let folder = TempDir::new().unwrap();
    // The processes also race to make the warehouse and the table.
    let warehouse = folder.path().join("warehouse");
    let script = |writer| format!("CREATE TABLE IF NOT EXISTS t (n INT); {}", appends(writer).join("; "));
    let processes: Vec<_> = (0..WRITERS).map(|writer| Process::spawn(&mut sql(&warehouse, &script(writer)))).collect();
    for mut process in processes {
        assert!(process.wait().success());
    }
    let rows = output(&mut sql(&warehouse, "SELECT n FROM t ORDER BY n"));
    assert_eq!(rows.lines().skip(1).collect::<Vec<_>>(), all_appended());
}

#[test]
fn two_coordinators_append_to_one_table_at_once() {
    let cluster = Cluster::start(2, 2);
    cluster.connect(0).run("CREATE TABLE t (n INT)");
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let mut client = cluster.connect(writer % 2);
            scope.spawn(move || {
                for append in appends(writer) {
                    assert_eq!(client.run(&append), [["1"]]);
                }
            });
        }
    });
    for coordinator in 0..2 {
        assert_eq!(cluster.connect(coordinator).run("SELECT n FROM t ORDER BY n").concat(), all_appended());
    }
}
