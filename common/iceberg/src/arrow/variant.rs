//! Columns of variants, in the form that queries see.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, NullBufferBuilder, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field as ArrowField, Fields};

use super::schema::{EXTENSION_METADATA, EXTENSION_NAME, VARIANT_EXTENSION};
use crate::Result;
use crate::variant::{Encoded, Variant, invalid};

/// Expressions lose a field's extension name, but keep its type. So the type itself carries a mark, on its first child.
static CHILDREN: LazyLock<Fields> = LazyLock::new(|| {
    let child = |name| ArrowField::new(name, DataType::Binary, false);
    [child("metadata").with_metadata([("calve:type".into(), "variant".into())].into()), child("value")]
        .into_iter()
        .collect()
});

pub fn variant_type() -> DataType {
    DataType::Struct(CHILDREN.clone())
}

pub fn variant_field(name: &str) -> ArrowField {
    let extension = [(EXTENSION_NAME.into(), VARIANT_EXTENSION.into()), (EXTENSION_METADATA.into(), String::new())];
    ArrowField::new(name, variant_type(), true).with_metadata(extension.into())
}

pub fn is_variant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(children) if children.first() == CHILDREN.first())
}

/// Whether a type is variant, or has one at any depth.
pub fn holds_variant(data_type: &DataType) -> bool {
    use DataType as D;
    match data_type {
        D::Struct(fields) => is_variant(data_type) || fields.iter().any(|field| holds_variant(field.data_type())),
        D::List(item) | D::LargeList(item) | D::FixedSizeList(item, _) | D::Map(item, _) => {
            holds_variant(item.data_type())
        }
        _ => false,
    }
}

/// A column of variants, to be read row by row.
pub struct Variants<'a> {
    metadata: &'a BinaryArray,
    values: &'a BinaryArray,
    nulls: Option<&'a NullBuffer>,
}

impl<'a> Variants<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let child = |name| array.as_struct_opt()?.column_by_name(name)?.as_binary_opt();
        let (metadata, values) =
            child("metadata").zip(child("value")).ok_or_else(|| invalid("it is not two binaries"))?;
        Ok(Self { metadata, values, nulls: array.nulls() })
    }

    /// Nothing for SQL's NULL, which is not the variant that holds null.
    pub fn get(&self, row: usize) -> Result<Option<Variant<'a>>> {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        Variant::new(self.metadata.value(row), self.values.value(row)).map(Some)
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<Option<Variant<'a>>>> {
        (0..self.values.len()).map(|row| self.get(row))
    }

    /// A column that holds a part of each variant, and shares this one's metadata.
    pub fn parts(&self, mut pick: impl FnMut(usize, Variant<'a>) -> Result<Option<Variant<'a>>>) -> Result<ArrayRef> {
        let (mut values, mut nulls) = (BinaryBuilder::new(), NullBufferBuilder::new(self.values.len()));
        for (row, whole) in self.iter().enumerate() {
            let part = whole?.map(|whole| pick(row, whole)).transpose()?.flatten();
            values.append_value(part.map(Variant::bytes).unwrap_or_default());
            nulls.append(part.is_some());
        }
        variant_array(self.metadata.clone(), values.finish(), nulls.finish())
    }
}

/// A column of variants, from one encoded value or none for each row.
pub fn collect_variants(rows: impl Iterator<Item = Result<Option<Encoded>>>) -> Result<ArrayRef> {
    let (mut metadata, mut values) = (BinaryBuilder::new(), BinaryBuilder::new());
    for row in rows {
        let row = row?;
        let added = row.as_ref().map_or(0, |row| row.metadata.len() + row.value.len());
        if metadata.values_slice().len() + values.values_slice().len() + added > i32::MAX as usize {
            return Err(invalid("the values of one batch of rows are larger than 2 GiB"));
        }
        metadata.append_option(row.as_ref().map(|row| &row.metadata));
        values.append_option(row.map(|row| row.value));
    }
    let values = values.finish();
    variant_array(metadata.finish(), values.clone(), values.nulls().cloned())
}

pub fn variant_array(metadata: BinaryArray, values: BinaryArray, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    // Clients are told that the children are never null.
    let whole = |child: BinaryArray| -> Result<ArrayRef> {
        let (offsets, bytes, _) = child.into_parts();
        Ok(Arc::new(BinaryArray::try_new(offsets, bytes, None)?))
    };
    Ok(Arc::new(StructArray::try_new(CHILDREN.clone(), vec![whole(metadata)?, whole(values)?], nulls)?))
}
