//! Cuts a large CSV or JSON file into parts that threads read at once.
//!
//! Only a reader that starts at the top knows whether a line end lies within a row. So a cut is a guess, which the
//! two tasks beside it make alike, and which the earlier one proves: it fails if its part ends within a row. If no
//! task fails, every part began at a row.

use std::ops::Range;

use calve_proto::plan::{Compression, FileTask};

use super::records::Records;
use super::rows::Rows;
use crate::source::object::Object;
use crate::source::{Result, Source};

const PART_BYTES: Range<u64> = 1 << 20..32 << 20;

/// A smaller file still gets about this many parts, so that the threads end together.
const PARTS_PER_FILE: u64 = 32;

/// A cut is looked for in this much text. It is less than a part, which keeps the cuts in order.
const WINDOW_BYTES: u64 = 256 << 10;

/// A cut is believed if this many rows after it are sound.
const SOUND_ROWS: usize = 100;

/// All but the last task have one length. Each reads from the cut at its start to the next cut.
pub(in crate::source) fn tasks(source: &Source) -> Vec<FileTask> {
    let length = (source.size / PARTS_PER_FILE).clamp(PART_BYTES.start, PART_BYTES.end);
    let is_unusual = source.file.rules.as_ref().is_some_and(|rules| rules.is_ragged || rules.quote.is_some());
    let is_plain = source.file.compression() == Compression::None && super::other_encoding(&source.file).is_none();
    let count = if is_plain && !is_unusual { (source.size / length).max(1) } else { 1 };
    let end = |part: u64| if part + 1 == count { source.size } else { (part + 1) * length };
    (0..count).map(|part| source.task(part * length, end(part), source.file.clone())).collect()
}

/// The bytes that are a task's to read. It has none if no cut is found at its start, and the task before it goes on.
pub(super) fn resolve(
    object: &Object,
    task: &Range<u64>,
    first_row: impl Fn(&[u8]) -> Option<usize>,
) -> Result<Range<u64>> {
    let cut = |at: u64| -> Result<Option<u64>> {
        let window = object.blocking_range("text", at..object.size.min(at + WINDOW_BYTES))?;
        Ok(first_row(&window).map(|offset| at + offset as u64))
    };
    let Some(start) = (if task.start == 0 { Some(0) } else { cut(task.start)? }) else { return Ok(0..0) };
    let length = task.end.saturating_sub(task.start).max(1);
    let later_tasks = (task.end..=object.size.saturating_sub(length)).step_by(length as usize);
    let end = later_tasks.map(cut).find_map(Result::transpose).transpose()?;
    Ok(start..end.unwrap_or(object.size))
}

/// Where a row of CSV seems to start, in text that starts anywhere.
pub(super) fn first_row(window: &[u8], delimiter: u8, width: usize) -> Option<usize> {
    // With one column a blank line can be a row, depending on what is around it.
    (width > 1).then_some(())?;
    let line_ends = || memchr::memchr2_iter(b'\n', b'\r', window);
    let lines = &window[..=line_ends().next_back()?];
    line_ends().take(SOUND_ROWS).map(|end| end + 1).find(|&start| is_sound(&lines[start..], delimiter, width))
}

fn is_sound(text: &[u8], delimiter: u8, width: usize) -> bool {
    let (mut records, mut rows) = (Records::new(text, delimiter, 1), Rows::default());
    while rows.len() < SOUND_ROWS {
        if !records.read(&mut rows).unwrap_or(false) {
            // The window may end within a row.
            return rows.len() > 1 && records.offset() == text.len() as u64;
        }
        // That is how the end of a quoted field looks to one who missed its start.
        let is_closing = |(text, quoted): (&str, bool)| !quoted && text.trim_end().ends_with('"');
        if rows.last().len() != width || rows.last().fields().any(is_closing) {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_passes_over_the_lines_of_a_quoted_field() {
        let rows = "1,\"one\ntwo, three\nfour, five\"\n".repeat(5);
        for skipped in 0..rows.len() / 5 {
            assert_eq!(first_row(&rows.as_bytes()[skipped..], b',', 2), Some(rows.len() / 5 - skipped));
        }
        assert_eq!(first_row(b"no line end", b',', 2), None);
        assert_eq!(first_row(b"a\nb\nc\nd\n", b',', 2), None);
    }
}
