//! Runs the SQL logic tests of `tests/slt` over Flight SQL, against `calve serve` and against a cluster.
//!
//! `CALVE_SLT=a,b` picks `a.slt` and `b.slt`.

use std::path::{Path, PathBuf};
use std::{env, fs, future};

use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};
use tempfile::TempDir;

use crate::client::{Client, Failure};
use crate::harness::{Cluster, Server};

#[test]
fn on_one_process() {
    let warehouse = TempDir::new().unwrap();
    let server = Server::serve(warehouse.path());
    run_files("serve", &|| server.connect());
}

#[test]
fn on_a_cluster() {
    let cluster = Cluster::start(1, 2);
    run_files("cluster", &|| cluster.connect(0));
}

/// Runs each file in a new database named after it. `label` is what `onlyif` and `skipif` test.
fn run_files(label: &str, connect: &dyn Fn() -> Client) {
    let mut failures = Vec::new();
    for (name, path) in files() {
        connect().run(&format!("CREATE DATABASE \"{name}\""));
        let mut runner = Runner::new(|| {
            let mut client = connect();
            future::ready(client.try_run(&format!("USE \"{name}\"")).map(|_| client))
        });
        runner.add_label(label);
        if let Err(error) = runner.run_file(&path) {
            eprintln!("{}", error.display(false));
            failures.push(name.clone());
        }
    }
    assert!(failures.is_empty(), "these files failed, as shown above: {}", failures.join(", "));
}

fn files() -> Vec<(String, PathBuf)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/slt");
    let mut names: Vec<String> = match env::var("CALVE_SLT") {
        Ok(picked) if !picked.is_empty() => picked.split(',').map(str::to_owned).collect(),
        _ => (fs::read_dir(&folder).unwrap())
            .filter_map(|entry| Some(entry.unwrap().file_name().to_str()?.strip_suffix(".slt")?.to_owned()))
            .collect(),
    };
    assert!(!names.is_empty(), "{} has no .slt file", folder.display());
    names.sort();
    names.into_iter().map(|name| (name.clone(), folder.join(format!("{name}.slt")))).collect()
}

impl DB for Client {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let rows = self.try_run(sql)?;
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }
}
