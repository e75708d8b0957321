//! The interactive shell.

use std::borrow::Cow;
use std::time::Instant;

use calve_sql::{is_complete, split};
use reedline::{Prompt, PromptEditMode, PromptHistorySearch, Reedline, Signal, ValidationResult, Validator};

use super::{Connection, Shown, history, show};
use crate::error::{Error, Result};
use crate::output::{Format, note};

const HELP: &str = "\
End a statement with a semicolon. Ctrl-C cancels it, Ctrl-R searches the history, and Ctrl-D or `quit` leaves.
To look around: SHOW DATABASES; SHOW SCHEMAS; SHOW TABLES; DESCRIBE name; USE SCHEMA name;";

pub(super) async fn run(connection: &mut Connection, format: Format) -> Result<()> {
    let mut editor = Reedline::create()
        .with_validator(Box::new(Sql))
        .with_ansi_colors(false)
        .use_bracketed_paste(true)
        .with_history_exclusion_prefix(Some(" ".into()));
    match history::open() {
        Ok(history) => editor = editor.with_history(Box::new(history)),
        Err(cause) => note(format_args!("warning: the history will not be kept: {cause}")),
    }
    note(format_args!("Calve {}. End statements with a semicolon, or type `help`.", env!("CARGO_PKG_VERSION")));
    loop {
        let input =
            match editor.read_line(&Line { in_transaction: connection.in_transaction() }).map_err(Error::Terminal)? {
                Signal::Success(input) => input,
                Signal::CtrlD => return Ok(()),
                _ => continue,
            };
        if let Err(error) = editor.sync_history() {
            tracing::debug!(%error, "cannot save the history");
        }
        match Word::of(&input) {
            Some(Word::Quit) => return Ok(()),
            Some(Word::Help) => note(HELP),
            None => tokio::select! {
                biased;
                caught = tokio::signal::ctrl_c() => {
                    caught.map_err(Error::Signals)?;
                    note("\ncancelled");
                }
                ran = run_timed(connection, &input, format) => match ran {
                    Err(Error::OutputClosed) => return ran,
                    Err(error) => note(format_args!("error: {error}")),
                    Ok(()) => {}
                },
            },
        }
    }
}

async fn run_timed(connection: &mut Connection, input: &str, format: Format) -> Result<()> {
    for statement in split(input) {
        let start = Instant::now();
        let summary = match show(connection, statement, format).await? {
            Shown::Rows(1) => "1 row".to_owned(),
            Shown::Rows(rows) => format!("{rows} rows"),
            Shown::Done(message) => message,
        };
        note(format_args!("{summary} ({:.3} s)\n", start.elapsed().as_secs_f64()));
    }
    Ok(())
}

/// What the shell answers itself, without a semicolon.
enum Word {
    Help,
    Quit,
}

impl Word {
    fn of(input: &str) -> Option<Self> {
        match input.trim().trim_end_matches(';').to_lowercase().as_str() {
            "help" | "\\?" => Some(Self::Help),
            "quit" | "exit" | "\\q" => Some(Self::Quit),
            _ => None,
        }
    }
}

struct Sql;

impl Validator for Sql {
    fn validate(&self, input: &str) -> ValidationResult {
        if is_complete(input) || split(input).is_empty() || Word::of(input).is_some() {
            ValidationResult::Complete
        } else {
            ValidationResult::Incomplete
        }
    }
}

struct Line {
    in_transaction: bool,
}

impl Prompt for Line {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        if self.in_transaction { "calve*" } else { "calve" }.into()
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _: PromptEditMode) -> Cow<'_, str> {
        "> ".into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        "  ...> ".into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        format!(" (search: {}) ", search.term).into()
    }
}
