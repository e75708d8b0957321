//! The place in a statement that an error is about. The server names it, and the client, which has the text, finds it.

use std::ops::Range;
use std::sync::LazyLock;

use calve_catalog::ObjectPath;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::tokenizer::Location;
use regex::Regex;

use crate::Error;
use crate::parse::{Class, Lexeme, Offsets, lexemes};

/// The libraries give these only within their messages.
static LOCATION: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r" at Line: (\d+), Column: (\d+)$").ok());
static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"Invalid function '([^']+)'|Field (\S+) not found in struct|column "([^"]+)" must appear"#).ok()
});

/// It travels in the gRPC header [`Culprit::HEADER`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct Culprit {
    /// The parts of a dotted name, of which the statement may have only the last.
    #[prost(string, repeated, tag = "1")]
    name: Vec<String>,
    /// Without a name, these count from 1. Without them too, the fault is that the statement ends.
    #[prost(uint64, tag = "2")]
    line: u64,
    #[prost(uint64, tag = "3")]
    column: u64,
}

impl Culprit {
    pub const HEADER: &str = "calve-culprit-bin";

    pub fn of(error: &Error) -> Option<Self> {
        match error {
            Error::Advised { culprit: Some(culprit), .. } => Some(Self::clone(culprit)),
            Error::Advised { source, .. } | Error::InRow { source, .. } => Self::of(source),
            Error::Syntax(message) if message.ends_with("found: EOF") => Some(Self::default()),
            Error::Syntax(message) => {
                let (_, [line, column]) = LOCATION.as_ref()?.captures(message)?.extract();
                Some(Self { name: Vec::new(), line: line.parse().ok()?, column: column.parse().ok()? })
            }
            Error::Unsupported(what) => {
                Self::named(what.rsplit(' ').next().filter(|word| !word.contains(char::is_lowercase)))
            }
            Error::NoColumn { column, .. } | Error::AmbiguousColumn { column, .. } => {
                Self::named(column.split('.').map(|part| part.trim_matches('"')))
            }
            Error::Catalog(calve_catalog::Error::NotFound(path) | calve_catalog::Error::AlreadyExists(path)) => {
                let levels: Vec<_> = std::iter::successors(Some(path.clone()), ObjectPath::parent).collect();
                Self::named(levels.iter().rev().map(|level| level.name().value.as_str()))
            }
            Error::Query(error) => Self::of_query(error),
            _ => None,
        }
    }

    fn of_query(error: &DataFusionError) -> Option<Self> {
        match error.find_root() {
            DataFusionError::SchemaError(cause, _) => match cause.as_ref() {
                SchemaError::FieldNotFound { field, .. } | SchemaError::AmbiguousReference { field } => {
                    Self::named(field.relation.iter().map(|table| table.table()).chain([field.name.as_str()]))
                }
                _ => None,
            },
            DataFusionError::External(cause) => Self::of(cause.downcast_ref()?),
            other => {
                let message = other.message();
                let (_, [name]) = NAME.as_ref()?.captures(&message)?.extract();
                Self::named(name.split('.'))
            }
        }
    }

    fn named<'a>(parts: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let name: Vec<String> = parts.into_iter().map(str::to_owned).collect();
        // It must fit a header beside the message.
        let bytes: usize = name.iter().map(|part| part.len() + 3).sum();
        (1..=500).contains(&bytes).then_some(Self { name, line: 0, column: 0 })
    }

    pub(super) fn at(sql: &str, offset: usize) -> Self {
        let before = &sql[..offset];
        let (line, column) = (before.matches('\n').count(), before.chars().rev().take_while(|&it| it != '\n').count());
        Self { name: Vec::new(), line: line as u64 + 1, column: column as u64 + 1 }
    }

    /// Its bytes in the statement. There are none if the fault lies elsewhere, as in a view.
    pub fn find(&self, sql: &str) -> Option<Range<usize>> {
        let mut pieces = lexemes(sql);
        pieces.retain(|piece| piece.class != Class::Comment);
        if !self.name.is_empty() {
            let fits = (0..pieces.len()).rev().filter_map(|index| Some((self.fit(&pieces, index)?, index)));
            return fits.max_by_key(|(fit, _)| *fit).map(|(_, index)| pieces[index].range.clone());
        }
        if self.line == 0 {
            return pieces.last().map(|last| last.range.end..last.range.end);
        }
        let offset = Offsets::new(sql).of(Location::new(self.line, self.column));
        pieces.into_iter().map(|piece| piece.range).find(|range| range.end > offset)
    }

    /// How many parts of the name end at this piece, and whether the written name ends there too.
    fn fit(&self, pieces: &[Lexeme], index: usize) -> Option<(usize, bool)> {
        let is_dot = |index: usize| pieces.get(index).is_some_and(|piece| piece.class == Class::Sign('.'));
        let written = std::iter::successors(Some(index), |&index| index.checked_sub(2).filter(|_| is_dot(index - 1)));
        let is_same = |&(index, part): &(usize, &String)| {
            pieces[index].word().is_some_and(|word| word.value.to_lowercase() == part.to_lowercase())
        };
        let parts = written.zip(self.name.iter().rev()).take_while(is_same).count();
        (parts > 0).then_some((parts, !is_dot(index + 1)))
    }
}
