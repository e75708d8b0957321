//! Paths into a variant, such as `user."first name"` and `tags[0]`.

use arrow::array::{ArrayRef, AsArray};
use calve_iceberg::variant::Variant;
use datafusion::common::{Result, plan_datafusion_err};
use serde::{Deserialize, Serialize};

use super::with_variants;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Field(String),
    Element(usize),
}

pub fn parse_path(path: &str) -> Result<Vec<Step>> {
    let (mut steps, mut rest) = (Vec::new(), path);
    while !rest.is_empty() || steps.is_empty() {
        let (step, after) = step(rest, steps.is_empty()).ok_or_else(|| {
            let path: String = path.chars().take(80).collect();
            plan_datafusion_err!("'{path}' is not a path such as a.\"b c\"[0]")
        })?;
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

/// The step that a path starts with, and the rest.
fn step(path: &str, is_first: bool) -> Option<(Step, &str)> {
    if let Some(inside) = path.strip_prefix('[') {
        let (step, rest) = match quoted(inside) {
            Some(field) => field,
            None => {
                let (index, rest) = inside.split_at(inside.find(']')?);
                (Step::Element(index.trim().parse().ok()?), rest)
            }
        };
        return Some((step, rest.strip_prefix(']')?));
    }
    let path = if is_first { path } else { path.strip_prefix('.')? };
    if path.starts_with(['"', '\'']) {
        return quoted(path);
    }
    let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    (!name.is_empty()).then(|| (Step::Field(name.into()), rest))
}

/// Within a name its quote is doubled.
fn quoted(path: &str) -> Option<(Step, &str)> {
    let quote = path.chars().next().filter(|quote| matches!(quote, '"' | '\''))?;
    let (mut parts, mut rest) = (Vec::new(), path);
    while let Some(opened) = rest.strip_prefix(quote) {
        let (part, after) = opened.split_once(quote)?;
        parts.push(part);
        rest = after;
    }
    Some((Step::Field(parts.join(&path[..1])), rest))
}

/// The path of a field of the object at `parent`.
pub(super) fn field_path(parent: &str, name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    match is_plain {
        true if parent.is_empty() => name.into(),
        true => format!("{parent}.{name}"),
        false => format!("{parent}['{}']", name.replace('\'', "''")),
    }
}

pub(crate) fn follow<'a>(whole: Variant<'a>, steps: &[Step]) -> calve_iceberg::Result<Option<Variant<'a>>> {
    steps.iter().try_fold(Some(whole), |part, step| match (part, step) {
        (Some(part), Step::Field(name)) => part.field(name),
        (Some(part), Step::Element(index)) => part.element(*index),
        (None, _) => Ok(None),
    })
}

/// If `may_be_empty`, the path of no steps leads to the whole.
pub(super) fn get_path(arguments: &[ArrayRef], may_be_empty: bool) -> Result<ArrayRef> {
    // The path is nearly always the same in every row, so each run of one is parsed once.
    let (mut parsed, mut path_of_row, mut last) = (Vec::new(), Vec::new(), None);
    for path in arguments[1].as_string_view() {
        if let Some(path) = path.filter(|path| last.replace(*path) != Some(path)) {
            parsed.push(if may_be_empty && path.is_empty() { Vec::new() } else { parse_path(path)? });
        }
        path_of_row.push(path.map(|_| parsed.len() - 1));
    }
    with_variants(&arguments[0], |variants| {
        variants.parts(|row, whole| path_of_row[row].map_or(Ok(None), |path| follow(whole, &parsed[path])))
    })
}
