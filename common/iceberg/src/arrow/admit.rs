//! What a variant, geometry or geography column takes, each value checked.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::{DataType, Field as ArrowField};

use super::convert::{cast, is_bytes};
use super::lists::list_item;
use super::unshred::unshred;
use super::{collect_variants, to_variants};
use crate::geometry::Space;
use crate::variant::Encoded;
use crate::{Error, Field, Result, Type};

/// Text is read as JSON. Any other value is held as it is.
pub(super) fn variants(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        encoded if is_encoded_variant(encoded) => unshred(array.as_struct(), array.nulls().cloned()),
        text if text.is_string() => {
            let texts = cast(array, &DataType::Utf8View)?;
            let texts = texts.as_string_view().iter().map(|text| text.filter(|text| !text.trim().is_empty()));
            collect_variants(texts.map(|text| text.map(Encoded::from_json).transpose()))
        }
        _ => to_variants(array),
    }
}

/// Not every client sends the extension's name, so the shape decides.
fn is_encoded_variant(data_type: &DataType) -> bool {
    let DataType::Struct(children) = data_type else { return false };
    let is_binary = |data_type: &DataType| match data_type {
        DataType::Dictionary(_, values) => is_bytes(values),
        plain => is_bytes(plain),
    };
    let belongs = |name: &str, data_type: &DataType| match name {
        "metadata" | "value" => is_binary(data_type),
        other => other == "typed_value",
    };
    children.len() > 1
        && children.find("metadata").is_some()
        && children.iter().all(|child| belongs(child.name(), child.data_type()))
}

/// `array` holds text or WKB.
pub(super) fn geometries(array: &ArrayRef, space: &Space, to: &DataType) -> Result<ArrayRef> {
    let checked: BinaryViewArray = if array.data_type().is_string() {
        let texts = cast(array, &DataType::Utf8View)?;
        let read = |text: Option<&str>| text.map(|text| space.read_text(text)).transpose();
        texts.as_string_view().iter().map(read).collect::<Result<_>>()?
    } else {
        let values = cast(array, &DataType::BinaryView)?;
        let values = values.as_binary_view().iter().map(|bytes| bytes.map(|bytes| space.read_wkb(bytes)).transpose());
        values.collect::<Result<Vec<Option<Cow<'_, [u8]>>>>>()?.into_iter().collect()
    };
    Ok(cast(&checked, to)?)
}

/// Refuses geometries, at any depth, whose CRS or edges are not those of the field that they are to go into.
pub fn check_spaces(given: &ArrowField, field: &Field) -> Result<()> {
    use DataType as D;
    match (given.data_type(), &field.field_type) {
        (_, Type::Primitive(primitive)) => match Space::of_type(primitive).zip(Space::of_field(given)) {
            Some((wanted, given)) => wanted.common(given).map(drop).map_err(|error| Error::column(&field.name, error)),
            None => Ok(()),
        },
        (D::Struct(children), Type::Struct(wanted)) => children.iter().try_for_each(|child| {
            let exact = wanted.fields.iter().find(|field| field.name == *child.name());
            let alike = || wanted.fields.iter().find(|field| field.name.to_lowercase() == child.name().to_lowercase());
            exact.or_else(alike).map_or(Ok(()), |field| check_spaces(child, field))
        }),
        (from, Type::List(wanted)) if let Some(item) = list_item(from) => check_spaces(item, &wanted.element),
        (D::Map(entries, _), Type::Map(wanted)) if let D::Struct(pair) = entries.data_type() => {
            pair.iter().zip([&wanted.key, &wanted.value]).try_for_each(|(given, field)| check_spaces(given, field))
        }
        _ => Ok(()),
    }
}
