//! The `calve` binary: arguments, wiring and terminal output.

mod care;
mod demo;
mod error;
mod etcd;
mod help;
mod ingest;
mod options;
mod output;
mod remote;
mod serve;
mod sql;
mod telemetry;
mod tls;

use std::ffi::OsString;
use std::{process, thread};

use clap::{CommandFactory, FromArgMatches, Parser};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::error::{Error, Result};
use crate::options::Resources;
use crate::telemetry::Telemetry;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Planning recurses over a statement's expressions.
const STACK_BYTES: usize = 16 << 20;
const IO_THREADS: usize = 2;

/// An Apache Iceberg lakehouse in one binary
#[derive(Parser)]
#[command(name = "calve", version, max_term_width = 120, after_help = help::CALVE)]
enum Command {
    /// Load TPC-H into a warehouse, query it, and show what to try next
    #[command(after_help = help::DEMO)]
    Demo(demo::Args),
    /// Run SQL statements, or open a shell
    #[command(after_help = help::SQL)]
    Sql(sql::Args),
    /// Load Parquet, CSV, JSON or Arrow files into a table, in one commit
    #[command(after_help = help::INGEST)]
    Ingest(ingest::Args),
    /// Serve a local warehouse from one process
    #[command(after_help = help::SERVE)]
    Serve(serve::ServeArgs),
    /// Serve a warehouse with etcd, and run its statements on workers
    #[command(after_help = help::COORDINATOR)]
    Coordinator(serve::CoordinatorArgs),
    /// Run statements for the coordinators that share its etcd
    #[command(after_help = help::WORKER)]
    Worker(serve::WorkerArgs),
    /// Save the catalog in a file, also while it is in use
    #[command(after_help = help::BACKUP)]
    Backup(care::BackupArgs),
    /// Put a saved catalog into an empty store, which from then on is the only one of its warehouse
    #[command(after_help = help::RESTORE)]
    Restore(care::RestoreArgs),
    /// Verify that every file that the tables name exists and is whole
    #[command(after_help = help::CHECK)]
    Check(care::CheckArgs),
    /// Print the script with which a shell completes these commands and their flags
    #[command(after_help = help::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn resources(&self) -> Option<&Resources> {
        match self {
            Self::Demo(args) => Some(&args.embedded.resources),
            Self::Sql(args) => args.target.resources(),
            Self::Ingest(args) => args.target.resources(),
            Self::Serve(args) => Some(&args.embedded.resources),
            Self::Coordinator(args) => Some(&args.resources),
            Self::Worker(args) => Some(&args.resources),
            Self::Backup(_) | Self::Restore(_) | Self::Check(_) | Self::Completions { .. } => None,
        }
    }

    /// With the name of the service in traces.
    fn telemetry(&self) -> (Telemetry, &'static str) {
        match self {
            Self::Serve(args) => (args.doors.telemetry.clone(), "calve"),
            Self::Coordinator(args) => (args.doors.telemetry.clone(), "calve-coordinator"),
            Self::Worker(args) => (args.telemetry.clone(), "calve-worker"),
            _ => (Telemetry::default(), "calve"),
        }
    }

    async fn run(self, io: Handle) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(args, io).await,
            Self::Sql(args) => sql::run(args, io).await,
            Self::Ingest(args) => ingest::run(args, io).await,
            Self::Serve(args) => serve::serve(args, io).await,
            Self::Coordinator(args) => serve::coordinator(args, io).await,
            Self::Worker(args) => serve::worker(args, io).await,
            Self::Backup(args) => care::backup(args, io).await,
            Self::Restore(args) => care::restore(args, io).await,
            Self::Check(args) => care::check(args, io).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "calve", &mut script);
                output::write(&mut std::io::stdout(), &script)
            }
        }
    }
}

fn main() {
    let command = parse().unwrap_or_else(|error| error.exit());

    // The command has this thread to itself, so it may block on the terminal without holding up a runtime.
    let thread = thread::Builder::new().name("calve".into()).stack_size(STACK_BYTES).spawn(move || {
        let threads = command.resources().map_or(IO_THREADS, Resources::threads);
        let (main, io) = (runtime("calve-query", threads)?, runtime("calve-io", IO_THREADS)?);
        let (telemetry, service) = command.telemetry();
        let _traces = telemetry.start(service, io.handle())?;
        main.block_on(command.run(io.handle().clone()))
    });
    let error = match thread.map(thread::JoinHandle::join) {
        Ok(Ok(Ok(()) | Err(Error::OutputClosed))) => process::exit(0),
        Ok(Ok(Err(error))) => error,
        // The panic has been reported.
        Ok(Err(_)) => process::exit(1),
        Err(cause) => Error::Threads(cause),
    };
    output::note(format_args!("error: {error}"));
    process::exit(if matches!(error, Error::Usage(_)) { 2 } else { 1 });
}

fn parse() -> Result<Command, clap::Error> {
    let mut parser = Command::command();
    let matches = parser.try_get_matches_from_mut(std::env::args_os().map(not_a_flag))?;
    if let Some(("backup" | "restore" | "check", matches)) = matches.subcommand() {
        care::check_store_is_clear(matches)?;
    }
    Command::from_arg_matches(&matches).map_err(|error| error.format(&mut parser))
}

/// A script may open with a `--` comment. No flag has a line break in it.
fn not_a_flag(argument: OsString) -> OsString {
    match argument.to_str() {
        Some(script) if script.starts_with("--") && script.contains('\n') => format!(" {script}").into(),
        _ => argument,
    }
}

/// A runtime that is never shut down. A shutdown drops running tasks, and whoever reads a worker's rows would take
/// that for their end. When the process exits instead, the reader sees a broken connection.
fn runtime(name: &str, threads: usize) -> Result<&'static Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name(name).worker_threads(threads).thread_stack_size(STACK_BYTES).enable_all();
    Ok(Box::leak(Box::new(builder.build().map_err(Error::Threads)?)))
}
