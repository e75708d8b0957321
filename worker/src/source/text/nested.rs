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

/// For each field, the array of the objects' members of that name, if any of them has one.
pub(super) fn members(objects: &[Option<&str>], names: &Names, spelling: &Spelling) -> Result<Vec<Option<ArrayRef>>> {
    let (fields, mut members) = (names.fields(), Vec::new());
    let mut columns: Vec<Option<Vec<Option<&str>>>> = vec![None; fields.len()];
    for (row, object) in objects.iter().enumerate().filter_map(|(row, object)| Some((row, (*object)?))) {
        let here = |error: Error| error.at(Place::Index(row));
        members.clear();
        members = members_of(object, members).map_err(here)?;
        let mut ignored = 0;
        for (position, (Text(key), value)) in members.iter().enumerate() {
            let in_order = fields.get(position).is_some_and(|field| field.name == *key);
            let Some(index) = (if in_order { Some(position) } else { names.place(key, "").map_err(here)? }) else {
                ignored += 1;
                continue;
            };
            if columns[index].get_or_insert_with(|| vec![None; objects.len()])[row].replace(value.get()).is_some() {
                return Err(here(Problem::RepeatedColumn(quote(key)).into()));
            }
        }
        if let Some((Text(key), _)) = members.first().filter(|_| ignored == members.len()) {
            names.find(key, NONE_MATCHES).map_err(here)?;
        }
    }
    let column =
        |(values, field): (Option<Vec<_>>, _)| values.map(|values| column(&values, field, spelling)).transpose();
    columns.into_iter().zip(fields).map(column).collect()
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
        parse(json).map_err(|_| {
            let (column, value, expected) = (quote(&field.name), quote(json), field.field_type.to_string());
            Problem::Value { column, value, expected, advice: " in JSON".into() }.at(Place::Index(row))
        })
    };
    values.iter().enumerate().map(one).collect()
}

/// An element, key or value, under the name by which the user knows it.
fn named(child: &Field, parent: &Field) -> Field {
    Field { name: parent.name.clone(), ..child.clone() }
}

/// Turns the position of an element into that of its list.
fn in_row(error: Error, offsets: &OffsetBuffer<i32>) -> Error {
    error.locate(|index| offsets.partition_point(|offset| *offset as usize <= index).checked_sub(1).map(Place::Index))
}
