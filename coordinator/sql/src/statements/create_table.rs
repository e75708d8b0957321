//! `CREATE TABLE`: with columns, `LIKE` another, or `AS` a query. The table and its rows appear in one commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema as ArrowSchema, SchemaRef};
use calve_catalog::{CreateMode, Ident, Located, TableDefinition, Target};
use calve_iceberg::arrow::schema_in_version;
use calve_iceberg::{Field, FormatVersion, PartitionSpec, Properties, Schema, SortField, SortOrder, properties};

use super::insert::{self, Assignment};
use crate::error::plural;
use crate::parse::{CreateTable, Name, TableSource};
use crate::query::{Bound, Planned, Planner, parameter_schema};
use crate::{Engine, Error, Outcome, Result, Session, semantics};

/// The property in which Iceberg's engines keep a table's comment.
pub(super) const COMMENT: &str = "comment";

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
    let mut source = None;
    let base = match &create.source {
        TableSource::Columns(fields) => plain(fields.clone()),
        TableSource::Like(name) => like(&planner.view.table(&session.table(name)?).await?.located())?,
        TableSource::Query { columns, query } => {
            let bound = source.insert(planner.bind(query).await?);
            let result = planner.plan(bound, parameters.map(|batch| (batch, 0)))?;
            if !columns.is_empty() && columns.len() != result.schema.fields().len() {
                return Err(Error::ColumnCount {
                    table: path.to_string(),
                    expected: columns.len(),
                    given: result.schema.fields().len(),
                });
            }
            let version = create.options.get("ICEBERG_VERSION").or(create.properties.get(properties::FORMAT_VERSION));
            let has_nanos = version.is_some_and(|version| version.trim() == "3");
            plain(columns_of(&result, columns, if has_nanos { FormatVersion::V3 } else { FormatVersion::V2 })?)
        }
    };
    calve_iceberg::arrow::storage_schema(&base.schema)?;
    let exists = || Ok(Outcome::done(format!("table {path} already exists; nothing was changed")));
    let Some(staged) =
        engine.catalog.stage_table(&session.principal, &path, define(base, create)?, create.mode).await?
    else {
        return exists();
    };

    let target = Target::New(staged.made_from(source.as_ref().map_or(&[], Bound::tables)));
    let files = match &source {
        Some(source) => {
            insert::write_rows(&planner, source, &Assignment::new(&target, &[])?, target.metadata(), parameters).await?
        }
        None => Vec::new(),
    };
    match insert::commit(&planner, target, files).await {
        Err(Error::Catalog(calve_catalog::Error::AlreadyExists(_))) if create.mode == CreateMode::IfNotExists => {
            exists()
        }
        Ok(rows) if source.is_some() => Ok(Outcome::Done {
            message: format!("table {path} created with {rows} {}", plural(rows, "row", "rows")),
            rows: Some(rows),
        }),
        committed => committed.map(|_| Outcome::done(format!("table {path} created"))),
    }
}

fn plain(fields: Vec<Field>) -> TableDefinition {
    TableDefinition {
        schema: Schema::new(0, fields).with_fresh_ids(),
        spec: PartitionSpec::unpartitioned(),
        sort_order: SortOrder::unsorted(),
        properties: Properties::new(),
        format_version: FormatVersion::V2,
        base_location: None,
    }
}

fn like(table: &Located) -> Result<TableDefinition> {
    let metadata = &table.metadata;
    // Another system's layout and properties speak of its own files.
    if table.external.is_some() {
        return Ok(TableDefinition { format_version: metadata.format_version(), ..plain(table.columns()?) });
    }
    Ok(TableDefinition {
        schema: Schema::clone(metadata.current_schema()),
        spec: PartitionSpec::clone(metadata.default_spec()),
        sort_order: SortOrder::clone(metadata.default_sort_order()),
        properties: metadata.properties().clone(),
        format_version: metadata.format_version(),
        base_location: None,
    })
}

