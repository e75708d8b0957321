//! The interactive shell.

mod complete;
mod context;
mod highlight;
mod history;
mod names;

use std::borrow::Cow;
use std::time::Instant;

use calve_sql::{is_complete, split};
use reedline::{
    ColumnarMenu, Emacs, InputMode, KeyCode, KeyModifiers, MenuBuilder, Prompt, PromptEditMode, PromptHistorySearch,
    Reedline, ReedlineEvent, ReedlineMenu, Signal, ValidationResult, Validator, default_emacs_keybindings,
};

use self::complete::Completion;
use self::highlight::Colours;
use self::names::Names;
use super::{Connection, Shown, placed, show};
use crate::error::{Error, Result};
use crate::output::{Format, note};

const HELP: &str = "\
End a statement with a semicolon. Tab completes keywords, tables and columns.
Ctrl-C cancels a statement, Ctrl-R searches the history, and Ctrl-D or `quit` leaves.
To look around: SHOW DATABASES; SHOW SCHEMAS; SHOW TABLES; DESCRIBE name; USE SCHEMA name;";
const MENU: &str = "completions";
/// A longer text, which has been pasted, is not coloured or completed, since it would be read again at each key.
const MOST_READ_BYTES: usize = 64 << 10;

pub(super) async fn run(connection: &mut Connection, format: Format) -> Result<()> {
    let (mut names, asker) = Names::new();
    let mut editor = editor(Completion(asker));
    note(format_args!("Calve {}. End statements with a semicolon, or type `help`.", env!("CARGO_PKG_VERSION")));
    loop {
        // The editor has a thread of its own, so that this one can look up what it completes.
        let prompt = Line { in_transaction: connection.in_transaction() };
        let reading = tokio::task::spawn_blocking(move || (editor.read_line(&prompt), editor));
        let signal;
        (signal, editor) =
            names.serve_during(reading, connection).await.map_err(|error| Error::Terminal(error.into()))?;
        let input = match signal.map_err(Error::Terminal)? {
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

fn editor(completion: Completion) -> Reedline {
    let mut keys = default_emacs_keybindings();
    let menu = ColumnarMenu::default().with_name(MENU).with_marker("> ");
    let menu = menu.with_input_mode(InputMode::FullBuffer).with_word_chars("_.\"");
    let next = ReedlineEvent::UntilFound(vec![ReedlineEvent::Menu(MENU.into()), ReedlineEvent::MenuNext]);
    keys.add_binding(KeyModifiers::NONE, KeyCode::Tab, next);
    keys.add_binding(KeyModifiers::SHIFT, KeyCode::BackTab, ReedlineEvent::MenuPrevious);
    let editor = Reedline::create()
        .with_validator(Box::new(Sql))
        .with_highlighter(Box::new(Colours))
        .with_ansi_colors(std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()))
        .with_completer(Box::new(completion))
        .with_menu(ReedlineMenu::EngineCompleter(Box::new(menu)))
        .with_quick_completions(true)
        .with_partial_completions(true)
        .with_edit_mode(Box::new(Emacs::new(keys)))
        .use_bracketed_paste(true)
        .with_history_exclusion_prefix(Some(" ".into()));
    match history::open() {
        Ok(history) => editor.with_history(Box::new(history)),
        Err(cause) => {
            note(format_args!("warning: the history will not be kept: {cause}"));
            editor
        }
    }
}

async fn run_timed(connection: &mut Connection, input: &str, format: Format) -> Result<()> {
    let statements = split(input);
    for (number, statement) in (1..).zip(&statements) {
        let start = Instant::now();
        let shown = show(connection, statement, format).await;
        let failed = |error| match (placed(error, statement, input), statements.len() - number) {
            (error @ Error::OutputClosed, _) | (error, 0) => error,
            (error, left) => Error::Skipped { left, source: error.into() },
        };
        let summary = match shown.map_err(failed)? {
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
            "help" => Some(Self::Help),
            "quit" | "exit" | "\\q" | ".quit" | ".exit" => Some(Self::Quit),
            // The commands of other shells, such as `.tables` and `\d`.
            other if other.starts_with(['.', '\\']) => Some(Self::Help),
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
