//! One line of JSON for a result: an array of objects. A result that fails midway leaves its array open, so it cannot
//! be taken for a whole one.

use std::collections::HashSet;

use arrow::datatypes::Schema;
use calve_worker::render::{enclose, quote};

use super::{Printer, Values};
use crate::error::Result;

pub(super) struct Json {
    keys: Vec<String>,
    has_rows: bool,
}

impl Json {
    /// Parsers keep only one of two equal keys, so a repeated column name gets a suffix that no column has.
    pub(super) fn new(schema: &Schema) -> Self {
        let names = || schema.fields().iter().map(|field| field.name());
        let (mut taken, mut seen): (HashSet<String>, _) = (names().cloned().collect(), HashSet::new());
        let keys = names().map(|name| {
            let mut renamed = (2..).map(|number: u64| format!("{name}_{number}"));
            let key = if seen.insert(name) { None } else { renamed.find(|key| taken.insert(key.clone())) };
            quote(key.as_ref().unwrap_or(name)) + ":"
        });
        Self { keys: keys.collect(), has_rows: false }
    }
}

impl Printer for Json {
    fn row(&mut self, columns: &[Values<'_>], row: usize, out: &mut String) -> Result<()> {
        out.push(if self.has_rows { ',' } else { '[' });
        self.has_rows = true;
        Ok(enclose(['{', '}'], self.keys.iter().zip(columns), out, |(key, values), out| {
            out.push_str(key);
            values.json(row, out)
        })?)
    }

    fn finish(&mut self, out: &mut String) {
        out.push_str(if self.has_rows { "]\n" } else { "[]\n" });
    }
}
