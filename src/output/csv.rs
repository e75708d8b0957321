//! CSV with a header row. As in PostgreSQL, NULL is an empty field and the empty string is `""`, a difference that
//! the CSV libraries cannot write.

use arrow::datatypes::Schema;
use calve_worker::render::csv_field;

use super::{Printer, Values};
use crate::error::Result;

pub(super) struct Csv {
    /// Empty once it is written.
    header: String,
    cell: String,
}

impl Csv {
    pub(super) fn new(schema: &Schema) -> Self {
        let mut header = String::new();
        for (index, field) in schema.fields().iter().enumerate() {
            header.extend((index > 0).then_some(','));
            csv_field(field.name(), ',', '"', &mut header);
        }
        Self { header: header + "\n", cell: String::new() }
    }
}

impl Printer for Csv {
    fn row(&mut self, columns: &[Values<'_>], row: usize, out: &mut String) -> Result<()> {
        out.push_str(&std::mem::take(&mut self.header));
        for (index, values) in columns.iter().enumerate() {
            out.extend((index > 0).then_some(','));
            if !values.is_null(row) {
                self.cell.clear();
                values.text(row, &mut self.cell)?;
                csv_field(&self.cell, ',', '"', out);
            }
        }
        out.push('\n');
        Ok(())
    }

    fn finish(&mut self, out: &mut String) {
        out.push_str(&self.header);
    }
}
