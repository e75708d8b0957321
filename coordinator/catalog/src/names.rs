//! Names as users write them, and the rule by which they match stored ones.

use std::fmt;

use crate::{Error, Result};

pub const MAX_NAME_CHARS: usize = 255;
/// The schema of system views, which every database has and no user can create.
pub const INFORMATION_SCHEMA: &str = "information_schema";

/// An unquoted name is stored in lower case, and matches an existing name in any case where only one fits.
/// A quoted name is exact.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Ident {
    pub value: String,
    pub quoted: bool,
}

impl Ident {
    pub fn unquoted(value: impl Into<String>) -> Self {
        Self { value: value.into(), quoted: false }
    }

    pub fn exact(value: impl Into<String>) -> Self {
        Self { value: value.into(), quoted: true }
    }

    /// The spelling that a new object of this name gets.
    pub fn stored(&self) -> String {
        if self.quoted { self.value.clone() } else { self.value.to_lowercase() }
    }

    /// Picks what this name means among `candidates`. The stored spelling wins over other cases, or else an object
    /// could no longer be reached by the name that created it.
    pub fn pick<'a, T>(&self, candidates: &'a [T], name: impl Fn(&T) -> &str) -> Result<Option<&'a T>> {
        let stored = self.stored();
        let exact = candidates.iter().find(|candidate| name(candidate) == stored);
        if exact.is_some() || self.quoted {
            return Ok(exact);
        }
        let fits: Vec<&T> = candidates.iter().filter(|candidate| name(candidate).to_lowercase() == stored).collect();
        if fits.len() > 1 {
            let fits: Vec<String> = fits.iter().map(|fit| Self::exact(name(fit)).to_string()).collect();
            return Err(Error::AmbiguousName { name: self.clone(), fits: fits.join(" or ") });
        }
        Ok(fits.first().copied())
    }

    pub fn check_length(&self) -> Result<()> {
        match self.value.chars().count() {
            1..=MAX_NAME_CHARS => Ok(()),
            length => Err(Error::NameLength { start: self.value.chars().take(32).collect(), length }),
        }
    }
}

/// As SQL. An exact name is quoted unless it is a plain lower-case word.
impl fmt::Display for Ident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stored = self.stored();
        let plain = stored.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
            && stored.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
        if plain { f.write_str(&stored) } else { write!(f, "\"{}\"", stored.replace('"', "\"\"")) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SchemaPath {
    pub database: Ident,
    pub schema: Ident,
}

impl SchemaPath {
    pub fn table(&self, table: Ident) -> TablePath {
        TablePath { database: self.database.clone(), schema: self.schema.clone(), table }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TablePath {
    pub database: Ident,
    pub schema: Ident,
    pub table: Ident,
}

impl TablePath {
    pub fn parent(&self) -> SchemaPath {
        SchemaPath { database: self.database.clone(), schema: self.schema.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ObjectPath {
    Database(Ident),
    Schema(SchemaPath),
    Table(TablePath),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ObjectKind {
    Database,
    Schema,
    Table,
}

impl ObjectPath {
    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Database(_) => ObjectKind::Database,
            Self::Schema(_) => ObjectKind::Schema,
            Self::Table(_) => ObjectKind::Table,
        }
    }

    pub fn name(&self) -> &Ident {
        match self {
            Self::Database(name) => name,
            Self::Schema(path) => &path.schema,
            Self::Table(path) => &path.table,
        }
    }

    pub fn parent(&self) -> Option<Self> {
        match self {
            Self::Database(_) => None,
            Self::Schema(path) => Some(Self::Database(path.database.clone())),
            Self::Table(path) => Some(Self::Schema(path.parent())),
        }
    }

    /// The paths from the database down to this one.
    pub(crate) fn levels(&self) -> Vec<Self> {
        let mut levels: Vec<Self> = std::iter::successors(Some(self.clone()), Self::parent).collect();
        levels.reverse();
        levels
    }

    /// Checks that an object may be given this name.
    pub(crate) fn check_new(&self) -> Result<()> {
        let reserved = |level: &Self| {
            level.kind() == ObjectKind::Schema && level.name().value.eq_ignore_ascii_case(INFORMATION_SCHEMA)
        };
        if self.levels().iter().any(reserved) {
            return Err(Error::ReservedName);
        }
        self.name().check_length()
    }
}

impl fmt::Display for SchemaPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.schema)
    }
}

impl fmt::Display for TablePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.database, self.schema, self.table)
    }
}

/// With its kind, as in `schema main.public`.
impl fmt::Display for ObjectPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database(name) => write!(f, "database {name}"),
            Self::Schema(path) => write!(f, "schema {path}"),
            Self::Table(path) => write!(f, "table {path}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(ident: Ident, names: &[&'static str]) -> Result<Option<&'static str>> {
        Ok(ident.pick(names, |name| name)?.copied())
    }

    #[test]
    fn unquoted_names_match_any_case_where_only_one_fits() {
        assert_eq!(pick(Ident::unquoted("ÄB"), &["Äb", "x"]).unwrap(), Some("Äb"));
        assert_eq!(pick(Ident::unquoted("AB"), &["AB", "ab"]).unwrap(), Some("ab"));
        assert_eq!(pick(Ident::exact("ab"), &["Ab"]).unwrap(), None);
        let error = pick(Ident::unquoted("ab"), &["Ab", "AB"]).unwrap_err().to_string();
        assert!(error.contains(r#""Ab" or "AB""#), "{error}");
    }

    #[test]
    fn names_are_shown_as_sql() {
        assert_eq!(Ident::unquoted("Orders").to_string(), "orders");
        assert_eq!(Ident::exact("Orders").to_string(), r#""Orders""#);
        assert_eq!(Ident::exact(r#"a"."b"#).to_string(), r#""a"".""b""#);
    }
}
