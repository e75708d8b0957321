//! A child process whose output is kept, and which does not outlive its handle.

use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::NamedTempFile;

/// Only a hung process takes this long, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

/// A running program. Dropping it kills it, and prints the end of its output if the test is failing.
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Starts `command`, with its standard output and error going to one log.
    pub fn spawn(command: &mut Command) -> Self {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let name = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let log = NamedTempFile::with_prefix("calve-log-").expect("cannot make a log file");
        let output = || log.as_file().try_clone().expect("cannot share the log file");
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start `{name}`: {error}"));
        Self { name, child, log }
    }

    /// Everything that the process has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).expect("cannot read the log file")).into_owned()
    }

    /// Waits for a whole line that contains `text` and returns what follows it, or `None` if the process ends first.
    pub fn wait_for_line(&mut self, text: &str) -> Option<String> {
        self.poll(&format!("print {text:?}"), |process| {
            let ended = process.status().is_some();
            let log = process.log();
            match log.split_once(text).and_then(|(_, rest)| rest.split_once('\n')) {
                Some((rest, _)) => Some(Some(rest.trim().to_owned())),
                None => ended.then_some(None),
            }
        })
    }

    /// Waits for the process to end by itself.
    pub fn wait(&mut self) -> ExitStatus {
        self.poll("end", Self::status)
    }

    /// How the process ended, or `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot ask for a child's status")
    }

    /// Ends the process as `kill -9` does.
    pub fn kill(&mut self) {
        // Both calls fail only for a process that is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn poll<T>(&mut self, goal: &str, mut check: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(value) = check(self) {
                return value;
            }
            assert!(Instant::now() < deadline, "`{}` did not {goal} within {PATIENCE:?}", self.name);
            thread::sleep(POLL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking()
            && let Ok(log) = fs::read_to_string(self.log.path())
        {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- `{}`\n{}", self.name, lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
