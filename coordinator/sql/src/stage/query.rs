//! A stage as a table of a query, and `INFER_SCHEMA`.

use std::hash::Hash;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};
use async_trait::async_trait;
use calve_catalog::Privileges;
use calve_iceberg::{Field, FormatVersion, PrimitiveType};
use calve_proto::plan::{FileTask, Origin};
use calve_proto::v1::Format;
use calve_storage::Storage;
use calve_worker::scan::{Scan, ScanExec};
use calve_worker::source;
use calve_worker::source::Source;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::expressions::{cast, col};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::sql::sqlparser::ast::{self, ExcludeSelectItem, SelectItem, Visit};
use itertools::Itertools;

use super::{FileFormat, Place, Shape, Wanted};
use crate::parse::{Given, Location, type_text};
use crate::query::{Planner, syntax};
use crate::run::Site;
use crate::statements::listing::Listing;
use crate::{Error, Result, table, walk};

pub(crate) const INFER_SCHEMA: &str = "infer_schema";
const MOST_FIELDS: usize = 10_000;

/// Which of the columns a query names that a stage has only then.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Named {
    /// The highest of `$1`, `$2` and so on.
    fields: usize,
    /// Of [`source::file_columns`].
    about: Vec<String>,
}

impl Named {
    pub(crate) fn in_query(query: &impl Visit) -> Self {
        let (mut named, about) = (Self::default(), source::file_columns());
        walk::each_expr(query, |expr| {
            let parts = match expr {
                ast::Expr::Identifier(name) => std::slice::from_ref(name),
                ast::Expr::CompoundIdentifier(parts) => parts,
                _ => &[],
            };
            for name in parts.iter().map(|part| part.value.to_lowercase()) {
                let number =
                    name.strip_prefix('$').and_then(|digits| digits.parse().ok()).filter(|it| *it <= MOST_FIELDS);
                named.fields = named.fields.max(number.unwrap_or(0));
                if about.iter().any(|column| column.name == name) && !named.about.contains(&name) {
                    named.about.push(name);
                }
            }
        });
        named
    }

    pub(crate) fn shape(&self) -> Shape {
        if self.fields > 0 { Shape::Numbered } else { Shape::Inferred }
    }

    /// Keeps the columns about files out of each `*` in a select list over a stage.
    pub(crate) fn hide(&self, select: &mut ast::Select) {
        for item in select.projection.iter_mut().filter(|_| !self.about.is_empty()) {
            if let SelectItem::Wildcard(options) = item {
                let mut names = self.about.iter().map(|name| syntax::exact(name).into()).collect_vec();
                match options.opt_exclude.take() {
                    Some(ExcludeSelectItem::Single(name)) => names.push(name),
                    Some(ExcludeSelectItem::Multiple(more)) => names.extend(more),
                    None => {}
                }
                options.opt_exclude = Some(ExcludeSelectItem::Multiple(names));
            }
        }
    }

    /// The columns of these files.
    pub(crate) async fn columns(&self, place: &Place, format: &FileFormat, sources: &[Source]) -> Result<Vec<Field>> {
        if let Some(option) = format.spelling().filter(|_| self.fields > 0) {
            return Err(Error::option(
                option,
                "it does not apply to $1, which is text or a variant; convert that with TO_DATE or TO_NUMBER, or name the file's columns",
            ));
        }
        let formats = sources.iter().filter_map(|source| source.file.options.as_ref()).map(|options| options.format());
        let is_csv =
            formats.chain(sources.is_empty().then(|| format.kind())).map(|it| it == Format::Csv).all_equal_value();
        let numbered = |number: usize, of_type| Field::new(number as i32, format!("${number}"), of_type, false);
        let mut columns = match (self.fields, is_csv) {
            (0, _) if sources.is_empty() => {
                return Err(Error::option(
                    "stage",
                    format!("{} has no file to take columns from", place.shown(&place.prefix)),
                ));
            }
            (0, _) => source::infer(&place.storage, sources, false).await?.finish(FormatVersion::V3)?.fields().to_vec(),
            (_, Err(_)) => return Err(Error::option("stage", "it has CSV files and others; give a path or a PATTERN")),
            (1, Ok(false)) => vec![numbered(1, PrimitiveType::Variant)],
            (_, Ok(false)) if !sources.is_empty() || format.kind() != Format::Unspecified => {
                return Err(Error::option(
                    "column",
                    "only CSV has $2; of other files, $1 is the whole row, as in $1:name",
                ));
            }
            (fields, Ok(_)) => (1..=fields).map(|number| numbered(number, PrimitiveType::String)).collect(),
        };
        columns.extend(source::file_columns().into_iter().filter(|column| self.about.contains(&column.name)));
        Ok(columns)
    }
}

