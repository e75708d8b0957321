//! `CREATE TABLE`: with columns, `LIKE` another, or `AS` a query. The table and its rows appear in one commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema as ArrowSchema, SchemaRef};
use calve_catalog::parameters::TRANSIENT;
use calve_catalog::{CreateMode, Ident, ObjectPath, Place, Privileges, Siting, Table, TableDefinition, Target};
use calve_iceberg::arrow::schema_in_version;
use calve_iceberg::{Field, FormatVersion, PartitionSpec, Properties, Schema, SortOrder, properties};

use super::assignment::Assignment;
use super::table_options::{self, Columns};
use super::{defaults, definition, insert};
use crate::change::statement;
use crate::outcome::{counted, created};
use crate::parse::{CreateTable, TableOptions, TableSource};
use crate::query::{Bound, Planned, Planner, parameter_schema};
use crate::stage::template;
use crate::{Engine, Error, Outcome, Result, Session, semantics};

pub(crate) async fn parameters(
    engine: &Engine,
    session: &Session,
    create: &CreateTable,
    count: usize,
) -> Result<SchemaRef> {
    let (TableSource::Query { query, .. }, 1..) = (&create.source, count) else {
        return Ok(parameter_schema(Vec::new()));
    };
    let planner = Planner::new(engine, session).await?;
    Ok(parameter_schema(planner.parameter_types(&planner.bind(query).await?, count)?))
}

pub(crate) async fn run(
    engine: &Engine,
    session: &Session,
    create: &CreateTable,
    parameters: Option<&RecordBatch>,
) -> Result<Outcome> {
    let (planner, path) = (Planner::new(engine, session).await?, session.table(&create.name)?);
    if create.mode == CreateMode::OrReplace && !create.temporary {
        session.check_replaceable(&planner.view, &path).await?;
    }
    if matches!(create.source, TableSource::Elsewhere) {
        return super::lake::bind(engine, session, create).await;
    }
    let draft = Draft::of(&planner, create, &create.with).await?;
    let mut source = None;
    let base = match &create.source {
        TableSource::Elsewhere => draft.declared(Vec::new())?,
        TableSource::Columns(fields) => draft.declared(fields.clone())?,
        TableSource::Template(query) => draft.declared(template::columns(&planner, query).await?)?,
        TableSource::Like(name) => {
            like(&planner.view.table_for(&session.table(name)?, Privileges::ANY).await?, draft.asked)?
        }
        TableSource::Query { columns, query, .. } => {
            let bound = source.insert(statement::bind_source(&planner, query).await?);
            draft.of_result(&planner.plan(bound, parameters.map(|batch| (batch, 0)))?, columns)?
        }
    };
    let definition = draft.finish(base)?;

    if create.mode == CreateMode::OrReplace
        && let Some(read) = source.as_ref().map(Bound::tables)
        && let Ok(replaced) = planner.view.table_for(&path, Privileges::ANY).await
        && read.iter().any(|table| table.id == replaced.id)
        && let Some(shield) = planner.shield(&replaced, &replaced.located().state(None)?).await?
    {
        return Err(shield.refusal("replacing it with what this user sees of it"));
    }
    let exists = || Ok(Outcome::done(created(format!("table {path}"), false)));
    let Some(staged) = engine.catalog.stage_table(&session.principal, &path, definition, create.mode).await? else {
        return exists();
    };

    let target = Target::New(staged.made_from(source.as_ref().map_or(&[], Bound::tables)));
    let files = match &source {
        Some(source) => {
            insert::write_rows(&planner, source, &Assignment::of(&target, &[])?, &target, parameters).await?
        }
        None => Vec::new(),
    };
    match insert::commit(&planner, target, files).await {
        Err(Error::Catalog(calve_catalog::Error::AlreadyExists(_))) if create.mode == CreateMode::IfNotExists => {
            exists()
        }
        Ok(rows) if source.is_some() => Ok(Outcome::Done {
            message: format!("table {path} created with {}", counted(rows, "row")),
            rows: Some(rows),
        }),
        committed => committed.map(|_| Outcome::done(format!("table {path} created"))),
    }
}

/// A statement's options, before its columns are known.
pub(crate) struct Draft<'a> {
    planner: &'a Planner<'a>,
    create: &'a CreateTable,
    given: Properties,
    /// The version that the statement names, and the one that applies.
    asked: Option<FormatVersion>,
    version: FormatVersion,
}

impl<'a> Draft<'a> {
    pub(crate) async fn of(planner: &'a Planner<'a>, create: &'a CreateTable, with: &TableOptions) -> Result<Self> {
        let given = table_options::properties(with)?.into_iter();
        let mut given: Properties = given.filter_map(|(name, value)| Some((name, value?))).collect();
        let (asked, schema) =
            (properties::take_format_version(&mut given)?, planner.session.table(&create.name)?.parent());
        let version = match asked {
            Some(version) => version,
            None => planner.view.parameters(Some(&ObjectPath::Schema(schema))).await?.format_version(),
        };
        Ok(Self { planner, create, given, asked, version })
    }

    /// In version 3, if the statement names none and the usual one cannot hold this result.
    pub(crate) fn fit_for(self, result: &Planned) -> Self {
        let fits = self.asked.is_some()
            || self.of_result(result, &[]).is_ok_and(|it| it.schema.validate(self.version).is_ok());
        Self { version: if fits { self.version } else { FormatVersion::V3 }, ..self }
    }

