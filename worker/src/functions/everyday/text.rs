//! Functions on text, and conversion to it. Positions count characters, from 1.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, Int64Array, ListBuilder, StringViewArray, StringViewBuilder};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ScalarFunctionArgs;
use itertools::Itertools;

use super::clock::Clock;
use super::dates::moment;
use super::rows::{INT, Latest, TEXT, array, takes, values};
use super::{date_format, number_format};
use crate::functions::kernel::{Kernel, Types};

/// Where the character after the first `count` begins, or the end if that is the last. Nothing past the end.
pub(super) fn offset(text: &str, count: i64) -> Option<usize> {
    text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(count.try_into().ok()?)
}

pub(super) fn position(text: &str, offset: usize) -> i64 {
    text[..offset].chars().count() as i64 + 1
}

pub(super) fn list_of_text() -> DataType {
    DataType::new_list(TEXT, true)
}

pub(super) fn lists(rows: Vec<Option<Vec<String>>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    lists.extend(rows.into_iter().map(|row| row.map(|items| items.into_iter().map(Some))));
    Arc::new(lists.finish())
}

fn concat_types(given: &[DataType]) -> Option<Types> {
    if given.iter().any(DataType::is_binary) && given.iter().all(|part| part.is_binary() || part.is_null()) {
        return Some((vec![DataType::BinaryView; given.len()], DataType::BinaryView));
    }
    takes(given, &vec![TEXT; given.len()], 1, TEXT)
}

fn concat(arguments: &[ArrayRef], call: &ScalarFunctionArgs, has_separator: bool) -> Result<ArrayRef> {
    let parts: Vec<_> = arguments.iter().map(|part| cast(part, &DataType::BinaryView)).try_collect()?;
    let parts = parts.iter().map(|part| part.as_binary_view()).collect_vec();
    let (separator, parts) = parts.split_at(usize::from(has_separator));
    let joined = array::<BinaryViewArray, _>(arguments, |row| {
        let separator = separator.first().map_or(&[][..], |separator| separator.value(row.index));
        Ok(Some(parts.iter().map(|part| part.value(row.index)).collect_vec().join(separator)))
    })?;
    Ok(cast(&joined, call.return_type())?)
}

/// Position 0 is 1, and a negative one counts from the end.
fn substring(text: &str, start: i64, length: Option<i64>) -> Option<&str> {
    let skipped = if start < 0 { text.chars().count() as i64 + start } else { start.max(1) - 1 };
    let rest = &text[offset(text, skipped)?..];
    Some(&rest[..length.and_then(|length| offset(rest, length.max(0))).unwrap_or(rest.len())])
}

fn initcap(text: &str, delimiters: Option<&str>) -> String {
    let is_delimiter = |character: char| match delimiters {
        Some(delimiters) => delimiters.contains(character),
        None => character.is_whitespace() || r#"!?@"^#$&~_,.:;+-*%/|\[](){}<>"#.contains(character),
    };
    let (mut result, mut is_first) = (String::with_capacity(text.len()), true);
    for character in text.chars() {
        match is_delimiter(character) {
            true => result.push(character),
            false if is_first => result.extend(character.to_uppercase()),
            false => result.extend(character.to_lowercase()),
        }
        is_first = is_delimiter(character);
    }
    result
}

fn to_varchar_types(given: &[DataType]) -> Option<Types> {
    let value = match given {
        [own, ..] if own.is_numeric() || own.is_binary() => own.clone(),
        [own] if !own.is_temporal() || moment(Some(own)).is_none() => TEXT,
        _ => moment(given.first())?,
    };
    takes(given, &[value, TEXT], 1, TEXT)
}

fn to_varchar(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let (source, mut arguments) = (arguments[0].data_type(), arguments.to_vec());
    if let Ok(clock) = Clock::of(source) {
        let usual = match source {
            DataType::Date32 => "YYYY-MM-DD",
            DataType::Time64(_) => "HH24:MI:SS",
            DataType::Timestamp(_, None) => "YYYY-MM-DD HH24:MI:SS.FF3",
            _ => "YYYY-MM-DD HH24:MI:SS.FF3 TZHTZM",
        };
        let mut format = Latest::new();
        return array::<StringViewArray, _>(&arguments, |row| {
            let format = format.of(row.maybe_text(1).unwrap_or(usual), date_format::Format::new)?;
            format.write(clock.read(row.int(0))?).map(Some)
        });
    }
    if source.is_binary() {
        let bytes = cast(&arguments[0], &DataType::BinaryView)?;
        return array::<StringViewArray, _>(&arguments, |row| {
            let bytes = bytes.as_binary_view().value(row.index);
            Ok(Some(match row.maybe_text(1).unwrap_or("HEX").to_uppercase().as_str() {
                "HEX" => hex::encode_upper(bytes),
                "BASE64" => base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes),
                "UTF-8" | "UTF8" => String::from_utf8(bytes.to_vec()).map_err(crate::external)?,
                other => return exec_err!("the format of a binary is 'HEX', 'BASE64' or 'UTF-8', not '{other}'"),
            }))
        });
    }
    arguments[0] = cast(&arguments[0], &TEXT)?;
    let mut format = Latest::new();
    array::<StringViewArray, _>(&arguments, |row| {
        let number = row.text(0);
        let number = number.strip_suffix(".0").filter(|_| source.is_floating()).unwrap_or(number);
        Ok(Some(match row.maybe_text(1) {
            Some(given) => format.of(given, number_format::Format::new)?.write(number),
            None => number.to_owned(),
        }))
    })
}

