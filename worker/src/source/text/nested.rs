//! JSON values become arrays, a level at a time. Numbers stay text until their column's type is known.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, MapArray, StringViewArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Field as ArrowField;
use calve_iceberg::arrow::write_default;
use calve_iceberg::{Field, PrimitiveType, Type};
use itertools::Itertools;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Spelling;
use super::json::FORMAT;
use super::pattern::Pattern;
use crate::source::columns::{NONE_MATCHES, Names};
use crate::source::error::{Place, quote};
use crate::source::{Error, Problem, Result};

/// A string that is borrowed unless it has escapes.
#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

/// An object's members in order, with any that repeat.
pub(super) struct Members<'a>(pub(super) Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Adds an object's members to a list.
pub(super) fn members_of<'a>(
    object: &'a str,
    list: Vec<(Text<'a>, &'a RawValue)>,
) -> Result<Vec<(Text<'a>, &'a RawValue)>> {
    let mut parser = serde_json::Deserializer::from_str(object);
    match (&mut parser).deserialize_map(Members(list)).and_then(|members| parser.end().map(|()| members.0)) {
        Ok(members) => Ok(members),
        Err(_) if !object.starts_with('{') => {
            Err(Error::malformed(FORMAT, format!("expected an object, found {}", quote(object))))
        }
        Err(error) => {
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
            Err(Error::malformed(FORMAT, format!("{cause}, in the object that starts here")))
        }
    }
}

/// One field's values in some objects.
struct Gathered<'a> {
    /// Empty until an object has the field.
    values: Vec<Option<&'a str>>,
    /// Whether they are the texts of a primitive type, and not JSON.
    are_texts: bool,
    /// The strings with escapes, as JSON, by their rows.
    escaped: Vec<(usize, &'a str)>,
    /// The last row in which the parser has met it.
    row: Option<usize>,
}

impl<'a> Gathered<'a> {
    fn new(field: &Field) -> Self {
        let are_texts = field.field_type.as_primitive().is_some_and(|it| *it != PrimitiveType::Variant);
        Self { values: Vec::new(), are_texts, escaped: Vec::new(), row: None }
    }

    #[inline]
    fn set(&mut self, row: usize, json: &'a str, spelling: &Spelling) {
        self.values[row] = match json.as_bytes() {
            [b'"', ..] if self.are_texts => Some(&json[1..json.len() - 1]).filter(|text| !spelling.is_null(text)),
            [b'n', ..] if self.are_texts => None,
            _ => Some(json),
        };
    }

