//! Runs the `calve` program: single commands, servers, and whole clusters.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use calve_tests::{Etcd, Process, S3};

use crate::client::Client;

const READY: &str = "calve: listening on grpc://";

/// `calve ARGS`, without the settings that could point it at the user's own data. No table changes by itself.
pub(crate) fn calve(args: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CALVE_BIN").unwrap_or(env!("CARGO_BIN_EXE_calve").into()));
    for (name, _) in env::vars_os() {
        if ["AWS_", "CALVE_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.args(args).env("CALVE_NO_UPKEEP", "true");
    command
}

/// `calve sql` on a local warehouse, printing CSV.
pub(crate) fn sql(warehouse: &Path, statements: &str) -> Command {
    let mut command = calve(&["sql", "--format", "csv", statements, "--warehouse"]);
    command.arg(warehouse);
    command
}

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub(crate) fn assert_mentions(message: &str, text: &str) {
    assert!(message.contains(text), "{text:?} is not in:\n{message}");
}

/// Waits for something that happens in the background. Only a fault makes it take as long as the limit.
#[track_caller]
pub(crate) fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !happened() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A running `calve serve`, `calve coordinator` or `calve worker`.
pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) address: String,
}

impl Server {
    pub(crate) fn serve(warehouse: &Path) -> Self {
        Self::start(calve(&["serve", "--warehouse"]).arg(warehouse))
    }

    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process = spawn_server(command);
        let address = process.wait_for_line(READY).expect("the server ended before it was ready");
        Self { process, address }
    }

    /// Runs a server that must fail at start-up, and gives what it printed.
    pub(crate) fn refused(command: &mut Command) -> String {
        let mut process = spawn_server(command);
        assert_eq!(process.wait_for_line(READY), None, "the server started");
        assert_eq!(process.wait().code(), Some(1));
        process.log()
    }

    pub(crate) fn connect(&self) -> Client {
        Client::connect(&self.address)
    }
}

fn spawn_server(command: &mut Command) -> Process {
    Process::spawn(command.args(["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]))
}

pub(crate) fn coordinator(etcd: &Etcd, warehouse: &str) -> Command {
    calve(&["coordinator", "--etcd", etcd.url(), "--warehouse", warehouse])
}

pub(crate) fn worker(etcd: &Etcd) -> Command {
    calve(&["worker", "--etcd", etcd.url(), "--threads", "2"])
}

/// Coordinators and workers on etcd, with their warehouse on S3.
pub(crate) struct Cluster {
    pub(crate) coordinators: Vec<Server>,
    pub(crate) workers: Vec<Server>,
    etcd: Etcd,
    s3: S3,
}

impl Cluster {
    pub(crate) fn start(coordinators: usize, workers: usize) -> Self {
        let (etcd, s3) = (Etcd::start(), S3::start());
        let warehouse = format!("s3://{}/warehouse", s3.bucket());
        let start = |_| Server::start(coordinator(&etcd, &warehouse).envs(s3.env()));
        let mut cluster = Self { coordinators: (0..coordinators).map(start).collect(), workers: Vec::new(), etcd, s3 };
        for _ in 0..workers {
            cluster.add_worker();
        }
        cluster
    }

    /// Starts a worker, and waits until every coordinator knows of it.
    pub(crate) fn add_worker(&mut self) {
        let worker = Server::start(worker(&self.etcd).envs(self.s3.env()));
        for coordinator in &self.coordinators {
            let mut client = coordinator.connect();
            eventually("the worker is listed", || lists_worker(&mut client, &worker.address));
        }
        self.workers.push(worker);
    }

    /// A session that spreads every plan over the workers, however small it is.
    pub(crate) fn connect(&self, coordinator: usize) -> Client {
        let mut client = self.coordinators[coordinator].connect();
        client.run("SET distribute = 'always'");
        client
    }
}

pub(crate) fn lists_worker(client: &mut Client, address: &str) -> bool {
    client.run("SHOW WORKERS").iter().flatten().any(|cell| cell.ends_with(address))
}
