//! Finds a service's program and starts it on ports that it has to be given in advance.

use std::env;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::Process;

const ATTEMPTS: usize = 5;

pub(crate) struct Service<const PORTS: usize> {
    // Declared first, so that the process ends before its folder is removed.
    pub(crate) process: Process,
    pub(crate) ports: [u16; PORTS],
    _folder: TempDir,
}

impl<const PORTS: usize> Service<PORTS> {
    /// Runs `program` until it prints `ready`.
    ///
    /// Someone else may take a port between its choice and the service's bind. The service then ends, and is tried
    /// again on other ports. Readiness comes from its own output, since a stranger could answer a probe.
    pub(crate) fn start(program: &str, ready: &str, configure: impl Fn(&mut Command, &Path, [u16; PORTS])) -> Self {
        let path = find(program);
        let mut log = String::new();
        for _ in 0..ATTEMPTS {
            let folder = TempDir::with_prefix(format!("calve-{program}-")).expect("cannot make a temporary folder");
            let ports = free_ports();
            let mut command = Command::new(&path);
            // The user's own ETCD_* or MINIO_* settings must not reach a test's server.
            command.env_clear().env("HOME", folder.path()).envs(env::var_os("PATH").map(|path| ("PATH", path)));
            configure(&mut command, folder.path(), ports);
            let mut process = Process::spawn(&mut command);
            if process.wait_for_line(ready).is_some() {
                return Self { process, ports, _folder: folder };
            }
            log = process.log();
        }
        panic!("{program} ended at start-up {ATTEMPTS} times, last with:\n{log}")
    }
}

fn free_ports<const PORTS: usize>() -> [u16; PORTS] {
    // All are bound at once, so that they differ.
    let listeners: [_; PORTS] = std::array::from_fn(|_| TcpListener::bind("127.0.0.1:0").expect("no free port"));
    listeners.map(|listener| listener.local_addr().expect("a listener has an address").port())
}

fn find(program: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| env::home_dir().map(|home| home.join(".cache")));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = cache.map(|cache| cache.join("calve/tools/bin")).into_iter().chain(env::split_paths(&path));
    let found = folders.map(|folder| folder.join(program)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{program} is not installed: run `scripts/tools.sh {program}`"))
}