/// Joins a list's elements that are not null. No list at all gives the empty string.
fn join_list(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let lists =
        cast_with_options(&arguments[0], &list_of_text(), &CastOptions { safe: false, ..CastOptions::default() })?;
    let join = |(list, separator): (Option<ArrayRef>, Option<&str>)| {
        let separator = separator?;
        Some(list.map_or_else(String::new, |list| list.as_string_view().iter().flatten().join(separator)))
    };
    Ok(Arc::new(
        lists.as_list::<i32>().iter().zip(arguments[1].as_string_view()).map(join).collect::<StringViewArray>(),
    ))
}

pub(super) const KERNELS: &[Kernel] = &[
    Kernel {
        name: "concat",
        takes: "strings, or binaries; ARRAY_CAT joins arrays",
        types: concat_types,
        run: |arguments, call| concat(arguments, call, false),
    },
    Kernel {
        name: "concat_ws",
        takes: "a separator and strings, or binaries",
        types: |given| concat_types(given).filter(|_| given.len() > 1),
        run: |arguments, call| concat(arguments, call, true),
    },
    Kernel {
        name: "substr_at",
        takes: "a string, a position and maybe a length",
        types: |given| takes(given, &[TEXT, INT, INT], 2, TEXT),
        run: |arguments, _| {
            array::<StringViewArray, _>(arguments, |row| {
                Ok(Some(substring(row.text(0), row.int(1), row.maybe_int(2)).unwrap_or_default().to_owned()))
            })
        },
    },
    Kernel {
        name: "insert",
        takes: "a string, a position, a length and the text to insert",
        types: |given| takes(given, &[TEXT, INT, INT, TEXT], 4, TEXT),
        run: |arguments, _| {
            array::<StringViewArray, _>(arguments, |row| {
                let before = substring(row.text(0), 1, Some(row.int(1).saturating_sub(1)));
                let after = substring(row.text(0), row.int(1).saturating_add(row.int(2)), None);
                Ok(Some([before.unwrap_or_default(), row.text(3), after.unwrap_or_default()].concat()))
            })
        },
    },
    // In SPLIT_PART, part 0 is the first.
    Kernel {
        name: "calve_part_number",
        takes: "a number",
        types: |given| takes(given, &[INT], 1, INT),
        run: |arguments, _| {
            array::<Int64Array, _>(arguments, |row| Ok(Some(if row.int(0) == 0 { 1 } else { row.int(0) })))
        },
    },
    Kernel {
        name: "charindex",
        takes: "the text to find, a string and maybe a position",
        types: |given| takes(given, &[TEXT, TEXT, INT], 2, INT),
        run: |arguments, _| {
            array::<Int64Array, _>(arguments, |row| {
                let (text, start) = (row.text(1), offset(row.text(1), row.int(2).max(1) - 1));
                let found = start.and_then(|start| Some(start + text[start..].find(row.text(0))?));
                Ok(Some(found.map_or(0, |found| position(text, found))))
            })
        },
    },
    Kernel {
        name: "initcap",
        takes: "a string and maybe its delimiters",
        types: |given| takes(given, &[TEXT; 2], 1, TEXT),
        run: |arguments, _| {
            array::<StringViewArray, _>(arguments, |row| Ok(Some(initcap(row.text(0), row.maybe_text(1)))))
        },
    },
    Kernel {
        name: "strtok",
        takes: "a string, and maybe its delimiters and a number",
        types: |given| takes(given, &[TEXT, TEXT, INT], 1, TEXT),
        run: |arguments, _| {
            array::<StringViewArray, _>(arguments, |row| {
                let delimiters = row.maybe_text(1).unwrap_or(" ");
                let mut tokens =
                    row.text(0).split(|character| delimiters.contains(character)).filter(|token| !token.is_empty());
                let index = usize::try_from(row.maybe_int(2).unwrap_or(1).saturating_sub(1)).ok();
                Ok(index.and_then(|index| tokens.nth(index)).map(str::to_owned))
            })
        },
    },
    Kernel {
        name: "split",
        takes: "a string and a separator",
        types: |given| takes(given, &[TEXT; 2], 2, list_of_text()),
        run: |arguments, _| {
            let parts = values(arguments, |row| match row.text(1) {
                "" => Ok(Some(vec![row.text(0).to_owned()])),
                separator => Ok(Some(row.text(0).split(separator).map(str::to_owned).collect())),
            });
            parts.map(lists)
        },
    },
    Kernel {
        name: "first_byte",
        takes: "a string",
        types: |given| takes(given, &[TEXT], 1, INT),
        run: |arguments, _| {
            array::<Int64Array, _>(arguments, |row| Ok(Some(row.text(0).bytes().next().map_or(0, i64::from))))
        },
    },
    Kernel { name: "to_varchar", takes: "a value, and maybe its format", types: to_varchar_types, run: to_varchar },
    Kernel {
        name: "join_list",
        takes: "an array and a separator",
        types: |given| takes(given, &[given.first().filter(|list| list.is_list())?.clone(), TEXT], 2, TEXT),
        run: join_list,
    },
];
