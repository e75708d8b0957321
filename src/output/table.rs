//! An aligned table for people. The first rows set the columns' widths, and the rest are printed as they come.
//!
//! In a window, long values are wrapped, and rows with too many columns are shown one below the other. None is cut.

use std::iter::repeat_n;

use arrow::datatypes::Schema;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Printer, Values, printable};
use crate::error::Result;

const SAMPLE_ROWS: usize = 1000;
const SAMPLE_BYTES: usize = 4 << 20;
/// Without a window, a longer value is printed whole, and pushes only its own row out of line.
const MAX_WIDTH: usize = 160;
/// A single column that is wider, such as a plan, has no frame: the terminal would wrap it with every line.
const MAX_FRAMED_WIDTH: usize = 76;
/// Text is not wrapped narrower.
const LEAST_WIDTH: usize = 12;

pub(super) struct Table {
    columns: Vec<Column>,
    /// The width of the terminal, if the rows go to one.
    window: Option<usize>,
    /// The first rows, until the layout is chosen.
    sample: Vec<Vec<String>>,
    sample_bytes: usize,
    layout: Option<Layout>,
    rows: usize,
}

struct Column {
    name: String,
    width: usize,
    /// The width below which it cannot be read: that of all its values, unless they may wrap.
    least: usize,
    is_number: bool,
    may_wrap: bool,
}

#[derive(Clone, Copy)]
enum Layout {
    Framed,
    Bare,
    Records { window: usize },
}

impl Table {
    pub(super) fn new(schema: &Schema, window: Option<usize>) -> Self {
        let columns = schema.fields().iter().map(|field| {
            let (name, kind) = (printable(field.name()), field.data_type());
            let (width, is_number) = (width_of(&name), kind.is_numeric());
            Column {
                name,
                width,
                least: width.min(LEAST_WIDTH),
                is_number,
                may_wrap: !is_number && !kind.is_temporal(),
            }
        });
        Self { columns: columns.collect(), window, sample: Vec::new(), sample_bytes: 0, layout: None, rows: 0 }
    }

    fn widen(&mut self, cells: &[String]) {
        let is_fixed = self.layout.is_some() && self.window.is_some();
        for (column, cell) in self.columns.iter_mut().zip(cells).filter(|(column, _)| !(is_fixed && column.may_wrap)) {
            let width = width_of(cell);
            column.width = column.width.max(width).min(self.window.unwrap_or(MAX_WIDTH));
            column.least = column.least.max(if column.may_wrap { width.min(LEAST_WIDTH) } else { width });
        }
    }

    /// Narrows the widest columns until all fit.
    fn choose_layout(&mut self) -> Layout {
        let most_framed = self.window.map_or(MAX_FRAMED_WIDTH, |window| window.saturating_sub(4));
        if matches!(&self.columns[..], [only] if only.width > most_framed) {
            return Layout::Bare;
        }
        let Some(window) = self.window else { return Layout::Framed };
        let narrowed = |column: &Column, most: usize| column.width.min(most).max(column.least);
        let total = |most| self.columns.iter().map(|column| narrowed(column, most) + 3).sum::<usize>() + 1;
        let Some(most) = (LEAST_WIDTH..=window).rev().find(|&most| total(most) <= window) else {
            return if self.sample.is_empty() { Layout::Bare } else { Layout::Records { window } };
        };
        self.columns.iter_mut().for_each(|column| column.width = narrowed(column, most));
        Layout::Framed
    }

    fn write_sample(&mut self, out: &mut String) -> Layout {
        if let Some(layout) = self.layout {
            return layout;
        }
        let layout = self.choose_layout();
        self.layout = Some(layout);
        if !matches!(layout, Layout::Records { .. }) {
            let header: Vec<_> = self.columns.iter().map(|column| column.name.clone()).collect();
            self.write_rule(layout, ['┌', '┬', '┐'], out);
            self.write_row(layout, &header, out);
            self.write_rule(layout, ['├', '┼', '┤'], out);
        }
        std::mem::take(&mut self.sample).iter().for_each(|cells| self.write_row(layout, cells, out));
        layout
    }

    fn write_rule(&self, layout: Layout, [left, between, right]: [char; 3], out: &mut String) {
        if !matches!(layout, Layout::Framed) {
            return out.extend(repeat_n('─', self.window.unwrap_or(MAX_FRAMED_WIDTH)).chain(['\n']));
        }
        for (index, column) in self.columns.iter().enumerate() {
            out.push(if index == 0 { left } else { between });
            out.extend(repeat_n('─', column.width + 2));
        }
        out.extend([right, '\n']);
    }

    fn write_row(&mut self, layout: Layout, cells: &[String], out: &mut String) {
        match layout {
            Layout::Bare => out.extend(cells.iter().flat_map(|cell| [cell, "\n"])),
            Layout::Framed => self.write_framed(cells, out),
            Layout::Records { window } => self.write_record(window, cells, out),
        }
    }

    fn write_framed(&self, cells: &[String], out: &mut String) {
        let cells = self.columns.iter().zip(cells).map(|(column, cell)| match self.window {
            Some(_) => wrapped(cell, column.width),
            None => cell.lines().collect(),
        });
        let cells: Vec<_> = cells.collect();
        for index in 0..cells.iter().map(Vec::len).fold(1, usize::max) {
            for (column, lines) in self.columns.iter().zip(&cells) {
                let line = lines.get(index).copied().unwrap_or_default();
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

    fn write_record(&mut self, window: usize, cells: &[String], out: &mut String) {
        self.rows += 1;
        let title = format!("─ row {} ", self.rows);
        out.extend(title.chars().chain(repeat_n('─', window.saturating_sub(title.width()))).chain(['\n']));
        let left = self.columns.iter().map(|column| width_of(&column.name)).fold(0, usize::max).min(window / 2);
        for (column, cell) in self.columns.iter().zip(cells) {
            let (names, values) = (wrapped(&column.name, left), wrapped(cell, window.saturating_sub(left + 3)));
            for index in 0..names.len().max(values.len()).max(1) {
                let [name, value] = [&names, &values].map(|lines| lines.get(index).copied().unwrap_or_default());
                out.extend([name, &" ".repeat(left.saturating_sub(name.width())), " │ ", value, "\n"]);
            }
        }
    }
}

fn width_of(cell: &str) -> usize {
    cell.lines().map(UnicodeWidthStr::width).max().unwrap_or(0)
}

/// Lines of at most `most` columns, which end after a space where there is one.
fn wrapped(cell: &str, most: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    for mut rest in cell.lines() {
        loop {
            let mut used = 0;
            let is_over = |&(at, character): &(usize, char)| {
                used += character.width().unwrap_or(0);
                used > most && at > 0
            };
            let Some((end, _)) = rest.char_indices().find(is_over) else { break };
            let line;
            (line, rest) = rest.split_at(rest[..end].rfind(' ').map_or(end, |space| space + 1));
            lines.push(line);
        }
        lines.push(rest);
    }
    lines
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
        if let Some(layout) = self.layout {
            self.write_row(layout, &cells, out);
            return Ok(());
        }
        self.sample_bytes += cells.iter().map(String::len).sum::<usize>();
        self.sample.push(cells);
        if self.sample.len() >= SAMPLE_ROWS || self.sample_bytes > SAMPLE_BYTES {
            self.write_sample(out);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut String) {
        let layout = self.write_sample(out);
        self.write_rule(layout, ['└', '┴', '┘'], out);
    }
}
