//! How given values become a table's columns, for `INSERT`, `COPY`, row changes and defaults alike.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use calve_catalog::{Ident, TablePath, Target};
use calve_iceberg::arrow::write_default;
use calve_iceberg::{Field, PrimitiveType, TableMetadata};
use calve_worker::functions::is_uuid;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit};

use crate::query::Planner;
use crate::session::UTC;
use crate::{Error, Result, Session, semantics};

/// Which of the source's columns goes to each of the table's.
pub(crate) struct Assignment<'a> {
    table: String,
    pub(crate) fields: Vec<(&'a Field, Option<usize>)>,
}

impl<'a> Assignment<'a> {
    /// With no `columns`, the source has all of the table's, in order.
    pub(crate) fn of(target: &'a Target, columns: &[Ident]) -> Result<Self> {
        Self::new(&target.path(), target.metadata(), columns)
    }

    pub(crate) fn new(path: &TablePath, metadata: &'a TableMetadata, columns: &[Ident]) -> Result<Self> {
        let (table, all) = (path.to_string(), metadata.current_schema().fields());
        let mut fields: Vec<_> =
            all.iter().enumerate().map(|(index, field)| (field, columns.is_empty().then_some(index))).collect();
        for (position, name) in columns.iter().enumerate() {
            let found = name
                .pick(all, |field| &field.name)?
                .and_then(|found| fields.iter_mut().find(|(field, _)| field.id == found.id));
            let (_, source) =
                found.ok_or_else(|| Error::NoColumn { table: table.clone(), column: name.to_string() })?;
            if source.replace(position).is_some() {
                return Err(Error::Repeated(format!("column {name}")));
            }
        }
        match fields.iter().find(|(field, source)| source.is_none() && field.required && field.write_default.is_none())
        {
            Some((field, _)) => Err(Error::MissingValue { column: Ident::exact(&field.name).to_string() }),
            None => Ok(Self { table, fields }),
        }
    }

    pub(crate) fn check_width(&self, given: usize) -> Result<()> {
        let expected = self.fields.iter().filter(|(_, source)| source.is_some()).count();
        if given == expected { Ok(()) } else { Err(Error::ColumnCount { table: self.table.clone(), expected, given }) }
    }

    /// The query's rows with the table's columns. The writer converts the values, and names those that do not fit.
    pub(super) fn project(&self, planner: &Planner<'_>, query: LogicalPlan) -> Result<LogicalPlan> {
        let schema = Arc::clone(query.schema());
        let sources = schema.columns();
        self.check_width(sources.len())?;
        let column = |&(field, source): &(&Field, Option<usize>)| -> Result<Expr> {
            let value = match source.and_then(|source| sources.get(source)) {
                Some(column) => for_column(Expr::Column(column.clone()), &schema, field, planner.session)?,
                None => lit(ScalarValue::try_from_array(&write_default(field, 1)?, 0)?),
            };
            Ok(semantics::settle(&planner.state, value, &schema)?.alias(format!("${}", field.id)))
        };
        Ok(LogicalPlanBuilder::from(query)
            .project(self.fields.iter().map(column).collect::<Result<Vec<_>>>()?)?
            .build()?)
    }
}

/// The conversions to a column that the writer cannot make, since it knows neither the session's time zone nor that
/// sixteen bytes are a UUID.
pub(crate) fn for_column(value: Expr, schema: &DFSchema, column: &Field, session: &Session) -> Result<Expr> {
    let value = semantics::assign_extension(value, schema, column, session.time_zone())?;
    let (from, zone) = (value.to_field(schema)?.1, session.time_zone());
    let has_time = from.data_type().is_temporal() || from.data_type().is_string();
    let primitive = column.field_type.as_primitive();
    let unit = match primitive {
        Some(PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs) => TimeUnit::Nanosecond,
        _ => TimeUnit::Microsecond,
    };
    Ok(match primitive {
        Some(PrimitiveType::String) if is_uuid(&from) => cast(value, DataType::Utf8View),
        Some(PrimitiveType::Timestamptz | PrimitiveType::TimestamptzNs) if has_time && zone != UTC => {
            cast(value, DataType::Timestamp(unit, Some(zone.into())))
        }
        Some(PrimitiveType::Timestamp | PrimitiveType::TimestampNs)
            if matches!(from.data_type(), DataType::Timestamp(_, Some(_))) && zone != UTC =>
        {
            cast(cast(value, DataType::Timestamp(unit, Some(zone.into()))), DataType::Timestamp(unit, None))
        }
        Some(PrimitiveType::Date | PrimitiveType::Timestamp | PrimitiveType::TimestampNs)
            if from.data_type().is_string() =>
        {
            semantics::as_wall_clock(value)
        }
        Some(PrimitiveType::Timestamptz) if from.data_type().is_string() => semantics::with_seconds(value),
        Some(PrimitiveType::Date) if matches!(from.data_type(), DataType::Timestamp(_, Some(_))) => {
            cast(value, DataType::Date32)
        }
        _ => value,
    })
}
