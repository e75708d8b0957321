//! Text on its way to a type without a zone keeps the time that it shows. Arrow would move it to UTC.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{AsArray, StringViewArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::ScalarUDF;

use super::kernel::Kernel;

/// [`without_zone`] for a column.
pub fn wall_clock() -> Arc<ScalarUDF> {
    let kernel = Kernel {
        name: "calve_wall_clock",
        takes: "text",
        types: |given| matches!(given, [text] if text.is_string()).then(|| (given.to_vec(), DataType::Utf8View)),
        run: |texts, _| {
            let texts = arrow::compute::cast(&texts[0], &DataType::Utf8View)?;
            Ok(Arc::new(texts.as_string_view().iter().map(|text| text.map(without_zone)).collect::<StringViewArray>()))
        },
    };
    kernel.function()
}

/// A timestamp's text without its offset or zone, and with its seconds. Any other text stays as it is.
pub fn without_zone(text: &str) -> Cow<'_, str> {
    const DATE: usize = "2026-01-31T".len();
    const MINUTES: usize = "2026-01-31T09:30".len();
    let trimmed = text.trim();
    let Some(time) = trimmed.get(DATE..).filter(|_| matches!(trimmed.as_bytes()[DATE - 1], b'T' | b't' | b' ')) else {
        return text.into();
    };
    let zone = time.trim_start_matches(|next: char| next.is_ascii_digit() || matches!(next, ':' | '.'));
    match &trimmed[..trimmed.len() - zone.len()] {
        _ if !matches!(zone, "" | "Z" | "z") && zone.trim_start().parse::<Tz>().is_err() => text.into(),
        local if local.len() == MINUTES => format!("{local}:00").into(),
        local => local.into(),
    }
}