    fn finish(self, field: &Field, spelling: &Spelling) -> Result<ArrayRef> {
        let unescape = |(row, json): &(usize, &'a str)| unquoted(json).map_err(|_| misfit(field, json, *row));
        let (texts, mut values): (Vec<_>, _) = (self.escaped.iter().map(unescape).try_collect()?, self.values);
        for ((row, _), text) in self.escaped.iter().zip(&texts) {
            values[*row] = Some(&**text).filter(|text| !spelling.is_null(text));
        }
        if self.are_texts { spelling.column(&values, field) } else { column(&values, field, spelling) }
    }
}

/// For each field, the array of the objects' members of that name, if any of them has one.
pub(super) fn members(objects: &[Option<&str>], names: &Names, spelling: &Spelling) -> Result<Vec<Option<ArrayRef>>> {
    let (fields, mut members, mut pattern) = (names.fields(), Vec::new(), Pattern::default());
    let mut columns = fields.iter().map(Gathered::new).collect_vec();
    for (row, object) in objects.iter().enumerate().filter_map(|(row, object)| Some((row, (*object)?))) {
        if pattern.read(object, |index, json| columns[index].set(row, json, spelling)) {
            continue;
        }
        let (here, mut ignored) = (|error: Error| error.at(Place::Index(row)), 0);
        members.clear();
        members = members_of(object, members).map_err(here)?;
        pattern.start(object);
        for (position, (Text(key), value)) in members.iter().enumerate() {
            let (in_order, json) = (fields.get(position).is_some_and(|field| field.name == *key), value.get());
            let index = if in_order { Some(position) } else { names.place(key, "").map_err(here)? };
            pattern.add(json, index);
            let Some(column) = index.map(|index| &mut columns[index]) else {
                ignored += 1;
                continue;
            };
            if column.row.replace(row) == Some(row) {
                return Err(here(Problem::RepeatedColumn(quote(key)).into()));
            }
            column.values.resize(objects.len(), None);
            column.set(row, json, spelling);
            column
                .escaped
                .extend((column.are_texts && json.starts_with('"') && json.contains('\\')).then_some((row, json)));
        }
        if let Some((Text(key), _)) = members.first().filter(|_| ignored == members.len()) {
            names.find(key, NONE_MATCHES).map_err(here)?;
        }
    }
    let finish =
        |(column, field): (Gathered, _)| column.row.is_some().then(|| column.finish(field, spelling)).transpose();
    columns.into_iter().zip(fields).map(finish).collect()
}

/// An array of `field`'s shape from JSON texts. Whether nulls are allowed is checked afterwards.
pub(super) fn column(values: &[Option<&str>], field: &Field, spelling: &Spelling) -> Result<ArrayRef> {
    // Only a variant tells JSON's null from a member that is absent.
    if field.field_type.as_primitive() == Some(&PrimitiveType::Variant) {
        return Ok(Arc::new(StringViewArray::from_iter(values.iter().copied())));
    }
    let values = values.iter().map(|value| value.filter(|json| *json != "null")).collect_vec();
    let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
    let child = |field: &Field, array: &ArrayRef, nullable| {
        Arc::new(ArrowField::new(&field.name, array.data_type().clone(), nullable))
    };
    let invalid = |error| Error::malformed(FORMAT, error);
    Ok(match &field.field_type {
        Type::Primitive(_) => {
            // In a column of strings, any other value is kept as its JSON text.
            let texts = each(&values, field, |json| match json.starts_with('"') {
                true => unquoted(json).map(|text| Some(text).filter(|text| !spelling.is_null(text))),
                false => Ok(Some(Cow::Borrowed(json))),
            })?;
            spelling.column(&texts.iter().map(Option::as_deref).collect_vec(), field)?
        }
        Type::Struct(inner) => {
            let arrays = members(&values, &Names::new(&inner.fields), spelling)?.into_iter().zip(&inner.fields);
            let arrays: Vec<_> = arrays
                .map(|(array, field)| array.map_or_else(|| write_default(field, values.len()), Ok))
                .try_collect()?;
            let fields = inner.fields.iter().zip(&arrays).map(|(field, array)| child(field, array, true)).collect();
            Arc::new(StructArray::try_new_with_length(fields, arrays, nulls(), values.len()).map_err(invalid)?)
        }
        Type::List(list) => {
            let lists: Vec<Vec<&RawValue>> = each(&values, field, serde_json::from_str)?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
            let items = lists.iter().flatten().map(|item| Some(item.get())).collect_vec();
            let items =
                column(&items, &named(&list.element, field), spelling).map_err(|error| in_row(error, &offsets))?;
            Arc::new(ListArray::try_new(child(&list.element, &items, true), offsets, items, nulls()).map_err(invalid)?)
        }
        Type::Map(map) => {
            let maps = each(&values, field, |json| serde_json::from_str(json).map(|Members(members)| members))?;
            let offsets = OffsetBuffer::from_lengths(maps.iter().map(Vec::len));
            let (keys, items): (Vec<_>, Vec<_>) =
                maps.iter().flatten().map(|(key, item)| (Some(&*key.0), Some(item.get()))).unzip();
            let keys = spelling.column(&keys, &named(&map.key, field)).map_err(|error| in_row(error, &offsets))?;
            let items = column(&items, &named(&map.value, field), spelling).map_err(|error| in_row(error, &offsets))?;
            let fields = vec![child(&map.key, &keys, false), child(&map.value, &items, true)];
            let entries = StructArray::try_new(fields.into(), vec![keys, items], None).map_err(invalid)?;
            let entry = Arc::new(ArrowField::new("entries", entries.data_type().clone(), false));
            Arc::new(MapArray::try_new(entry, offsets, entries, nulls(), false).map_err(invalid)?)
        }
    })
}

/// Most strings have no escape, and need no second look.
fn unquoted(json: &str) -> serde_json::Result<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(text) if !text.bytes().any(|byte| matches!(byte, b'\\' | b'"')) => Ok(Cow::Borrowed(text)),
        _ => serde_json::from_str(json).map(|Text(text)| text),
    }
}

/// Parses each value. A null gives the default.
fn each<'a, T: Default>(
    values: &[Option<&'a str>],
    field: &Field,
    parse: impl Fn(&'a str) -> serde_json::Result<T>,
) -> Result<Vec<T>> {
    let one = |(row, json): (usize, &Option<&'a str>)| {
        let Some(json) = *json else { return Ok(T::default()) };
        parse(json).map_err(|_| misfit(field, json, row))
    };
    values.iter().enumerate().map(one).collect()
}

fn misfit(field: &Field, json: &str, row: usize) -> Error {
    let (column, value, expected) = (quote(&field.name), quote(json), field.field_type.to_string());
    Problem::Value { column, value, expected, advice: " in JSON".into() }.at(Place::Index(row))
}

/// An element, key or value, under the name by which the user knows it.
fn named(child: &Field, parent: &Field) -> Field {
    Field { name: parent.name.clone(), ..child.clone() }
}

/// Turns the position of an element into that of its list.
fn in_row(error: Error, offsets: &OffsetBuffer<i32>) -> Error {
    error.locate(|index| offsets.partition_point(|offset| *offset as usize <= index).checked_sub(1).map(Place::Index))
}
