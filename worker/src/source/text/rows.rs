//! Rows of CSV fields, kept in one text so that a batch of them costs no allocations.

use std::ops::Range;

#[derive(Default)]
pub(super) struct Rows {
    text: String,
    fields: Vec<Span>,
    rows: Vec<Row>,
}

struct Row {
    line: u64,
    text_start: usize,
    fields: Range<usize>,
}

/// Where a field is in a text, which the limits on rows and batches keep far below 4 GiB.
#[derive(Clone, Copy)]
pub(super) struct Span {
    start: u32,
    end: u32,
    quoted: bool,
}

impl Span {
    pub(super) fn new(bytes: Range<usize>, quoted: bool) -> Self {
        Self { start: bytes.start as u32, end: bytes.end as u32, quoted }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Record<'a> {
    text: &'a str,
    fields: &'a [Span],
    /// The line on which the row starts.
    pub(super) line: u64,
}

impl<'a> Record<'a> {
    pub(super) fn len(&self) -> usize {
        self.fields.len()
    }

    /// A field's text, and whether it was quoted.
    #[inline]
    pub(super) fn field(&self, index: usize) -> (&'a str, bool) {
        let text = |span: &Span| Some((self.text.get(span.start as usize..span.end as usize)?, span.quoted));
        self.fields.get(index).and_then(text).unwrap_or_default()
    }

    pub(super) fn fields(self) -> impl Iterator<Item = (&'a str, bool)> {
        (0..self.len()).map(move |index| self.field(index))
    }
}

impl Rows {
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    pub(super) fn records(&self) -> Vec<Record<'_>> {
        self.rows.iter().map(|row| self.record(row)).collect()
    }

    /// It has no fields if there is no row.
    pub(super) fn last(&self) -> Record<'_> {
        self.rows.last().map(|row| self.record(row)).unwrap_or_default()
    }

    fn record(&self, row: &Row) -> Record<'_> {
        Record { text: &self.text, fields: &self.fields[row.fields.clone()], line: row.line }
    }

    /// Adds a row whose `fields` are parts of `text`.
    pub(super) fn push(&mut self, line: u64, text: &str, fields: &[Span]) {
        let (text_start, first) = (self.text.len(), self.fields.len());
        let shift = text_start as u32;
        self.text.push_str(text);
        self.fields.extend(fields.iter().map(|&it| Span { start: it.start + shift, end: it.end + shift, ..it }));
        self.rows.push(Row { line, text_start, fields: first..self.fields.len() });
    }

    pub(super) fn pop(&mut self) {
        if let Some(row) = self.rows.pop() {
            self.text.truncate(row.text_start);
            self.fields.truncate(row.fields.start);
        }
    }

    pub(super) fn move_last_to(&mut self, other: &mut Self) {
        let Some(row) = self.rows.last() else { return };
        let shift = row.text_start as u32;
        let fields = self.record(row).fields.iter();
        let fields: Vec<_> = fields.map(|&it| Span { start: it.start - shift, end: it.end - shift, ..it }).collect();
        other.push(row.line, &self.text[row.text_start..], &fields);
        self.pop();
    }

    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.fields.clear();
        self.rows.clear();
    }
}
