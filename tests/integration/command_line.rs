//! What scripts rely on: exit codes, which stream gets what, and the loopback rule.

use std::net::TcpListener;
use std::process::Command;

use calve_tests::Process;
use tempfile::TempDir;

use crate::harness::{Server, assert_mentions, calve, output, sql};

/// The exit code, standard output and standard error.
fn outcome(command: &mut Command) -> (Option<i32>, String, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn success_exits_0_with_only_rows_on_standard_output() {
    let warehouse = TempDir::new().unwrap();
    let (code, rows, _) = outcome(&mut sql(warehouse.path(), "SELECT 1 AS a, 'x,y' AS b"));
    assert_eq!((code, rows.as_str()), (Some(0), "a,b\n1,\"x,y\"\n"));
}

#[test]
fn a_failed_statement_exits_1_and_the_rest_are_not_run() {
    let warehouse = TempDir::new().unwrap();
    let script = "CREATE TABLE t (n INT); INSERT INTO t VALUES (1); SELECT * FROM nowhere; INSERT INTO t VALUES (2)";
    let (code, rows, errors) = outcome(&mut sql(warehouse.path(), script));
    assert_eq!(code, Some(1));
    assert_mentions(&errors, "nowhere");
    assert!(!rows.contains("nowhere"), "{rows}");
    assert_eq!(output(&mut sql(warehouse.path(), "SELECT n FROM t")), "n\n1\n");
}

#[test]
fn exit_codes_are_the_same_through_a_server() {
    let warehouse = TempDir::new().unwrap();
    let server = Server::serve(warehouse.path());
    let url = format!("grpc://{}", server.address);
    assert_eq!(output(&mut calve(&["sql", "--url", &url, "--format", "json", "SELECT 1 AS a"])), "[{\"a\":1}]\n");
    let (code, rows, errors) = outcome(&mut calve(&["sql", "--url", &url, "SELECT * FROM nowhere"]));
    assert_eq!((code, rows.as_str()), (Some(1), ""));
    assert_mentions(&errors, "nowhere");
}

#[test]
fn wrong_usage_exits_2_and_makes_nothing() {
    let cases: [(&[&str], &str); 7] = [
        (&["sql", "--cache-dir", "cache", "--cache-size", "0", "SELECT 1"], "above zero"),
        (&["no-such-command"], "no-such-command"),
        (&["sql", "--no-such-flag", "SELECT 1"], "--no-such-flag"),
        (&["sql", "--format", "yaml", "SELECT 1"], "yaml"),
        (&["sql", "--memory-limit", "plenty", "SELECT 1"], "plenty"),
        (&["ingest", "t"], "FILE"),
        (&["worker"], "--etcd"),
    ];
    let folder = TempDir::new().unwrap();
    for (args, cause) in cases {
        let (code, rows, errors) = outcome(calve(args).current_dir(folder.path()));
        assert_eq!((code, rows.as_str()), (Some(2), ""), "{args:?}");
        assert_mentions(&errors, cause);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn listening_beyond_loopback_needs_insecure() {
    // The port is ours, so that a server with a broken check would fail to bind rather than be exposed.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let everywhere = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    let warehouse = TempDir::new().unwrap();
    for (listen, http) in [(everywhere.as_str(), "127.0.0.1:0"), ("127.0.0.1:0", everywhere.as_str())] {
        let mut command = calve(&["serve", "--listen", listen, "--http", http, "--warehouse"]);
        let mut process = Process::spawn(command.arg(warehouse.path()));
        assert!(!process.wait().success());
        assert_mentions(&process.log(), "--insecure");
    }
}
