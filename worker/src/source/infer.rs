//! The columns of a new table: the union of its files' columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use calve_iceberg::FormatVersion;
use calve_iceberg::arrow::{schema_in_version, storage_field};
use calve_proto::plan::SourceFile;
use calve_proto::v1::Format;
use calve_storage::Storage;
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;

use super::columns::{MAX_COLUMNS, Names, fold};
use super::error::quote;
use super::text::{Guess, Guesses, Spelling, csv, json};
use super::{Error, LOOKS_AT_ONCE, Problem, Result, Source, avro, ipc, parquet};

/// What one file says about its columns.
pub struct Sample {
    file: SourceFile,
    columns: Found,
}

enum Found {
    Declared(SchemaRef),
    Guessed(Guesses),
}

impl Sample {
    pub(super) fn declared(schema: SchemaRef) -> Self {
        Self { file: SourceFile::default(), columns: Found::Declared(schema) }
    }

    pub(super) fn guessed(guesses: Guesses) -> Self {
        Self { file: SourceFile::default(), columns: Found::Guessed(guesses) }
    }
}

/// The columns of all the files. One that cannot be read is passed over if it may be `skipped`.
pub async fn infer(storage: &Storage, sources: &[Source], skipped: bool) -> Result<Inference> {
    let looks: Vec<_> = sources.iter().map(|source| sample(storage, source).boxed()).collect();
    let (mut samples, mut inference) = (stream::iter(looks).buffered(LOOKS_AT_ONCE), Inference::default());
    for source in sources {
        let Some(sample) = samples.next().await else { break };
        match sample.and_then(|sample| inference.add(sample)) {
            Err(error) if skipped && !error.is_of_storage() => inference.skipped.push(source.file.number),
            added => added?,
        }
    }
    Ok(inference)
}

/// Reads a file's schema or, if it is text, its first rows.
async fn sample(storage: &Storage, source: &Source) -> Result<Sample> {
    let found = async {
        let (object, file) = (source.object(storage)?, source.file.clone());
        if super::format(&file) == Format::Parquet {
            return parquet::schema(object).await.map(Found::Declared);
        } else if super::format(&file) == Format::Avro {
            return Ok(Found::Declared(avro::read(&object, 1).await?.0));
        }
        let read = move || match super::format(&file) {
            Format::Csv => csv::guess(object, &file).map(Found::Guessed),
            Format::Json => json::guess(object, &file).map(Found::Guessed),
            _ => ipc::schema(object, &file).map(Found::Declared),
        };
        tokio::task::spawn_blocking(read).await.map_err(|_| Problem::Corrupt)?
    };
    let columns = super::reading(&source.file, found).await?;
    Ok(Sample { file: source.file.clone(), columns })
}

/// Gathers samples. Columns keep the order and the spelling in which they first appear.
#[derive(Default)]
pub struct Inference {
    columns: Vec<Column>,
    /// A file can have several columns whose names differ only in letter case.
    by_name: HashMap<String, Vec<usize>>,
    /// The numbers of the files that were passed over.
    pub skipped: Vec<u32>,
}

struct Column {
    name: String,
    /// A type that a file declares goes before one that is guessed from text.
    declared: Option<Field>,
    guess: Guess,
}

impl Inference {
    pub fn add(&mut self, sample: Sample) -> Result<()> {
        let Sample { file, columns } = sample;
        self.add_columns(&file, columns).map_err(|error| error.in_file(&file))
    }

    fn add_columns(&mut self, file: &SourceFile, columns: Found) -> Result<()> {
        let mut taken = Vec::new();
        match columns {
            Found::Declared(schema) => {
                for field in schema.fields() {
                    let field = normalize(field)?;
                    let column = self.column(field.name(), &mut taken)?;
                    column.declared = Some(match &column.declared {
                        Some(before) => widen(before, &field)?,
                        None => field,
                    });
                }
            }
            Found::Guessed(guesses) => {
                for (name, guess) in guesses.in_file(file) {
                    self.column(&name, &mut taken)?.guess.merge(guess);
                }
            }
        }
        let spelling = Spelling::standard(true);
        for folder in &file.folder_values {
            let guess = folder.value.as_deref().map(|value| Guess::of_text(value, &spelling).settled());
            self.column(&folder.column, &mut Vec::new())?.guess.merge(guess.unwrap_or_default());
        }
        Ok(())
    }

