//! Turns a column of a data file, written under any earlier schema, into what queries see.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Fields};

use super::convert::decoded;
use super::defaults::missing_field;
use super::lists::{list_item, list_parts, visible_items, visible_offsets};
use super::mapping::is_mapped;
use super::promote::promote;
use super::unshred::unshred;
use super::{field_id, sql_field};
use crate::error::excerpt;
use crate::{Error, Field, PrimitiveType, Result, Type};

/// Converts a column to the type of [`sql_field`]. `file_field` describes `array`, with the file's field ids.
///
/// Nested fields are matched by id. One that the file lacks takes its initial default, or null. Buffers are shared
/// with `array` wherever the types are the same.
pub fn evolve(array: &ArrayRef, file_field: &ArrowField, table_field: &Field) -> Result<ArrayRef> {
    let to = sql_field(table_field)?;
    Target { field: table_field, to: to.data_type(), path: table_field.name.clone() }.read(array, file_field, None)
}

/// A field of the table, with its Arrow type and its dotted name.
struct Target<'a> {
    field: &'a Field,
    to: &'a DataType,
    path: String,
}

impl Target<'_> {
    fn child<'b>(&self, field: &'b Field, to: &'b ArrowField) -> Target<'b> {
        Target { field, to: to.data_type(), path: format!("{}.{}", self.path, field.name) }
    }

    /// Rows that are null in `parent` come out null. Beneath a null struct a required field holds an arbitrary value,
    /// and DataFusion reads a field without looking at its parent.
    fn read(&self, array: &ArrayRef, stored: &ArrowField, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
        use DataType as D;
        let array = masked(decoded(array)?, parent)?;
        if self.field.required && array.logical_null_count() > parent.map_or(0, NullBuffer::null_count) {
            return Err(Error::column(&self.path, "it is required (NOT NULL), and the file holds a null in it"));
        }
        let read = match (array.data_type(), &self.field.field_type, self.to) {
            (D::Null, ..) | (.., D::Null) => Some(new_null_array(self.to, array.len())),
            (D::Struct(_), Type::Primitive(PrimitiveType::Variant), _) => {
                let whole = unshred(array.as_struct(), array.nulls().cloned());
                Some(whole.map_err(|error| Error::column(&self.path, error))?)
            }
            (_, Type::Primitive(primitive), to) => promote(&array, stored, primitive, to, &self.path)?,
            (D::Struct(_), Type::Struct(wanted), D::Struct(to)) => {
                self.read_struct(array.as_struct(), stored, &wanted.fields, to)?
            }
            (_, Type::List(wanted), D::List(to)) => self.read_list(&array, stored, &wanted.element, to)?,
            (_, Type::Map(wanted), D::Map(entries, _)) => {
                self.read_map(&array, stored, [&wanted.key, &wanted.value], entries)?
            }
            _ => None,
        };
        read.ok_or_else(|| {
            let (from, wanted) = (excerpt(&array.data_type().to_string()), excerpt(&self.field.field_type.to_string()));
            Error::column(&self.path, format!("the file holds type {from}, which cannot be read as {wanted}"))
        })
    }

    fn read_struct(
        &self,
        array: &StructArray,
        stored: &ArrowField,
        wanted: &[Field],
        to: &Fields,
    ) -> Result<Option<ArrayRef>> {
        let Some(children) = fields_of(stored).filter(|children| children.len() == array.num_columns()) else {
            return Ok(None);
        };
        // Taking such fields for dropped ones would give nulls in place of their values.
        if !children.is_empty() && !is_mapped(stored) && children.iter().all(|child| field_id(child).is_none()) {
            let problem = "the file has it without field ids, and the table has no name mapping for it";
            return Err(Error::column(&self.path, problem));
        }
        let column = |(field, to): (&Field, &FieldRef)| {
            let target = self.child(field, to);
            match children.iter().zip(array.columns()).find(|(child, _)| field_id(child) == Some(field.id)) {
                Some((child, column)) => target.read(column, child, array.nulls()),
                None if array.null_count() == array.len() => Ok(new_null_array(target.to, array.len())),
                None => masked(missing_field(field, target.to, &target.path, array.len())?, array.nulls()),
            }
        };
        let columns = wanted.iter().zip(to).map(column).collect::<Result<_>>()?;
        Ok(Some(Arc::new(StructArray::try_new_with_length(to.clone(), columns, array.nulls().cloned(), array.len())?)))
    }

    fn read_list(
        &self,
        array: &ArrayRef,
        stored: &ArrowField,
        wanted: &Field,
        to: &FieldRef,
    ) -> Result<Option<ArrayRef>> {
        let Some(((items, offsets), item)) = items(array)?.zip(item_of(stored.data_type())) else { return Ok(None) };
        let (items, item) = as_element(items, item, wanted)?;
        let values = self.child(wanted, to).read(&items, &item, None)?;
        Ok(Some(Arc::new(ListArray::try_new(to.clone(), offsets, values, array.nulls().cloned())?)))
    }

    /// Avro holds a map whose keys are not strings as a list of pairs.
    fn read_map(
        &self,
        array: &ArrayRef,
        stored: &ArrowField,
        wanted: [&Field; 2],
        entries: &FieldRef,
    ) -> Result<Option<ArrayRef>> {
        let pair = |entries| fields_of(entries).filter(|pair| pair.len() == 2);
        let Some(((items, offsets), to)) = items(array)?.zip(pair(entries)) else { return Ok(None) };
        let given = items.as_struct_opt().filter(|given| given.num_columns() == 2);
        let Some((given, stored)) = given.zip(item_of(stored.data_type()).and_then(|item| pair(item))) else {
            return Ok(None);
        };
        let read = |side: usize| self.child(wanted[side], &to[side]).read(given.column(side), &stored[side], None);
        let pairs = StructArray::try_new(to.clone(), vec![read(0)?, read(1)?], None)?;
        Ok(Some(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, array.nulls().cloned(), false)?)))
    }
}