pub(crate) fn schema(columns: &[Field]) -> Result<SchemaRef> {
    Ok(Arc::new(arrow::datatypes::Schema::new(
        columns.iter().map(calve_iceberg::arrow::sql_field).collect::<Result<Vec<_>, _>>()?,
    )))
}

/// A scan of users' files. With `as_sql`, its columns have the types that queries see.
pub(crate) fn scan(
    site: &Site,
    columns: &[Field],
    tasks: Vec<FileTask>,
    as_sql: bool,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut scan = Scan::new("files".to_owned(), Origin::Source, columns.to_vec(), tasks)?;
    scan.partitions = site.streams(&scan);
    let stored = Arc::clone(&scan.schema);
    let scan: Arc<dyn ExecutionPlan> = Arc::new(ScanExec::new(scan));
    if !as_sql || columns.iter().all(|column| column.field_type.as_primitive().is_some()) {
        return Ok(scan);
    }
    let converted = |field: &FieldRef| {
        Ok((cast(col(field.name(), &stored)?, &stored, field.data_type().clone())?, field.name().clone()))
    };
    Ok(Arc::new(ProjectionExec::try_new(
        schema(columns)?.fields().iter().map(converted).collect::<DfResult<Vec<_>>>()?,
        scan,
    )?))
}

async fn sources(
    planner: &Planner<'_>,
    location: &str,
    mut options: Given,
    shape: Shape,
) -> Result<(Place, FileFormat, Vec<Source>)> {
    let Planner { view, session, .. } = planner;
    let place =
        Place::of(view, session, &Location::parse(location)?, Privileges::READ_STAGE, &mut Given::default()).await?;
    let format =
        FileFormat::resolve(view, session, options.group("FILE_FORMAT", Some("FORMAT_NAME"))?, &place.format).await?;
    let wanted = Wanted::of(&mut options)?;
    options.finish("a stage in a query")?;
    let sources =
        place.list(&wanted, false).await?.iter().map(|file| format.source(&place, file, shape)).try_collect()?;
    Ok((place, format, sources))
}

pub(crate) async fn provider(
    planner: &Planner<'_>,
    location: &str,
    options: Given,
    named: &Named,
) -> Result<Arc<dyn TableProvider>> {
    let (place, format, sources) = sources(planner, location, options, named.shape()).await?;
    let columns = named.columns(&place, &format, &sources).await?;
    let provider = Arc::new(Files { storage: place.storage, schema: schema(&columns)?, columns, sources });
    table::in_zone(provider, "$files", planner.session.time_zone(), None)
}

#[derive(Debug)]
struct Files {
    storage: Storage,
    sources: Vec<Source>,
    columns: Vec<Field>,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// All columns are read, so that one which the sample did not show is an error. A text is read whole, since a query
    /// that has given rows cannot start over after a bad cut.
    async fn scan(
        &self,
        state: &dyn datafusion::catalog::Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let plans = source::plan(&self.storage, &self.sources, &|_| false).await.into_iter();
        let tasks = plans.map_ok(|plan| plan.tasks).flatten_ok().try_collect().map_err(Error::from)?;
        let scan = scan(&*Site::of(state.config())?, &self.columns, tasks, true)?;
        let indexes = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let column =
            |index: &usize| Ok((col(&self.columns[*index].name, &scan.schema())?, self.columns[*index].name.clone()));
        Ok(Arc::new(ProjectionExec::try_new(
            indexes.iter().map(column).collect::<DfResult<Vec<_>>>()?,
            Arc::clone(&scan),
        )?))
    }
}

/// One row for each column that a table would need for the files.
pub(crate) async fn infer_schema(planner: &Planner<'_>, mut options: Given) -> Result<Arc<dyn TableProvider>> {
    let location = options
        .text("LOCATION")?
        .ok_or_else(|| Error::option("call of INFER_SCHEMA", "give LOCATION => '@stage/path'"))?;
    let (most, lowers) =
        (options.number("MAX_FILE_COUNT", 1..=usize::MAX)?, options.flag("IGNORE_CASE")? == Some(true));
    options.only("KIND", &["ICEBERG", "STANDARD"])?;
    let (place, format, mut sources) = sources(planner, &location, options, Shape::Inferred).await?;
    sources.truncate(most.unwrap_or(usize::MAX));
    let columns = Named::default().columns(&place, &format, &sources).await?.into_iter().zip(0..).collect_vec();
    let rows = Listing::of(&columns)
        .text("column_name", |(field, _)| if lowers { field.name.to_lowercase() } else { field.name.clone() })
        .text("type", |(field, _)| type_text(&field.field_type))
        .flag("nullable", |(field, _)| !field.required)
        .number("order_id", |(_, position)| Some(*position))
        .finish()?;
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}