/// The columns of a query's result, under the names and types that the statement lists for them.
fn columns_of(result: &Planned, listed: &[(Ident, Option<Field>)], version: FormatVersion) -> Result<Vec<Field>> {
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
        if column.data_type() == &DataType::Null {
            return Err(Error::option(
                format!("column {}", Ident::exact(name)),
                "NULL has no type, and writing the type unknown is not supported; write CAST(NULL AS type)",
            ));
        }
        if version != FormatVersion::V3 && semantics::has_stored_nanos(&result.plan, index) {
            return Err(Error::option(
                format!("column {}", Ident::exact(name)),
                "it has nanoseconds; keep them with ICEBERG_VERSION = 3, or cast it to TIMESTAMP or TIMESTAMPTZ",
            ));
        }
        let alone = ArrowSchema::new(vec![Arc::new(column.as_ref().clone().with_name(name))]);
        fields.extend_from_slice(schema_in_version(&alone, version)?.fields());
    }
    Ok(fields)
}

/// Applies the statement's clauses and options.
fn define(mut table: TableDefinition, create: &CreateTable) -> Result<TableDefinition> {
    let id = |column: &Name| field_id(&table.schema, column, &create.name);
    if let Some(keys) = &create.partition_by {
        let mut spec = PartitionSpec::builder(&table.schema);
        for key in keys {
            spec = spec.add(id(&key.column)?, key.transform.clone(), None)?;
        }
        table.spec = spec.build()?;
    }
    if let Some(keys) = &create.cluster_by {
        let fields = keys.iter().map(|(key, direction, null_order)| {
            Ok(SortField {
                transform: key.transform.clone(),
                source_id: id(&key.column)?,
                direction: *direction,
                null_order: *null_order,
            })
        });
        table.sort_order = SortOrder { order_id: 1, fields: fields.collect::<Result<_>>()? };
    }

    let mut given = create.properties.clone();
    for (key, value) in &create.options {
        let (property, value) = match key.as_str() {
            "COMMENT" => (COMMENT, value.clone()),
            "ICEBERG_VERSION" if matches!(value.as_str(), "1" | "2" | "3") => {
                (properties::FORMAT_VERSION, value.clone())
            }
            "ICEBERG_VERSION" => return Err(Error::option(format!("ICEBERG_VERSION {value}"), "give 1, 2 or 3")),
            "TARGET_FILE_SIZE" if value.eq_ignore_ascii_case("AUTO") => continue,
            "TARGET_FILE_SIZE" => (properties::TARGET_FILE_SIZE, file_size(value)?.to_string()),
            "BASE_LOCATION" => {
                table.base_location = Some(value.clone());
                continue;
            }
            "CATALOG" => {
                return Err(Error::unsupported(format!("CATALOG = '{value}', a catalog other than Calve's own,")));
            }
            _ => return Err(Error::unsupported(format!("the table option {key}"))),
        };
        if given.insert(property.to_owned(), value).is_some() {
            return Err(Error::Repeated(format!("{key}, which is the property '{property}',")));
        }
    }
    table.format_version = properties::take_format_version(&mut given)?.unwrap_or(table.format_version);
    table.properties.extend(given);
    Ok(table)
}

/// As in Snowflake, `'128MB'` is 128 times 2^20 bytes.
fn file_size(text: &str) -> Result<u64> {
    let binary =
        ["KB", "MB", "GB"].iter().fold(text.to_uppercase(), |text, unit| text.replace(unit, &unit.replace('B', "iB")));
    let size = binary.parse::<bytesize::ByteSize>().ok().filter(|size| size.0 > 0);
    size.map(|size| size.0)
        .ok_or_else(|| Error::option(format!("TARGET_FILE_SIZE '{text}'"), "give a size such as '128MB', or 'AUTO'"))
}

fn field_id(schema: &Schema, column: &Name, table: &Name) -> Result<i32> {
    let (mut candidates, mut id): (Vec<&Field>, _) = (schema.fields().iter().collect(), 0);
    for part in &column.0 {
        let found = part.pick(&candidates, |field| &field.name)?.copied();
        let field = found.ok_or_else(|| Error::NoColumn { table: table.to_string(), column: column.to_string() })?;
        (candidates, id) = (field.field_type.children(), field.id);
    }
    Ok(id)
}