/// Makes a field null in the rows where its parent is, and with it the fields of a struct that may be null.
fn masked(array: ArrayRef, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
    let Some(parent) = parent.filter(|parent| parent.null_count() > 0 && !array.data_type().is_null()) else {
        return Ok(array);
    };
    if array.nulls().is_some_and(|nulls| nulls.contains(parent)) {
        return Ok(array);
    }
    let array = nullif(&array, &BooleanArray::new(!parent.inner(), None))?;
    let Some(inner) = array.as_struct_opt() else { return Ok(array) };
    let fields = inner.fields().iter().zip(inner.columns());
    let fields = fields.map(|(field, column)| masked(column.clone(), Some(parent).filter(|_| field.is_nullable())));
    let fields = fields.collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(inner.fields().clone(), fields, inner.nulls().cloned(), inner.len())?))
}

/// The items of a list or the entries of a map, without those that slicing or a null hides, and the offsets into them.
fn items(array: &ArrayRef) -> Result<Option<(ArrayRef, OffsetBuffer<i32>)>> {
    let (items, offsets): (ArrayRef, _) = match (array.as_map_opt(), item_of(array.data_type())) {
        (Some(map), _) => (Arc::new(map.entries().clone()), map.offsets().clone()),
        (None, Some(item)) => list_parts(array, item)?,
        (None, None) => return Ok(None),
    };
    let hiding =
        array.nulls().filter(|nulls| offsets.lengths().zip(*nulls).any(|(length, valid)| length > 0 && !valid));
    let visible = visible_items(&items, &offsets, hiding)?;
    Ok(Some((visible, if offsets[0] == 0 && hiding.is_none() { offsets } else { visible_offsets(&offsets, hiding) })))
}

/// In Parquet's older layouts a repeated group of one field may be the element, or only hold it. The reader guesses by
/// names, and the table's type says whether it was right.
fn as_element(items: ArrayRef, item: &FieldRef, element: &Field) -> Result<(ArrayRef, FieldRef)> {
    match (&element.field_type, items.as_struct_opt(), fields_of(item).map(|fields| &fields[..])) {
        (Type::Struct(wanted), ..) if wanted.fields.iter().any(|field| field_id(item) == Some(field.id)) => {
            let given = ArrowField::new(item.name(), items.data_type().clone(), true);
            let group = StructArray::try_new(vec![given].into(), vec![items], None)?;
            Ok((Arc::new(group), ArrowField::new_struct(item.name(), [item.clone()], false).into()))
        }
        (wanted, Some(group), Some([only]))
            if let [column] = group.columns()
                && (field_id(only) == Some(element.id) || !matches!(wanted, Type::Struct(_))) =>
        {
            Ok((masked(column.clone(), group.nulls())?, only.clone()))
        }
        _ => Ok((items, item.clone())),
    }
}

fn fields_of(field: &ArrowField) -> Option<&Fields> {
    match field.data_type() {
        DataType::Struct(fields) => Some(fields),
        _ => None,
    }
}

fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::Map(entries, _) => Some(entries),
        other => list_item(other),
    }
}
