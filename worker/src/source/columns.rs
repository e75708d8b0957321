//! Matches a file's columns to the table's, and makes batches of the table's shape.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StructArray, UInt32Array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::util::display::array_value_to_string;
use calve_iceberg::arrow::{check_spaces, conform, storage_field, to_variants, write_default};
use calve_iceberg::{Field, PrimitiveType};
use calve_proto::plan::rules::Matching;
use calve_proto::plan::{Rules, SourceFile};
use itertools::Itertools;

use super::error::{Place, quote};
use super::sink::Sink;
use super::text::Spelling;
use super::{Error, Problem, Result};
use crate::sift;

pub(super) const MAX_COLUMNS: usize = 10_000;

/// Rows of nothing but nulls are never what was meant.
pub(super) const NONE_MATCHES: &str = ". No other name matches either";

/// The form in which two spellings of a name are equal.
pub(super) fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

/// A header has spaces where a column has underscores.
fn fold_words(name: &str) -> String {
    fold(name).replace([' ', '-'], "_")
}

/// Finds fields by name: the exact one, or else the only one that differs in letter case or spaces.
pub(super) struct Names<'a> {
    fields: &'a [Field],
    exact: HashMap<&'a str, usize>,
    folded: HashMap<String, Option<usize>>,
    by_words: HashMap<String, Option<usize>>,
    is_exact: bool,
    ignores_others: bool,
}

impl<'a> Names<'a> {
    pub(super) fn new(fields: &'a [Field]) -> Self {
        let by = |form: fn(&str) -> String| {
            let mut found = HashMap::new();
            for (index, field) in fields.iter().enumerate() {
                found.entry(form(&field.name)).and_modify(|only| *only = None).or_insert(Some(index));
            }
            found
        };
        let exact = fields.iter().map(|field| field.name.as_str()).zip(0..).collect();
        Self { fields, exact, folded: by(fold), by_words: by(fold_words), is_exact: false, ignores_others: false }
    }

    pub(super) fn fields(&self) -> &'a [Field] {
        self.fields
    }

    pub(super) fn index(&self, name: &str) -> Option<usize> {
        let alike = || *self.folded.get(&fold(name)).or_else(|| self.by_words.get(&fold_words(name)))?;
        self.exact.get(name).copied().or_else(alike)
    }

    /// Like [`Self::find`], under a statement's rules. Nothing for a name that those ignore.
    pub(super) fn place(&self, name: &str, advice: &'static str) -> Result<Option<usize>> {
        match self.index(name) {
            Some(_) if self.is_exact && !self.exact.contains_key(name) => Err(Problem::OtherCase(quote(name)).into()),
            None if !self.ignores_others => self.find(name, advice).map(Some),
            found => Ok(found),
        }
    }

    /// `advice` ends the error if there is no such field.
    pub(super) fn find(&self, name: &str, advice: &'static str) -> Result<usize> {
        self.index(name).ok_or_else(|| {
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
    pub(super) rules: Rules,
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
        Ok(Self { fields: fields.to_vec(), schema, from_folders, rules: file.rules.clone().unwrap_or_default() })
    }

    pub(super) fn names(&self) -> Names<'_> {
        let (is_exact, ignores_others) =
            (self.rules.matching() == Matching::ExactName, self.rules.ignores_extra_columns);
        Names { is_exact, ignores_others, ..Names::new(&self.fields) }
    }

    pub(super) fn takes_whole_rows(&self) -> bool {
        self.rules.matching() == Matching::WholeRow
    }

    /// For each of the table's columns, its position among the file's `names`.
    pub(super) fn positions<'a>(
        &self,
        names: impl Iterator<Item = (usize, &'a str)>,
        advice: &'static str,
    ) -> Result<Vec<Option<usize>>> {
        let (table, mut positions, mut ignored) = (self.names(), vec![None; self.fields.len()], None);
        for (position, name) in names {
            match table.place(name, advice)? {
                Some(index) if positions[index].replace(position).is_some() => {
                    return Err(Problem::RepeatedColumn(quote(name)).into());
                }
                Some(_) => {}
                None => ignored = ignored.or(Some(name)),
            }
        }
        if let Some(name) = ignored.filter(|_| positions.iter().all(Option::is_none)) {
            table.find(name, NONE_MATCHES)?;
        }
        // A file with no rows is held to its required columns too.
        for (index, _) in positions.iter().enumerate().filter(|(_, position)| position.is_none()) {
            self.absent(index, 0)?;
        }
        Ok(positions)
    }

    pub(super) fn positions_in(&self, schema: &Schema) -> Result<Vec<Option<usize>>> {
        if self.takes_whole_rows() {
            return Ok(Vec::new());
        }
        let positions = self.positions(schema.fields().iter().map(|field| field.name().as_str()).enumerate(), "")?;
        for (position, field) in positions.iter().zip(&self.fields) {
            position.map(|position| check_spaces(schema.field(position), field)).transpose()?;
        }
        Ok(positions)
    }

    /// Converts the next batch of a file that has types of its own.
    pub(super) fn convert(
        &self,
        batch: &RecordBatch,
        positions: &[Option<usize>],
        sink: &mut Sink,
    ) -> Result<RecordBatch> {
        sink.take(batch.num_rows(), None, &|rows| {
            let part = sift::part(batch, rows).map_err(|error| Error::malformed("a table", error))?;
            let arrays = match self.takes_whole_rows() {
                true => vec![Some(to_variants(&(Arc::new(StructArray::from(part.clone())) as ArrayRef))?)],
                false => positions.iter().map(|position| part.columns().get((*position)?).cloned()).collect(),
            };
            self.assemble(arrays, part.num_rows())
        })
    }

    /// Makes a batch from the arrays that the file has, given in the table's order.
    pub(super) fn assemble(&self, arrays: Vec<Option<ArrayRef>>, rows: usize) -> Result<RecordBatch> {
        let arrays = arrays.into_iter().zip(&self.fields).enumerate().map(|(index, (array, field))| {
            let array = self.in_zone(array.map_or_else(|| self.absent(index, rows), Ok)?, field)?;
            conform(&array, field).map_err(|error| first_misfit(&array, field).unwrap_or_else(|| error.into()))
        });
        RecordBatch::try_new(self.schema.clone(), arrays.try_collect()?).map_err(|e| Error::malformed("the table", e))
    }

    /// A wall clock's time that is to become an instant is one of the session's zone.
    fn in_zone(&self, array: ArrayRef, field: &Field) -> Result<ArrayRef> {
        let (zone, strict) = (self.rules.time_zone.as_str(), CastOptions { safe: false, ..CastOptions::default() });
        match (array.data_type(), field.field_type.as_primitive()) {
            (DataType::Timestamp(unit, None), Some(PrimitiveType::Timestamptz | PrimitiveType::TimestamptzNs))
                if !["", "+00:00"].contains(&zone) =>
            {
                cast_with_options(&array, &DataType::Timestamp(*unit, Some(zone.into())), &strict)
                    .map_err(|error| Error::malformed("times of the session's zone", error))
            }
            _ => Ok(array),
        }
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
            _ => Problem::Unconvertible {
                column: quote(&field.name),
                value: quote(&array_value_to_string(&one, 0).ok()?),
                cause,
            },
        };
        Some(problem.at(Place::Index(index)))
    })
}