    /// The column of this name, among those that the file has not `taken` already.
    fn column(&mut self, name: &str, taken: &mut Vec<usize>) -> Result<&mut Column> {
        let name = name.trim();
        let alike = self.by_name.entry(fold(name)).or_default();
        let exact = alike.iter().find(|index| self.columns[**index].name == name);
        let index = match exact.or_else(|| alike.iter().find(|index| !taken.contains(index))) {
            Some(index) if taken.contains(index) => return Err(Problem::RepeatedColumn(quote(name)).into()),
            Some(index) => *index,
            None if self.columns.len() == MAX_COLUMNS => return Err(Problem::ManyColumns.into()),
            None => {
                alike.push(self.columns.len());
                self.columns.push(Column { name: name.to_owned(), declared: None, guess: Guess::Empty });
                self.columns.len() - 1
            }
        };
        taken.push(index);
        Ok(&mut self.columns[index])
    }

    /// The columns that a table lacks, and in which some row has a value.
    pub fn beyond(
        mut self,
        table: &[calve_iceberg::Field],
        version: FormatVersion,
    ) -> Result<Vec<calve_iceberg::Field>> {
        let names = Names::new(table);
        let has_type = |it: &Column| {
            it.declared.as_ref().is_some_and(|it| !it.data_type().is_null()) || !matches!(it.guess, Guess::Empty)
        };
        self.columns.retain(|column| names.index(&column.name).is_none() && has_type(column));
        if self.columns.is_empty() { Ok(Vec::new()) } else { Ok(self.finish(version)?.fields().to_vec()) }
    }

    /// Only `version` 3 keeps nanoseconds.
    pub fn finish(self, version: FormatVersion) -> Result<calve_iceberg::Schema> {
        if self.columns.is_empty() {
            return Err(Problem::NoColumns.into());
        }
        let fields = self.columns.into_iter().map(|column| match column.declared {
            Some(field) if !field.data_type().is_null() => Ok(field.with_name(column.name)),
            _ => column.guess.into_field(&column.name),
        });
        Ok(schema_in_version(&Schema::new(fields.collect::<Result<Vec<_>>>()?), version)?)
    }
}

/// The field as a table would hold it, so that two files differ only where their Iceberg types do.
fn normalize(field: &Field) -> Result<Field> {
    if field.data_type().is_null() {
        return Ok(field.clone());
    }
    let schema = schema_in_version(&Schema::new(vec![field.clone()]), FormatVersion::V3)?;
    Ok(storage_field(schema.fields().first().ok_or(Problem::NoColumns)?)?)
}

/// The narrowest field that holds the values of both.
fn widen(before: &Field, here: &Field) -> Result<Field> {
    use DataType::{Decimal128, Float32, Float64, Int32, Int64, List, Map, Null, Struct, Timestamp};
    let conflict = || {
        let (column, here, before) = (quote(here.name()), here.data_type().to_string(), before.data_type().to_string());
        Error::from(Problem::Types { column, here, before })
    };
    let data_type = match (before.data_type(), here.data_type()) {
        (Null, _) => return Ok(here.clone()),
        (a, b) if a == b || b.is_null() => a.clone(),
        (Int32 | Int64, Int32 | Int64) => Int64,
        // Not a long, which a double would round.
        (Int32 | Float32 | Float64, Int32 | Float32 | Float64) => Float64,
        (Decimal128(p, s), Decimal128(q, t)) => {
            let scale = *s.max(t);
            let whole = p.saturating_sub(s.unsigned_abs()).max(q.saturating_sub(t.unsigned_abs()));
            Decimal128(Some(whole + scale.unsigned_abs()).filter(|digits| *digits <= 38).ok_or_else(conflict)?, scale)
        }
        (Timestamp(a, zone), Timestamp(b, other)) if zone == other => Timestamp(*a.max(b), zone.clone()),
        (List(a), List(b)) => List(Arc::new(widen(a, b)?)),
        (Map(a, sorted), Map(b, _)) => Map(Arc::new(widen(a, b)?), *sorted),
        (Struct(a), Struct(b)) => Struct(union(a, b)?),
        _ => return Err(conflict()),
    };
    Ok(before.clone().with_data_type(data_type))
}

fn union(before: &Fields, here: &Fields) -> Result<Fields> {
    let find =
        |fields: &Fields, like: &Field| fields.iter().find(|field| fold(field.name()) == fold(like.name())).cloned();
    let kept = |field: &Field| Ok(field.clone());
    let old = before.iter().map(|field| find(here, field).map_or_else(|| kept(field), |other| widen(field, &other)));
    let new = here.iter().filter(|field| find(before, field).is_none()).map(|field| kept(field));
    old.chain(new).try_collect()
}
