//! Matches a file's columns to the table's, and makes batches of the table's shape.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::util::display::array_value_to_string;
use calve_iceberg::Field;
use calve_iceberg::arrow::{check_spaces, conform, storage_field, write_default};
use calve_proto::plan::SourceFile;
use itertools::Itertools;

use super::error::{Place, quote};
use super::text::Spelling;
use super::{Error, Problem, Result};

pub(super) const MAX_COLUMNS: usize = 10_000;

/// The form in which two spellings of a name are equal.
pub(super) fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

/// Finds fields by name: the exact one, or else the only one that differs in letter case or surrounding spaces.
pub(super) struct Names<'a> {
    fields: &'a [Field],
    exact: HashMap<&'a str, usize>,
    folded: HashMap<String, Option<usize>>,
}

impl<'a> Names<'a> {
    pub(super) fn new(fields: &'a [Field]) -> Self {
        let mut folded = HashMap::new();
        for (index, field) in fields.iter().enumerate() {
            folded.entry(fold(&field.name)).and_modify(|only| *only = None).or_insert(Some(index));
        }
        Self { fields, exact: fields.iter().map(|field| field.name.as_str()).zip(0..).collect(), folded }
    }

    /// `advice` ends the error if there is no such field.
    pub(super) fn find(&self, name: &str, advice: &'static str) -> Result<usize> {
        self.exact.get(name).copied().or_else(|| *self.folded.get(&fold(name))?).ok_or_else(|| {
            let shown = self.fields.iter().take(20).map(|field| field.name.as_str());
            let columns = shown.chain((self.fields.len() > 20).then_some("...")).join(", ");
            Problem::ExtraColumn { column: quote(name), columns, advice }.into()
        })
    }
}

/// The table's columns, as one file fills them.
pub(super) struct Columns {
    pub(super) fields: Vec<Field>,
    schema: SchemaRef,
    /// For each column, the one value that a folder's name gives it.
    from_folders: Vec<Option<ArrayRef>>,
}

impl Columns {
    pub(super) fn new(fields: &[Field], file: &SourceFile) -> Result<Self> {
        let schema = Arc::new(Schema::new(fields.iter().map(storage_field).collect::<Result<Vec<_>, _>>()?));
        let names = Names::new(fields);
        let spelling = Spelling::standard(file.guessed_types);
        let mut from_folders = vec![None; fields.len()];
        for folder in &file.folder_values {
            let advice = ". It comes from the name of a folder: pass --ignore-folder-names to leave it out";
            let index = names.find(&folder.column, advice)?;
            from_folders[index] = Some(spelling.column(&[folder.value.as_deref()], &fields[index])?);
        }
        Ok(Self { fields: fields.to_vec(), schema, from_folders })
    }

    /// For each of the table's columns, its position among the file's `names`.
    pub(super) fn positions<'a>(
        &self,
        names: impl Iterator<Item = (usize, &'a str)>,
        advice: &'static str,
    ) -> Result<Vec<Option<usize>>> {
        let table = Names::new(&self.fields);
        let mut positions = vec![None; self.fields.len()];
        for (position, name) in names {
            if positions[table.find(name, advice)?].replace(position).is_some() {
                return Err(Problem::RepeatedColumn(quote(name)).into());
            }
        }
        // A file with no rows is held to its required columns too.
        for (index, _) in positions.iter().enumerate().filter(|(_, position)| position.is_none()) {
            self.absent(index, 0)?;
        }
        Ok(positions)
    }

    pub(super) fn positions_in(&self, schema: &Schema) -> Result<Vec<Option<usize>>> {
        let positions = self.positions(schema.fields().iter().map(|field| field.name().as_str()).enumerate(), "")?;
        for (position, field) in positions.iter().zip(&self.fields) {
            position.map(|position| check_spaces(schema.field(position), field)).transpose()?;
        }
        Ok(positions)
    }

    /// Converts a batch of a file that has types of its own, and has `rows_before` it.
    pub(super) fn convert(
        &self,
        batch: &RecordBatch,
        positions: &[Option<usize>],
        rows_before: u64,
    ) -> Result<RecordBatch> {
        let arrays = positions.iter().map(|position| batch.columns().get((*position)?).cloned());
        self.assemble(arrays.collect(), batch.num_rows())
            .map_err(|error| error.locate(|index| Some(Place::Row(rows_before + index as u64 + 1))))
    }

    /// Makes a batch from the arrays that the file has, given in the table's order.
    pub(super) fn assemble(&self, arrays: Vec<Option<ArrayRef>>, rows: usize) -> Result<RecordBatch> {
        let arrays = arrays.into_iter().zip(&self.fields).enumerate().map(|(index, (array, field))| {
            let array = array.map_or_else(|| self.absent(index, rows), Ok)?;
            conform(&array, field).map_err(|error| first_misfit(&array, field).unwrap_or_else(|| error.into()))
        });
        RecordBatch::try_new(self.schema.clone(), arrays.try_collect()?).map_err(|e| Error::malformed("the table", e))
    }

    pub(super) fn empty(&self) -> RecordBatch {
        RecordBatch::new_empty(self.schema.clone())
    }

    fn absent(&self, index: usize, rows: usize) -> Result<ArrayRef> {
        let field = &self.fields[index];
        match &self.from_folders[index] {
            Some(value) => {
                take(value, &UInt32Array::from_value(0, rows), None).map_err(|error| Error::malformed("a name", error))
            }
            None if field.required && field.write_default.is_none() => {
                Err(Problem::MissingColumn(quote(&field.name)).into())
            }
            None => Ok(write_default(field, rows)?),
        }
    }
}

/// The first value of an array that does not fit a field.
fn first_misfit(array: &ArrayRef, field: &Field) -> Option<Error> {
    (0..array.len()).find_map(|index| {
        // Not a slice, which keeps the values of the other rows in nested arrays and dictionaries.
        let one = take(array, &UInt32Array::from_value(u32::try_from(index).ok()?, 1), None).ok()?;
        let cause = conform(&one, field).err()?;
        let problem = match one.logical_null_count() {
            1 if field.required => Problem::Null(quote(&field.name)),
            _ => Problem::Unconvertible { value: quote(&array_value_to_string(&one, 0).ok()?), cause },
        };
        Some(problem.at(Place::Index(index)))
    })
}
