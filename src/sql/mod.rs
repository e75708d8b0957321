//! `calve sql`: runs a script, or opens the shell.

mod connection;
mod meter;
mod put;
mod shell;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use calve_sql::{holds_secret, split};
use tokio::runtime::Handle;

pub(crate) use self::connection::{Connection, Reply};
use self::meter::Meter;
use crate::error::{Error, Result};
use crate::options::Target;
use crate::output::{self, Format};

#[derive(clap::Args)]
#[group(id = "sql-args")]
pub(crate) struct Args {
    /// Statements, separated by semicolons [default: standard input, or a shell if that is a terminal]
    sql: Option<String>,
    /// Run the statements in a file
    #[arg(short, long, env = "CALVE_FILE", conflicts_with = "sql")]
    file: Option<PathBuf>,
    /// How to print rows
    #[arg(long, env = "CALVE_FORMAT", default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    pub(crate) target: Target,
}

pub(crate) async fn run(args: Args, io: Handle) -> Result<()> {
    let file = args.file.as_ref().map(|path| path.display().to_string());
    let script = match (args.sql, &args.file) {
        (Some(sql), _) => Ok(sql),
        (None, Some(path)) => std::fs::read_to_string(path),
        (None, None) if io::stdin().is_terminal() => {
            let mut connection = Connection::open(&args.target, &io).await?;
            let outcome = shell::run(&mut connection, args.format).await;
            if connection.in_transaction() {
                output::note("the open transaction was rolled back");
            }
            connection.close().await;
            return outcome;
        }
        (None, None) => io::read_to_string(io::stdin()),
    };
    let script =
        script.map_err(|cause| Error::Read { what: file.clone().unwrap_or_else(|| "standard input".into()), cause })?;
    let script = script.trim_start_matches('\u{feff}');
    let mut connection = Connection::open(&args.target, &io).await?;
    let outcome = run_script(&mut connection, script, file, args.format).await;
    let was_open = connection.in_transaction();
    connection.close().await;
    match outcome {
        Ok(()) if was_open => Err(Error::Uncommitted),
        Err(error) if was_open => Err(Error::InTransaction(error.into())),
        outcome => outcome,
    }
}

async fn run_script(connection: &mut Connection, script: &str, file: Option<String>, format: Format) -> Result<()> {
    let statements = split(script);
    for (number, statement) in (1..).zip(&statements) {
        match show(connection, statement, format).await {
            Ok(Shown::Rows(_)) => {}
            Ok(Shown::Done(message)) => output::note(message),
            Err(Error::OutputClosed) if number == statements.len() => {}
            Err(error) if statements.len() == 1 && file.is_none() => return Err(placed(error, statement, script)),
            Err(error) => {
                let (line, source) = (line_of(statement, script), placed(error, statement, script).into());
                return Err(Error::InScript { number, line, file, source });
            }
        }
    }
    Ok(())
}

pub(crate) enum Shown {
    Rows(usize),
    Done(String),
}

/// Runs one statement, and prints its rows if it has any.
pub(crate) async fn show(connection: &mut Connection, sql: &str, format: Format) -> Result<Shown> {
    let mut meter = Meter::start(|| connection.probe(sql), &connection.io);
    match connection.execute(sql).await? {
        Reply::Rows { schema, batches } => {
            output::print(&mut meter, output::window(io::stdout()), format, &schema, batches).await.map(Shown::Rows)
        }
        Reply::Done(message) => Ok(Shown::Done(message)),
    }
}

/// The error, with the place that it is about. Only a terminal gets that, so that no log holds a user's statements.
fn placed(error: Error, statement: &str, script: &str) -> Error {
    let find = || Some((output::window(io::stderr())?, error.culprit()?.find(statement)?));
    match find().filter(|_| !holds_secret(statement)) {
        Some((window, place)) => Error::Placed {
            excerpt: output::excerpt(statement, place, line_of(statement, script), window),
            source: error.into(),
        },
        None => error,
    }
}

/// The line on which a slice of `script` starts.
fn line_of(statement: &str, script: &str) -> usize {
    let offset = statement.as_ptr().addr().saturating_sub(script.as_ptr().addr());
    1 + script.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
