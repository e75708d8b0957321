//! An aligned table for people. The first rows set the columns' widths, and the rest are printed as they come.

use std::iter::repeat_n;

use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use super::{Printer, Values, printable};
use crate::error::Result;

const SAMPLE_ROWS: usize = 1000;
const SAMPLE_BYTES: usize = 4 << 20;
/// A longer value is printed whole, and pushes only its own row out of line.
const MAX_WIDTH: usize = 160;
/// A single column that is wider, such as a plan, has no frame: the terminal would wrap it with every line.
const MAX_FRAMED_WIDTH: usize = 76;

pub(super) struct Table {
    columns: Vec<Column>,
    /// The header and the first rows, until they are printed.
    sample: Vec<Vec<String>>,
    sample_bytes: usize,
    is_framed: bool,
}

struct Column {
    width: usize,
    is_number: bool,
}

impl Table {
    pub(super) fn new(schema: &Schema) -> Self {
        let columns =
            schema.fields().iter().map(|field| Column { width: 0, is_number: field.data_type().is_numeric() });
        let header: Vec<String> = schema.fields().iter().map(|field| printable(field.name())).collect();
        let mut table = Self { columns: columns.collect(), sample: Vec::new(), sample_bytes: 0, is_framed: true };
        table.widen(&header);
        table.sample.push(header);
        table
    }

    fn widen(&mut self, cells: &[String]) {
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            column.width = cell.lines().map(UnicodeWidthStr::width).fold(column.width, usize::max).min(MAX_WIDTH);
        }
    }

    fn write_sample(&mut self, out: &mut String) {
        if let Some((header, rows)) = std::mem::take(&mut self.sample).split_first() {
            self.is_framed = !matches!(&self.columns[..], [only] if only.width > MAX_FRAMED_WIDTH);
            self.write_rule(['┌', '┬', '┐'], out);
            self.write_row(header, out);
            self.write_rule(['├', '┼', '┤'], out);
            rows.iter().for_each(|cells| self.write_row(cells, out));
        }
    }

    fn write_rule(&self, [left, between, right]: [char; 3], out: &mut String) {
        if !self.is_framed {
            return out.extend(repeat_n('─', MAX_FRAMED_WIDTH).chain(['\n']));
        }
        for (index, column) in self.columns.iter().enumerate() {
            out.push(if index == 0 { left } else { between });
            out.extend(repeat_n('─', column.width + 2));
        }
        out.extend([right, '\n']);
    }

    fn write_row(&self, cells: &[String], out: &mut String) {
        if !self.is_framed {
            return out.extend(cells.iter().flat_map(|cell| [cell, "\n"]));
        }
        let height = cells.iter().map(|cell| cell.lines().count()).fold(1, usize::max);
        let mut cells: Vec<_> = cells.iter().map(|cell| cell.lines()).collect();
        for _ in 0..height {
            for (column, lines) in self.columns.iter().zip(&mut cells) {
                let line = lines.next().unwrap_or_default();
                let padding = " ".repeat(column.width.saturating_sub(line.width()));
                out.extend(if column.is_number {
                    ["│ ", &padding, line, " "]
                } else {
                    ["│ ", line, &padding, " "]
                });
            }
            out.push_str("│\n");
        }
    }
}

impl Printer for Table {
    fn row(&mut self, columns: &[Values<'_>], row: usize, out: &mut String) -> Result<()> {
        let cells = columns.iter().map(|values| {
            if values.is_null(row) {
                return Ok("NULL".to_owned());
            }
            let mut text = String::new();
            values.text(row, &mut text).map(|()| printable(&text))
        });
        let cells = cells.collect::<Result<Vec<_>, _>>()?;
        self.widen(&cells);
        if self.sample.is_empty() {
            self.write_row(&cells, out);
            return Ok(());
        }
        self.sample_bytes += cells.iter().map(String::len).sum::<usize>();
        self.sample.push(cells);
        if self.sample.len() > SAMPLE_ROWS || self.sample_bytes > SAMPLE_BYTES {
            self.write_sample(out);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut String) {
        self.write_sample(out);
        self.write_rule(['└', '┴', '┘'], out);
    }
}
