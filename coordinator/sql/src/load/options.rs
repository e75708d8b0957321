//! The options of `COPY INTO` a table.

use calve_proto::plan::FileTally;
use calve_worker::write::MOST_FAULTS;

use crate::parse::{CopyIn, Given, Location};
use crate::stage::Wanted;
use crate::{Error, Result};

/// What becomes of a file with a bad row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum OnError {
    Abort,
    Continue,
    /// It is left out once so many rows are bad.
    SkipAt(u64),
    /// Or more than so many in a hundred.
    SkipAbove(u64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Validation {
    Errors,
    Rows(usize),
}

pub(super) struct Options {
    pub(super) wanted: Wanted,
    pub(super) format: Option<Given>,
    pub(super) on_error: OnError,
    pub(super) validation: Option<Validation>,
    /// Set if columns match by name, to whether the letter case counts.
    pub(super) by_name: Option<bool>,
    pub(super) is_forced: bool,
    pub(super) purges: bool,
    pub(super) adds_files: bool,
    pub(super) reports_only_failures: bool,
    /// No further file is begun past so many bytes.
    pub(super) size_limit: u64,
}

impl OnError {
    fn parse(word: &str) -> Option<Self> {
        let limit = word.strip_prefix("SKIP_FILE_");
        Some(match word {
            "ABORT_STATEMENT" => Self::Abort,
            "CONTINUE" => Self::Continue,
            "SKIP_FILE" => Self::SkipAt(1),
            _ if let Some(percent) = limit?.strip_suffix('%') => {
                Self::SkipAbove(percent.parse().ok().filter(|it| *it <= 100)?)
            }
            _ => Self::SkipAt(limit?.parse().ok().filter(|it| *it > 0)?),
        })
    }

    pub(super) fn skips(self, tally: &FileTally) -> bool {
        match self {
            Self::Abort | Self::Continue => false,
            Self::SkipAt(rows) => tally.rejected >= rows,
            Self::SkipAbove(percent) => tally.rejected * 100 > (tally.rejected + tally.loaded) * percent,
        }
    }
}

impl Validation {
    fn parse(word: &str) -> Option<Self> {
        match word.strip_prefix("RETURN_")? {
            "ERRORS" | "ALL_ERRORS" => Some(Self::Errors),
            rows => rows.strip_suffix("_ROWS")?.parse().ok().filter(|rows| *rows <= MOST_FAULTS).map(Self::Rows),
        }
    }
}

impl Options {
    /// `given` are the statement's, less those that say how to reach its files.
    pub(super) fn of(mut given: Given, copy: &CopyIn, is_of_pipe: bool) -> Result<Self> {
        let on_error = given.word("ON_ERROR")?.map(|word| {
            OnError::parse(&word).ok_or_else(|| {
                Error::option("ON_ERROR", "give ABORT_STATEMENT, CONTINUE, SKIP_FILE, SKIP_FILE_3 or 'SKIP_FILE_10%'")
            })
        });
        let validation = given.word("VALIDATION_MODE")?.map(|word| {
            Validation::parse(&word).ok_or_else(|| {
                Error::option(
                    "VALIDATION_MODE",
                    format!("give RETURN_ERRORS, or RETURN_n_ROWS with n up to {MOST_FAULTS}"),
                )
            })
        });
        given.only("ENFORCE_LENGTH", &["TRUE", "FALSE"])?;
        given.only("TRUNCATECOLUMNS", &["TRUE", "FALSE"])?;
        // The history forgets no file, so none is uncertain.
        given.only("LOAD_UNCERTAIN_FILES", &["TRUE", "FALSE"])?;
        let matchings = [("NONE", None), ("CASE_SENSITIVE", Some(true)), ("CASE_INSENSITIVE", Some(false))];
        let options = Self {
            wanted: Wanted::of(&mut given)?,
            format: given.group("FILE_FORMAT", Some("FORMAT_NAME"))?,
            on_error: on_error.transpose()?.unwrap_or(if is_of_pipe { OnError::SkipAt(1) } else { OnError::Abort }),
            validation: validation.transpose()?,
            by_name: given.choice("MATCH_BY_COLUMN_NAME", &matchings)?.flatten(),
            is_forced: given.flag("FORCE")? == Some(true),
            purges: given.flag("PURGE")? == Some(true),
            adds_files: given.choice("LOAD_MODE", &[("FULL_INGEST", false), ("ADD_FILES_COPY", true)])? == Some(true),
            reports_only_failures: given.flag("RETURN_FAILED_ONLY")? == Some(true),
            size_limit: given.number("SIZE_LIMIT", 0..=u64::MAX)?.unwrap_or(u64::MAX),
        };
        given.finish("COPY INTO a table")?;
        let reshapes = copy.transform.is_some() || !copy.columns.is_empty();
        let clashes = [
            (options.by_name.is_some() && copy.transform.is_some(), "MATCH_BY_COLUMN_NAME with a SELECT"),
            (
                options.adds_files && (reshapes || options.validation.is_some()),
                "ADD_FILES_COPY with a SELECT, a list of columns or VALIDATION_MODE",
            ),
            (is_of_pipe && options.on_error == OnError::Abort, "ON_ERROR = ABORT_STATEMENT in a pipe"),
            (is_of_pipe && options.is_forced, "FORCE in a pipe"),
            (is_of_pipe && options.wanted.names.is_some(), "FILES in a pipe"),
            (is_of_pipe && options.validation.is_some(), "VALIDATION_MODE in a pipe"),
            (is_of_pipe && matches!(copy.from, Location::Url(_)), "a pipe without a stage"),
        ];
        clashes.iter().find(|(holds, _)| *holds).map_or(Ok(options), |(_, what)| Err(Error::unsupported(what)))
    }
}
