//! The names of objects and columns, before they are resolved.

use std::fmt;

use calve_catalog::{Ident, SchemaPath};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;

use super::cursor::Cursor;
use crate::{Error, Result};

/// A dotted name, as written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Name(pub(crate) Vec<Ident>);

pub(crate) fn ident(ident: &ast::Ident) -> Ident {
    Ident { value: ident.value.clone(), quoted: ident.quote_style.is_some() }
}

impl Name {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let whole = || {
            let mut cursor = Cursor::of(text).ok()?;
            cursor.dotted().ok().filter(|_| cursor.is_spent())
        };
        let hint = "put a part with special characters in double quotes";
        whole().ok_or_else(|| Error::Syntax(format!("'{text}' is not a name; {hint}")))
    }

    pub(crate) fn of(name: &ast::ObjectName) -> Result<Self> {
        let parts = name.0.iter().map(|part| part.as_ident().map(ident).ok_or_else(|| Error::unsupported(name)));
        Ok(Self(parts.try_collect()?))
    }

    /// The schema of the object that this names, which is `usual` as far as the name is silent, and its name there.
    pub(crate) fn within(&self, usual: &SchemaPath) -> Result<(SchemaPath, Ident)> {
        let (database, schema, name) = match self.0.as_slice() {
            [name] => (&usual.database, &usual.schema, name),
            [schema, name] => (&usual.database, schema, name),
            [database, schema, name] => (database, schema, name),
            _ => return Err(Error::Syntax(format!("{self} has too many parts for a name"))),
        };
        Ok((SchemaPath { database: database.clone(), schema: schema.clone() }, name.clone()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().format(".").fmt(f)
    }
}