    fn declared(&self, mut fields: Vec<Field>) -> Result<TableDefinition> {
        fields.iter_mut().try_for_each(|field| defaults::fill(self.planner, &self.create.defaults, field))?;
        Ok(plain(fields, self.version))
    }

    pub(crate) fn of_result(&self, result: &Planned, listed: &[(Ident, Option<Field>)]) -> Result<TableDefinition> {
        let (expected, given) = (listed.len(), result.schema.fields().len());
        if expected > 0 && expected != given {
            return Err(Error::ColumnCount {
                table: self.planner.session.table(&self.create.name)?.to_string(),
                expected,
                given,
            });
        }
        self.declared(columns_of(result, listed, self.version)?)
    }

    pub(crate) fn finish(&self, base: TableDefinition) -> Result<TableDefinition> {
        calve_iceberg::arrow::storage_schema(&base.schema)?;
        define(base, self.create, self.given.clone())
    }
}

fn plain(fields: Vec<Field>, format_version: FormatVersion) -> TableDefinition {
    TableDefinition {
        schema: Schema::new(0, fields).with_fresh_ids(),
        spec: PartitionSpec::unpartitioned(),
        sort_order: SortOrder::unsorted(),
        properties: Properties::new(),
        format_version,
        place: Place::Usual,
    }
}

fn like(table: &Table, asked: Option<FormatVersion>) -> Result<TableDefinition> {
    let (metadata, mut columns) = (&table.metadata, table.located().columns()?);
    let format_version = asked.unwrap_or(metadata.format_version());
    columns.iter_mut().for_each(|column| forget_past(column, metadata.format_version()));
    // Another system's layout and properties speak of its own files.
    if table.external.is_some() || table.ties.remote().is_some() || table.ties.stored().is_some() {
        return Ok(plain(columns, format_version));
    }
    let identifiers = metadata.current_schema().identifier_field_ids().to_vec();
    Ok(TableDefinition {
        schema: Schema::new(0, columns).with_identifier_field_ids(identifiers),
        spec: PartitionSpec::clone(metadata.default_spec()),
        sort_order: SortOrder::clone(metadata.default_sort_order()),
        properties: definition::portable_properties(table),
        format_version,
        place: Place::Usual,
    })
}

/// A new table has no earlier rows for an initial default to fill. Before version 3, a write default meant nothing.
fn forget_past(field: &mut Field, version: FormatVersion) {
    field.initial_default = None;
    field.write_default.take_if(|_| version < FormatVersion::V3);
    field.field_type.children_mut().into_iter().for_each(|child| forget_past(child, version));
}

/// The columns of a query's result, under the names and types that the statement lists for them.
pub(super) fn columns_of(
    result: &Planned,
    listed: &[(Ident, Option<Field>)],
    version: FormatVersion,
) -> Result<Vec<Field>> {
    let mut fields = Vec::new();
    for (index, column) in result.schema.fields().iter().enumerate() {
        let name = match listed.get(index) {
            Some((_, Some(field))) => {
                fields.push(field.clone());
                continue;
            }
            Some((name, None)) => name.stored(),
            None => column.name().clone(),
        };
        if version < FormatVersion::V3 && column.data_type() == &DataType::Null {
            return Err(Error::option(
                format!("column {}", Ident::exact(name)),
                "NULL has no type; write CAST(NULL AS type), or keep it as type unknown with ICEBERG_VERSION = 3",
            ));
        }
        if version != FormatVersion::V3 && semantics::has_stored_nanos(&result.plan, index) {
            return Err(Error::option(
                format!("column {}", Ident::exact(name)),
                "it has nanoseconds; keep them with ICEBERG_VERSION = 3, or cast it to TIMESTAMP or TIMESTAMPTZ",
            ));
        }
        let alone = ArrowSchema::new(vec![Arc::new(column.as_ref().clone().with_name(name))]);
        fields.extend(schema_in_version(&alone, version)?.fields().iter().cloned().map(unnumbered));
    }
    Ok(fields)
}

/// Among a statement's fields, an id would be taken for the number of a `DEFAULT`.
fn unnumbered(mut field: Field) -> Field {
    fn clear(field: &mut Field) {
        field.id = 0;
        field.field_type.children_mut().into_iter().for_each(clear);
    }
    clear(&mut field);
    field
}

/// Applies the statement's clauses and options.
fn define(mut table: TableDefinition, create: &CreateTable, given: Properties) -> Result<TableDefinition> {
    let columns = Columns { schema: &table.schema, table: &create.name };
    if let Some(keys) = &create.with.partition_by {
        let mut spec = PartitionSpec::builder(&table.schema);
        for field in keys {
            let name = field.name.as_ref().map(Ident::stored);
            spec = spec.add(columns.get(&field.key.column)?.id, field.key.transform.clone(), name.as_deref())?;
        }
        table.spec = spec.build()?;
    }
    if let Some(keys) = &create.with.cluster_by {
        table.sort_order = columns.sort_order(keys)?;
    }
    table.place = match table_options::siting(&create.with.options)? {
        Siting {
            volume: None,
            catalog: None,
            namespace: None,
            table_name: None,
            is_refreshed: None,
            base_location,
        } => base_location.map_or(Place::Usual, Place::Base),
        siting => Place::Sited(siting),
    };
    table.properties.extend(given);
    table.properties.extend(create.transient.then(|| (TRANSIENT.to_owned(), true.to_string())));
    Ok(table)
}
